"""Regressions whose prior scales are learned on a grid, as PyMC has them. See ``solvers.ridge``."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.models.columns import as_frame
from pymc_lupi.models.outcomes import Likelihood, Tensor
from pymc_lupi.models.training import MIN_ROWS, Training
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.ridge import Scales
from pymc_lupi.tables.frames import as_pandas


def grid_priors(**priors: Scales | float | tuple[float, ...]) -> SimpleNamespace:
    """The priors as plain numbers. A grid is its scales and their probabilities."""
    return SimpleNamespace(**{
        name: (p.values.tolist(), p.probabilities.tolist()) if isinstance(p, Scales) else p
        for name, p in priors.items()
    })  # fmt: skip


# --write-models prints these functions, so they use only each other, np, pm and pt.
def shrunk(name: str, columns: Tensor, dim: str, grid: Any, unit: Any = 1.0) -> Tensor:
    """The score of k columns, whose weights are N(0, (unit · s)²/k) with s from the grid."""
    coords = pm.modelcontext(None).coords
    dims = (dim, "class") if "class" in coords else (dim,)
    if dim not in coords:  # There are no columns, but they count the rows.
        return columns @ pt.zeros((0, *(len(coords[each]) for each in dims[1:])))
    scale = pt.as_tensor(np.array(grid[0]))[pm.Categorical(f"{name}_scale", grid[1])]
    weights = unit * scale * pm.Normal(f"{name}_raw", dims=dims) / len(coords[dim]) ** 0.5
    return columns @ pm.Deterministic(name, weights, dims=dims)


def read_with_gaps(
    x: Any, x_star: Any, y: ArrayLike, family: str | None, allowed: tuple[str, ...]
) -> tuple[Training, np.ndarray]:
    """Every row, and which have a target. The others get a stand-in, which no model may read."""
    y = as_pandas(y)
    if (values := np.asarray(y, dtype=object)).ndim != 1:
        raise LupiError(f"`y` must hold one value for each row, but has the shape {values.shape}.")
    labelled = ~pd.isna(values)
    if labelled.sum() < MIN_ROWS:
        raise LupiError(f"{labelled.sum()} rows have a value of `y`, and a model needs {MIN_ROWS}.")
    outcome = Likelihood.learn(values[labelled].tolist(), family, allowed)
    filled = np.where(labelled, values, values[labelled][0]).tolist()
    target = pd.Series(filled, y.index, name=y.name) if isinstance(y, pd.Series) else filled
    known = as_frame(x_star, "x_star").notna().to_numpy()
    checks.same_rows(x_star=known, y=labelled)
    rows = Training.read(x, x_star, target, outcome, known)
    return replace(rows, encoder=replace(rows.encoder, blanks="keep")), labelled


def observed_times(event: ArrayLike | None, rows: int) -> np.ndarray | None:
    """``event`` as Booleans."""
    if event is not None and not (np.shape(event) == (rows,) and np.isin(event, (0, 1)).all()):
        raise LupiError(
            f"`event` must be 1 (observed) or 0 (censored) for each of the {rows} rows."
        )
    return None if event is None else np.asarray(event) == 1
