"""A bounded loss in place of a likelihood, in a model's graph or on arrays of draws.

:class:`Risk` adds −λ times the mean loss to a model's log density, which makes its posterior the
Gibbs posterior. A user's loss may be written for NumPy or for PyTensor, and for one draw or for
many. :func:`prepare_loss` tries it on a few draws to find out which.
"""

from collections import UserDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_lupi.bounds import check_lambda
from pymc_lupi.errors import LupiError, explained
from pymc_lupi.losses import Loss
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import count_draws

# A node's name is the one mark that survives copying a model, `pm.do` and pickling.
_MARK = "lupi.Risk lam="
PREDICTION_SUFFIX = "_prediction"
_ROUNDING = 1e-9


class Risk:
    """Declare one loss in [0, 1] for each row, inside a model.

    It adds −λ·mean(losses) to the log density, so the model's evidence is Z_λ and its posterior
    is the Gibbs posterior. Like a PyMC distribution, it returns the variable that it registers.

    Parameters
    ----------
    name : str
        The name of the target. Both models of a pair must use the same one.
    losses : tensor
        A vector with one loss for each row. A value outside [0, 1] is an error when the models
        are compared; nothing is clipped.
    lam : float, optional
        λ, chosen without the data. The default is the number of rows.
    prediction : tensor, optional
        What the model predicts for each row. ``result.predict`` needs it.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> x, y = np.array([0.5, -1.0, 2.0]), np.array([1, -1, 1])
    >>> with pm.Model() as model:
    ...     score = pm.Normal("w") * x
    ...     risk = lupi.Risk("risk", pm.math.sigmoid(-y * score), lam=3, prediction=score)
    """

    def __new__(
        cls, name: str, losses: Any, *, lam: float | None = None, prediction: Any = None
    ) -> Any:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise LupiError(f"lupi.Risk({name!r}, ...) must be inside a `with pm.Model():` block.")
        if lam is not None:
            check_lambda(lam)
            lam = float(lam)
        losses = pt.as_tensor(losses, allow_xtensor_conversion=True)
        if losses.ndim != 1:
            raise LupiError(
                f"Risk {name!r} needs a vector with one loss per row, but got {losses.ndim} axes. "
                "Do not average over the rows; average over any other axis."
            )
        for other in model.potentials:
            declared = declared_risk(other)
            if declared and declared.lam != lam:
                raise LupiError(
                    f"Risks {other.name!r} and {name!r} have different λ ({declared.lam} and "
                    f"{lam}). Give them the same lam."
                )
        if prediction is not None:
            pm.Deterministic(
                name + PREDICTION_SUFFIX, pt.as_tensor(prediction, allow_xtensor_conversion=True)
            )
        marked = pt.cast(losses, "float64").copy(name=f"{_MARK}{lam!r}")
        return pm.Potential(name, marked * (-1.0 if lam is None else -lam / marked.shape[0]))


@dataclass(frozen=True)
class DeclaredRisk:
    """What was passed to :class:`Risk`."""

    losses: pt.TensorVariable
    lam: float | None


def declared_risk(term: pt.TensorVariable) -> DeclaredRisk | None:
    """The losses and λ of a likelihood term, if :class:`Risk` made it."""
    for node in ancestors([term]):
        if (node.name or "").startswith(_MARK):
            lam = node.name.removeprefix(_MARK)
            return DeclaredRisk(node, None if lam == "None" else float(lam))
    return None


class _Recorder(UserDict):
    """Parameters that remember which of them a loss asks for, so that only those are computed."""

    def __init__(self, values: dict[str, Any], loss: str) -> None:
        self.data, self._loss = values, loss
        self.asked: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise LupiError(
                f"The loss {self._loss} needs the parameter {name!r}, but the target's "
                f"distribution has only {list(self)}. Choose a loss that suits it."
            )
        self.asked[name] = None
        return self.data[name]


@dataclass(frozen=True)
class BoundedLoss:
    """A loss that takes parameters with a leading axis of draws, and checks its own range."""

    name: str
    needs: tuple[str, ...]
    batched: Callable[[Arrays, np.ndarray], np.ndarray]

    def __call__(self, parameters: Arrays, y: np.ndarray) -> np.ndarray:
        """The losses, as (draws, rows)."""
        with np.errstate(all="ignore"):
            losses = self.batched({name: parameters[name] for name in self.needs}, y)
        return in_unit_range(losses.reshape(*losses.shape[:2], -1), f"The loss {self.name}").mean(2)


