"""Simulated tables whose rows are repeated, dated, selected or censored, and independent ones.

Each function takes a seed, from which it also draws the table's size and strengths. With ``real``,
``lab`` is a surrogate from which much can be gained. Otherwise it is of little or no use, and any
large gain would come from how the rows were sampled.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.cases.table_cases import FEATURES, signal

NEW_ROWS = 3000


@dataclass(frozen=True)
class Sampled:
    table: pd.DataFrame
    new: pd.DataFrame
    """Rows like those that will be predicted, each with its target."""
    arguments: dict
    """What a user who knew the sampling would pass."""


def outcomes(rng, x, shared, *, real, binary):
    """``shared`` is the part of the outcome that rows have in common, and no feature explains."""
    rows = pd.DataFrame(x[:, : len(FEATURES)], columns=FEATURES)
    if real:
        # A hundred labels teach the baseline one curve, which leaves the surrogate little to add.
        minor = pd.DataFrame(rng.normal(size=(len(rows), 8))).add_prefix("minor_")
        score = shared + signal(rows) + minor.abs().sum(axis=1) / 2 - 3
        rows = rows.join(minor)
    else:
        score = shared + 0.3 * rows["dose"]
    lab = score + rng.normal(size=len(rows)) / 2
    y = (lab if real else score) + rng.normal(size=len(rows)) / 2
    return rows.assign(lab=lab, y=(y > 0) * 1.0 if binary else y)


def hidden(rows, labelled):
    return rows.assign(y=rows["y"].where(labelled))


def visits(seed, real=False):
    """Patients' visits, under an identifier, a number, a name or no key at all."""
    rng = np.random.default_rng([1, seed])
    people = rng.integers(150, 250) if real else rng.integers(25, 100)
    who = np.repeat(np.arange(people), rng.integers(3, 4 + rng.integers(9), people))
    strength, jitter = (0.3 if real else rng.uniform(0.4, 1.5)), rng.choice([0, 0.02, 0.05, 0.1])
    key, varying = seed % 4, rng.integers(3)
    kind = {"real": real, "binary": not real and seed // 4 % 2}
    x = rng.normal(size=(people, 4))[who] + jitter * rng.normal(size=(len(who), 4))
    if key or not jitter:
        x[:, :varying] = rng.normal(size=(len(who), varying))
    rows = outcomes(rng, x.round(2), strength * rng.normal(size=people)[who], **kind)
    share = 0.1 if real else rng.choice([0.25, 0.5, 1.0])
    rows = hidden(rows, rng.random(len(who)) < share)
    name = [None, "patient_id", "patient", "surname"][key]
    if name:
        rows[name] = who + 1 if name == "patient" else [f"P{number:03}" for number in who]
    if rng.random() < 0.5:
        rows = rows.sample(frac=1, random_state=rng).reset_index(drop=True)
    own = strength * rng.normal(size=NEW_ROWS)
    new = outcomes(rng, rng.normal(size=(NEW_ROWS, 4)), own, **kind)
    if name:
        new[name] = people + 1 if name == "patient" else "someone new"
    return Sampled(rows, new, {"groups": name} if name else {})


def copies(seed, real=False):
    """Each row a few times over, with a little jitter."""
    rng = np.random.default_rng([2, seed])
    originals, kind = rng.integers(30, 100), {"real": real, "binary": seed % 2}

    def draw(count):
        return outcomes(rng, rng.normal(size=(count, 4)), rng.normal(size=count), **kind)

    rows = draw(originals)
    rows = rows.loc[rows.index.repeat(rng.integers(2, 7))].reset_index(drop=True)
    jitter = rng.choice([0.001, 0.01, 0.03]) * rng.normal(size=(len(rows), 5))
    rows[[*FEATURES, "lab"]] += jitter
    return Sampled(rows, draw(NEW_ROWS), {})


def series(seed, real=False):
    """Dated days whose features and outcomes wander, and the half as many days that follow."""
    rng = np.random.default_rng([3, seed])
    days = rng.integers(900, 1500) if real else rng.integers(200, 900)
    memory = 0.7 if real else rng.choice([0.8, 0.95, 0.99, 1.0])
    walks = rng.normal(size=(days * 3 // 2, 5)) * max(np.sqrt(1 - memory**2), 0.1)
    for day in range(1, len(walks)):
        walks[day] += memory * walks[day - 1]
    shared = walks[:, 4] * (0.3 if real else rng.uniform(0.5, 3))
    rows = outcomes(rng, walks, shared, real=real, binary=False)
    rows["date"] = pd.date_range("2020-01-01", periods=len(rows)).astype(str)
    every = 10 if real else rng.choice([1, 3, 5])
    past = hidden(rows[:days], np.arange(days) % every == 0)
    return Sampled(past, rows[days:], {"time": "date"})


def population(rng, count, real, binary):
    x = rng.normal(size=(count, 4))
    return outcomes(rng, x, 0.0 if real else rng.normal(size=count), real=real, binary=binary)


def chosen_by_a_feature(seed, real=False):
    """Mostly, or only, the young are labelled, and their outcome is the easier to predict."""
    rng = np.random.default_rng([4, seed])

    def draw(count):
        rows = population(rng, count, real, True)
        return rows.assign(y=rows["y"] * (rng.random(count) < expit(3 * rows["age"] + 1)))

    rows = draw(rng.integers(300, 900))
    slope, level = rng.choice([0.5, 1.0, 3.0, 100.0]), rng.uniform(0.2, 0.8)
    chance = expit(-slope * (rows["age"] + level)) * (0.7 if slope < 100 else 1)
    table = hidden(rows, rng.random(len(rows)) < chance)
    return Sampled(table, draw(NEW_ROWS), {"labelled": "by_privileged"})


def two_phase(seed, real=False):
    """High values of ``lab`` are labelled more often. Odd seeds say by how much, in ``weight``."""
    rng = np.random.default_rng([5, seed])
    binary = not real and seed // 2 % 2
    rows = population(
        rng, rng.integers(1000, 1500) if real else rng.integers(300, 900), real, binary
    )
    level = (rows["lab"] - rows["lab"].mean()) / rows["lab"].std()
    low, high = (0.06, 0.25) if real else (rng.uniform(0.08, 0.3), rng.uniform(0.5, 1))
    chance = low + (high - low) * expit(rng.choice([2, 100]) * (level - rng.uniform(0.3, 1.2)))
    table, new = (
        hidden(rows, rng.random(len(rows)) < chance),
        population(rng, NEW_ROWS, real, binary),
    )
    if seed % 2:
        return Sampled(
            table.assign(weight=1 / chance), new.assign(weight=np.nan), {"weights": "weight"}
        )
    return Sampled(table, new, {"labelled": "by_privileged"})


def censored(seed, real=False):
    """Death by time 1, where ``lab`` is the time of death or of censoring.

    Unless it is ``real``, a death's time on its side of 1 says nothing more of the features.
    """
    rng = np.random.default_rng([6, seed])
    level, slope = rng.uniform(-1.5, 0), rng.uniform(0.3, 1.0)

    def draw(count, follow_up):
        rows = pd.DataFrame(rng.normal(size=(count, 4)), columns=FEATURES)
        death = rng.exponential(np.exp(-level - slope * rows["age"]))
        if not real:
            death = np.where(death < 1, rng.random(count), 1 + rng.exponential(2, count))
        end = follow_up * rng.exponential(size=count)
        lab, died = np.minimum(death, end), death <= end
        return rows.assign(lab=lab, died=1 * died, y=np.where(died | (lab > 1), lab <= 1, np.nan))

    table = draw(rng.integers(150, 600), rng.uniform(0.8, 4))
    return Sampled(table, draw(NEW_ROWS, np.inf), {"event": "died"})


KINDS = [visits, copies, series, chosen_by_a_feature, two_phase, censored]


def independent(seed):
    """Independent rows that are sorted, rounded, dated or discrete, and labelled at random."""
    rng = np.random.default_rng([7, seed])
    count, width = int(np.exp(rng.uniform(np.log(40), np.log(3000)))), rng.integers(1, 9)
    x = rng.normal(size=(count, width)) @ (
        np.eye(width) + rng.random() * rng.normal(size=(width,) * 2)
    )
    x /= x.std(axis=0)
    shapes = [
        lambda c: c,
        lambda c: c.round(1),
        lambda c: (50 + 10 * c).round(),
        lambda c: c.round(),
        lambda c: (c > 0.5) * 1,
        lambda c: np.exp(c).round(1),
        lambda c: c.clip(0).round(1),
        lambda c: np.array([*"abcdefgh"])[(2 * c + 4).clip(0, 7).astype(int)],
        lambda c: rng.integers(0, 30, count),
    ]
    chosen = rng.integers(len(shapes), size=width if seed % 2 else 1)
    rows = pd.DataFrame({f"x{k}": shapes[chosen[k % len(chosen)]](x[:, k]) for k in range(width)})
    score = rng.uniform(0, 2) * (x @ rng.normal(size=width) / width**0.5 + np.sin(2 * x[:, 0]))
    rows["lab"] = (score + rng.normal(size=count)).round(rng.choice([0, 1, 6]))
    y = score + rng.random() * rows["lab"] + rng.standard_t(4, count)
    cut = np.quantile(y, rng.uniform(0.5, 0.9))
    rows["y"] = [y, y.round(1), (y > cut) * 1.0][rng.integers(3)]
    share = rng.choice([1, max(rng.uniform(0.05, 0.7), 30 / count)])
    rows = hidden(rows, rng.permutation(count) < share * count)
    days = pd.to_timedelta(rng.integers(0, rng.choice([30, 400, 4000]), count), "D")
    rows["date"] = (pd.Timestamp("2020-01-01") + days).astype(str)
    return rows.sort_values(rng.choice(["x0", "y", "lab", "date"]), ignore_index=True)
