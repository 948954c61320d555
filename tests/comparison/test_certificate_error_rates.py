"""Each kind of certificate on 300 data sets, a third each with signal, noise and too many columns.

ε is 0.1, so that a bound which is a little too tight shows. Each true risk is a mean over fresh
rows, under a loss that is written again here. ``pytest -s`` prints the rates.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

import pymc_lupi as lupi
from pymc_lupi.assessment.criterion import Criterion, UncertifiedError
from pymc_lupi.assessment.progressive import Schedule
from pymc_lupi.comparison import pac_bayes, pipeline
from pymc_lupi.comparison.gains import Gains
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods import learners
from pymc_lupi.methods.learners import LaplaceLearner, StackLearner, training_progression
from pymc_lupi.methods.registry import method_named
from pymc_lupi.results.predictor import draws_of
from pymc_lupi.tables.all_rows import prepare_all
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles
from tests.comparison.regressions import compare, linear_pair, posterior, with_pi
from tests.comparison.worlds import GROUPED, WORLDS, crps_by_pairs, varying_intercepts

pytestmark = pytest.mark.slow

EPSILON, SETS, FRESH = 0.1, 300, 6000
KINDS = ("binary", "number", "count")


class Tally:
    def __init__(self):
        self.slack = defaultdict(list)

    def add(self, name, bounds, risks):
        for role, risk in risks.items():
            self.slack[name, f"{role}_upper"].append(getattr(bounds, f"{role}_upper") - risk)
        if bounds.never_lower is not None and "never" in risks:
            self.slack[name, "never_lower"].append(risks["never"] - bounds.never_lower)
        for role, bound in (("lupi", "gain_lower"), ("always", "oracle_gain_lower")):
            if {"never", role} <= risks.keys() and getattr(bounds, bound) is not None:
                gain = risks["never"] - risks[role]
                self.slack[name, bound].append(gain - getattr(bounds, bound))

    def worst(self, count):
        assert min(map(len, self.slack.values())) >= 0.9 * count
        rates = {key: np.mean(np.array(slack) < 0) for key, slack in self.slack.items()}
        for key, slack in self.slack.items():
            print(*key, f"fails {rates[key]:.3f} of {len(slack)}, slack {np.mean(slack):.3f}")
        return max(rates.values())


def data_sets(worlds, count=SETS):
    cycle = list(worlds.values())
    return [(seed, cycle[seed % len(cycle)], np.random.default_rng(seed)) for seed in range(count)]


def table_certificates(frame, kind, route, seed):
    """The certificates alone, and every block's snapshots."""
    read = read_table(frame)
    roles = {"features": None, "categorical": None, "ignore": None}
    roles = assign_roles(
        read, target="y", privileged="lab", groups="site" if "site" in frame else None, **roles
    )
    rows = prepare_all(read, roles, "marginalize", kind, ())
    learner = (
        StackLearner(None) if route == "train" else LaplaceLearner(method_named("marginalize"))
    )
    kept = []

    class Recording:
        description = learner.description

        def fit(self, data, train, seed):
            kept.append((train.sum(), learner.fit(data, train, seed)))
            return kept[-1][1]

    plan = replace(training_progression(rows, None, None), learner=Recording())
    bounds = plan.certify(rows.units, EPSILON, seed, Workers.inline())
    in_order = [models for _, models in sorted(kept, key=lambda each: each[0])]
    return bounds, list(zip([each.weight for each in bounds.snapshots], in_order, strict=True))


def snapshot_risks(kept, fresh, window, rng):
    risks, y = {"never": 0.0, "lupi": 0.0}, fresh["y"].to_numpy()
    rows = {"cells": read_table(fresh).frame}
    for weight, models in kept:
        for role in risks:
            forecast = models.forecasters[role].forecast(rows, 0)
            losses = (
                crps_by_pairs(*forecast.draw(2, rng), y, window)
                if window
                else (forecast.mean[:, 1] - y) ** 2
            )
            risks[role] += weight * losses.mean()
    return risks


