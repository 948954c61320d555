"""Bambi's models, against Bambi's own predictions and densities."""

import json
import pickle

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.comparison.problem import as_pair, build_problem
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.rows.new_rows import read_rows
from pymc_lupi.wrapping.traces import posterior_dataset, trace_positions
from tests.comparison.regressions import compare

# Bambi's own use of xarray and pandas.
pytestmark = pytest.mark.filterwarnings(
    "ignore:DataTree.ds is", "ignore:For backward compatibility"
)


def patients(seed, rows=72):
    rng = np.random.default_rng(seed)
    age, site = rng.normal(70, 8, rows), np.arange(rows) % 6
    lab = 100 + (age - 70) + rng.normal(0, 5, rows)
    arm = rng.choice(["a", "b", "c"], rows, p=[0.25, 0.5, 0.25])
    score = (lab - 100) / 10 + (arm == "c") + np.linspace(-1, 1, 6)[site]
    y, trials = score + rng.normal(0, 0.5, rows), rng.integers(3, 9, rows)
    return pd.DataFrame({
        "age": age,
        "arm": arm,
        "site": np.array(list("pqrstu"))[site],
        "lab": lab,
        "y": y,
        "ill": np.where(y + rng.normal(size=rows) > 0, "yes", "no"),
        "grade": pd.cut(y, [-9, -0.5, 1, 9], labels=["low", "mid", "high"]),
        "trials": trials,
        "hits": rng.binomial(trials, 1 / (1 + np.exp(-y))),
        "time": np.exp(y / 3),
        "status": rng.choice(["none", "right"], rows),
    })  # fmt: skip


FRAME, NEW = patients(0), patients(1, 12)


def models(left="y", right="age + arm", extra="lab", frame=FRAME, **options):
    formulas = {"never": f"{left} ~ {right}", "always": f"{left} ~ {right} + {extra}"}
    return {role: bmb.Model(formula, frame, **options) for role, formula in formulas.items()}


@pytest.fixture(scope="module")
def pair():
    return models()


@pytest.fixture(scope="module")
def result(pair):
    return compare(**pair, placebo=True)


def bambis_own(model, trace, rows, name="mu"):
    model.build()
    return model.predict(trace, data=rows, inplace=False)["posterior"][name]


FAMILIES = {
    "varying slopes": ("y", "age + (age | site)", {}),
    "centred groups": ("y", "arm + (1 | site)", {"noncentered": False}),
    "transforms": ("y", "scale(age) * arm + np.log(trials)", {}),
    "spline": ("y", "bs(age, df=4)", {"center_predictors": False}),
    "no intercept": ("y", "0 + arm", {"family": "t"}),
    "labels": ("ill", "age + (1 | site)", {"family": "bernoulli"}),
    "one level": ("grade['mid']", "age", {"family": "bernoulli"}),
    "classes": ("arm", "age + (1 | site)", {"family": "categorical"}),
    "ordinal": ("grade", "0 + age", {"family": "cumulative"}),
    "trials": ("p(hits, trials)", "age", {"family": "binomial"}),
    "offset": ("hits", "age + offset(np.log(trials))", {"family": "poisson"}),
    "censored": ("censored(time, status)", "age", {"family": "exponential"}),
    "truncated": ("truncated(time, lb=0, ub=50)", "age", {}),
}


@pytest.mark.parametrize("case", FAMILIES)
def test_rows_that_are_encoded_again_have_the_density_that_bambi_built(case):
    left, right, options = FAMILIES[case]
    given = models(left, right, **options)
    problem = build_problem(as_pair(None, **given), "numpy")
    assert not given["always"].built
    given["always"].build()
    own, built = problem.always.predictor, compile_model(given["always"].backend.model)
    values = own.probe()
    theirs = built.pointwise({n.removesuffix("_centered"): a for n, a in values.items()})
    rows = problem.formulas.holdout(FRAME[40:27:-1])
    selection = read_rows(rows, [own], own.row_inputs([TERM]), [], "rows", [own])
    found = own.read([TERM], values, selection, np.random.default_rng(0))[TERM]
    np.testing.assert_allclose(found, theirs[problem.target][:, 40:27:-1], rtol=1e-9)
    assert own.shrunk(13).size == 16 or case == "censored"


def test_weights_that_bambi_hides_in_a_density_refuse_new_rows():
    with pytest.raises(lupi.LupiError, match=r"bakes the rows into weighted"):
        compare(**models("weighted(y, trials)", "age"), holdout=NEW)


