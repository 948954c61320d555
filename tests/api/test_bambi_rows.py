"""New rows of Bambi's models: each array keeps its own place, and each row is read alone."""

import bambi as bmb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pymc_lupi as lupi
from pymc_lupi.comparison.formulas import Formulas
from pymc_lupi.comparison.problem import as_pair
from pymc_lupi.wrapping.formulas.translation import design_of, translate
from pymc_lupi.wrapping.model.compiled import compile_model
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.rows.new_rows import read_rows
from pymc_lupi.wrapping.rows.outcome import describe_outcome
from pymc_lupi.wrapping.rows.predictor import ModelPredictor
from tests.comparison.regressions import compare

# Bambi's own warnings.
pytestmark = pytest.mark.filterwarnings(
    "ignore:DataTree.ds is",
    "ignore:For backward compatibility",
    "ignore:The intercept is omitted",
)
slow = pytest.mark.slow


def table(seed, rows=36):
    rng = np.random.default_rng(seed)
    x, twin, lab, noise = rng.normal(size=(4, rows))
    trials, y = rng.integers(5, 12, rows), x + noise
    hits, time = rng.binomial(trials, 0.4), np.exp(y / 3)
    return pd.DataFrame({
        "x": x,
        "twin": twin,
        "lab": lab,
        "y": y,
        "arm": np.resize(["a", "b", "c"], rows),
        "site": np.resize(list("pqrs"), rows),
        "clinic": rng.permutation(np.resize(list("PQRS"), rows)),
        "day": rng.permutation(np.arange(rows) % 4),
        "flag": rng.permutation(np.arange(rows) % 2),
        "years": rng.uniform(0.5, 3, rows),
        "trials": trials,
        "hits": hits,
        "misses": trials - hits,
        "others": rng.integers(1, 4, rows),
        "share": special.expit(y),
        "time": time,
        "entry": time * rng.uniform(0.3, 0.9, rows),
        "end": time + rng.uniform(0.5, 2, rows),
        "status": rng.choice(["none", "right", "left"], rows),
        "grade": pd.cut(y, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
    })  # fmt: skip


VARIED, NEW = table(0), table(1, 24)
# Here columns are constant, or equal to one another, as they are not in the new rows.
ALIKE = VARIED.assign(
    twin=VARIED["x"],
    clinic=VARIED["site"].str.upper(),
    years=1.0,
    trials=12,
    misses=9 - VARIED["hits"],
    others=1,
    entry=0.0,
    end=40.0,
    status="none",
)


def build(formula, frame, **options):
    return bmb.Model(bmb.Formula(*formula.split(";")), frame, **options)


def encoded(formula, frame, **options):
    model = translate(build(formula, frame, **options))
    return model, Formulas(design_of(model), design_of(model))


def densities(model, formulas, rows):
    """Some values of the variables, and the rows' log densities at them."""
    compiled = compile_model(model)
    own = ModelPredictor(compiled, describe_outcome(compiled, model.observed_RVs[0].name))
    selection = read_rows(formulas.holdout(rows), [own], own.row_inputs([TERM]), [], "Rows", [own])
    values = own.probe()
    return values, own.read([TERM], values, selection, np.random.default_rng(0))[TERM]


LOG = {"link": "log"}
QUICK = {
    "hits ~ offset(np.log(years)) + (1|site)": {"family": "poisson"},
    "y ~ x + (twin|site) + (1|day) + day; sigma ~ twin + offset(years)": {},
    "p(hits, trials) ~ x + offset(np.log(trials / 12))": {"family": "binomial"},
    "truncated(time, lb=entry, ub=end) ~ x": {},
    "censored(time, status) ~ x": {"family": "weibull", **LOG},
    "arm ~ x + (1|site) + (0 + years|site)": {"family": "categorical"},
}
SWEPT = {
    "y ~ x + twin + x:twin + (1|site) + (1|clinic)": {},
    "y ~ x * arm + (0 + arm|site) + (0 + years|clinic)": {"noncentered": False},
    "y ~ C(day) + (flag|C(np.round(day * 0.5))) + (1|site:arm)": {"family": "laplace"},
    "y ~ 1 + offset(2)": {},
    "y ~ x; sigma ~ x + (1|site); nu ~ 0 + offset(years)": {"family": "t"},
    "y ~ x + offset(years)": {"family": "asymmetriclaplace"},
    "y ~ x + offset(years) + (1|day)": {"family": "exgaussian"},
    "share ~ x + offset(years); kappa ~ twin": {"family": "beta"},
    "share ~ twin": {"family": "vonmises"},
    "flag ~ x + offset(years) + (1|site)": {"family": "bernoulli", "link": "probit"},
    "p(hits, 12) ~ 1": {"family": "binomial"},
    "p(hits, hits + misses) ~ x": {"family": "binomial"},
    "p(hits, trials) ~ x + (1|site)": {"family": "beta_binomial"},
    "p(hits, trials) ~ x; psi ~ twin": {"family": "zero_inflated_binomial"},
    "hits ~ offset(np.log(years)) + (1|site)": {"family": "negativebinomial"},
    "hits ~ offset(np.log(years)); psi ~ x": {"family": "zero_inflated_poisson"},
    "hits ~ x + offset(np.log(years))": {"family": "zero_inflated_negativebinomial"},
    "hits ~ x + offset(years)": {"family": "hurdle_poisson"},
    "hits ~ twin + offset(years)": {"family": "hurdle_negativebinomial"},
    "time ~ x + offset(years)": {"family": "hurdle_lognormal"},
    "time ~ twin + offset(years)": {"family": "hurdle_gamma", **LOG},
    "time ~ x + offset(entry)": {"family": "wald", **LOG},
    "time ~ x; alpha ~ twin": {"family": "weibull", **LOG},
    "censored(y, status) ~ x; sigma ~ twin": {},
    "censored(time, status) ~ 1": {"family": "lognormal"},
    "censored(time, status) ~ (1|site); alpha ~ x": {"family": "weibull", **LOG},
    "censored(time, status) ~ twin": {"family": "gamma", **LOG},
    "truncated(time, entry) ~ x": {"family": "weibull", **LOG},
    "truncated(time, None, end) ~ x": {"family": "exponential", **LOG},
    "truncated(time, ub=end) ~ 1": {"family": "lognormal"},
    "truncated(trials, lb=others) ~ x": {"family": "poisson"},
    "constrained(time, lb=0) ~ x + offset(entry)": {"family": "laplace"},
    "arm ~ 1": {"family": "categorical"},
    "arm ~ site + x:twin": {"family": "categorical"},
    "grade ~ x + offset(years) + (1|site)": {"family": "cumulative"},
    "grade ~ 1": {"family": "cumulative"},
    "grade ~ x + arm": {"family": "sratio"},
    "counts(hits, misses, others) ~ x + (1|site)": {"family": "multinomial"},
    "counts(hits, misses, others) ~ 1": {"family": "multinomial"},
    "counts(hits, misses, others) ~ twin": {"family": "dirichlet_multinomial"},
}


@pytest.mark.parametrize("formula", [*QUICK, *(pytest.param(each, marks=slow) for each in SWEPT)])
def test_new_rows_have_the_density_that_bambi_builds_from_them(formula):
    options = (QUICK | SWEPT)[formula] | {"center_predictors": False}
    varying = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    options["priors"] = {"group_specific": varying} if "|" in formula.split(";")[0] else None
    values, found = densities(*encoded(formula, ALIKE, **options), NEW)
    theirs = build(formula, NEW, **options)
    theirs.build()
    (expected,) = compile_model(theirs.backend.model).pointwise(values).values()
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def standardise(x):
    return (x - x.mean()) / x.std()


def relative(x):
    return x / x.mean()


FUNCTIONS = {
    "standardise": standardise,
    "relative": relative,
    "rank": stats.rankdata,
    "lag": lambda x: x.shift(fill_value=0),
    "size_of": lambda groups: groups.map(groups.value_counts()).astype(float),
    "edges": lambda x: [-9, x.median(), 9],
    "jitter": lambda x: x + np.random.default_rng().normal(size=len(x)),
    "backwards": ["c", "b", "a"],
    "outside": np.linspace(0, 1, len(VARIED)),
}
X, NAMED = VARIED["x"], {"extra_namespace": FUNCTIONS, "center_predictors": False}
AS_IN_TRAINING = {
    "I(x - np.mean(x))": NEW["x"] - X.mean(),
    "I(x * np.max(np.abs(x)) ** -1)": NEW["x"] / X.abs().max(),
    "np.log(years * np.size(years))": np.log(NEW["years"] * len(X)),
    "I(x > np.quantile(x, 0.7))": NEW["x"] > X.quantile(0.7),
    "scale(x - np.min(x))": (NEW["x"] - X.mean()) / X.std(ddof=0),
    "np.digitize(x, edges(x))": 1 + (NEW["x"] > X.median()),
    "C(x > np.median(x))": NEW["x"] > X.median(),
    "C(arm, levels=backwards)": NEW["arm"] == "b",
    "C(C(arm, levels=backwards), Sum)": 1 * (NEW["arm"] == "c") - (NEW["arm"] == "a"),
    "T(grade, 'mid')": NEW["grade"] == "low",
    "binary(arm)": NEW["arm"] == "a",
    "binary(arm, 'c')": NEW["arm"] == "c",
    "binary(x > 0)": NEW["x"] <= 0,
    "I(grade > 'low')": NEW["grade"] != "low",
    "size_of(status)": NEW["status"].map(VARIED["status"].value_counts()),
    "rank(day)": 5 + 9 * NEW["day"],
    "binary(arm):center(x)": (NEW["arm"] == "a") * (NEW["x"] - X.mean()),
}


@pytest.fixture(scope="module", params=AS_IN_TRAINING)
def term(request):
    model, formulas = encoded(f"y ~ {request.param}", VARIED, **NAMED)
    return request.param, formulas, next(each.name for each in model.data_vars)


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(batch=st.lists(st.integers(0, len(NEW) - 1), min_size=1, max_size=40))
def test_a_term_is_read_as_in_training_whatever_else_is_in_the_batch(term, batch):
    name, formulas, container = term
    found = formulas(NEW.iloc[batch].to_dict("list"))[container]
    np.testing.assert_allclose(found[:, 0], AS_IN_TRAINING[name].iloc[batch], atol=1e-12)


def test_so_are_offsets_slopes_groups_bounds_and_other_parameters():
    formula = (
        "truncated(time, lb=entry - np.max(entry), ub=99) ~ offset(years / np.mean(years)) + "
        "(0 + binary(arm)|C(x > np.median(x))); sigma ~ 0 + I(twin - np.min(twin))"
    )
    expected = [
        NEW["years"] / VARIED["years"].mean(),
        NEW["x"] > X.median(),
        NEW["arm"] == "a",
        NEW["twin"] - VARIED["twin"].min(),
        NEW["entry"] - VARIED["entry"].max(),
        np.full(len(NEW), 99),
    ]
    formulas = encoded(formula, VARIED)[1]
    for row in range(3):
        found = formulas(NEW.drop(columns="time")[row : row + 1])
        cells = [a.item() for name, a in found.items() if not name.endswith(("_column", "__"))]
        np.testing.assert_allclose(cells, [each[row] for each in expected])


@pytest.mark.parametrize(
    ("left", "family", "expected"),
    [
        ("scale(y)", "gaussian", (NEW["y"] - VARIED["y"].mean()) / VARIED["y"].std(ddof=0)),
        ("I(time * np.max(time))", "gaussian", NEW["time"] * VARIED["time"].max()),
        ("binary(status)", "bernoulli", NEW["status"] == "left"),
        ("p(hits, trials + np.max(trials))", "binomial", NEW["hits"]),
    ],
)
def test_so_is_the_outcome(left, family, expected):
    formulas = encoded(f"{left} ~ x", VARIED, family=family)[1]
    found = [formulas.holdout(NEW[row : row + 1])[left].item() for row in range(6)]
    np.testing.assert_allclose(found, expected[:6])


@pytest.mark.parametrize(
    ("formula", "frame", "message"),
    [
        ("y ~ standardise(x)", VARIED, "from the other rows too"),
        ("y ~ rank(x)", VARIED, "from the other rows too"),
        ("y ~ np.cumsum(day)", VARIED, "from the other rows too"),
        ("y ~ lag(day)", VARIED, "from the other rows too"),
        ("y ~ x + offset(relative(years))", ALIKE, "from the other rows too"),
        ("standardise(y) ~ x", VARIED, "from the other rows too"),
        ("y ~ I(x * outside)", VARIED, "takes outside from the training rows"),
        ("y ~ jitter(x)", VARIED, "no longer gives"),
        ("weighted(y, years) ~ x", ALIKE, "bakes the rows"),
    ],
)
def test_what_the_training_rows_do_not_settle_is_refused(formula, frame, message):
    with pytest.raises(lupi.LupiError, match=message):
        encoded(formula, frame, **NAMED)[1].holdout(table(2))


def test_a_bound_that_was_constant_must_still_be_given():
    formulas = encoded("truncated(time, lb=entry, ub=end) ~ x", ALIKE)[1]
    with pytest.raises(lupi.LupiError, match=r"lack \['entry'\]"):
        formulas(NEW.drop(columns="entry"))


def test_a_column_with_a_containers_name_is_refused():
    with pytest.raises(lupi.LupiError, match="'site_index' is needed"):
        encoded("y ~ site_index + (1|site)", VARIED.assign(site_index=X))


def pair(formula, frame, extra="lab", **options):
    always = build(f"{formula} + {extra}", frame, **options)
    return {"never": build(formula, frame, **options), "always": always}


OWN = {
    "Intercept": bmb.Prior("Normal", mu=0, sigma=2),
    "common": bmb.Prior("Normal", mu=0, sigma=2),
    "sigma": 1.5,
}


@pytest.mark.parametrize(
    ("formula", "priors", "learned"),
    [
        ("y ~ I(x - np.median(x))", OWN, "np.median"),
        ("y ~ rank(x)", OWN, "rank"),
        ("center(y) ~ x", OWN, "center"),
        ("y ~ x", {"Intercept": OWN["Intercept"], "sigma": 1.5}, "default prior of x"),
    ],
)
def test_what_is_fitted_to_the_rows_is_not_certified(formula, priors, learned):
    assert learned in as_pair(None, **pair(formula, VARIED, priors=priors, **NAMED)).uncertified


def test_functions_of_one_row_are_certified():
    models = pair("np.log(time) ~ I(x ** 2) + C(day) + binary(arm, 'b')", VARIED, priors=OWN)
    assert as_pair(None, **models).uncertified is None


def test_a_placebo_ranks_its_own_pi():
    formulas = as_pair(None, **pair("y ~ x", VARIED, "rank(lab)", **NAMED)).encode
    found = formulas.placebo(np.random.default_rng(0))
    np.testing.assert_array_equal(
        found["rank(lab)_data"][:, 0], stats.rankdata(found["lab_column"])
    )


def test_claims_are_in_proportion_to_an_exposure_that_was_one_in_training():
    models = pair("hits ~ offset(np.log(years / 1)) + (1|site)", ALIKE, family="poisson")
    result = compare(**models, tolerance=0.2)
    found = result.baseline.predict({"years": [1, 2, 4], "site": ["p"] * 3})["mean"]
    np.testing.assert_allclose(found / found[0], [1, 2, 4])
    assert found[0] == pytest.approx(ALIKE["hits"].mean(), rel=0.25)


@pytest.mark.parametrize("labels", [[1, 2, 3, 4], ["3", "10", "2", "1"], [-1, 7, 8, 9]])
def test_a_group_that_is_numbered_is_its_own(labels, caplog):
    frame = VARIED.assign(school=np.resize(labels, len(VARIED)))
    model, formulas = encoded("y ~ (1|school)", frame, noncentered=False)
    for school in (labels[1], int(labels[2]), str(labels[3])):
        values, found = densities(model, formulas, {"school": [school], "y": [0.5]})
        effect = values["1|school"][:, model.coords["school__factor_dim"].index(str(school))]
        expected = stats.norm.logpdf(0.5, values["Intercept_centered"] + effect, values["sigma"])
        np.testing.assert_allclose(found[:, 0], expected)
    assert not caplog.text


@slow
def test_days_are_a_trend_and_groups_at_once():
    rng = np.random.default_rng(0)
    day, (lab, noise) = np.repeat(np.arange(8), 4), rng.normal(size=(2, 32))
    frame = pd.DataFrame({"day": day, "lab": lab, "y": 2 * day + noise / 2})
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=0.3))
    priors = OWN | {"1|day": spread, "sigma": 0.5}
    models = pair("y ~ day + (1|day)", frame, priors=priors, center_predictors=False)

    def kernel(rows, rng):
        return {"lab": 0 * rows["day"] + rng.normal(size=len(rows["day"]))}

    result = compare(**models, deploy=lupi.marginalize(kernel), placebo=True)
    for predictor in (result.baseline, result.deployed):
        np.testing.assert_allclose(predictor.predict({"day": [7, 10]})["mean"], [14, 20], atol=0.3)


