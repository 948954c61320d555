"""Columns and cells that are not what they seem: identifiers, leaks and gross errors.

One gross cell decides a least-squares fit. A heavy tail is not gross, however far it reaches, since
it thins out gradually. So a cell is gross only if a wide gap on a logarithmic scale parts it from
the others, and the rest of its row does not account for it.

A gross feature or privileged value is read as missing, which costs one cell if it was real. A gross
target may be the very thing to predict, so only the user can say what it is.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import listing
from pymc_lupi.results.table import GrossValues, TargetKind
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.tables.table import Table
from pymc_lupi.tables.values import column_kind, read_labels, read_numbers

_PLAIN_NAME = r"(?i:(.*[ _.-])?(id|uuid|mrn)|id[ _.-].*|rownames?)|.*[a-z]I[dD]"
# These also name measurements.
_IDENTIFIER_NAME = re.compile(rf"{_PLAIN_NAME}|(?i:(.*[ _.-])?key|index|row|no\.?|nr\.?|#)")
_TIME_NAME = re.compile(
    r"(.*[ _.])?(t|time|timestamp|hour|day|week|month|year|age)s?([ _.].*)?", re.I
)
_DATE_NAME = re.compile(r"(?<![a-z])(?<!_to_)(?i:(birth|start|end)?date|datum|dob)(?![a-z])|Date")
# The share of the target's variation below which a column is the target in disguise.
_UNEXPLAINED = 0.03
_UNEXPLAINED_WITH_FEATURES = 0.002
_ROUNDING = 1e-10
_CLEAR, _WORTH_ASKING = 3.7, 0.25
_TIES_EXPECTED = 10
LEAK = (
    "Column {!r} predicts {!r} almost perfectly, so it may leak the target. "
    "If it is computed from the target or recorded after it, leave it out."
)

# How many times as far out as the next value a gross one is, on the logarithmic scale. Among 200
# normal values, that is 9 standard deviations for a feature, and 14 for the target.
_GAP_IN_FEATURE, _GAP_IN_TARGET = 1.5, 1.7
# A larger share of far values is a real group of rows, unless they are all the same.
_MOST_IN_FEATURE, _MOST_IN_TARGET = 0.02, 0.25
_FEW = 3
_FEWEST_OTHERS, _FEWEST_BESIDE_A_CODE = 10, 5
CODE = re.compile(r"-?9+[789]|-?8{3,}|-?9|-1")


def identifier_signs(name: str, values: np.ndarray) -> int:
    """How many of two signs of an identifier whole numbers show: its name, and its values."""
    present = values[~np.isnan(values)]
    distinct = len(np.unique(present))
    if distinct <= 10 or (present != np.round(present)).any():
        return 0
    counting = _counts_up(present)
    if _IDENTIFIER_NAME.fullmatch(name):
        listed = distinct == len(present) or (np.diff(present) >= 0).all()
        return 2 if counting or (listed and re.fullmatch(_PLAIN_NAME, name)) else 1
    return int(counting and not is_timed(name))


def may_measure(name: str, values: np.ndarray) -> bool:
    """Whether numbers that count the rows start as doses or years do, under an ordinary name."""
    start = np.nanmin(values)
    return (10 <= start < 100 or 1500 < start < 2100) and not _IDENTIFIER_NAME.fullmatch(name)


def _counts_up(values: np.ndarray) -> bool:
    """Whether whole numbers are all different, in so narrow a range that measurements would tie."""
    steps = np.diff(np.sort(values))
    if not len(steps) or steps.min() == 0 or steps.max() > 2**53 or (steps % 1).any():
        return False
    places = np.ptp(values) / np.gcd.reduce(steps.astype(np.int64))
    return bool(places < max(1.1 * len(values), len(values) ** 2 / _TIES_EXPECTED / 2))


def is_dated(name: str) -> bool:
    """Whether a column is named as a date."""
    return bool(_DATE_NAME.search(name))


def is_timed(name: str) -> bool:
    """Whether a column is named as an age, a time or a date, whose values may rise by one too."""
    return bool(_TIME_NAME.fullmatch(name)) or is_dated(name)


def numbers_tell_time(name: str, values: np.ndarray) -> bool:
    """Whether a column of numbers is named as a date, or as a time that a clock could give.

    Such a time counts the rows, or is in seconds since 1970, or in years with their fractions.
    """
    if is_dated(name):
        return True
    values = values[~np.isnan(values)]
    if not is_timed(name) or "age" in name.casefold():
        return False
    years = ((values > 1500) & (values < 2100)).all() and (values % 1).any()
    return bool(_counts_up(values) or years or (values > 1e7).all())


def adds_to(values: np.ndarray, x: np.ndarray, y: np.ndarray, classes: int) -> bool:
    """Whether neighbouring values have like outcomes, beyond what the features ``x`` explain.

    Rows with one value count once, since a patient's visits resemble each other under any number.
    """
    known = ~np.isnan(values)
    outcomes = (y[known, None] == np.arange(classes)) * 1.0 if classes else y[known, None]
    if known.sum() > 2 * x.shape[1] > 0:
        outcomes = residuals(x[known], outcomes)
    means = pd.DataFrame(outcomes).groupby(values[known]).mean().to_numpy()
    spread = means.var(axis=0).sum()
    if len(means) < 3 or not spread:
        return False
    # Von Neumann's ratio. By chance, this share is 0 with a standard error of 1 / √count.
    explained = 1 - (np.diff(means, axis=0) ** 2).mean(axis=0).sum() / (2 * spread)
    return bool(explained > max(_WORTH_ASKING, min(_CLEAR / np.sqrt(len(means)), 0.8)))


def date_serials(name: str, values: np.ndarray) -> bool:
    """Whether a column named as a date holds a spreadsheet's day numbers, from 1910 to 2100."""
    return is_dated(name) and not ((values < 3650) | (values > 73_000)).any()