def test_the_formulas_give_the_pi(result):
    assert (result.target, result.privileged) == ("y", ("lab",))
    assert result.deployment.dropped == ("lab",)
    assert result.oracle_gain.lower > 0
    assert result.placebo is not None


def test_predictions_and_scores_are_bambis_own_with_its_centring(pair, result):
    mu = bambis_own(pair["never"], result.lupi, NEW)
    found = result.deployed.predict(NEW[["age", "arm"]])
    np.testing.assert_allclose(found["mean"], mu.mean(["chain", "draw"]), atol=1e-9)
    sigma = result.lupi["posterior"]["sigma"].to_numpy()[..., None]
    density = stats.norm.pdf(NEW["y"], mu.to_numpy(), sigma).mean(axis=(0, 1))
    np.testing.assert_allclose(result.deployed.log_score(NEW), np.log(density))


def test_effects_are_the_coefficients_against_the_commonest_level(result):
    draws, found = result.never.trace["posterior"], result.baseline.effects()
    assert set(found.index) == {"age", "arm=a", "arm=c"}
    for name, exact in {"age": draws["age"], "arm=a": -draws["arm"].sel(arm_dim="b")}.items():
        expected = [exact.mean(), *np.quantile(exact, [0.025, 0.975])]
        np.testing.assert_allclose(found.loc[name], expected, atol=0.25 * float(exact.std()))


def test_a_holdout_is_a_frame(pair, result):
    held = compare(never=result.never, always=result.always, holdout=NEW)
    np.testing.assert_allclose(held.row_scores.lupi, result.deployed.log_score(NEW), atol=0.1)
    assert held.oracle_gain is not None
    blind = compare(never=result.never, always=result.always, holdout=NEW.drop(columns="lab"))
    result.deployed.log_score(NEW.assign(lab="not measured"))
    assert "needs lab too" in blind.absent["oracle_gain"]


@pytest.mark.slow
def test_a_kernel_speaks_in_columns(result):
    def kernel(rows, rng):
        assert set(rows) == {"age", "arm"}
        return {"lab": rng.normal(30 + rows["age"] + 4 * (rows["arm"] == "c"), 5)}

    found = compare(never=result.never, always=result.always, deploy=lupi.marginalize(kernel))
    filled = NEW.assign(lab=30 + NEW["age"] + 4 * (NEW["arm"] == "c"))
    mu = bambis_own(models()["always"], result.always.trace, filled).mean(["chain", "draw"])
    np.testing.assert_allclose(found.deployed.predict(NEW)["mean"], mu, atol=0.03)
    draws = result.always.trace["posterior"]
    slope = float((draws["age"] + draws["lab"]).mean())
    assert found.deployed.effects().loc["age", "effect"] == pytest.approx(slope, abs=0.002)


def test_a_pickle_predicts_with_the_model_that_was_compared_and_no_other(pair, result):
    loaded = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(loaded.predict(NEW, model=pair["never"]), result.predict(NEW))
    with pytest.raises(lupi.LupiError, match="centred it on other rows"):
        loaded.predict(NEW, model=models(frame=patients(2))["never"])
    with pytest.raises(lupi.LupiError, match="reads the PI"):
        loaded.predict(NEW, model=pair["always"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.drop(columns="age"), r"lack \['age'\]"),
        (NEW.assign(age=np.nan), "'age' is missing in row 0"),
        (NEW.assign(age="old"), r"\['age'\]"),
        (NEW.assign(arm="z"), r"\['arm'\].*\(z\)"),
    ],
)
def test_bad_rows_are_named(result, rows, message):
    with pytest.raises(lupi.LupiError, match=message):
        result.predict(rows)


def test_a_trace_as_bambis_fit_leaves_it_gives_back_the_sampled_variables():
    model = models(right="age + arm + (age | site)")["always"]
    model.build()
    built, ours = compile_model(model.backend.model), compile_model(model)
    positions = np.random.default_rng(0).normal(size=(20, built.dim))
    sampled = posterior_dataset(
        built, built.to_values(positions), 2, built.model.deterministics, {}
    )
    tree = xr.DataTree.from_dict({"posterior": sampled.drop_vars("mu")})
    trace = model.backend._clean_results(tree, omit_offsets=True, include_response_params=False)
    np.testing.assert_allclose(trace_positions(ours, trace), positions, atol=1e-9)
    with pytest.raises(lupi.LupiError, match=r"bambi\.Model itself"):
        trace_positions(built, trace)