def test_a_new_rows_own_bound_holds_though_training_had_one_for_all():
    models = pair("truncated(y, lb=entry, ub=50) ~ x", VARIED.assign(entry=-20), priors=OWN)
    result = compare(**models, tolerance=0.2)
    found = result.baseline.predict({"x": [0.0], "entry": [2.5]}).iloc[0]
    mu = result.never.trace["posterior"]["Intercept"].to_numpy()
    exact = stats.truncnorm.mean((2.5 - mu) / 1.5, np.inf, mu, 1.5).mean()
    assert found["lower"] > 2.5
    assert found["mean"] == pytest.approx(exact, abs=0.03)


@slow
def test_censored_weibull_times_have_the_evidence_of_a_grid():
    frame = VARIED.assign(status=VARIED["status"].replace("left", "none"))
    priors = {"Intercept": OWN["Intercept"], "alpha": 2.0}
    model = build("censored(time, status) ~ 1", frame, family="weibull", priors=priors, **LOG)
    grid = np.linspace(-2, 2, 2001)
    law = stats.weibull_min(2, scale=np.exp(grid)[:, None] / special.gamma(1.5))
    terms = np.where(
        frame["status"] == "right", law.logsf(frame["time"]), law.logpdf(frame["time"])
    )
    exact = special.logsumexp(terms.sum(axis=1) + stats.norm(0, 2).logpdf(grid)) + np.log(0.002)
    fit = lupi.evidence(model, random_seed=1, cores=1, progressbar=False)
    assert fit.log_z.value == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