def labels_identify(name: str, labels: np.ndarray) -> bool:
    """Whether most rows have a label of their own, or many do under a name such as ``id``."""
    present = labels[labels != ""]
    distinct = len(set(present))
    named = distinct > 10 and _IDENTIFIER_NAME.fullmatch(name)
    return bool(named or (distinct >= 10 and distinct > len(present) / 2))


def leaks(block: np.ndarray, y: np.ndarray, kind: TargetKind, x: np.ndarray | None = None) -> bool:
    """Whether one column's encoded block all but gives the target away.

    It may do so by its values, by where it is missing, or together with the features ``x``.
    """
    known = ~np.isnan(block).any(axis=1)
    if not known.all() and _orders(known[:, None], y, kind):
        return True
    block, y = block[known], y[known]
    if len(y) < 20 or np.ptp(y) == 0:
        return False
    if _orders(block, y, kind):
        return True
    if x is None or kind == "classes" or len(y) < 2 * (x.shape[1] + block.shape[1] + 1):
        return False
    before, after = _residual(x[known], y), _residual(np.hstack([x[known], block]), y)
    return after < _UNEXPLAINED_WITH_FEATURES * before and before > 1e-12 * y.var() * len(y)


def determines(columns: np.ndarray, y: np.ndarray) -> bool:
    """Whether the target is a linear function of the columns, but for rounding."""
    known = ~np.isnan(columns).any(axis=1)
    if known.sum() < columns.shape[1] + 5:
        return False
    return _residual(columns[known], y[known]) < _ROUNDING * y.var() * known.sum()


