"""Which ready-made model serves each method and kind of target, and with what priors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi import models
from pymc_lupi.errors import LupiError
from pymc_lupi.learners.pair import Pair
from pymc_lupi.records.table import Column, TableRecord, listing

REGRESSIONS = ("marginalize", "noise", "drop")
_FAMILIES = {
    "number": "normal",
    "binary": "bernoulli",
    "classes": "categorical",
    # Averaging over the PI overdisperses a count, so the baseline must be able to as well.
    "count": "negative_binomial",
}
_KINDS = {
    **dict.fromkeys(REGRESSIONS, tuple(_FAMILIES)),
    "gp_regression": ("number",),
    "gp_classification": ("binary",),
    "svm_plus": ("binary",),
    **dict.fromkeys(
        ("heteroscedastic_dropout", "distillation", "tram"), ("number", "binary", "classes")
    ),
}
_SYNONYMS = {
    **dict.fromkeys(("marginalise", "linear", "glm"), "marginalize"),
    "svm+": "svm_plus",
    "dropout": "heteroscedastic_dropout",
}


@dataclass(frozen=True)
class _Label:
    """A column's name that a builder cannot mistake for its own keys ``x``, ``x_star`` or ``y``."""

    text: str

    def __str__(self) -> str:
        return self.text


def method_named(method: str) -> str:
    """The method's own name, from any of its spellings."""
    name = str(method).strip().lower().replace("-", "_")
    name = _SYNONYMS.get(name, name)
    if name not in _KINDS:
        raise LupiError(f"There is no method {method!r} for tables. Use {', '.join(_KINDS)}.")
    return name


def builder_call(record: TableRecord, y: np.ndarray) -> tuple[str, dict[str, Any]]:
    """The name in ``lupi.models`` of the builder for this table, and its options."""
    method, kind = record.method, record.target.kind
    if kind not in _KINDS[method]:
        suitable = ", ".join(name for name, kinds in _KINDS.items() if kind in kinds)
        raise LupiError(
            f"The method {method} cannot predict {record.target.name!r}, whose kind is {kind}. "
            f"Use {suitable}, or change the kind with --kind or --positive."
        )
    if method in REGRESSIONS:
        options = {"method": method, **_priors(record, y)}
        family = {} if kind == "number" else {"family": _FAMILIES[kind]}
        return "glm" if family else "linear", family | options
    if gaps := [column.name for column in record.privileged if column.missing]:
        raise LupiError(
            f"The method {method} needs privileged values on every row, and {listing(gaps)} has "
            f"gaps. Use {', '.join(REGRESSIONS)}, which keep such rows."
        )
    return method, {"family": _FAMILIES[kind]} if len(_KINDS[method]) > 1 else {}


def build(record: TableRecord, x: np.ndarray, x_star: np.ndarray, y: np.ndarray) -> Pair:
    """The builder's pair for these encoded rows."""
    builder, options = builder_call(record, y)
    if np.isnan(x_star).any():
        options["known"] = ~np.isnan(x_star)
    frames = _named(x, record.features), _named(x_star, record.privileged)
    return getattr(models, builder)(*frames, y, **options)


def _priors(record: TableRecord, y: np.ndarray) -> dict[str, float]:
    """Wide enough for one strong column, and narrower as many share the same variance."""

    def width(columns: tuple[Column, ...], widest: float) -> float:
        count = sum(len(column.labels) for column in columns)
        return round(widest * min(1.0, 3 / math.sqrt(count or 1)), 2)

    logits = bool(record.target.levels)
    covariate = logits and record.method != "noise"
    priors = {
        "prior_sd": width(record.features, 2.0 if logits else 1.0),
        "privileged_prior_sd": width(record.privileged, 2.0 if covariate else 1.0),
        "intercept_prior_sd": 2.5,
    }
    if record.target.kind == "count":
        priors["intercept_prior_sd"] = max(2.5, round(abs(math.log(y.mean())), 1))
    return priors


def _named(values: np.ndarray, columns: tuple[Column, ...]) -> pd.DataFrame:
    labels = [_Label(label) for column in columns for label in column.labels]
    return pd.DataFrame(values, columns=labels)
