"""Whether a target that is never negative is a number, a count or an amount, by quick fits.

Least squares is scored by the mass that it puts within 1/2 of each target, so that it compares with
a negative binomial regression. The kind that was inferred is kept unless another clearly wins.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import entr, ndtr
from scipy.stats import skew

from pymc_lupi.results.table import TargetColumn
from pymc_lupi.solvers.amounts import choose_power
from pymc_lupi.solvers.regression import negative_binomial, rounded_normal
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.target import is_small

_MOST_ROWS = 5_000
_CLEAR_NATS = 2.0
_CLEAR_RATIO = 1.05
_CLEAR_NATS_PER_ROW = 0.1
_AMOUNT_NATS, _AMOUNT_NATS_PER_ROW = 4.0, 0.02
_CLEAR_SKEW = 0.5
_NEGATIVE_MASS = 0.05
_REMEDY = "Use kind='amount', which can fit its logarithm, or kind='count' if it counts something."


def with_family_checked(
    data: Dataset, kinds: Sequence[Sequence[str]], asked: str | None
) -> Dataset:
    """The same rows, with the kind that was ``asked`` for, or else the one that clearly fits best.

    ``kinds`` has those that each method takes, since all the methods must take a new one. Until
    here an amount is a number, so that the checks of the rows see it as it is written.
    """
    target = data.record.target
    rounding = 1e-9 * target.scale
    if target.levels or data.raw_y.min() < -rounding:
        return data
    y = np.where(data.raw_y < rounding, 0.0, data.raw_y)
    allowed = [k for k in ("number", "count") if not asked and all(k in each for each in kinds)]
    whole = bool(np.abs(y - y.round()).max() < rounding)
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    x, other = data.x[rows], "number" if target.kind == "count" else "count"
    columns = np.hstack([x, np.nan_to_num(data.x_star[rows])])
    testable = whole and len(rows) > 2 * columns.shape[1] and y[rows].round().any()
    encoded, negative = data.y, _predicts_negatives(x, y[rows])
    # A small count that a number fits better has means that any convex link would bend too far.
    may_be_amount = "number" in allowed and target.kind != "count"
    if other in allowed and testable and _other_fits_better(target, columns, y[rows].round()):
        target, encoded = _as_other_kind(target, y.round())
    data = replace(data, y=encoded).with_record(target=replace(target, never_negative=True))
    if asked == "amount":
        return as_amount(data, y, "an amount, as you said")
    if may_be_amount and skew(y) > _CLEAR_SKEW:
        if target.kind == "count":
            better = not is_small(y) and _amount_beats_count(columns, y[rows])
        else:
            _, score, plain = choose_power(x, y[rows], stacked=True)
            better = _is_clear(score - plain, len(y)) or (negative and skew(y) > 2 * _CLEAR_SKEW)
        if better:
            why = "an amount, since it is skewed and never negative; kind= changes that"
            return as_amount(data, y, why)
    if target.kind == "count" or not negative:
        return data
    doubt = f"{target.name!r} is never negative, but a normal model of it predicts negative values."
    return data.with_record(warnings=(*data.record.warnings, f"{doubt} {_REMEDY}"))


def as_amount(data: Dataset, amounts: np.ndarray, why: str, *, stacked: bool = True) -> Dataset:
    """The rows with these amounts as their target, under the transform that suits them."""
    power = choose_power(data.labelled.x, amounts, stacked=stacked).power
    plain = replace(data.record.target, center=0.0, scale=1.0)
    target = replace(plain, kind="amount", reason=why, power=power)
    return replace(data, y=power.encoded(amounts)).with_record(target=target)


def for_one_law(data: Dataset) -> Dataset:
    """The rows, with any amount transformed for a model that has one normal law of it."""
    target = data.record.target
    return as_amount(data, data.raw_y, target.reason, stacked=False) if target.power else data


def warn_of_negatives(target: TargetColumn, means: np.ndarray) -> None:
    """Warn if predictions are below 0 though no training row was."""
    count = int((means < 0).sum())
    if target.never_negative and count:
        warnings.warn(
            f"{count} of the predictions are negative, though {target.name!r} never is. {_REMEDY}",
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


def _amount_beats_count(columns: np.ndarray, y: np.ndarray) -> bool:
    """Each zero is scored by their share, and the count pays a nat for each weight."""
    share = np.mean(y > 0)
    amount = share * choose_power(columns, y, stacked=True).score - entr([share, 1 - share]).sum()
    count = (negative_binomial(columns, y.round()).log_likelihood - columns.shape[1]) / len(y)
    return _is_clear(amount - count, len(y))


def _is_clear(lead: float, rows: int) -> bool:
    return lead > max(_AMOUNT_NATS / rows, _AMOUNT_NATS_PER_ROW)


def _as_other_kind(target: TargetColumn, y: np.ndarray) -> tuple[TargetColumn, np.ndarray]:
    """The target, and its values as the models take them."""
    reason = "a {}, which fits it better than a {} does; kind= changes that"
    if target.kind == "number":
        why = reason.format("count", "number")
        return replace(target, kind="count", reason=why, center=0.0, scale=1.0), y.astype(np.int64)
    why, center, scale = reason.format("number", "count"), float(y.mean()), float(y.std())
    number = replace(target, kind="number", reason=why, center=center, scale=scale)
    return number, (y - center) / scale


def _predicts_negatives(x: np.ndarray, y: np.ndarray) -> bool:
    fit = rounded_normal(x, y)
    return bool(fit.mean.min() < 0 or ndtr(-fit.mean / fit.rmse).mean() >= _NEGATIVE_MASS)
