"""Varying effects: known and new groups, against Gaussian closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi.comparison.pipeline import Options, Pipeline, Request
from pymc_lupi.comparison.problem import build_problem
from tests.comparison.regressions import compare, posterior

TAU, SD, GROUPS = 1.5, 0.5, 8
NAMES = [f"site {k}" for k in range(GROUPS)]


def simulate(seed, groups=GROUPS, each=6):
    rng = np.random.default_rng(seed)
    site, (soil, own) = np.arange(groups * each) % groups, rng.normal(size=(2, groups))
    x, noise = rng.normal(size=(2, len(site)))
    return {"x": x, "site": site, "soil": soil, "y": x + (soil + own)[site] + SD * noise}


ROWS = simulate(0)


def model(effects, rows=ROWS):
    with pm.Model(coords={"place": [f"site {k}" for k in range(len(rows["soil"]))]}) as built:
        own = effects(pm.Normal("level"))[pm.Data("site", rows["site"])]
        pm.Normal("y", own + pm.Normal("w") * pm.Data("x", rows["x"]), SD, observed=rows["y"])
    return built


def centred(level):
    return pm.Normal("a", level, TAU, dims="place")


def on_soil(level, soil=ROWS["soil"]):
    return pm.Normal("a", level + pm.Normal("v") * pm.Data("soil", soil), TAU, dims="place")


def exact(train=slice(None), *, soil=False):
    """The posterior of (w, level, the groups' deviations in units of τ[, v])."""
    columns = [ROWS["x"], np.ones(48), TAU * np.eye(GROUPS)[ROWS["site"]]]
    design = np.column_stack([*columns, ROWS["soil"][ROWS["site"]]] if soil else columns)
    return posterior(design[train], ROWS["y"][train], SD)


def law(mean, cov, x, site=None, soil=0.0):
    row = np.zeros(len(mean))
    row[:2], row[2 + GROUPS :] = (x, 1), soil
    if site is not None:
        row[2 + site] = TAU
    return stats.norm(row @ mean, np.sqrt(row @ cov @ row + SD**2 + TAU**2 * (site is None)))


def assert_predicts(found, expected):
    wanted = [expected.mean(), *expected.interval(0.95)]
    np.testing.assert_allclose(found, wanted, atol=0.15 * expected.std())


@pytest.fixture(scope="module")
def result():
    return compare(never=model(centred), always=model(on_soil), placebo=True)


def test_a_known_group_has_its_own_effect_and_any_other_the_populations(result):
    found = result.baseline.predict({"x": [1.0] * 4, "site": [GROUPS - 1, -1, GROUPS, 99]})
    assert_predicts(found.iloc[0], law(*exact(), 1.0, GROUPS - 1))
    assert_predicts(found.iloc[1], law(*exact(), 1.0))
    assert found.iloc[1].equals(found.iloc[2].rename(1))
    assert found.iloc[1].equals(found.iloc[3].rename(1))
    for row, site in enumerate([GROUPS - 1, -1]):
        alone = result.baseline.predict({"x": [1.0], "site": [site]})
        np.testing.assert_allclose(alone.iloc[0], found.iloc[row])
    score = result.baseline.log_score({"x": [1.0], "site": [-1], "y": [2.0]})
    assert score[0] == pytest.approx(law(*exact(), 1.0).logpdf(2.0), abs=0.15)


def test_groups_can_be_named_by_their_coords(result, caplog):
    named = result.deployed.predict({"x": [0.0, 0.0], "site": ["site 3", "Site 3"]})
    pd.testing.assert_frame_equal(
        named, result.deployed.predict({"x": [0.0, 0.0], "site": [3, -1]})
    )
    assert "new groups: Site 3" in caplog.text


def test_the_result_says_whom_it_is_for_and_how_to_ask_for_the_others(result):
    sentence = "for new rows of the known groups of 'site'. For new groups, pass groups=\"site\"."
    assert sentence in " ".join(str(result).split())
    assert sentence in result.notes[-1]
    assert sentence in result.certificates.assumptions[-1]


def test_an_index_that_is_baked_in_is_found_too():
    def build(effects):
        with pm.Model(coords={"place": NAMES}) as built:
            pm.Normal("y", effects(pm.Normal("level"))[ROWS["site"]], SD, observed=ROWS["y"])
        return built

    plan = Pipeline.checked(lupi.Pair(build(centred), build(on_soil)), Request(), Options()).plan
    assert "known groups. For new groups, pass groups=" in plan.scope[0]


@pytest.mark.parametrize("by_row", [False, True])
def test_a_placebo_moves_a_groups_pi_among_the_groups(by_row):
    always = model(on_soil)
    if by_row:
        with pm.Model(coords={"place": NAMES}) as always:
            mean = centred(pm.Normal("level"))[pm.Data("site", ROWS["site"])]
            mean += pm.Normal("v") * pm.Data("soil", ROWS["soil"][ROWS["site"]])
            pm.Normal("y", mean + pm.Normal("w") * pm.Data("x", ROWS["x"]), SD, observed=ROWS["y"])
    job = Pipeline.checked(lupi.Pair(model(centred), always), Request(placebo=True), Options())
    fake = job.plan.rows.placebo(np.random.default_rng(0)).privileged["soil"].reshape(-1, GROUPS)
    assert (fake == fake[0]).all()
    assert (fake[0] != ROWS["soil"]).all()


def test_a_group_that_is_left_out_is_scored_without_its_pi(result):
    found = compare(never=result.never, always=result.always, groups="site")
    assert (
        "for new groups of 'site'. For new rows of known groups, leave groups= out"
        in found.notes[-1]
    )
    blind, told = [], []
    for x, site, y in zip(ROWS["x"], ROWS["site"], ROWS["y"], strict=True):
        fit = exact(ROWS["site"] != site, soil=True)
        blind.append(law(*fit, x).logpdf(y))
        told.append(law(*fit, x, soil=ROWS["soil"][site]).logpdf(y))
    assert abs(np.mean(blind) - np.mean(told)) > 0.06
    assert found.row_scores.lupi.mean() == pytest.approx(np.mean(blind), abs=0.025)
    assert found.row_scores.always.mean() == pytest.approx(np.mean(told), abs=0.025)
    new = found.certified.predict({"x": [0.0, 0.0], "site": [0, -1]})
    assert np.diff(new["upper"] - new["lower"]) > 0


def test_a_holdout_may_hold_new_groups_with_their_covariates(result):
    new = simulate(1, groups=10, each=1)
    site = np.r_[0, 1, 1000:1008]
    fits = {"never": result.never, "always": result.always}
    found = compare(**fits, holdout=new | {"site": site})
    codes = [None if code > 1 else code for code in site]
    soil = np.r_[ROWS["soil"][:2], new["soil"][2:]]
    for scores, fit, own in (
        (found.row_scores.never, exact(), 0 * soil),
        (found.row_scores.always, exact(soil=True), soil),
    ):
        rows = zip(new["x"], codes, own, new["y"], strict=True)
        expected = [law(*fit, x, code, s).logpdf(y) for x, code, s, y in rows]
        np.testing.assert_allclose(scores[2:], expected[2:], atol=0.25)
    assert found.notes[-1].startswith("8 of the holdout's rows")
    del new["soil"]
    assert "needs 'soil' too" in compare(**fits, holdout=new | {"site": site}).absent["oracle_gain"]


def two_levels(level):
    return pm.Normal("a", pm.Normal("b", level, 0.9, dims="place"), 1.2, dims="place")


def correlated(level):
    both = pm.MvNormal("a", [0, 0], [[1, 0.125], [0.125, 1]], shape=(GROUPS, 2))
    return level + both.sum(axis=1)


SAME_POPULATION = {
    "not centred": lambda level: level + TAU * pm.Normal("z", dims="place"),
    "groups last": lambda level: level + np.array([0.9, 1.2]) @ pm.Normal("z", shape=(2, GROUPS)),
    "two levels": two_levels,
    "multivariate": correlated,
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SAME_POPULATION)
def test_any_way_of_writing_the_population_gives_the_same_prediction(case):
    fit = lupi.evidence(model(SAME_POPULATION[case]), random_seed=1, tolerance=0.1)
    found = compare(never=fit, always=fit, certify=False).deployed.predict(
        {"x": [1.0], "site": [-1]}
    )
    assert_predicts(found.iloc[0], law(*exact(), 1.0))


def test_effects_that_sum_to_zero_stand_for_a_sample_of_groups():
    built = model(lambda level: 100 * level + pm.ZeroSumNormal("a", TAU, dims="place"))
    fit = lupi.evidence(built, random_seed=1, tolerance=0.1)
    found = compare(never=fit, always=fit, certify=False).deployed.predict(
        {"x": [0.0], "site": [-1]}
    )
    design = np.column_stack([ROWS["x"], np.full(48, 100), TAU * np.eye(GROUPS)[ROWS["site"]]])
    mean, cov = posterior(design, ROWS["y"], SD)
    sd = np.sqrt(1e4 * cov[1, 1] + TAU**2 + SD**2)
    assert_predicts(found.iloc[0], stats.norm(100 * mean[1], sd))


NO_POPULATION = {
    "ties the groups": lambda level: pm.MvNormal("a", level, np.eye(GROUPS) + 0.5, dims="place"),
    "Put that in a pm.Data": lambda level: pm.Normal("a", level * ROWS["soil"], dims="place"),
    "its place among": lambda level: centred(level) + ROWS["soil"],
    "no entry -1": lambda level: level + pm.Normal("step", dims="place").cumsum(),
}


@pytest.mark.parametrize("message", NO_POPULATION)
def test_a_new_group_is_refused_where_the_groups_are_not_alike(message):
    fit = lupi.evidence(model(NO_POPULATION[message]), random_seed=1, tolerance=0.2)
    with pytest.raises(lupi.LupiError, match=message):
        compare(never=fit, always=fit, certify=False).deployed.predict({"x": [1.0], "site": [-1]})


@pytest.mark.slow
def test_intervals_for_new_groups_cover():
    covered = []
    for seed in range(30):
        rows, new = simulate(seed, groups=25, each=4), simulate(1000 + seed, groups=400, each=1)
        built = model(lambda m: m + pm.HalfNormal("t", 3) * pm.Normal("z", dims="place"), rows)
        fit = lupi.evidence(built, random_seed=seed, tolerance=0.2, cores=1)
        found = compare(never=fit, always=fit, certify=False).deployed.predict(
            new | {"site": [-1] * 400}
        )
        covered.append(np.mean((found["lower"] <= new["y"]) & (new["y"] <= found["upper"])))
    print(f"Coverage: {np.mean(covered):.3f}")
    assert 0.92 <= np.mean(covered) <= 0.98


def fitted(built):
    fit = lupi.evidence(built, random_seed=1, tolerance=0.2)
    return compare(never=fit, always=fit, certify=False)


def labelled(labels, first=0):
    with pm.Model(coords={"place": labels}) as built:
        own = centred(pm.Normal("level"))[pm.Data("site", ROWS["site"] + first) - first]
        pm.Normal("y", own + pm.Normal("w") * pm.Data("x", ROWS["x"]), SD, observed=ROWS["y"])
    return fitted(built)


def means(result, sites):
    return result.deployed.predict({"x": np.zeros(len(sites)), "site": sites})["mean"].tolist()


def test_labels_that_are_numbers_are_never_taken_for_another_group(caplog):
    apart, overlapping = labelled(range(308, 316)), labelled(range(1, 9))
    assert means(apart, [308, 315, 400]) == means(apart, [0, 7, -1])
    assert not caplog.text
    assert means(overlapping, ["1", "8"]) == means(overlapping, [0, 7])
    assert "write them as text" in caplog.text
    assert means(overlapping, [3, -1]) == means(overlapping, ["4", "new"])
    with pytest.raises(lupi.LupiError, match="read as the codes 0 to 7"):
        means(overlapping, [1, 8])


def test_codes_may_start_at_one():
    result = labelled(NAMES, first=1)
    assert means(result, [8, 0, 9]) == means(result, ["site 7", "new", "new"])
    assert_predicts(
        result.deployed.predict({"x": [1.0], "site": [8]}).iloc[0], law(*exact(), 1.0, 7)
    )
    assert "known groups of 'site'" in result.notes[-1]


def test_indices_that_share_effects_are_groups_with_no_slope_and_no_newcomer():
    with pm.Model() as built:
        a, away = pm.Normal("a", shape=12), pm.Data("away", np.arange(48) % 12)
        pm.Normal(
            "y", a[pm.Data("home", (np.arange(48) * 5 + 1) % 12)] - a[away], observed=ROWS["y"]
        )
    result = fitted(built)
    assert "known groups" in result.notes[-1]
    assert result.deployed.effects().empty
    with pytest.raises(lupi.LupiError, match="no entry -1"):
        result.deployed.predict({"home": [-1], "away": [0]})


def test_a_new_group_must_lie_within_a_known_one():
    def nested(level):
        regions = pm.Normal("b", level, shape=2)
        return pm.Normal("a", regions[pm.Data("region", np.arange(GROUPS) % 2)], TAU, dims="place")

    result, row = fitted(model(nested)), {"x": [0.0], "site": [-1]}
    found = result.deployed.predict(row | {"region": [1]})["mean"][0]
    assert found == pytest.approx(float(result.lupi["posterior"]["b"][..., 1].mean()), abs=0.08)
    for region in (-1, 2):
        with pytest.raises(lupi.LupiError, match="within a known one"):
            result.deployed.predict(row | {"region": [region]})


@pytest.mark.parametrize("largest", [GROUPS, GROUPS + 1])
def test_a_baked_count_for_each_group_is_not_taken_for_a_shape(largest):
    beds = np.r_[largest, np.arange(1, GROUPS)]
    built = model(lambda level: pm.Normal("a", level * beds, dims="place"))
    [index] = build_problem(lupi.Pair(built, built), None).never.predictor.indices
    assert "Put that in a pm.Data" in index.obstacle


def test_a_shape_with_as_many_axes_as_groups_is_not_taken_for_their_data():
    built = model(lambda level: pm.Normal("a", level, shape=(2, 3)).sum(axis=1), simulate(0, 2))
    [index] = build_problem(lupi.Pair(built, built), None).never.predictor.indices
    assert index.effects == {"a": 0}
    assert index.obstacle is None
