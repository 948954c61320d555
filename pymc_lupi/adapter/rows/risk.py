"""A bounded loss in place of a likelihood."""

from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors

from pymc_lupi.bounds import check_lambda
from pymc_lupi.errors import LupiError

# A node's name is the one mark that survives copying a model, `pm.do` and pickling.
_MARK = "lupi.Risk lam="
PREDICTION_SUFFIX = "_prediction"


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
            if (declared := declared_risk(other)) and declared.lam != lam:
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


def scored_prediction(model: pm.Model, name: str) -> pt.TensorVariable | None:
    """The Risk's ``prediction``, as the tensor from which its losses are computed, if they are."""
    prediction, declared = (
        model.named_vars.get(name + PREDICTION_SUFFIX),
        declared_risk(model[name]),
    )
    if prediction is None or declared is None:
        return None
    inputs = set(ancestors([declared.losses], blockers=model.basic_RVs))
    # A Deterministic is a view of what it was given, until the model is copied.
    if prediction not in inputs and isinstance(getattr(prediction.owner, "op", None), ViewOp):
        prediction = prediction.owner.inputs[0]
    return prediction if prediction in inputs else None


def declared_risk(term: pt.TensorVariable) -> DeclaredRisk | None:
    """The losses and λ of a likelihood term, if :class:`Risk` made it."""
    for node in ancestors([term]):
        if (node.name or "").startswith(_MARK):
            lam = node.name.removeprefix(_MARK)
            return DeclaredRisk(node, None if lam == "None" else float(lam))
    return None