@pytest.mark.slow
def test_a_real_fit_starts_the_sampler():
    model = models(right="age + (1 | site)")["never"]
    trace = model.fit(chains=2, cores=1, random_seed=1, progressbar=False, target_accept=0.95)
    warm, cold = (lupi.evidence(model, trace=t, random_seed=1) for t in (trace, None))
    assert (warm.reliable, warm.warnings) == (True, [])
    assert warm.log_z.value == pytest.approx(cold.log_z.value, abs=0.1)


def test_a_built_model_warns_of_its_centring_and_says_what_to_pass(pair):
    for model in pair.values():
        model.build()
    found = compare(**{role: model.backend.model for role, model in pair.items()}, tolerance=0.1)
    assert any("centred predictors" in warning for warning in found.warnings)
    with pytest.raises(lupi.LupiError, match=r"bambi\.Model itself"):
        found.predict(NEW)


@pytest.mark.slow
def test_a_new_site_has_the_populations_spread(caplog):
    given = models("ill", "age + (1 | site)", family="bernoulli")
    found = compare(**given, tolerance=0.1)
    assert 'For new groups, pass groups="site".' in found.notes[-1]
    rows = pd.DataFrame({"age": 75.0, "site": ["p", "u", "elsewhere"]})
    p = found.deployed.predict(rows, intervals=True)
    assert "new groups: elsewhere" in caplog.text
    # Bambi models the chance of the first level, which is "no".
    own = bambis_own(given["never"], found.lupi, rows[:2], "p")
    np.testing.assert_allclose(p["no"][:2], own.mean(["chain", "draw"]))
    ends = own.quantile([0.025, 0.975], ["chain", "draw"]).T
    np.testing.assert_allclose(p[["no lower", "no upper"]][:2], ends, atol=0.03)
    draws, normal = found.lupi["posterior"], stats.norm.ppf((np.arange(200) + 0.5) / 200)
    odds = draws["Intercept"] + 75 * draws["age"] + draws["1|site_sigma"] * xr.DataArray(normal)
    assert p["no"][2] == pytest.approx(float((1 / (1 + np.exp(-odds))).mean()), abs=0.01)


def test_a_fitted_transform_is_not_certified_and_fixed_terms_are():
    priors = {
        "Intercept": bmb.Prior("Normal", mu=0, sigma=10),
        "common": bmb.Prior("Normal", mu=0, sigma=1),
        "sigma": bmb.Prior("HalfNormal", sigma=2),
    }
    options = {"priors": priors, "center_predictors": False}
    assert "bs(age" in as_pair(None, **models(right="bs(age, df=4)", **options)).uncertified
    assert compare(**models(right="arm", **options), tolerance=0.1).certificates.lupi_upper < 1


def test_rank_takes_them(pair, result):
    found = lupi.rank(pair, random_seed=1, cores=1, progressbar=False)
    assert found.log_bayes_factors["never"].value == pytest.approx(-result.delta_z.value, abs=0.1)


def test_the_command_line_takes_them(tmp_path, result):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    NEW.to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "models.py").write_text(
        f"import bambi, pandas\nrows = pandas.read_csv({str(tmp_path / 'rows.csv')!r})\n"
        "never = bambi.Model('y ~ age + arm', rows)\n"
        "always = bambi.Model('y ~ age + arm + lab', rows)\n"
    )
    files = [str(tmp_path / "models.py"), "--holdout", str(tmp_path / "new.csv")]
    ran = CliRunner().invoke(app, ["compare", *files, "--json", "--seed", "1", "--cores", "1"])
    found = json.loads(ran.stdout)
    assert (found["privileged"], found["gain"]["method"]) == (["lab"], "holdout")
    assert found["delta_z"]["value"] == pytest.approx(result.delta_z.value, abs=0.1)


@pytest.mark.slow
def test_a_baseline_with_no_feature_against_groups_as_the_pi():
    given, new = models(right="1", extra="(1 | site)"), NEW.assign(site="elsewhere")
    found = compare(**given, holdout=new, prior_scales=[2], tolerance=0.2)
    np.testing.assert_allclose(found.baseline.predict(NEW)["mean"], [FRAME["y"].mean()] * 12, 0.1)
    assert found.notes[-1].startswith("All of the holdout's rows")
    assert len(found.prior_sensitivity.delta_z) == 2


def test_other_prior_widths_cost_what_occam_says(result):
    found = compare(never=result.never, always=result.always, prior_scales=[2], tolerance=0.1)
    narrow, wide = (each.value for each in found.prior_sensitivity.delta_z)
    assert narrow - wide == pytest.approx(np.log(2), abs=0.25)  # The PI's one coefficient.
