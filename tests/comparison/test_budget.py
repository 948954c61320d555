"""Under a small memory budget, blocks change no score, and a sample of the rows is honest."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.assessment.left_out import Metric
from pymc_lupi.assessment.scores import Design, Scores, paired_gain
from pymc_lupi.assessment.scoring import Rows, Scorer, ScoringPlan
from pymc_lupi.comparison.deployment.by_kernel import find_linear_score
from pymc_lupi.comparison.deployment.contraction import ConditionalProposal
from pymc_lupi.comparison.gains import measure_gains
from pymc_lupi.comparison.pipeline import Pipeline
from pymc_lupi.comparison.problem import build_problem
from pymc_lupi.comparison.request import Request
from pymc_lupi.execution import memory
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import LOG_SCORE
from pymc_lupi.results.record import RowSelection
from pymc_lupi.smc.draws import Draws, blocks
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping import traces
from pymc_lupi.wrapping.predictive import TERM
from tests.comparison.regressions import compare, linear_pair, linear_rows, posterior, with_pi

SIZE, DRAWS = 300, 500
ROWS = linear_rows(0, rows=SIZE)
LOG = Metric("log", LOG_SCORE, None)


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    """As many as a large data set gets."""
    monkeypatch.setattr(Pipeline, "_draws", DRAWS)


@pytest.fixture(scope="module")
def fits():
    pair, options = linear_pair(ROWS), {"random_seed": 1, "cores": 1, "progressbar": False}
    return {role: lupi.evidence(getattr(pair, role), **options) for role in ("never", "always")}


def allow(monkeypatch, rows):
    """The budget under which that many rows are scored."""
    monkeypatch.setattr(memory, "BUDGET", 2 * DRAWS * rows)


def alike(plan):
    """Scores in which no row stands out."""
    return lambda: np.zeros((2, len(plan.rows.units.labels)))


def kernel(rows, rng):
    return {"x_star": rng.normal(0.5 * rows["x"][:, 0])}


def exact_scores(design, sd, labels):
    """Each row's log score under the posterior of the other units' rows."""
    scores = np.empty(SIZE)
    for unit in np.unique(labels):
        out = labels == unit
        mean, cov = posterior(design[~out], ROWS["y"][~out], sd)
        spread = np.sqrt(sd**2 + ((design[out] @ cov) * design[out]).sum(axis=1))
        scores[out] = stats.norm.logpdf(ROWS["y"][out], design[out] @ mean, spread)
    return scores


@pytest.mark.parametrize(
    ("count", "across", "width"), [(7, 5, 1), (10**5, 500, 1), (999, 4000, 50)]
)
def test_blocks_hold_each_item_once_within_the_budget(count, across, width):
    parts = blocks(count, across, width)
    assert np.array_equal(np.concatenate([np.arange(count)[part] for part in parts]), range(count))
    assert max(part.stop - part.start for part in parts) * across * width <= memory.BUDGET


@pytest.mark.parametrize(
    "how",
    [
        pytest.param({}, id="rows"),
        pytest.param({"groups": np.arange(SIZE) % 100, "certify": False}, id="groups"),
        pytest.param({"holdout": linear_rows(1, rows=SIZE)}, id="holdout"),
    ],
)
def test_blocks_change_nothing(fits, monkeypatch, how):
    whole = compare(**fits, loss="clipped_squared:4", **how)
    allow(monkeypatch, SIZE)
    assert len(blocks(SIZE, DRAWS)) == 3
    cut = compare(**fits, loss="clipped_squared:4", **how)
    for name in ("never", "lupi", "always"):
        np.testing.assert_allclose(getattr(cut.row_scores, name), getattr(whole.row_scores, name))
    assert cut.gain.sampled_from is None
    assert (cut.gain.lower, cut.gain.upper) == pytest.approx((whole.gain.lower, whole.gain.upper))
    if whole.certificates:
        assert cut.certificates.risks == pytest.approx(whole.certificates.risks)
        assert cut.certificates.lupi_upper == pytest.approx(whole.certificates.lupi_upper)
        assert cut.certificates.never_lower == pytest.approx(whole.certificates.never_lower)


def test_a_certificate_from_simulated_outcomes_is_pooled_over_the_blocks(fits, monkeypatch):
    whole = compare(**fits).certificates
    allow(monkeypatch, 100)
    cut = compare(**fits).certificates
    assert cut.scored == whole.scored
    # 120,000 losses with a spread of 0.1 have an error of 0.0003.
    assert cut.never_upper == pytest.approx(whole.never_upper, abs=0.002)
    assert cut.oracle_gain_lower == pytest.approx(whole.oracle_gain_lower, abs=0.01)


@pytest.mark.parametrize("together", [1, 3])
def test_sampled_rows_have_their_left_out_scores(fits, monkeypatch, together):
    allow(monkeypatch, 100)
    labels = np.arange(SIZE) // together
    found = compare(**fits, groups=labels if together > 1 else None, certify=False)
    scored = ~np.isnan(found.row_scores.never)
    assert (scored.sum(), found.gain.rows, found.gain.sampled_from) == (100, 100, SIZE)
    never, always = exact_scores(ROWS["x"], 1.1, labels), exact_scores(with_pi(ROWS), 0.5, labels)
    np.testing.assert_allclose(found.row_scores.never[scored], never[scored], atol=0.05)
    weights, table = found._live.plan.design.weights, found.loo()
    assert found.oracle_gain.value == pytest.approx(
        weights @ (always - never)[scored] / 100, abs=0.005
    )
    assert table["baseline"].elpd == pytest.approx(weights @ found.row_scores.never[scored])
    assert table["oracle"].elpd - table["baseline"].elpd == pytest.approx(
        100 * found.oracle_gain.value
    )
    assert table["baseline"].n_data_points == len(np.unique(labels[scored]))
    assert 0 < table["baseline"].p < 3


def test_a_sampled_result_says_so_wherever_it_is_shown(fits, monkeypatch, tmp_path):
    whole = compare(**fits, certify=False)
    allow(monkeypatch, 75)
    found = compare(**fits, placebo=True, certify=False)
    assert 1.4 < found.oracle_gain.se / whole.oracle_gain.se < 2.8
    assert found.performance.rows == found.placebo.rows == 75
    found.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    assert loaded.to_dict() == found.to_dict()
    assert loaded.to_dict()["gain"]["sampled_from"] == SIZE
    assert "on a sample of 75 of 300 rows" in " ".join(str(loaded).split())
    assert any("on 75 of the 300 rows" in note for note in loaded.notes)


@pytest.mark.parametrize("together", [1, 20])
def test_a_samples_interval_covers_the_true_gain_and_that_of_all_rows(monkeypatch, together):
    allow(monkeypatch, 200)
    rng, units, trials = np.random.default_rng(0), Units(np.arange(1000) // together), 600
    plan = ScoringPlan(LOG, Design(LOG_SCORE, "loo", units), Rows(units))
    covered = np.zeros(2)
    for _ in range(trials):
        differences = 0.3 + rng.normal(size=1000) + rng.normal(size=units.count)[units.labels]
        own = plan.within_budget(DRAWS, lambda d=differences: np.array([0 * d, d]), rng)
        sample = differences[own.scored]
        gain = paired_gain(Scores(sample, None), Scores(0 * sample, None), own.design)
        covered += [gain.lower < value < gain.upper for value in (0.3, differences.mean())]
    low, high = stats.binom.interval(0.999, trials, 0.95)
    assert low <= covered[0] <= high
    assert covered[1] >= 0.95 * trials


@pytest.mark.slow
def test_a_sample_holds_every_rare_event(monkeypatch):
    lab = np.random.default_rng(0).normal(size=4000)
    y = np.isin(np.arange(4000), np.argsort(-lab)[:60:10]).astype(int)

    def model(privileged):
        with pm.Model() as built:
            slope = pm.Normal("v", 0, 2) * pm.Data("lab", lab) if privileged else 0
            pm.Bernoulli("y", logit_p=pm.Normal("a", -5, 5) + slope, observed=y)
        return built

    allow(monkeypatch, 400)
    found = lupi.compare(
        never=model(False), always=model(True), random_seed=0, cores=1, certify=False
    )
    assert np.isfinite(found.row_scores.never[y == 1]).all()
    assert found.performance.baseline.error_rate == pytest.approx(y.mean())
    assert found.performance.events[1] == round(400 * y.mean())
    # Without the PI, a left-out row's chance is close to the other rows' share of events.
    exact = np.log(np.where(y, 5, 3993) / 3999).mean()
    assert found.loo()["baseline"].elpd / 400 == pytest.approx(exact, rel=0.02)


def test_a_sample_holds_the_rows_on_which_only_the_deployed_model_fails(monkeypatch):
    rng, rare = np.random.default_rng(0), 1.0 * (np.arange(3000) < 5)
    lab = rng.normal(0, 0.1, 3000) + 8 * rare
    y = rng.normal(lab)

    def model(privileged):
        with pm.Model() as built:
            mean = pm.Normal("w", 0, 10 - 9.9 * privileged) * pm.Data("rare", rare)
            mean += pm.Normal("v") * pm.Data("lab", lab) if privileged else 0
            pm.Normal("y", mean, 1, observed=y)
        return built

    pair = {"never": model(False), "always": model(True), "certify": False}
    whole = compare(**pair).gain
    allow(monkeypatch, 400)
    found = compare(**pair)
    assert np.isfinite(found.row_scores.lupi[:5]).all()
    assert whole.upper < 0
    assert found.gain.lower < whole.value < found.gain.upper


def test_a_few_huge_groups_are_not_sampled_away(monkeypatch):
    allow(monkeypatch, 20)
    units = Units(np.arange(5000).clip(max=5))
    plan = ScoringPlan(LOG, Design(LOG_SCORE, "leave_group_out", units), Rows(units))
    assert plan.within_budget(DRAWS, alike(plan), np.random.default_rng(0)).design.sample is None


class Mean:
    """A closed form that is scored only by refits: the mean of the rows, with unit noise."""

    predictor = truth = property(lambda self: self)

    def prepared(self, rows, train, rng):
        return self

    def fit(self, train, count, seed, near, fits):
        mean = np.full((count, 1), ROWS["y"][train].mean())
        self.trained.append(train)
        return lambda: (Draws(mean, {"mean": mean}, np.zeros(count), np.inf), ())

    def log_likelihood(self, values):
        return stats.norm.logpdf(ROWS["y"], values["mean"])

    def read(self, names, values, selection, rng, *, precise=False):
        return {TERM: self.log_likelihood(values)[:, selection.index]}


def test_refits_score_the_sampled_rows_of_their_own_folds(monkeypatch):
    allow(monkeypatch, 100)
    units, learner = Units(np.arange(SIZE) // 3), Mean()
    plan = ScoringPlan(LOG, Design(LOG_SCORE, "kfold", units), Rows(units), no_deployed="None.")
    plan, learner.trained = plan.within_budget(DRAWS, alike(plan), np.random.default_rng(0)), []
    draws = learner.fit(plan.rows.everything, DRAWS, 0, None, 1)()[0]
    scorer = Scorer(plan, learner, learner, None, DRAWS, 1, Workers.inline())
    found = measure_gains(scorer, (draws, draws), Request()).row_scores.never
    expected = np.full(SIZE, np.nan)
    for train in learner.trained[1:]:
        expected[~train] = stats.norm.logpdf(ROWS["y"][~train], ROWS["y"][train].mean())
    np.testing.assert_allclose(found, np.where(plan.scored, expected, np.nan))


@pytest.mark.parametrize("baked", [False, True])
def test_some_rows_of_a_large_model_are_read_as_in_the_whole(monkeypatch, baked):
    with pm.Model() as model:
        x = ROWS["x"] if baked else pm.Data("x", ROWS["x"])
        pm.Normal("y", x @ pm.Normal("w", shape=2), observed=ROWS["y"])
    predictor = build_problem(lupi.Pair(model, model), None).never.predictor
    rng, values = np.random.default_rng(0), predictor.probe()
    rows = RowSelection(rng.permutation(SIZE)[:140])
    allow(monkeypatch, 100)
    assert len(predictor.pieces(rows)) == (0 if baked else 3)
    found = predictor.read([TERM], values, rows, rng)[TERM]
    expected = stats.norm.logpdf(ROWS["y"], values["w"] @ ROWS["x"].T)
    np.testing.assert_allclose(found, expected[:, rows.index])


def test_a_kernel_is_shown_each_pieces_own_rows(monkeypatch):
    problem = build_problem(linear_pair(ROWS, deploy=lupi.marginalize(kernel)), None)
    shipped, rng = replace(problem.deployment.shipped, draws=2000), np.random.default_rng(0)
    values = {"w": np.array([[1.0, 1.0]]), "v": np.array([0.8])}
    allow(monkeypatch, 100)
    found = shipped.read([TERM], values, problem.always.predictor.training, rng, precise=True)
    mean = ROWS["x"].sum(axis=1) + 0.4 * ROWS["x"][:, 0]
    errors = found[TERM][0] - stats.norm.logpdf(ROWS["y"], mean, np.hypot(0.5, 0.8))
    assert np.sqrt(np.mean(errors**2)) < 0.05


def test_a_kernels_linear_score_is_the_same_in_blocks(monkeypatch):
    problem = build_problem(linear_pair(ROWS, deploy=lupi.marginalize(kernel)), None)
    positions = np.random.default_rng(0).normal(size=(20, 3))
    allow(monkeypatch, 2)
    score = find_linear_score(problem.deployment.shipped, problem.never.compiled, positions)
    assert score.shear.dropped.tolist() == score.noisy.tolist() == [False, False, True]
    np.testing.assert_allclose(score.shear.slopes[0, :2], [0.5, 0], atol=1e-9)


def test_a_proposal_among_more_columns_than_draws_finds_the_one_that_matters():
    rng, dropped = np.random.default_rng(0), np.arange(1500) == 3
    fitted, fresh = positions = rng.normal(size=(2, 600, 1500))
    positions[..., 3] = 2 * positions[..., 700] + 0.5 * positions[..., 3]
    proposal = ConditionalProposal.fit(fitted, np.ones(600), dropped)
    exact = stats.norm.logpdf(fresh[:, 3], 2 * fresh[:, 700], 0.5)
    assert np.mean(exact - proposal.log_density(fresh)) < 0.1


def test_a_trace_past_the_budget_keeps_its_first_draws(monkeypatch):
    with pm.Model() as model:
        w = pm.Normal("w", shape=2)
        mean = pm.Deterministic("mean", ROWS["x"] @ w)
        for name in "abc":
            pm.Deterministic(name, w.sum() * np.ones(90))
        pm.Normal("y", mean, observed=ROWS["y"])
    allow(monkeypatch, 10)
    monkeypatch.setattr(traces, "MOST_CELLS", 60 * SIZE)
    trace = lupi.evidence(model, draws=100, random_seed=1, cores=1, progressbar=False).trace
    assert set(trace["posterior"].data_vars) == {"w", "a", "b"}
    expected = stats.norm.logpdf(ROWS["y"], trace["posterior"]["w"][:, :30].values @ ROWS["x"].T)
    np.testing.assert_allclose(trace["log_likelihood"]["y"], expected, rtol=1e-6)
