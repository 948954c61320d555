"""Newton's method by differences, on a Gaussian whose peak and mass are known."""

import numpy as np
import pytest

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.newton import Frames, PosteriorSurface, find_peak, peak_near, star
from tests.smc.targets import GaussianTarget

TARGET = GaussianTarget(np.array([-2.0, 0.5, 3.0]), np.array([1e-5, 0.1, 2.0]))
MEAN, SD = TARGET.posterior


def test_differences_give_the_precision_along_any_axes():
    axes = np.random.default_rng(0).normal(size=(4, 3, 2)) * SD[:, None]
    frames = Frames(np.tile(MEAN + SD, (4, 1)), axes)
    _, slopes, curvature = frames.differences(Bridge(TARGET, None), star(2))
    np.testing.assert_allclose(slopes[:, -1], -1 / SD @ axes, atol=1e-8)
    np.testing.assert_allclose(curvature, axes.mT / SD**2 @ axes, atol=1e-8)


def test_the_peak_above_a_far_point_has_the_whole_evidence():
    peak = find_peak(PosteriorSurface(Bridge(TARGET, None)), np.zeros(3), np.ones(3), [])
    assert peak.distance(MEAN) < 0.1
    assert peak.log_mass == pytest.approx(TARGET.log_z, abs=0.01)


@pytest.mark.parametrize("scale", [1e-3, 3.0, 1e4])
def test_a_climb_counts_as_ended_only_near_the_peak_whatever_its_scale(scale):
    bridge, scales = Bridge(TARGET, None), np.full(3, scale)
    peak = peak_near(bridge, MEAN + SD / 2, scales)
    assert peak.distance(MEAN) < 1e-4
    np.testing.assert_allclose(np.diag(peak.factor), SD, rtol=1e-4)
    assert peak_near(bridge, MEAN + 3 * SD, scales) is None
