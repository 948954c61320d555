"""Every number of the reference pairs, which are known without PyMC."""

import json

import pytest

from tests.cases.pair_cases import PAIRS
from tests.comparison.regressions import compare

QUICK = set(PAIRS) - {"known_noise_with_data", "mixture_labels", "privileged_noise"}
CASES = [
    pytest.param(name, seed, marks=[] if seed == 1 and name in QUICK else [pytest.mark.slow])
    for name in PAIRS
    for seed in (1, 2, 3, 4)
]
VERDICTS = {
    "known_noise": "deploy_lupi",
    "known_noise_with_data": "deploy_lupi",
    "leaked_target": "deploy_never",
    "useless_pi": "no_detectable_gain",
    # Beside a strong PI the coefficient of x grows, so without it the model is overconfident.
    "bounded_separation": "deploy_never",
    "bayes_classifier": "deploy_never",
    # Too few rows to show so small a gain.
    "dropped_block": "no_detectable_gain",
    "mixture_labels": "no_detectable_gain",
    "privileged_noise": "no_detectable_gain",
}
TOLERANCES = {
    "delta_z": (0.15, 0),
    "delta_r": (0.005, 0),
    "delta_kl": (0.3, 0),
    "d_t": (0.005, 0.01),
    "kappa_t": (0.3, 0),
    "gain": (0.005, 0.05),
}


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_every_number_is_matched(name, seed):
    pair = PAIRS[name]()
    result = compare(pair, random_seed=seed)
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert result.reliable
    assert result.verdict == VERDICTS[name]
    for key, exact in pair.exact.items():
        if key in TOLERANCES:
            absolute, relative = TOLERANCES[key]
            assert abs(found[key]["value"] - exact) <= absolute + relative * abs(exact), key
        elif key == "kl_lupi_never":
            # κ_T is estimated from the conditional densities, so this identity is a real check.
            assert found["margin"]["value"] == pytest.approx(-exact, abs=0.3)
        else:
            assert found["certificates"][key] == pytest.approx(exact, abs=0.01), key
    assert result.deployment.prior_mismatch == ()
    if "kappa_t" in pair.exact:
        assert result.kappa_t.lower <= pair.exact["kappa_t"] + 1e-9
        assert result.kappa_t.upper >= pair.exact["kappa_t"] - 1e-9
    if name == "bounded_separation":
        assert result.certificates.separated
        assert not result.certificates.corollary_1
    if name == "mixture_labels":
        assert result.record.observed_privileged == ("z",)
