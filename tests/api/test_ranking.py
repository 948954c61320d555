"""Prior odds, prior widths and the averaged predictor, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import pymc_lupi as lupi
from pymc_lupi.execution import memory
from tests.cases import ranking_cases as cases

QUICK = {"random_seed": 1, "cores": 1, "progressbar": False}
PRIOR = {"level": 6, "dose": 1, "age": 2, "both": 1}
NEW = {"dose": np.array([0.0, 9.0, -3.0]), "age": np.array([0, 1.0, 6]), "y": np.array([0, 3.0, 1])}


@pytest.fixture(scope="module")
def models():
    return {name: cases.regression(name) for name in cases.COLUMNS}


@pytest.fixture(scope="module")
def ranking(models):
    return lupi.rank(models, prior=PRIOR, reference="age", prior_scales=[0.1], **QUICK)


def coin(p, heads=(1, 1, 1, 0, 1, 1)):
    with pm.Model() as model:
        pm.Bernoulli("heads", p or pm.Uniform("p"), observed=np.array(heads))
    return model


def test_every_width_matches_the_closed_forms(ranking):
    assert list(ranking.record.by_scale) == [0.1, 1]
    pd.testing.assert_frame_equal(ranking.prior_sensitivity.loc[1.0], ranking.to_frame())
    for scale, record in ranking.record.by_scale.items():
        shares = cases.probabilities(PRIOR, scale)
        for model in record.models:
            row = ranking.prior_sensitivity.loc[scale, model.name]
            exact = cases.log_z(model.name, scale)
            factor = exact - cases.log_z("age", scale)
            assert abs(row.log_z - exact) < 4 * row.mcse < 0.1
            assert abs(row.log_bayes_factor - factor) <= 4 * model.log_bayes_factor.mcse
            assert abs(row.probability - shares[model.name]) < 4 * model.probability.mcse


def test_the_summary_says_that_the_order_depends_on_the_width(ranking):
    assert max(cases.COLUMNS, key=cases.log_z) == ranking.best == "level"
    assert max(cases.COLUMNS, key=lambda name: cases.log_z(name, 0.1)) == "dose"
    words = " ".join(str(ranking).split())
    assert "The order depends on the priors: 'dose' leads at 0.1 times the width." in words
    first, second = sorted(map(cases.log_z, cases.COLUMNS), reverse=True)[:2]
    lead = float(words.partition("(log Bayes factor ")[2].split()[0])
    assert lead == pytest.approx(first - second, abs=0.08)


def test_saved_fits_are_ranked_at_their_widths_and_no_others(ranking, tmp_path):
    ranking.save(tmp_path / "rank.nc", share=True)
    loaded = lupi.load(tmp_path / "rank.nc")
    assert loaded.to_dict() == ranking.to_dict()
    again = lupi.rank(loaded.fits, prior=PRIOR, reference="age", prior_scales=0.1)
    pd.testing.assert_frame_equal(again.prior_sensitivity, ranking.prior_sensitivity)
    with pytest.raises(lupi.LupiError, match="loaded fit holds no model"):
        lupi.rank(loaded.fits, prior_scales=3)


def test_one_model_s_widths_keep_a_potential_in_the_prior():
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.Potential("tilt", -(mean**2) / 2)
        pm.Normal("y", mean, observed=1.5)
    fit = lupi.evidence(model, prior_potentials=["tilt"], prior_scales=0.5, **QUICK)
    widths = fit.prior_sensitivity
    assert (widths.scales, widths.variables) == ((0.5, 1), ("mean",))
    for scale, found in zip(widths.scales, widths.log_z, strict=True):
        variance = 1 + 1 / (1 + scale**-2)
        exact = -(np.log(2 * np.pi * variance) + 1.5**2 / variance) / 2
        assert abs(found.value - exact) < 4 * found.mcse
    assert "× 0.5" in str(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"fair": 1}}, "'bent' has none"),
        ({"prior": {"fair": 1, "bent": 0}}, "'bent' has 0"),
        ({"prior": {"fair": 1, "bent": np.nan}}, "'bent' has nan"),
        ({"prior": {"fair": 1, "bnet": 1}}, "prior= names 'bnet'"),
        ({"prior": [1, 1]}, "must map each model's name"),
        ({"reference": "null"}, "reference= names 'null'"),
        ({"prior_scales": [-1]}, "positive numbers"),
        ({"prior_scales": True}, "no prior with a fixed width"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lupi.LupiError, match=message):
        lupi.rank({"fair": coin(0.5), "bent": coin(None)}, **options, **QUICK)


def test_the_average_is_the_mixture_of_the_closed_forms(ranking):
    shares = cases.probabilities(PRIOR)
    laws = [(share, cases.forecast(name, NEW)) for name, share in shares.items()]
    found = ranking.averaged.predict(NEW)
    # The farthest row's mean has a posterior sd of 1.7, and there are 2,000 draws.
    assert np.allclose(found["mean"], sum(w * law.mean() for w, law in laws), atol=0.12)
    for end, share in (("lower", 0.025), ("upper", 0.975)):
        assert np.allclose(sum(w * law.cdf(found[end]) for w, law in laws), share, atol=0.008)
    exact = np.log(sum(w * law.pdf(NEW["y"]) for w, law in laws))
    assert np.allclose(ranking.averaged.log_score(NEW), exact, atol=0.06)


def test_the_average_is_the_same_in_blocks_and_after_saving(ranking, models, tmp_path, monkeypatch):
    expected = ranking.averaged.predict(NEW)
    ranking.averaged.save(tmp_path / "average.nc")
    ranking.save(tmp_path / "rank.nc", share=True)
    for name in ("average.nc", "rank.nc"):
        held = {node.name for node in xr.load_datatree(tmp_path / name).subtree if node.data_vars}
        assert held == {"posterior"}
    loaded = lupi.load(tmp_path / "average.nc")
    assert loaded.to_dict()["weights"] == ranking.to_frame()["probability"].to_dict()
    others = lupi.load(tmp_path / "rank.nc").averaged, pickle.loads(pickle.dumps(loaded))
    for each in (loaded, *others):
        pd.testing.assert_frame_equal(each.predict(NEW, model=models), expected)
    with pytest.raises(lupi.LupiError, match=r"needs the models \['age'\]"):
        loaded.predict(NEW, model={name: x for name, x in models.items() if name != "age"})
    with pytest.raises(lupi.LupiError, match=r"In the model 'age'.*free variables"):
        loaded.predict(NEW, model=models | {"age": models["both"]})
    monkeypatch.setattr(memory, "BUDGET", 70_000)
    pd.testing.assert_frame_equal(ranking.averaged.predict(NEW), expected)


def test_classes_are_averaged_with_a_model_that_has_no_parameter():
    average = lupi.rank({"fair": coin(0.5), "bent": coin(None)}, **QUICK).averaged
    fair, bent = special.softmax([6 * np.log(0.5), special.betaln(6, 2)])
    found = average.predict({"heads": [1]}, intervals=True).iloc[0]
    assert found[1] == pytest.approx(fair / 2 + bent * 6 / 8, abs=0.01)
    assert fair + bent * special.betainc(6, 2, found["1 upper"]) == pytest.approx(0.975, abs=0.01)


def test_models_of_other_codes_or_of_a_potential_are_not_averaged():
    flipped = coin(0.4, heads=(0, 0, 0, 1, 0, 0))
    ranking = lupi.rank({"one": coin(0.5), "other": flipped}, **QUICK)
    with pytest.raises(lupi.LupiError, match="observe different values"):
        ranking.averaged.predict({"heads": [1]})
    with coin(0.6) as extended:
        pm.Potential("jacobian", pm.math.log(2.0))
    models = {"one": coin(0.5), "other": extended}
    ranking = lupi.rank(models, same_data=True, prior_potentials=[], **QUICK)
    with pytest.raises(lupi.LupiError, match="one observed variable"):
        _ = ranking.averaged


@pytest.mark.slow
def test_bambi_s_models_are_averaged_by_column_under_their_labels(tmp_path):
    bambi = pytest.importorskip("bambi")
    frame = pd.DataFrame(cases.ROWS).assign(
        y=pd.Categorical(np.where(cases.ROWS["y"] > 0.5, "ill", "well"))
    )
    models = {x: bambi.Model(f"y ~ {x}", frame, family="bernoulli") for x in ("dose", "age")}
    ranking = lupi.rank(models, prior_scales=[2], **QUICK)
    chances = sum(
        ranking.probabilities[name].value * np.exp(fit.trace.log_likelihood["y"]).mean(axis=(0, 1))
        for name, fit in ranking.fits.items()
    )
    expected = np.where(frame["y"] == "well", chances, 1 - chances)
    assert np.allclose(ranking.averaged.predict(frame)["well"], expected)
    ranking.save(tmp_path / "rank.nc")
    loaded = lupi.load(tmp_path / "rank.nc").averaged
    assert np.allclose(loaded.predict(frame, model=models)["well"], expected)
    assert np.allclose(loaded.log_score(frame, model=models), np.log(chances))


def test_containers_of_one_name_and_two_meanings_are_not_averaged():
    def regression(x):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("w") * pm.Data("x", x), observed=cases.ROWS["y"])
        return model

    ranking = lupi.rank({name: regression(cases.ROWS[name]) for name in ("dose", "age")}, **QUICK)
    with pytest.raises(lupi.LupiError, match="both have a container 'x', with different values"):
        ranking.averaged.predict({"x": [1.0]})


def test_names_that_read_alike_are_refused_and_huge_weights_are_not():
    with pytest.raises(lupi.LupiError, match="a name of its own"):
        lupi.rank({1: coin(0.5), "1": coin(0.6)}, **QUICK)
    ranking = lupi.rank({"a": coin(0.5), "b": coin(0.5)}, prior={"a": 1e308, "b": 1e308}, **QUICK)
    assert ranking.to_frame()["probability"].tolist() == pytest.approx([0.5, 0.5])
