"""Warnings that the likelihood chosen for a table's target does not suit it."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from pymc_lupi.inference.families import negative_binomial, rounded_normal
from pymc_lupi.records.table import TargetColumn
from pymc_lupi.tables.preparation import Prepared

_MOST_ROWS = 5_000
_CLEAR_NATS = 2.0
_CLEAR_RATIO = 1.05
_CLEAR_NATS_PER_ROW = 0.1
_NEGATIVE_MASS = 0.05


def with_family_checked(prepared: Prepared, *, inferred: bool) -> Prepared:
    """The same rows, with a warning if a quick fit speaks against the target's kind."""
    record, target = prepared.record, prepared.record.target
    y = target.center + target.scale * prepared.y
    rounding = 1e-9 * target.scale
    if target.levels or y.min() < -rounding:
        return prepared
    whole = bool(np.abs(y - y.round()).max() < rounding)
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    x, y = prepared.x[rows], y[rows]
    columns = np.hstack([x, np.nan_to_num(prepared.x_star[rows])])
    warning = None
    if inferred and whole and len(y) > 2 * columns.shape[1] and y.round().any():
        warning = _other_kind(target, columns, y.round())
    if warning is None and target.kind == "number":
        warning = _below_zero(target, x, y)
    record = replace(
        record,
        target=replace(target, never_negative=True),
        warnings=(*record.warnings, warning) if warning else record.warnings,
    )
    return replace(prepared, record=record)


def warn_of_negatives(target: TargetColumn, means: np.ndarray) -> None:
    """Warn if predictions are below 0 though no training row was."""
    if target.never_negative and (count := int((means < 0).sum())):
        warnings.warn(
            f"{count} of the predictions are negative, though {target.name} never is. "
            + _remedy(target),
            stacklevel=5,
        )


def _other_kind(target: TargetColumn, columns: np.ndarray, y: np.ndarray) -> str | None:
    """A negative binomial can win on its spread alone, while its log link bends the means."""
    number, count = rounded_normal(columns, y), negative_binomial(columns, y)
    lead = count.log_likelihood - number.log_likelihood
    far_ahead = lead > max(_CLEAR_NATS, _CLEAR_NATS_PER_ROW * len(y))
    bent = count.rmse > _CLEAR_RATIO * number.rmse
    if target.kind == "count":
        other = "number" if lead < -_CLEAR_NATS or (bent and not far_ahead) else None
    else:
        other = "count" if far_ahead and not bent else None
    return other and (
        f"{target.name} was taken for a {target.kind}, but fits better as a {other}, and the "
        f"verdict can depend on that. Run again with kind={other!r}."
    )


def _below_zero(target: TargetColumn, x: np.ndarray, y: np.ndarray) -> str | None:
    fit = rounded_normal(x, y)
    mass = ndtr(-fit.mean / fit.rmse).mean()
    if fit.mean.min() >= 0 and mass < _NEGATIVE_MASS:
        return None
    return (
        f"{target.name} is never negative, but a normal model of it predicts negative values. "
        + _remedy(target)
    )


def _remedy(target: TargetColumn) -> str:
    return (
        f"If {target.name} is skewed, make its logarithm the target (log1p if it has zeros), or "
        "use kind='count' if it counts something."
    )
