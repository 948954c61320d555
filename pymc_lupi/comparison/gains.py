"""A comparison's gains, its learning curve, and its left-out scores in ArviZ's form."""

import math
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from pymc_lupi.assessment.learner import Assessment, assess
from pymc_lupi.assessment.learning_curve import NO_CURVE_IN_TIME, extrapolate
from pymc_lupi.assessment.scores import Design, RowScores, Scores
from pymc_lupi.assessment.scoring import (
    BothDraws,
    Contender,
    PosteriorValidation,
    Scorer,
    ScoringPlan,
)
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.results.assessment import LOG_SCORE, Gain, LearningCurve
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import FitRecord, trace_group
from pymc_lupi.results.record import Mask
from pymc_lupi.wrapping.traces import stored_terms

# Folds, and how many times the rows are dealt into them: a half and three quarters of the rows.
# The halves decide the slope, and most of its error comes from how the rows happen to be dealt.
_CURVE = ((2, 6), (4, 1))
_SAMPLED = (
    "To stay within the memory budget, the gain was measured on {:,} of the {:,} rows: the most "
    "extreme ones, and a random sample that is weighted to stand for the rest. Its interval is "
    "wider for that. The models were fitted to all the rows."
)


@dataclass
class Gains(Assessment):
    """The gain part of a comparison, filled in step by step."""

    learning_curve: LearningCurve | None = None
    row_scores: RowScores | None = None
    reliable: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def measure_gains(scorer: Scorer, draws: BothDraws, request: Request) -> Gains:
    """``draws`` are the baseline's and the oracle's."""
    plan = scorer.plan
    found = Gains() if plan.no_gain else _measure(scorer, draws, request)
    for part, reason in (("gain", plan.no_deployed), ("oracle_gain", plan.no_oracle)):
        reason = plan.no_gain or reason
        if reason:
            found.absent[part] = reason
    for check in ("placebo", "learning_curve"):
        if getattr(request, check) and found.gain is None:
            found.absent[check] = "There is no gain to check."
    return found


def _measure(scorer: Scorer, draws: BothDraws, request: Request) -> Gains:
    plan, validation = scorer.plan, PosteriorValidation(scorer, *scorer.contenders(*draws))
    found = Gains(**vars(assess(validation, placebo=request.placebo)), warnings=validation.warnings)
    # The learning curve's refits come later, and do not bear on the verdict.
    found.reliable = not found.warnings
    baseline = found.scores["never"]
    if "placebo" in found.scores and plan.placebo_note:
        found.notes.append(plan.placebo_note)
    if request.learning_curve and plan.time is not None:
        found.absent["learning_curve"] = NO_CURVE_IN_TIME
    elif found.gain and request.learning_curve:
        found.learning_curve, doubts = _learning_curve(
            scorer, validation.never, baseline, found.gain
        )
        found.warnings += doubts
    found.row_scores = RowScores(
        **{name: _in_place(own.values, plan.design.sample) for name, own in found.scores.items()}
    )
    if plan.design.sampled_from:
        found.notes.append(_SAMPLED.format(len(baseline.values), plan.design.sampled_from))
    return found


def _in_place(values: np.ndarray, sample: Mask | None) -> np.ndarray:
    """A sample's scores in their rows' places, so that they still line up with the data."""
    if sample is None:
        return values
    placed = np.full(len(sample), np.nan)
    placed[sample] = values
    return placed


def _learning_curve(
    scorer: Scorer, never: Contender, full: Scores, gain: Gain
) -> tuple[LearningCurve, list[str]]:
    units, rng = scorer.plan.rows.units, scorer.rng("learning curve")
    rows, scored, weights = len(units.labels), scorer.plan.scored, scorer.plan.design.weights
    sizes, means, warnings = [], [], []
    for count, repeats in _CURVE:
        trains = [~fold for _ in range(repeats) for fold in scorer.folds(rng, count=count)]
        jobs = [(never, train) for train in trains]
        fits, doubts = scorer.refit(jobs, f"Learning curve, {count} folds")
        warnings += doubts
        parts = [scorer.on_unseen(f, t, rng)["never"] for f, t in zip(fits, trains, strict=True)]
        sizes.append(float(np.mean([train.sum() for train in trains])))
        own = None if weights is None else np.concatenate([weights[~t[scored]] for t in trains])
        means.append(float(np.average(Scores.joined(parts).values, weights=own)))
    left_out = {"holdout": 0.0, "kfold": rows / 10}.get(gain.method, rows / units.count)
    means.append(float(np.average(full.values, weights=weights)))
    shown = gain.value if gain.lower > 0 else 0.0
    return extrapolate([*sizes, rows - left_out], means, shown), warnings


def as_elpd(
    record: ComparisonRecord, scores: RowScores | None, plan: ScoringPlan
) -> dict[str, ELPDDataLOO]:
    """There are no Pareto k, since any row with a high one was refitted."""
    design = plan.design
    if scores is None:
        raise LupiError(f"No row was scored. {record.absent.get('gain', '')}")
    others = {"holdout": "a holdout", "forward": "later rows"}
    if design.method in others or design.metric != LOG_SCORE:
        scored = others.get(design.method, f"by the loss {design.metric}")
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
    found, units = {}, -np.log(design.scale)
    power = record.table and record.table.target.power
    if power:
        y = trace_group(record.never.trace, "observed_data")[record.target].to_numpy()
        if (y == power.zero).any():
            raise LupiError(
                "loo() has no scores for an amount with zeros, which these models fit by a "
                "density. Use the predictors' log_score on rows that they did not see."
            )
        units = np.log(power.slope(power.decoded(y[plan.scored])))
    for name, (rows, fit) in models.items():
        if rows is not None:
            rows = rows[plan.scored]
            points = _points(rows + units, design)
            optimism = _fitted(fit, record.target, plan.scored) - rows if fit else np.nan * rows
            found[name] = ELPDDataLOO(
                elpd=float(points.sum()),
                se=float(points.std() * math.sqrt(len(points))),
                p=float(len(rows) * np.average(optimism, weights=design.weights)),
                n_samples=draws,
                n_data_points=len(points),
                scale="log",
                warning=not record.reliable,
                good_k=0.7,
                elpd_i=xr.DataArray(points, dims=plan.rows.units.kind),
            )
    return found


def _points(scores: np.ndarray, design: Design) -> np.ndarray:
    """Each unit's. In a sample, neither a weight nor a unit's share of it may add to the spread."""
    units, weights = design.units, design.weights
    if weights is None:
        return units.total(scores)
    mean = np.average(scores, weights=weights)
    return units.total(weights * (scores - mean)) + mean * len(scores) / units.count


def _fitted(fit: FitRecord, target: str, rows: Mask) -> np.ndarray:
    """The log scores of those training rows."""
    terms = stored_terms(fit.trace, target)[:, rows].astype(float)
    return logsumexp(terms, axis=0) - np.log(len(terms))
