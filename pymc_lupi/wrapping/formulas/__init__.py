"""Bambi's models. Nothing here imports Bambi until it is handed one."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorConstant

ROWS = "__obs__"
"""Bambi's name for the rows' dimension."""
PASS_THE_MODEL = "Pass the bambi.Model itself, and not its backend.model."


def is_bambi(value: Any) -> bool:
    """Whether it is a ``bambi.Model``."""
    return any(kind.__module__ == "bambi.models" for kind in type(value).__mro__)


def is_backend(model: pm.Model) -> bool:
    """Whether Bambi built it, with the data baked in."""
    return ROWS in model.coords and not model.data_vars


def backend_warning(model: pm.Model) -> str | None:
    """Bambi samples the intercept of centred predictors, and predicts from the uncentred one."""
    if not is_backend(model):
        return None
    constants = (x.data for x in ancestors(model.observed_RVs) if isinstance(x, TensorConstant))
    matrices = (x for x in constants if x.ndim == 2 and len(x) == len(model.coords[ROWS]))
    if not any((np.abs(x.mean(axis=0)) < 1e-9 * x.std(axis=0)).all() for x in matrices):
        return None
    return (
        "In these draws the intercept is that of Bambi's centred predictors, so Bambi's own "
        f"predict would give wrong numbers from them. {PASS_THE_MODEL}"
    )