def test_polars_and_arrow_rows_are_read_by_name(table):
    formulas = encoded("p(hits, trials) ~ x + arm + (1|site)", VARIED, family="binomial")[1]
    rows = table(NEW[["site", "trials", "arm", "hits", "x"]].to_dict("list"))
    np.testing.assert_equal(formulas.holdout(rows), formulas.holdout(NEW))


def test_a_placebo_is_refused_where_bambi_bakes_the_pi_in(monkeypatch):
    process = pm.gp.HSGP  # Bambi passes it an argument that newer releases of PyMC have dropped.
    monkeypatch.setattr(pm.gp, "HSGP", lambda drop_first, **others: process(**others))
    with pytest.raises(lupi.LupiError, match=r"cannot permute \['lab'\]"):
        compare(**pair("y ~ x", VARIED, "hsgp(lab, m=4, c=2)"), placebo=True)


def test_a_saved_result_refuses_a_model_that_learned_from_other_rows(tmp_path):
    formula = "y ~ scale(x) + arm"
    result = compare(**pair(formula, VARIED, **NAMED), tolerance=0.3)
    result.save(tmp_path / "run.nc")
    loaded = lupi.load(tmp_path / "run.nc")
    for name in ("baseline", "deployed"):
        saved, expected = getattr(loaded, name), getattr(result, name).predict(NEW)
        found = saved.predict(NEW, model=build(formula, VARIED[::-1], **NAMED))
        np.testing.assert_allclose(found["mean"], expected["mean"])
        for other in (NEW, VARIED.assign(arm=VARIED["arm"].replace("a", "d"))):
            with pytest.raises(lupi.LupiError, match="rows that were compared"):
                saved.predict(NEW, model=build(formula, other, **NAMED))
