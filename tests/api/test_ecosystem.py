"""Models from pymc-extras and pymc-marketing, which `make test-ecosystem` installs."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_lupi as lupi

with warnings.catch_warnings(action="ignore"):
    pmx = pytest.importorskip("pymc_extras")
pytestmark = pytest.mark.filterwarnings("ignore")


def assert_right(model, exact):
    fit = lupi.evidence(model, random_seed=1, cores=1)
    assert fit.reliable, fit.warnings
    assert fit.log_z.value == pytest.approx(exact, abs=max(0.05, 3 * fit.log_z.mcse))


def test_a_state_space_model():
    from pymc_extras.statespace import structural

    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, 80).cumsum() + rng.normal(0, 0.5, 80)
    level = structural.LevelTrend(order=1, innovations_order=1)
    space = (level + structural.MeasurementError(name="obs")).build(verbose=False)
    with pm.Model(coords=space.coords) as model:
        pm.Deterministic("P0", pm.math.constant(np.eye(1)), dims=space.param_dims["P0"])
        pm.Normal("initial_level_trend", dims=space.param_dims["initial_level_trend"])
        pm.HalfNormal("sigma_level_trend", dims=space.param_dims["sigma_level_trend"])
        pm.HalfNormal("sigma_obs")
        space.build_statespace_graph(pd.DataFrame({"y": y}, pd.date_range("2020", periods=80)))
    walk, (grid, step) = (
        np.minimum.outer(*[np.arange(80)] * 2),
        np.linspace(0.01, 1.2, 40, retstep=True),
    )
    logs = [
        stats.multivariate_normal(cov=2 + pace**2 * walk + noise**2 * np.eye(80)).logpdf(y)
        + stats.halfnorm.logpdf([pace, noise]).sum()
        for pace in grid
        for noise in grid
    ]
    assert_right(model, special.logsumexp(logs) + 2 * np.log(step))


@pytest.mark.parametrize("order", [("free", "data"), ("data", "free")])
def test_a_marginalised_label_above_both_a_free_variable_and_data(order):
    y = np.random.default_rng(0).normal(0.5, 1, 8)
    with pm.Model() as model:
        label = pm.Bernoulli("label", 0.3)
        for part in order:
            if part == "free":
                pm.Normal("w", pm.Normal("x", 2 * label), observed=1.0)
            else:
                pm.Normal("y", label, observed=y)
    logs = [stats.norm.logpdf(y, k).sum() + stats.norm.logpdf(1, 2 * k, 2**0.5) for k in (0, 1)]
    assert_right(pmx.marginalize(model, ["label"]), special.logsumexp(logs, b=[0.7, 0.3]))


def test_a_media_mix_model_runs_in_batches(caplog):
    mmm = pytest.importorskip("pymc_marketing.mmm")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"date": pd.date_range("2020", periods=30, freq="W"), "tv": rng.gamma(2, size=30)}
    )
    sales = pd.Series(3 + np.tanh(frame.tv / 3) + 0.5 * rng.normal(size=30), name="y")
    media = mmm.MMM(
        date_column="date",
        channel_columns=["tv"],
        target_column="y",
        adstock=mmm.GeometricAdstock(l_max=4),
        saturation=mmm.LogisticSaturation(),
    )
    media.build_model(frame, sales)
    # PyMC's own sampler shares nothing with ours but the model.
    fit = lupi.evidence(media.model, random_seed=1, cores=1, cross_check=True)
    assert fit.reliable, fit.warnings
    assert fit.log_z.value == pytest.approx(
        fit.cross_check.value, abs=0.1 + 3 * fit.cross_check.mcse
    )
    assert "one particle at a time" not in caplog.text
