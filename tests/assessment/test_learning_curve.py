"""The labelled rows that a gain is worth, on curves whose answer is known."""

import numpy as np
import pytest

from pymc_lupi.assessment.learning_curve import worth
from pymc_lupi.tables.dataset import Units
from tests.reporting import records

SIZES, ROWS = np.array([100.0, 150, 200]), 200


def found(curve, gain):
    scores = np.tile(curve(SIZES)[:, None], ROWS)
    return worth(SIZES, scores, Units(np.arange(ROWS)), records.gain(gain, gain / 5))


@pytest.mark.parametrize("curve", [lambda n: -20 / n, lambda n: np.log(n) / 10])
@pytest.mark.parametrize("truth", [250, 400])
def test_the_interval_covers_a_line_s_curve_and_one_that_keeps_rising(curve, truth):
    interval = found(curve, curve(truth) - curve(ROWS))
    assert ROWS < interval.lower <= truth <= (interval.upper or np.inf)


def test_a_flat_curve_promises_no_more_than_one_doubling():
    interval = found(np.zeros_like, 0.1)
    assert (interval.rows, interval.lower, interval.upper) == (None, 2 * ROWS, None)
