"""Whether a table's whole numbers are a count or a number, judged by a quick fit of each.

Least squares is scored by the mass that it puts within 1/2 of each target, so that it compares with
a negative binomial regression. The kind that was inferred is kept unless the other clearly wins.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from pymc_lupi.results.table import TargetColumn
from pymc_lupi.solvers.regression import negative_binomial, rounded_normal
from pymc_lupi.tables.dataset import Dataset

_MOST_ROWS = 5_000
_CLEAR_NATS = 2.0
_CLEAR_RATIO = 1.05
_CLEAR_NATS_PER_ROW = 0.1
_NEGATIVE_MASS = 0.05


def with_family_checked(
    data: Dataset, kinds: Sequence[Sequence[str]], *, inferred: bool
) -> Dataset:
    """The same rows, with an ``inferred`` kind of target changed if the other clearly fits better.

    ``kinds`` has those that each method takes, since all the methods must take the new one.
    """
    target = data.record.target
    y, rounding = data.raw_y, 1e-9 * target.scale
    if target.levels or y.min() < -rounding:
        return data
    whole = bool(np.abs(y - y.round()).max() < rounding)
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    x, other = data.x[rows], "number" if target.kind == "count" else "count"
    columns = np.hstack([x, np.nan_to_num(data.x_star[rows])])
    testable = whole and len(rows) > 2 * columns.shape[1] and y[rows].round().any()
    allowed = inferred and all(other in taken for taken in kinds)
    if allowed and testable and _other_fits_better(target, columns, y[rows].round()):
        target, encoded = _as_other_kind(target, y.round())
        data = replace(data, y=encoded)
    doubts = _below_zero(target, x, y[rows]) if target.kind == "number" else ()
    target = replace(target, never_negative=True)
    return data.with_record(target=target, warnings=(*data.record.warnings, *doubts))


def warn_of_negatives(target: TargetColumn, means: np.ndarray) -> None:
    """Warn if predictions are below 0 though no training row was."""
    count = int((means < 0).sum())
    if target.never_negative and count:
        warnings.warn(
            f"{count} of the predictions are negative, though {target.name} never is. "
            + _remedy(target),
            stacklevel=5,
        )


def _other_fits_better(target: TargetColumn, columns: np.ndarray, y: np.ndarray) -> bool:
    """A negative binomial can win on its spread alone, while its log link bends the means."""
    number, count = rounded_normal(columns, y), negative_binomial(columns, y)
    lead = count.log_likelihood - number.log_likelihood
    far_ahead = lead > max(_CLEAR_NATS, _CLEAR_NATS_PER_ROW * len(y))
    bent = count.rmse > _CLEAR_RATIO * number.rmse
    if target.kind == "count":
        return lead < -_CLEAR_NATS or (bent and not far_ahead)
    return far_ahead and not bent


def _as_other_kind(target: TargetColumn, y: np.ndarray) -> tuple[TargetColumn, np.ndarray]:
    """The target, and its values as the models take them."""
    reason = "a {}, which fits it better than a {} does; kind= changes that"
    if target.kind == "number":
        why = reason.format("count", "number")
        return replace(target, kind="count", reason=why, center=0.0, scale=1.0), y.astype(np.int64)
    why, center, scale = reason.format("number", "count"), float(y.mean()), float(y.std())
    number = replace(target, kind="number", reason=why, center=center, scale=scale)
    return number, (y - center) / scale


def _below_zero(target: TargetColumn, x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    fit = rounded_normal(x, y)
    if fit.mean.min() < 0 or ndtr(-fit.mean / fit.rmse).mean() >= _NEGATIVE_MASS:
        yield (
            f"{target.name} is never negative, but a normal model of it predicts negative values. "
            + _remedy(target)
        )


def _remedy(target: TargetColumn) -> str:
    return (
        f"If {target.name} is skewed, make its logarithm the target (log1p if it has zeros), or "
        "use kind='count' if it counts something."
    )
