"""Softplus and sigmoid that Numba can run on several rows at once.

Calls to the C library's exp and log1p keep a loop scalar, and they are most of a classifier's
time. These polynomials are as accurate, to a few units in the last place.
"""

import math
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.typing import NDArray
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from scipy import special

from pymc_lupi.wrapping.graphs.rebuilding import operation, rebuild

_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_EXP_SERIES = 1 / np.cumprod([1.0, *range(1, 14)])[::-1].copy()
_ATANH_SERIES = 2 / np.arange(33.0, 0, -2)


@numba_njit(inline="always")
def _decay(x: float) -> float:
    """exp(−|x|), as a power of two times a short series."""
    drop = -abs(x)
    power = np.rint(max(drop, -708.0) * (1 / math.log(2)))
    rest = (max(drop, -708.0) - power * _LOG_2_HIGH) - power * _LOG_2_LOW
    total = 0.0
    for at in range(14):
        total = total * rest + _EXP_SERIES[at]
    # Adding 2⁵² leaves the biased exponent in the lowest bits.
    bits = np.float64(power + (2.0**52 + 1023)).view(np.int64) << 52
    return 0.0 if drop < -708.0 else total * np.int64(bits).view(np.float64) + 0 * drop


# Reordering would undo the two-part reduction, so only fused multiply-adds are allowed.
@numba_njit(fastmath={"contract"}, error_model="numpy")
def _softplus_and_sigmoid(values: NDArray) -> tuple[NDArray, NDArray]:
    flat = values.ravel()
    softplus, sigmoid = np.empty(flat.size), np.empty(flat.size)
    for row in range(flat.size):
        x = flat[row]
        decay = _decay(x)
        # log(1 + e) = 2 atanh(e / (2 + e))
        ratio, total = decay / (2 + decay), 0.0
        for at in range(17):
            total = total * (ratio * ratio) + _ATANH_SERIES[at]
        softplus[row] = (x if x > 0 else 0.0) + total * ratio
        sigmoid[row] = (1.0 if x >= 0 else decay) / (1 + decay)
    return softplus.reshape(values.shape), sigmoid.reshape(values.shape)


class Logistic(Op):
    """Softplus and sigmoid in a loop of their own: fused with others, it is not vectorised."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type(), x.type()])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0], shapes[0]]

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = np.logaddexp(0, inputs[0]), special.expit(inputs[0])


# The key names compiled code on disk: raise its number whenever the functions above change. That
# code imports this module when it is loaded, so the key must also change if the module moves.
_CACHE_KEY = f"{__name__}_1"
register_funcify_and_cache_key(Logistic)(lambda op, **_: (_softplus_and_sigmoid, _CACHE_KEY))


def with_series(outputs: list[Variable]) -> list[Variable]:
    """The graph with these functions in place of PyTensor's, wherever they run over rows."""

    def swap(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        which = {ps.Softplus: 0, ps.Sigmoid: 1}.get(type(operation(node.outputs[0])))
        if which is not None and inputs[0].ndim > 1 and inputs[0].dtype == "float64":
            return [Logistic()(inputs[0])[which]]
        return None

    return rebuild(outputs, {}, swap)