def table_rates(route, worlds, count=SETS):
    tally = Tally()
    for seed, world, rng in data_sets(worlds, count):
        kind = KINDS[seed // 3 % 3]
        try:
            bounds, kept = table_certificates(world.table(kind, rng), kind, route, seed)
        except UncertifiedError:  # The window missed the tail. The tally limits how often it may.
            continue
        fresh = world.table(kind, rng, FRESH)
        tally.add(route, bounds, snapshot_risks(kept, fresh, bounds.window, rng))
    return tally.worst(count)


@pytest.mark.parametrize(
    ("route", "worlds"), [("compare", WORLDS), ("compare", GROUPED), ("train", WORLDS)]
)
def test_a_tables_bounds_hold(route, worlds):
    assert table_rates(route, worlds) <= EPSILON


def test_snapshots_that_saw_their_blocks_are_caught(monkeypatch):
    honest = learners.learned_from
    monkeypatch.setattr(
        learners, "learned_from", lambda rows, kept, role: honest(rows, kept | True, role)
    )
    assert table_rates("compare", {"wide": WORLDS["wide"]}, 45) > 2 * EPSILON


def test_a_bound_that_pays_no_price_is_caught(monkeypatch):
    monkeypatch.setattr(
        "pymc_lupi.assessment.progressive.progressive_bound", lambda losses, **_: losses.mean()
    )
    # With no margin, the window's veto would withhold a fifth of these bounds.
    monkeypatch.setattr(Criterion, "vetted", lambda _, bounds: bounds)
    assert table_rates("compare", WORLDS, 45) > 2 * EPSILON


@pytest.fixture
def without_gains(monkeypatch):
    monkeypatch.setattr(pipeline, "measure_gains", lambda *_: Gains())
    monkeypatch.setattr(pipeline, "measure_transfer", lambda *_: None)


def quickly(*pair, **arguments):
    return compare(*pair, epsilon=EPSILON, tolerance=0.2, draws=100, **arguments)


def gibbs_risk(bounds, mean, sd, y, rng):
    """Each fresh row has a draw of its own, which gives it this mean."""
    if bounds.window is None:
        return np.mean((mean - y) ** 2) / bounds.scale
    outcomes = mean + sd * rng.normal(size=(2, len(y)))
    return crps_by_pairs(*outcomes, y, bounds.window).mean()


def exact_risks(bounds, rows, fresh, rng):
    risks, width = {}, rows["x"].shape[1]
    never = rng.multivariate_normal(*posterior(rows["x"], rows["y"], 1.4), FRESH)
    always = rng.multivariate_normal(*posterior(with_pi(rows), rows["y"], 1.0), FRESH)
    for role, design, weights, sd in (
        ("never", fresh["x"], never, 1.4),
        ("always", with_pi(fresh), always, 1.0),
        ("lupi", fresh["x"], always[:, :width], 1.4),
    ):
        risks[role] = gibbs_risk(bounds, (design * weights).sum(axis=1), sd, fresh["y"], rng)
    return risks


class Absorbed:
    """A map that is learned from the rows: the weights take over what x predicts of the PI."""

    def __init__(self, rows):
        self.slopes = posterior(rows["x"], rows["x_star"], 1.0)[0]

    def __call__(self, draws):
        return {"w": draws["w"] + draws["v"].to_numpy()[..., None] * self.slopes}

    def refit(self, rows, train):
        return Absorbed({name: rows[name][train] for name in ("x", "x_star")})


def model_rates(count, worlds=WORLDS, kinds=("crps", "squared", "prior_split", "learned")):
    tally = Tally()
    for seed, world, rng in data_sets(worlds, count):
        rows, fresh = world.draw(rng), world.draw(rng, FRESH)
        first = quickly(linear_pair(rows, 1.4, 1.0), random_seed=seed)
        if first.certificates is None:  # Among many columns, one can look standardised.
            continue
        # The wide world's errors have a variance near 35, and the others' below 3.
        options = {
            "squared": {"loss": lupi.losses.squared(20_000 if world.columns > world.rows else 40)},
            "prior_split": {"prior_split": 0.5},
            "learned": {"deploy": Absorbed(rows)},
        }
        for kind in kinds:
            fits = {"never": first.never, "always": first.always, "random_seed": seed}
            result = quickly(**fits, **options[kind]) if kind in options else first
            bounds = result.certificates
            risks = exact_risks(bounds, rows, fresh, rng)
            if kind == "learned":
                weights = rng.choice(result.certified.record.draws["w"], FRESH)
                mean = (fresh["x"] * weights).sum(axis=1)
                risks["lupi"] = gibbs_risk(bounds, mean, 1.4, fresh["y"], rng)
            tally.add(kind, bounds, risks)
    return tally.worst(count)


@pytest.mark.usefixtures("without_gains")
def test_the_bounds_of_a_users_own_models_hold():
    assert model_rates(SETS) <= EPSILON


@pytest.mark.usefixtures("without_gains")
def test_a_prior_that_saw_the_scored_rows_is_caught(monkeypatch):
    honest = pac_bayes.RiskAndKl
    monkeypatch.setattr(pac_bayes, "RiskAndKl", lambda risk, kl, spread: honest(risk, 0.0, spread))
    assert model_rates(30, {"wide": WORLDS["wide"]}, ["prior_split"]) > 2 * EPSILON


def group_rates(count, worlds=GROUPED):
    tally = Tally()
    for seed, world, rng in data_sets(worlds, count):
        rows, fresh = world.draw(rng), world.draw(rng, FRESH)
        never, always = (varying_intercepts(rows, privileged=each) for each in (False, True))
        job = pipeline.Pipeline.checked(
            lupi.Pair(never, always),
            pipeline.Request(EPSILON, groups="group"),
            pipeline.Options(),
        )
        models = pipeline.learners_of(job.problem, job.plan.rows, job.options)
        scorer = pipeline.Scorer(
            job.plan, *models, job.problem.deployment, 0, seed, Workers.inline()
        )
        # No snapshot reads the fits to all the rows, so none is made.
        bounds = job.certifier.run((None, None), (None, None), None, scorer, job.options)[0]
        if bounds is None:
            continue
        draws = draws_of(bounds.snapshots[0].trace)
        chosen = rng.integers(len(draws["tau"]), size=(2, FRESH))
        outcomes = (fresh["x"] * draws["w"][chosen]).sum(axis=2)
        outcomes += np.hypot(draws["tau"][chosen], 1.2) * rng.normal(size=chosen.shape)
        risk = crps_by_pairs(*outcomes, fresh["y"], bounds.window).mean()
        tally.add("groups", bounds, {"lupi": risk})
    return tally.worst(count)


def test_a_new_groups_bound_holds():
    assert group_rates(SETS) <= EPSILON


def test_scoring_groups_by_their_fitted_effects_is_caught(monkeypatch):
    honest = Schedule.of

    def by_row(units, seed):
        return honest(replace(units, labels=np.arange(len(units.labels))), seed)

    monkeypatch.setattr(Schedule, "of", by_row)
    large = replace(GROUPED["noise"], rows=1200, columns=1, group_size=40)
    assert group_rates(10, {"large groups": large}) > 2 * EPSILON
