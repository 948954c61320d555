"""Columns that are not what they seem: identifiers and leaks."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from pymc_lupi.records.table import TargetKind

_PLAIN_NAME = r"(?i:(.*[ _.-])?(id|uuid|mrn)|id[ _.-].*|rownames?)|.*[a-z]I[dD]"
# These also name measurements.
_IDENTIFIER_NAME = re.compile(rf"{_PLAIN_NAME}|(?i:(.*[ _.-])?key|index|row|no\.?|nr\.?|#)")
_TIME_NAME = re.compile(r"(.*[ _.])?(t|time|hour|day|week|month|year|age)s?([ _.].*)?", re.I)
_DATE_NAME = re.compile(r"(?<![a-z])(?<!_to_)(?i:(birth|start|end)?date|datum|dob)(?![a-z])|Date")
# The share of the target's variation below which a column is the target in disguise.
_UNEXPLAINED = 0.03
_UNEXPLAINED_WITH_FEATURES = 0.002
_ROUNDING = 1e-10
_CLEAR, _WORTH_ASKING = 3.7, 0.25
LEAK = (
    "Column {} predicts {} almost perfectly, so it may leak the target. "
    "If it is computed from the target or recorded after it, leave it out."
)


def identifier_signs(name: str, values: np.ndarray) -> int:
    """How many of two signs of an identifier whole numbers show: its name, and its values."""
    present = values[~np.isnan(values)]
    distinct = len(np.unique(present))
    if distinct <= 10 or (present != np.round(present)).any():
        return 0
    counting = distinct == len(present) and np.ptp(present) < 1.1 * distinct
    if _IDENTIFIER_NAME.fullmatch(name):
        listed = distinct == len(present) or (np.diff(present) >= 0).all()
        return 2 if counting or (listed and re.fullmatch(_PLAIN_NAME, name)) else 1
    # Ages, days and years rise by one too, but nobody numbers rows from 20 or from 1960.
    start = present.min()
    measures = _TIME_NAME.fullmatch(name) or 10 <= start < 100 or 1500 < start < 2100
    return int(counting and not measures)


def adds_to(values: np.ndarray, x: np.ndarray, y: np.ndarray, classes: int) -> bool:
    """Whether neighbouring values have like outcomes, beyond what the features ``x`` explain.

    Rows with one value count once, since a patient's visits resemble each other under any number.
    """
    known = ~np.isnan(values)
    outcomes = (y[known, None] == np.arange(classes)) * 1.0 if classes else y[known, None]
    if known.sum() > 2 * x.shape[1] > 0:
        outcomes = _residuals(x[known], outcomes)
    means = pd.DataFrame(outcomes).groupby(values[known]).mean().to_numpy()
    spread = means.var(axis=0).sum()
    if len(means) < 3 or not spread:
        return False
    # Von Neumann's ratio. By chance, this share is 0 with a standard error of 1 / √count.
    explained = 1 - (np.diff(means, axis=0) ** 2).mean(axis=0).sum() / (2 * spread)
    return bool(explained > max(_WORTH_ASKING, min(_CLEAR / np.sqrt(len(means)), 0.8)))


def date_serials(name: str, values: np.ndarray) -> bool:
    """Whether a column named as a date holds a spreadsheet's day numbers, from 1910 to 2100."""
    return bool(_DATE_NAME.search(name)) and not ((values < 3650) | (values > 73_000)).any()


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
    return float((_residuals(x, y) ** 2).sum())


def _residuals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    design = np.column_stack([np.ones(len(y)), x])
    return y - design @ np.linalg.lstsq(design, y)[0]
