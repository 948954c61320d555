"""How a gain from privileged information (PI) is measured on a real table.

    rows = measure(train, task, labels=100, splits=20)

``train(frame, task)`` gets the training rows, and returns named functions. Each takes test rows
(features and target, no PI) and gives every row's log predictive density.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax


@dataclass(frozen=True)
class Task:
    frame: pd.DataFrame
    target: str
    privileged: list[str]
    event: str | None = None  # 1 where the privileged time was observed, 0 where it was censored
    pool: int = 0  # further training rows that have the PI and no target
    groups: str | None = None  # rows with one value here stay on one side of every split

    @property
    def kind(self):
        return "binary" if self.frame[self.target].nunique() == 2 else "number"

    @property
    def features(self):
        return [
            c
            for c in self.frame
            if c not in (self.target, self.event, self.groups, *self.privileged)
        ]


def task(rows, target, privileged, features, event=None, pool=0, groups=None):
    """Keep complete rows, code text as indicators, and fill a feature's gaps with its median."""
    privileged, features = (c.split() if isinstance(c, str) else c for c in (privileged, features))
    known = [*privileged, *([event] if event else []), target]
    rows = rows.dropna(subset=known).reset_index(drop=True)
    x = pd.get_dummies(rows[features], drop_first=True).astype(float)
    x = x.fillna(x.median()).loc[:, lambda frame: frame.std() > 0]
    frame = pd.concat([x, rows[known].astype(float)], axis=1)
    if groups:
        frame[groups] = pd.factorize(rows[groups])[0]
    return Task(frame, target, privileged, event, pool, groups)


def logs(rows, columns, plus=0):
    return rows.assign(**{c: np.log(rows[c] + plus) for c in columns.split()})


def status_at(rows, time, event, horizon):
    """Add ``y``, the event by the horizon. Rows censored before it are dropped."""
    rows = rows[(rows[time] > horizon) | (rows[event] == 1)]
    return rows.assign(y=rows[time] <= horizon)


def later(rows, unit, time, column, *steps):
    """The unit's value of ``column`` at the first of ``steps`` ahead that was recorded."""
    value = rows.drop_duplicates([unit, time]).set_index([unit, time])[column]
    keys = (pd.MultiIndex.from_arrays([rows[unit], rows[time] + step]) for step in steps)
    found = np.transpose([value.reindex(key).to_numpy(float) for key in keys])
    return pd.DataFrame(found, index=rows.index).bfill(axis=1)[0]


def hours(times):
    return (pd.to_datetime(times, utc=True) - pd.Timestamp("1970", tz="UTC")) // pd.Timedelta(
        hours=1
    )


def split(task, labels, seed):
    """Training rows, of which ``labels`` keep their target, and test rows with no PI."""
    rng, tested = (
        np.random.default_rng(seed),
        min(len(task.frame) // 4, 5000 if task.groups else 2000),
    )
    while True:
        rows = task.frame.iloc[rng.permutation(len(task.frame))].reset_index(drop=True)
        held = np.arange(len(rows)) < tested
        if task.groups:
            drawn = rng.random(rows[task.groups].max() + 1) < tested / len(rows)
            held = drawn[rows[task.groups]]
        test, train = rows[held], rows[~held][: labels + task.pool].copy()
        train.iloc[labels:, train.columns.get_loc(task.target)] = np.nan
        if (
            task.kind == "number"
            or train[task.target].value_counts().reindex([0, 1]).fillna(0).min() >= 3
        ):
            return train.reset_index(drop=True), test[[*task.features, task.target]]


def yardstick(frame, task):
    """A ridge or logistic regression without PI, its prior scale summed out on a grid.

    A baseline that scores below this is weak, and a gain over it means little.
    """
    frame = frame.dropna(subset=[task.target])
    x, y, binary = frame[task.features], frame[task.target].to_numpy(), task.kind == "binary"
    centre, spread = x.mean(), x.std(ddof=0).where(lambda s: s > 1e-9, 1.0)
    shift, unit = (0.0, 1.0) if binary else (y.mean(), y.std())

    def design(rows):
        return np.c_[np.ones(len(rows)), (rows[task.features] - centre) / spread]

    f, y, (n, p) = design(frame), (y - shift) / unit, x.shape
    fits, log_z = [], []
    for scale in 2.0 ** np.arange(-3, 5):
        variance = np.r_[6.25 if binary else 100.0, np.full(p, scale**2 / p)]
        w = np.zeros(p + 1)
        for _ in range(30 if binary else 1):
            mean = expit(f @ w) if binary else f @ w
            precision = (f.T * (mean * (1 - mean) if binary else 1)) @ f + np.diag(1 / variance)
            w = w + np.linalg.solve(precision, f.T @ (y - mean) - w / variance)
        noise = 1.0 if binary else (y @ (y - f @ w) + 0.1) / (n + 1)
        fit = y @ f @ w - np.logaddexp(0, f @ w).sum() - w @ (w / variance) / 2
        occam = np.linalg.slogdet(precision)[1] + np.log(variance).sum()
        prior = np.log(scale / (1 + scale**2))
        log_z.append((fit if binary else -(n + 1) / 2 * np.log(noise)) - occam / 2 + prior)
        fits.append((w, noise * np.linalg.inv(precision), noise))

    def log_score(rows):
        g, observed, density = design(rows), rows[task.target].to_numpy(), 0.0
        for weight, (w, covariance, noise) in zip(softmax(log_z), fits, strict=True):
            variance = (g @ covariance * g).sum(1)
            if binary:
                density += weight * expit(
                    (2 * observed - 1) * (g @ w) / np.sqrt(1 + np.pi * variance / 8)
                )
            else:
                width = unit * np.sqrt(noise + variance)
                density += weight * stats.t.pdf(observed, n + 1, shift + unit * (g @ w), width)
        return np.log(density)

    return log_score


def measure(train, task, labels, splits):
    """The mean test log score of the yardstick and of each named model: one row a split."""
    scores = []
    for seed in range(splits):
        frame, test = split(task, labels, seed)
        models = {"yardstick": yardstick(frame, task), **train(frame, task)}
        scores.append({name: float(np.mean(score(test))) for name, score in models.items()})
    return pd.DataFrame(scores)


def percent(task, scores, model, over):
    """The gain: for a binary target, % of the log loss; for a number, the like cut in variance."""
    new, old = scores[model].mean(), scores[over].mean()
    return 100 * (1 - new / old if task.kind == "binary" else 1 - np.exp(2 * (old - new)))