def _orders(block: np.ndarray, y: np.ndarray, kind: TargetKind) -> bool:
    """Whether rows with neighbouring values have the same target, whatever the link's shape."""
    # Ties are scrambled, or a file sorted by its target would look like a leak.
    scramble = (np.arange(len(y)) * 0.6180339887498949) ** 2 % 1
    y = y[np.lexsort([scramble, *block.T])]
    if kind in ("binary", "classes"):
        shares = np.bincount(y) / len(y)
        changes = (y[1:] != y[:-1]).sum() - (np.count_nonzero(shares) - 1)
        by_chance = (1 - shares @ shares) * len(y)
        return bool(by_chance >= 8 and changes < _UNEXPLAINED * by_chance)
    ranks = stats.rankdata(y)
    return bool((np.diff(ranks) ** 2).mean() < 2 * _UNEXPLAINED * ranks.var())


def _residual(x: np.ndarray, y: np.ndarray) -> float:
    return float((residuals(x, y) ** 2).sum())


def residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What least squares on these columns and a constant leaves."""
    design = with_intercept(x)
    return y - design @ np.linalg.lstsq(design, y)[0]


def gross_targets(
    table: Table, target: str, features: Sequence[str], outliers: str | None
) -> tuple[np.ndarray, list[str]]:
    """Which rows' targets to drop, and a sentence on them. Asks, unless ``outliers`` has said."""
    nothing = np.zeros(len(table.frame), dtype=bool)
    if outliers == "keep" or column_kind(table, target) != "number":
        return nothing, []
    y = read_numbers(table, target)[0]
    gross, far = _coded_and_far(y, _GAP_IN_TARGET, _MOST_IN_TARGET)
    if far.any() and not any(_predicts(x, y, far, gross) for x in _columns(table, features, far)):
        gross |= far
    if not gross.any():
        return nothing, []
    found = _describe(table, target, y, gross)
    if outliers is None:
        raise LupiError(
            f"{found}, so it would spoil every prediction. If it is a mistake or a code for a "
            "missing value, correct it or pass outliers='drop'. If it is real, pass "
            "outliers='keep'."
        )
    return gross, [f"{found}, so it was read as missing."]


def gross_values(
    table: Table, name: str, y: np.ndarray, outliers: str | None
) -> tuple[GrossValues | None, list[str]]:
    """What is gross in a feature or a privileged column, if anything, and a sentence on it.

    ``y`` is the target as a number, with NaN in the rows that have none.
    """
    if outliers == "keep":
        return None, []
    values = read_numbers(table, name)[0]
    coded, far = _coded_and_far(values, _GAP_IN_FEATURE, _MOST_IN_FEATURE)
    if far.any() and _predicts(values, y, far, coded):
        far[:] = False
    gross = coded | far
    if not gross.any():
        return None, []
    low, high = np.nanmin(values[~gross]), np.nanmax(values[~gross])
    below = values.max(where=far & (values < low), initial=-np.inf)
    above = values.min(where=far & (values > high), initial=np.inf)
    codes = tuple(np.unique(values[coded]).tolist())
    sentence = (
        f"{_describe(table, name, values, gross)}, so such a value is read as missing. If it is "
        "real, pass outliers='keep'."
    )
    return GrossValues(codes, float(low + below) / 2, float(high + above) / 2), [sentence]


