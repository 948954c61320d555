"""Losses in [0, 1], for the certificates and for Gibbs posteriors.

A loss is a function ``loss(parameters, y)`` that gives one value for each row. ``parameters`` holds
the target distribution's parameters by their PyMC names (``mu`` and ``sigma``, or ``p``), one for
each row, and also ``mean``, ``logp`` and, for a Bernoulli target, ``logit_p``. Write your own with
NumPy or with ``pytensor.tensor``. The ones here take arrays or tensors, so they also work inside
:class:`~pymc_lupi.Risk`.

:func:`crps`, :func:`squared` and :func:`unbounded` are for the certificates alone. They change no
posterior and no gain, and their bounds are reported in their own units.

Examples
--------
>>> import numpy as np
>>> from pymc_lupi import losses
>>> losses.clipped_squared(scale=2)({"mean": np.array([1.0, 9.0])}, np.zeros(2))
array([0.25, 1.  ])
"""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pymc_lupi.errors import LupiError

__all__ = [
    "Loss",
    "brier",
    "clipped_log",
    "clipped_squared",
    "crps",
    "ramp",
    "sigmoid",
    "squared",
    "unbounded",
    "zero_one",
]

type Parameters = Mapping[str, Any]

# Keeps the log odds, and their gradient, finite when a probability rounds to 0 or 1.
_FLOOR = 1e-300


@dataclass(frozen=True)
class Loss:
    """A loss with the name under which results show it."""

    name: str
    function: Callable[[Parameters, Any], Any] = field(repr=False)

    def __call__(self, parameters: Parameters, y: Any) -> Any:
        """One loss for each row."""
        return self.function(parameters, y)


@dataclass(frozen=True)
class WindowCrps(Loss):
    """What :func:`crps` returns. It scores a whole distribution, so it has no function."""

    window: tuple[float, float] | None


@dataclass(frozen=True)
class Unbounded(Loss):
    """What :func:`unbounded` returns."""

    second_moment: float


def zero_one() -> Loss:
    """1 when the likeliest class is wrong, else 0."""

    def loss(parameters: Parameters, y: Any) -> Any:
        p, _, xp = _classes(parameters, y)
        return xp.where(xp.abs(xp.argmax(p, axis=-1) - y) > 0, 1.0, 0.0)

    return Loss("zero_one", loss)


def sigmoid(scale: float = 1.0) -> Loss:
    """A smooth zero-one loss: ``1 / (1 + exp(margin / scale))``.

    The margin is the log odds of the true class against its likeliest rival.
    """
    name = _named("sigmoid", "scale", scale)

    def loss(parameters: Parameters, y: Any) -> Any:
        margin, xp = _margin(parameters, y)
        return (1 - xp.tanh(margin / (2 * scale))) / 2

    return Loss(name, loss)


def ramp(margin: float = 1.0) -> Loss:
    """1 for a wrong class, falling in a line to 0 where the log odds reach ``margin``."""
    name = _named("ramp", "margin", margin)

    def loss(parameters: Parameters, y: Any) -> Any:
        log_odds, xp = _margin(parameters, y)
        return xp.clip(1 - log_odds / margin, 0.0, 1.0)

    return Loss(name, loss)


def brier() -> Loss:
    """Half the squared distance from the class probabilities to the truth: (p − y)² for two."""

    def loss(parameters: Parameters, y: Any) -> Any:
        p, truth, _ = _classes(parameters, y)
        return ((p - truth) ** 2).sum(axis=-1) / 2

    return Loss("brier", loss)


def clipped_squared(scale: float = 1.0) -> Loss:
    """``min((error / scale)², 1)``, where the error is that of the distribution's mean."""
    name = _named("clipped_squared", "scale", scale)

    def loss(parameters: Parameters, y: Any) -> Any:
        error = (parameters["mean"] - y) / scale
        return _library(error).minimum(error**2, 1.0)

    return Loss(name, loss)


def clipped_log(cap: float = 5.0) -> Loss:
    """The negative log likelihood, clipped to [0, ``cap``] and divided by ``cap``."""
    name = _named("clipped_log", "cap", cap)

    def loss(parameters: Parameters, y: Any) -> Any:
        logp = parameters["logp"]
        return _library(logp).clip(-logp / cap, 0.0, 1.0)

    return Loss(name, loss)


