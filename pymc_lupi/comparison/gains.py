"""The gains of the deployed model, the oracle and the placebo, and the learning curve."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from pymc_lupi.assessment.learning_curve import extrapolate
from pymc_lupi.assessment.scores import RowScores, Scores, performance
from pymc_lupi.assessment.scoring import Contender, Scorer, ScoringPlan
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.results.assessment import LOG_SCORE, Gain, LearningCurve, Performance, Placebo
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Mask, RowSelection
from pymc_lupi.smc.draws import Draws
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
class Gains:
    """The gain part of a comparison, filled in step by step."""

    gain: Gain | None = None
    oracle_gain: Gain | None = None
    placebo: Placebo | None = None
    learning_curve: LearningCurve | None = None
    performance: Performance | None = None
    row_scores: RowScores | None = None
    reliable: bool = True
    absent: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def measure_gains(scorer: Scorer, draws: tuple[Draws, Draws], request: Request) -> Gains:
    """``draws`` are the never-PI and the always-PI posterior's."""
    plan, found = scorer.plan, Gains()
    if plan.no_gain:
        found.absent = dict.fromkeys(["gain", "oracle_gain"], plan.no_gain)
    else:
        _measure(found, scorer, draws, request)
    for check in ("placebo", "learning_curve"):
        if getattr(request, check) and found.gain is None:
            found.absent[check] = "There is no gain to check."
    return found


def _measure(found: Gains, scorer: Scorer, draws: tuple[Draws, Draws], request: Request) -> None:
    plan, (never, always) = scorer.plan, scorer.contenders(*draws)
    scores, found.warnings = scorer.score([never, always], "Refitting")

    def gain(name: str, part: str, missing: str | None) -> Gain | None:
        if reason := missing or _impossible(scores, name, plan.sample):
            found.absent[part] = reason
            return None
        return plan.gain(scores[name], scores["never"])

    found.gain = gain("lupi", "gain", plan.no_deployed)
    if found.gain and (reason := _unsteady(scores["lupi"], found.gain)):
        found.gain, found.absent["gain"] = None, reason
    found.oracle_gain = gain("always", "oracle_gain", plan.no_oracle)
    if scores["never"].errors is not None or scores["never"].covered is not None:
        training = RowSelection(np.flatnonzero(plan.scored))
        y, known = map(scorer.never.truth.outcomes, (plan.holdout or training, training))
        deployed = scores["lupi"] if found.gain else None
        found.performance = performance(
            deployed, scores["never"], y, known, plan.design, plan.weights
        )
    if found.gain and request.placebo:
        scores["placebo"], doubts = _score_placebo(scorer, always)
        found.warnings += doubts
        found.notes += [plan.placebo_note] if plan.placebo_note else []
        if fake := gain("placebo", "placebo", None):
            advantage = plan.gain(scores["lupi"], scores["placebo"])
            found.placebo = Placebo(**vars(fake), advantage=advantage)
    # The learning curve's refits come later, and do not bear on the verdict.
    found.reliable = not found.warnings
    if found.gain and request.learning_curve:
        found.learning_curve, doubts = _learning_curve(scorer, never, scores["never"], found.gain)
        found.warnings += doubts
    found.row_scores = RowScores(**{n: _in_place(s.values, plan.sample) for n, s in scores.items()})
    if plan.design.sampled_from:
        found.notes.append(_SAMPLED.format(len(scores["never"].values), plan.design.sampled_from))


def _in_place(values: np.ndarray, sample: Mask | None) -> np.ndarray:
    """A sample's scores in their rows' places, so that they still line up with the data."""
    if sample is None:
        return values
    placed = np.full(len(sample), np.nan)
    placed[sample] = values
    return placed


def _score_placebo(scorer: Scorer, real: Contender) -> tuple[Scores, list[str]]:
    """The deployed model's scores when it is trained on the placebo's PI."""
    rows = real.rows.placebo(scorer.rng("placebo"))
    fake = replace(real, rows=rows, name=None, deployed="placebo")
    fitted, doubts = scorer.refit([(fake, rows.everything)], "Fitting the placebo", nearby=False)
    scores, more = scorer.score(fitted, "Refitting the placebo")
    return scores["placebo"], doubts + more


def _unsteady(deployed: Scores, gain: Gain) -> str | None:
    """Why the gain is too low, if rows whose average over the PI did not settle can move it."""
    count = int(np.count_nonzero(deployed.unsteady))  # type: ignore[arg-type]
    if count / gain.rows <= gain.se:
        return None
    return (
        f"The kernel rarely draws PI that explains {count} of the rows, so their scores are too "
        "low to give a gain. Correct any outliers in the target and the PI. If the kernel is your "
        "own, widen it or raise lupi.marginalize(draws=...)."
    )


def _impossible(scores: dict[str, Scores], name: str, sample: Mask | None) -> str | None:
    for model in ("never", name):
        if not (possible := np.isfinite(scores[model].values)).all():
            row = possible.argmin() if sample is None else np.flatnonzero(sample)[possible.argmin()]
            return (
                f"Unseen row {row} is impossible under one of the models, so its log "
                "score is infinite. Check that row, or use a likelihood that allows it."
            )
    return None


def _learning_curve(
    scorer: Scorer, never: Contender, full: Scores, gain: Gain
) -> tuple[LearningCurve, list[str]]:
    units, rng = scorer.plan.rows.units, scorer.rng("learning curve")
    rows, scored, weights = len(units.labels), scorer.plan.scored, scorer.plan.weights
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
    return extrapolate([*sizes, rows - left_out], means, gain.value), warnings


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