def _coded_and_far(values: np.ndarray, gap: float, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The cells that hold a code for a missing value, and the other ones that lie far out."""
    coded = coded_gaps(values)
    rest = np.where(coded, np.nan, values)
    return coded, _far(rest, gap, share) | _far_heaps(rest)


def coded_gaps(values: np.ndarray) -> np.ndarray:
    """The cells, however many, that hold a usual code which the column's other values rule out."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    repeated = distinct[counts > _FEW]
    ends = np.unique(np.r_[distinct[:3], distinct[-3:]])
    usual = [value for value in ends if CODE.fullmatch(f"{value:.12g}")]
    others = np.setdiff1d(distinct, usual)
    if len(others) < 2:
        return np.zeros(len(values), dtype=bool)
    codes = [value for value in usual if _is_ruled_out(value, others, value in repeated)]
    return np.isin(values, codes)


def _is_ruled_out(code: float, others: np.ndarray, repeated: bool) -> bool:
    """``others`` are the column's distinct values that are no codes, in order."""
    low, high = others[0], others[-1]
    gap = max(low - code, code - high)
    if abs(code) > 9:
        apart = gap > high - low and (code < 0 or code > 2 * high)
        return bool(apart or code < 0 <= low)
    # One digit also ends a scale or a series of doses, so it must repeat, and skip several steps.
    step = np.diff(others[:6]).max()
    plausible = low >= 0 if code < 0 else step == 1
    return bool(plausible and gap > 2 * step and repeated)


def _far(values: np.ndarray, gap: float, share: float) -> np.ndarray:
    """The cells, up to a few or to that share of them, that a wide gap parts from the others."""
    present = values[~np.isnan(values)]
    distance = np.abs(values - np.median(present)) if present.size else values
    # The median's own cells say nothing of the spread, and may be most of the column.
    ordered = np.sort(distance[distance > 0])[::-1]
    most = min(max(_FEW, int(share * len(present))), len(ordered) - _FEWEST_OTHERS)
    if most < 1:
        return np.zeros(len(values), dtype=bool)
    # The inverse hyperbolic sine is linear near the median, and a logarithm far from it.
    reach = np.arcsinh(ordered[: most + 1] / np.median(ordered))
    # A short column has wide gaps by chance.
    needed = (gap + 15 / len(ordered)) * np.maximum(reach[1:], 1.5)
    gaps = np.flatnonzero(reach[:-1] > needed)
    return distance >= (ordered[gaps[-1]] if gaps.size else np.inf)


def _far_heaps(values: np.ndarray) -> np.ndarray:
    """The cells, however many, of a number that repeats far from all the others.

    It is neither 0 nor 1, which are the ends of an indicator whose gaps were filled with shares.
    """
    distinct, heaps = np.unique(values[~np.isnan(values)]), np.zeros(len(values), dtype=bool)
    if len(distinct) > _FEWEST_BESIDE_A_CODE:
        for value, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
            apart = np.abs(others - value).min() > 3 * np.ptp(others)
            if apart and value not in (0, 1) and np.count_nonzero(values == value) > _FEW:
                heaps |= values == value
    return heaps


def _predicts(x: np.ndarray, y: np.ndarray, far: np.ndarray, skipped: np.ndarray) -> bool:
    """Whether a line through the other rows gives the far rows' ``y``, within a factor of 4."""
    known = ~(np.isnan(x) | np.isnan(y) | skipped)
    others, own = known & ~far, known & far
    if others.sum() < _FEWEST_OTHERS or not own.any():
        return False
    if np.ptp(x[others]) == 0:  # The far rows may be a group that this column marks.
        return bool(own.sum() > 1 and (x[own] != x[others][0]).all())
    covariance = np.cov(x[others], y[others])
    expected = covariance[0, 1] / covariance[0, 0] * (x[own] - x[others].mean())
    found = y[own] - y[others].mean()
    close = np.abs(found - expected) < 0.75 * np.maximum(np.abs(found), np.abs(expected))
    return bool(close.mean() > 0.5)


def _columns(table: Table, names: Sequence[str], far: np.ndarray) -> Iterator[np.ndarray]:
    """Each feature as a number. A category says whether a row has a level of the far rows."""
    for name in names:
        if column_kind(table, name) == "number":
            yield read_numbers(table, name)[0]
            continue
        labels = read_labels(table, name)
        if len(set(labels)) < len(labels) / 2:
            yield np.isin(labels, labels[far]).astype(float)


def _describe(table: Table, name: str, values: np.ndarray, gross: np.ndarray) -> str:
    rows, others = table.frame.index[gross], values[~gross]
    unit = "line" if table.source else "row"
    more = f" (and {unit} {listing(rows[1:])})" if len(rows) > 1 else ""
    return (
        f"{table.place(name, rows[0])}: {values[gross][0]:.10g}{more} is far from the other "
        f"values, which run from {np.nanmin(others):.4g} to {np.nanmax(others):.4g}"
    )
