import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_lupi as lupi
from tests.cases.pair_cases import gaussian_pair
from tests.comparison.regressions import compare, linear_pair, linear_rows, regression

ROWS = linear_rows(0)
EXACT = gaussian_pair(
    ROWS["x"],
    ROWS["x_star"][:, None],
    ROWS["y"],
    prior_sd=1,
    star_prior_sd=1,
    never_sd=1.1,
    always_sd=0.5,
).exact


@pytest.fixture(scope="module")
def fits():
    pair = linear_pair(ROWS)
    return {
        role: lupi.evidence(getattr(pair, role), random_seed=seed, cores=1, progressbar=False)
        for seed, role in enumerate(("never", "always"))
    }


def assert_transfer(result, exact):
    assert result.delta_z.value == pytest.approx(exact["delta_z"], abs=0.05)
    assert result.d_t.value == pytest.approx(exact["d_t"], abs=0.005)
    assert result.kappa_t.value == pytest.approx(exact["kappa_t"], abs=0.15)
    assert result.gain.value == pytest.approx(exact["gain"], abs=0.005)


def named_regressions():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(80, 9))
    y = x @ np.linspace(-1, 1, 9) + 0.7 * rng.normal(size=80)
    kept, dropped = [7, 0, 3, 4], [1, 2, 5, 6, 8]

    def build(columns, sd):
        with pm.Model(coords={"feature": [f"f{k}" for k in columns]}) as model:
            pm.Normal("y", x[:, columns] @ pm.Normal("beta", dims="feature"), sd, observed=y)
        return model

    sds = {"prior_sd": 1, "star_prior_sd": 1, "never_sd": 1.5, "always_sd": 0.7}
    exact = gaussian_pair(x[:, kept], x[:, dropped], y, **sds).exact
    return build(kept, 1.5), build(list(range(9)), 0.7), exact


def test_a_subset_of_coords_is_a_projection_in_the_baselines_order():
    never, always, exact = named_regressions()
    result = compare(never=never, always=always)
    assert_transfer(result, exact)
    assert result.deployment.kind == "projection"
    oracle = result.always.trace["posterior"]["beta"].sel(feature=["f7", "f0", "f3", "f4"])
    xr.testing.assert_equal(result.lupi["posterior"]["beta"], oracle)


@pytest.mark.slow
def test_the_projection_is_compared_from_pymcs_own_traces():
    never, always, exact = named_regressions()
    quiet = {"cores": 1, "chains": 2, "progressbar": False, "compute_convergence_checks": False}
    traces = [pm.sample(500, model=model, random_seed=1, **quiet) for model in (never, always)]
    assert_transfer(
        compare(never=never, always=always, never_trace=traces[0], always_trace=traces[1]), exact
    )


def test_dropping_entries_of_a_positive_vector_counts_their_jacobian():
    counts = np.random.default_rng(0).poisson([2.0, 6.0], size=(20, 2))

    def build(labels):
        with pm.Model(coords={"column": labels}) as model:
            rate = pm.Gamma("rate", 2, 1, dims="column")
            pm.Poisson("y", rate[np.array([0, len(labels) - 1])], observed=counts)
        return model

    result = compare(never=build(["a"]), always=build(["a", "b"]))
    fitted = stats.gamma(2 + counts[:, 1].sum(), scale=1 / 21)
    kl = -fitted.entropy() - fitted.expect(stats.gamma(2).logpdf, lb=2, ub=12)
    assert result.kappa_t.value == pytest.approx(kl, abs=0.08)


def test_a_rename_and_a_function_that_copies_are_projections(fits):
    renamed = regression(ROWS, privileged=False, sd=1.1, name="slope")
    assert_transfer(compare(never=renamed, always=fits["always"], deploy={"slope": "w"}), EXACT)
    assert_transfer(compare(**fits, deploy=lambda draws: draws[["w"]]), EXACT)


def test_a_function_with_no_estimate_gets_a_bracket_that_holds_the_true_contraction(fits):
    result = compare(**fits, deploy=lambda d: xr.Dataset({"w": d["w"].round(2)}))
    assert (result.deployment.kind, result.deployment.prior_mismatch) == ("function", ())
    assert result.d_t.value == pytest.approx(EXACT["d_t"], abs=0.005)
    assert result.kappa_t.value is result.margin is None
    assert result.kappa_t.lower == 0 < EXACT["kappa_t"] < result.kappa_t.upper
    ceiling = min(EXACT["kappa_t"] + EXACT["kl_lupi_never"], result.always.record.kl.value)
    assert result.kappa_t.upper == pytest.approx(ceiling, abs=0.2)


@pytest.mark.parametrize("prior_sd", [1.02, 3.0])
def test_a_prior_that_is_not_pushed_forward_is_named(fits, prior_sd):
    never = regression(ROWS, privileged=False, sd=1.1, prior_sd=prior_sd)
    result = compare(never=never, always=fits["always"])
    assert result.deployment.prior_mismatch == ("w",)
    assert any("prior of 'w'" in warning for warning in result.warnings)
    assert result.kappa_t.value == pytest.approx(EXACT["kappa_t"], abs=0.15)


def test_without_a_map_there_is_still_a_gap_and_the_way_to_one(fits):
    with regression(ROWS, privileged=False, sd=1.1, name="slope") as never:
        pm.Bernoulli("switch", 0.5)  # It has no gradient, so nothing can be projected either.
    result = compare(never=never, always=fits["always"], loss="clipped_squared:4")
    assert result.delta_z.value == pytest.approx(EXACT["delta_z"], abs=0.05)
    assert (result.verdict, result.d_t, result.lupi) == ("not_measured", None, None)
    assert result.certificates.lupi_upper is None
    assert result.oracle_gain.lower > 0
    assert any("with a dict" in each and "no gradient" in each for each in result.warnings)
    with pytest.raises(lupi.LupiError, match="no deployed model"):
        result.deployed.predict(ROWS)


@pytest.mark.parametrize(
    ("deploy", "message"),
    [
        ({"w": "nothing"}, "does not fit"),
        ({"nothing": "w"}, "does not fit"),
        ({"w": "v"}, "shape"),
        (lambda d: d.rename(w="slope"), "slope"),
        (lambda d: d.assign(typo=d["w"]), "typo"),
        (lambda d: d.assign(w=d["v"]), "shape"),
        (lambda d: d.mean("draw"), "chain and draw"),
        (lambda d: d["w"].to_numpy(), "Dataset"),
        (lambda d: d[["nothing"]], "KeyError"),
        ("w", "must be 'project', a dict"),
    ],
)
def test_a_bad_map_is_refused(fits, deploy, message):
    with pytest.raises(lupi.LupiError, match=message):
        compare(**fits, deploy=deploy)


@pytest.mark.parametrize("wrap", [pm.Data, lambda name, values: values])
def test_a_latent_value_centred_on_its_rows_pi_is_not_deployed(wrap):
    rows = linear_rows(0, rows=4)

    def build(privileged):
        with pm.Model() as model:
            centre = wrap("x_star", rows["x_star"]) if privileged else np.zeros(4)
            pm.Normal("y", pm.Normal("z", centre), 1.0, observed=rows["y"])
        return model

    result = compare(never=build(False), always=build(True))
    assert (result.verdict, result.lupi) == ("not_measured", None)
    assert "would still read it" in result.absent["d_t"]
