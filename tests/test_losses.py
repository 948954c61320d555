import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.special import expit

from pymc_lupi import LupiError, losses

P, Y = np.array([0.9, 0.4, 0.2, 0.55]), np.array([1, 1, 0, 0])
MARGIN = np.log(P / (1 - P)) * (2 * Y - 1)
EXPECTED = [
    (losses.zero_one(), [0, 1, 0, 1]),
    (losses.sigmoid(2), expit(-MARGIN / 2)),
    (losses.ramp(2), np.clip(1 - MARGIN / 2, 0, 1)),
    (losses.brier(), (P - Y) ** 2),
]


@pytest.mark.parametrize(("loss", "expected"), EXPECTED)
def test_two_classes_agree_in_every_form(loss, expected):
    forms = [{"p": P}, {"p": P, "logit_p": np.log(P / (1 - P))}, {"p": np.c_[1 - P, P]}]
    for parameters in forms:
        np.testing.assert_allclose(loss(parameters, Y), expected)
    symbolic = loss({"p": pt.as_tensor(P)}, Y).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(symbolic, expected)


def test_several_classes():
    p, y = np.array([[0.5, 0.3, 0.2], [0.0, 0.0, 1.0]]), np.array([0, 1])
    np.testing.assert_allclose(losses.zero_one()({"p": p}, y), [0, 1])
    np.testing.assert_allclose(losses.brier()({"p": p}, y), [0.19, 1])
    np.testing.assert_allclose(losses.sigmoid()({"p": p}, y), [0.3 / 0.8, 1])


def test_clipped_losses_saturate():
    squared = losses.clipped_squared(4)({"mean": np.array([2.0, -9.0])}, np.zeros(2))
    np.testing.assert_allclose(squared, [0.25, 1])
    log = losses.clipped_log(2)({"logp": np.array([1.0, -1.0, -np.inf])}, None)
    np.testing.assert_allclose(log, [0, 0.5, 1])


def test_a_loss_can_be_named_in_text():
    assert losses.resolve_loss("clipped-squared:4").name == losses.clipped_squared(4).name
    assert losses.resolve_loss(losses.brier).name == "brier"


@pytest.mark.parametrize("text", ["hinge", "brier:2", "ramp:wide", "ramp:0", 3])
def test_a_bad_loss_is_refused(text):
    with pytest.raises(LupiError, match="loss"):
        losses.resolve_loss(text)
