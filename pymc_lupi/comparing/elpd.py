"""A comparison's left-out scores in ArviZ's form."""

import math

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from pymc_lupi.adapter.traces.given import stored_terms
from pymc_lupi.comparing.scoring import ScoringPlan
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.scores import RowScores
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.gain import LOG_SCORE
from pymc_lupi.records.rows import Mask


def as_elpd(
    record: ComparisonRecord, scores: RowScores | None, plan: ScoringPlan
) -> dict[str, ELPDDataLOO]:
    """There are no Pareto k, since any row with a high one was refitted."""
    design = plan.design
    if scores is None:
        raise LupiError(f"No row was scored. {record.absent.get('gain', '')}")
    if design.method == "holdout" or design.metric != LOG_SCORE:
        scored = "a holdout" if design.method == "holdout" else f"by the loss {design.metric}"
        raise LupiError(
            f"loo() gives log scores of left-out rows, and this comparison scored {scored}. Its "
            "own scores are in row_scores."
        )
    models = {
        "baseline": (scores.never, record.never),
        "deployed": (scores.lupi, None),
        "oracle": (scores.always, record.always),
    }
    draws = math.prod(record.never.trace["posterior"].sizes[dim] for dim in ("chain", "draw"))
    found = {}
    for name, (rows, fit) in models.items():
        if rows is not None:
            rows = rows[plan.scored]
            points = _points(rows - math.log(design.scale), plan)
            optimism = _fitted(fit, record.target, plan.scored) - rows if fit else np.nan * rows
            found[name] = ELPDDataLOO(
                elpd=float(points.sum()),
                se=float(points.std() * math.sqrt(len(points))),
                p=float(len(rows) * np.average(optimism, weights=plan.weights)),
                n_samples=draws,
                n_data_points=len(points),
                scale="log",
                warning=not record.reliable,
                good_k=0.7,
                elpd_i=xr.DataArray(points, dims="group" if plan.rows.units.grouped else "row"),
            )
    return found


def _points(scores: np.ndarray, plan: ScoringPlan) -> np.ndarray:
    """Each unit's. In a sample, neither a weight nor a unit's share of it may add to the spread."""
    units = plan.design.units
    if plan.weights is None:
        return units.total(scores)
    mean = np.average(scores, weights=plan.weights)
    return units.total(plan.weights * (scores - mean)) + mean * len(scores) / units.count


def _fitted(fit: FitRecord, target: str, rows: Mask) -> np.ndarray:
    """The log scores of those training rows."""
    terms = stored_terms(fit.trace, target)[:, rows].astype(float)
    return logsumexp(terms, axis=0) - np.log(len(terms))
