"""Intervals that hold together, and the ranks and advice that follow from them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pymc_lupi.assessment.scores import interval_radius, t_quantile
from pymc_lupi.assessment.screening import advise, joint_confidence, tied_ranks, widened
from pymc_lupi.results.assessment import Gain
from pymc_lupi.results.record import Estimate
from pymc_lupi.results.screening import Candidate, Trial


def gain(value, se=1.0):
    return Gain(value, value - 2 * se, value + 2 * se, se, "log_score", "loo", None, 30, 0, False)


def test_ten_widened_intervals_hold_together():
    rows = np.random.default_rng(1).normal(size=(20_000, 10, 30))
    reach = widened(gain(0.0), joint_confidence(10), 30).upper
    missed = np.abs(rows.mean(axis=2)) > reach * rows.std(axis=2, ddof=1) / np.sqrt(30)
    assert missed.any(axis=1).mean() == pytest.approx(1 - 0.995**10, abs=0.005)


def test_overlapping_intervals_are_ties():
    assert tied_ranks([gain(0), gain(20), None, gain(17), gain(1)]) == [3, 1, None, 1, 3]


@pytest.mark.parametrize(
    ("oracle", "deployed", "matches", "reliable", "advice"),
    [
        (9, 9, False, True, "collect_for_training"),
        (9, 9, True, True, "collect_always"),
        (9, 1, False, True, "collect_always"),
        (1, 1, False, True, "no_detectable_gain"),
        (9, 9, False, False, "unreliable"),
    ],
)
def test_advice(oracle, deployed, matches, reliable, advice):
    trial = Trial(
        "noise", Estimate(50, 0), gain(oracle), gain(deployed), gain(0), matches, reliable
    )
    assert advise(Candidate("lab", ("lab",), "suspect", trials=(trial,))) == advice


def test_a_widened_interval_keeps_its_skew():
    skewed = replace(gain(0.0), upper=interval_radius(1.0, t_quantile(0.95, 30), slope=0.4))
    found, t = widened(skewed, 0.995, 30), stats.t.ppf(0.9975, 29)
    assert found.upper**2 == pytest.approx(t**2 * (1 + 0.4 * found.upper))
    assert found.lower == pytest.approx(-t)