def crps(window: tuple[float, float] | None = None) -> Loss:
    """The continuous ranked probability score in a window: ∫ₐᵇ (F(t) − 1{y ≤ t})² dt.

    It is like the absolute error, for a predicted distribution F. By default, ``window`` holds the
    1% and 99% quantiles of a fifth of the rows, which the bounds then do not score.
    """
    if window is not None:
        ends = tuple(window) if np.ndim(window) == 1 else ()
        finite = all(isinstance(end, Real) and math.isfinite(end) for end in ends)
        if not (finite and len(ends) == 2 and 0 < ends[1] - ends[0] < math.inf):
            raise LupiError(
                f"The window of the crps loss must be two numbers, the lower first, not {window!r}."
            )
        window = float(ends[0]), float(ends[1])

    def loss(parameters: Parameters, y: Any) -> Any:
        raise LupiError("The crps loss scores a whole distribution, so it is only for loss=.")

    return WindowCrps("crps", loss, window)


def unbounded(function: Callable[[Parameters, Any], Any], second_moment: float) -> Loss:
    """Any loss that is not negative, if you declare that its mean square is at most this.

    The bound is that of the loss capped at K, plus ``second_moment / (4 * K)``. K follows from
    the number of rows. No data can prove the declaration, so choose it beforehand, and generously.
    """
    if not callable(function):
        raise LupiError(f"unbounded takes a function loss(parameters, y), not {function!r}.")
    name = _named(resolve_loss(function).name, "second_moment", second_moment)
    return Unbounded(name, function, float(second_moment))


def squared(second_moment: float) -> Loss:
    """The squared error of the mean, if the error's fourth power averages at most this.

    See :func:`unbounded`. For normal errors with standard deviation σ, that average is 3σ⁴.
    """

    def squared(parameters: Parameters, y: Any) -> Any:
        return (parameters["mean"] - y) ** 2

    return unbounded(squared, second_moment)


_BUILT_IN: dict[str, Callable[..., Loss]] = {
    "zero_one": zero_one,
    "sigmoid": sigmoid,
    "ramp": ramp,
    "brier": brier,
    "clipped_squared": clipped_squared,
    "clipped_log": clipped_log,
    "crps": crps,
    "squared": squared,
}


def resolve_loss(loss: Any) -> Loss:
    """A loss from a function, a ready-made loss or its maker, or text such as ``"ramp:2"``."""
    if isinstance(loss, Loss):
        return loss
    if any(loss is make for make in _BUILT_IN.values()):
        loss = loss.__name__
    if callable(loss):
        name = getattr(loss, "__name__", "")
        return Loss(name if name.isidentifier() else "custom", loss)
    name, _, setting = str(loss).partition(":")
    try:
        make = _BUILT_IN[name.strip().lower().replace("-", "_")]
        if make is crps and setting:
            return make(tuple(map(float, setting.split(","))))
        return make(float(setting)) if setting else make()
    except (KeyError, TypeError, ValueError):
        raise LupiError(
            f"{loss!r} is not a loss. Give a function loss(parameters, y), or one of "
            f"{', '.join(_BUILT_IN)}. A setting follows a colon: a scale, as in clipped_squared:4; "
            "a window, as in crps:0,20; or the second moment that squared needs, as in squared:50."
        ) from None


def only_certifies(loss: Loss | None) -> bool:
    """Whether the loss is one that no posterior and no gain uses."""
    return isinstance(loss, WindowCrps | Unbounded)


def _named(name: str, argument: str, value: float) -> str:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise LupiError(f"The {argument} of the {name} loss must be positive, not {value!r}.")
    return f"{name}({argument}={value:g})"


def _library(*values: Any) -> Any:
    # Importing PyTensor takes seconds, and there is no tensor until someone has.
    pt = sys.modules.get("pytensor.tensor")
    return pt if pt and any(isinstance(value, pt.TensorVariable) for value in values) else np


def _classes(parameters: Parameters, y: Any) -> tuple[Any, Any, Any]:
    """Class probabilities and the one-hot truth, with classes last, and their array library."""
    p = parameters["p"]
    xp = _library(p, y)
    p, y = (np.asarray(p), np.asarray(y)) if xp is np else (xp.as_tensor(p), xp.as_tensor(y))
    if p.ndim == y.ndim:
        p = xp.stack([1 - p, p], axis=-1)
    return p, xp.where(xp.abs(y[..., None] - xp.arange(p.shape[-1])) > 0, 0.0, 1.0), xp


def _margin(parameters: Parameters, y: Any) -> tuple[Any, Any]:
    if "logit_p" in parameters:
        margin = parameters["logit_p"] * (2 * y - 1)
        return margin, _library(margin)
    p, truth, xp = _classes(parameters, y)
    own, rival = (p * truth).sum(axis=-1), (p * (1 - truth)).max(axis=-1)
    return xp.log(own + _FLOOR) - xp.log(rival + _FLOOR), xp