def in_unit_range(losses: np.ndarray, what: str) -> np.ndarray:
    """The losses, after refusing any that is outside [0, 1] by more than rounding."""
    outside = ~((losses >= -_ROUNDING) & (losses <= 1 + _ROUNDING))
    if outside.any():
        raise LupiError(
            f"{what} gave {losses[outside][0]:.4g} in row {np.argwhere(outside)[0][1]}, outside "
            "[0, 1]. The bounds need a bounded loss, and nothing is clipped for you: rescale it, "
            "or clip it yourself as lupi.losses.clipped_squared does."
        )
    return losses


def prepare_loss(loss: Loss, sample: Arrays, y: np.ndarray) -> BoundedLoss:
    """Find out from a few draws what a loss reads, and the fastest way that it can be run."""
    first = _Recorder({name: values[0] for name, values in sample.items()}, loss.name)
    try:
        with np.errstate(all="ignore"):
            result = loss(first, y)
    except LupiError:
        raise
    except Exception:
        result = None  # It may be written for tensors; if not, that attempt reports the error.
    if result is None or isinstance(result, pt.TensorVariable):
        return _from_tensors(loss, sample, y)
    _check_shape(loss, np.shape(result), y.shape)
    if not first.asked:
        raise LupiError(f"The loss {loss.name} reads no parameter. It can read {list(sample)}.")

    def one_by_one(parameters: Arrays, y: np.ndarray) -> np.ndarray:
        draws = zip(*parameters.values(), strict=True)
        return np.array([loss(dict(zip(parameters, d, strict=True)), y) for d in draws], float)

    def at_once(parameters: Arrays, y: np.ndarray) -> np.ndarray:
        outcomes = np.broadcast_to(y, (count_draws(parameters), *y.shape))
        return np.asarray(loss(parameters, outcomes), float)

    needed = {name: sample[name] for name in first.asked}
    batched = at_once if _agree(at_once, one_by_one, needed, y) else one_by_one
    return BoundedLoss(loss.name, tuple(needed), batched)


def _agree(fast: Callable, slow: Callable, sample: Arrays, y: np.ndarray) -> bool:
    try:
        with np.errstate(all="ignore"):
            got = fast(sample, y)
            expected = slow(sample, y)
    except Exception:
        return False
    return got.shape == expected.shape and np.allclose(got, expected, equal_nan=True)


def _placeholder(array: np.ndarray | pt.TensorVariable) -> pt.TensorVariable:
    return pt.tensor(dtype=str(array.dtype), shape=(None,) * array.ndim)


def _from_tensors(loss: Loss, sample: Arrays, y: np.ndarray) -> BoundedLoss:
    single = {name: _placeholder(values[0]) for name, values in sample.items()}
    parameters = _Recorder(single, loss.name)
    outcome = _placeholder(y)
    advice = f". It is called as loss(parameters, y), with the parameters {list(sample)}."
    with explained(f"The loss {loss.name} failed", advice):
        result = pt.as_tensor(loss(parameters, outcome))
    inputs = {name: _placeholder(sample[name]) for name in parameters.asked}
    result = vectorize_graph(result, {single[name]: batch for name, batch in inputs.items()})
    function = pytensor.function(
        [*inputs.values(), outcome], result, mode=Mode("py", None), on_unused_input="ignore"
    )

    def batched(parameters: Arrays, y: np.ndarray) -> np.ndarray:
        return np.asarray(function(*parameters.values(), y), float)

    _check_shape(loss, batched({name: sample[name] for name in inputs}, y).shape[1:], y.shape)
    return BoundedLoss(loss.name, tuple(inputs), batched)


def _check_shape(loss: Loss, shape: tuple[int, ...], outcomes: tuple[int, ...]) -> None:
    if shape not in (outcomes, outcomes[:1]):
        raise LupiError(
            f"The loss {loss.name} returned shape {shape}, but must give one value for each of "
            f"the {outcomes[0]} rows."
        )


def loss_tensor(
    loss: Loss, prepared: BoundedLoss, parameters: dict[str, Any], y: pt.TensorVariable
) -> pt.TensorVariable:
    """Each row's loss as part of a model's graph. One written in NumPy has no gradient."""
    try:
        losses = loss(parameters, y)
    except Exception:
        losses = None
    if not isinstance(losses, pt.TensorVariable):
        inputs = [*(parameters[name] for name in prepared.needs), y]

        @pytensor.wrap_py(
            itypes=[_placeholder(value).type for value in inputs], otypes=[pt.dvector]
        )
        def numpy_loss(*arrays: np.ndarray) -> np.ndarray:
            draw = {name: a[None] for name, a in zip(prepared.needs, arrays, strict=False)}
            return prepared.batched(draw, arrays[-1]).reshape(len(arrays[-1]), -1).mean(axis=1)

        losses = numpy_loss(*inputs)
    return pt.cast(losses, "float64").mean(axis=tuple(range(1, losses.ndim)))
