"""The gains of the deployed model, the oracle and the placebo, and the learning curve."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pymc_lupi.adapter.rows.predictor import RowSelection
from pymc_lupi.comparing.placebo import score_placebo
from pymc_lupi.comparing.request import Request
from pymc_lupi.comparing.scoring import Contender, Scorer
from pymc_lupi.deployment.declared import KernelDeployment
from pymc_lupi.inference.learning_curve import extrapolate
from pymc_lupi.inference.scores import RowScores, Scores, paired_gain
from pymc_lupi.learners.draws import Draws
from pymc_lupi.learners.problem import Problem
from pymc_lupi.records.checks import LearningCurve
from pymc_lupi.records.gain import Gain, Placebo

# Folds, and how many times the rows are dealt into them: a half and three quarters of the rows.
# The halves decide the slope, and most of its error comes from how the rows happen to be dealt.
_CURVE = ((2, 6), (4, 1))


@dataclass
class Gains:
    """The gain part of a comparison, filled in step by step."""

    gain: Gain | None = None
    oracle_gain: Gain | None = None
    placebo: Placebo | None = None
    learning_curve: LearningCurve | None = None
    row_scores: RowScores | None = None
    reliable: bool = True
    absent: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
    problem, plan, stage = scorer.problem, scorer.plan, scorer.problem.pair.first_stage
    never = Contender(problem.never, draws[0], "never", stage=stage.never if stage else None)
    always = Contender(
        problem.always,
        draws[1],
        None if plan.no_oracle else "always",
        None if plan.no_deployed else "lupi",
        stage=partial(stage.always, stage.privileged) if stage else None,
    )
    scores = scorer.score([never, always], "Refitting")

    def gain(name: str, part: str, missing: str | None) -> Gain | None:
        if problem_with := missing or _impossible(scores, name):
            found.absent[part] = problem_with
            return None
        return paired_gain(scores[name], scores["never"], plan.design)

    found.gain = gain("lupi", "gain", problem.no_map or plan.no_deployed)
    found.oracle_gain = gain("always", "oracle_gain", plan.no_oracle)
    if found.gain:
        scorer.warnings.extend(_kernel_warnings(problem, found.gain))
    if found.gain and request.placebo:
        scores["placebo"], note = score_placebo(scorer, always)
        found.notes += [note] if note else []
        if fake := gain("placebo", "placebo", None):
            advantage = paired_gain(scores["lupi"], scores["placebo"], plan.design)
            found.placebo = Placebo(**vars(fake), advantage=advantage)
    # The learning curve's refits come later, and do not bear on the verdict.
    found.reliable = not scorer.doubts
    if found.gain and request.learning_curve:
        found.learning_curve = _learning_curve(scorer, never, scores["never"], found.gain)
    found.row_scores = RowScores(**{name: part.values for name, part in scores.items()})


def _kernel_warnings(problem: Problem, gain: Gain) -> list[str]:
    if not isinstance(problem.deployment, KernelDeployment):
        return []
    # When a few draws hold all of a row's likelihood, its log score can be a nat or so too low.
    noisy = sum(error > 0.5 for error in problem.deployment.noise.values())
    if noisy / gain.rows <= gain.se:
        return []
    remedy = "correct them" if problem.pair.table else "raise draws= in lupi.marginalize"
    return [
        f"The kernel rarely draws PI that explains {noisy} of the rows, so the gain may be too "
        f"low. Look for outliers in the target and the PI, and {remedy}."
    ]


def _impossible(scores: dict[str, Scores], name: str) -> str | None:
    for model in ("never", name):
        if not (possible := np.isfinite(scores[model].values)).all():
            return (
                f"Unseen row {possible.argmin()} is impossible under one of the models, so its log "
                "score is infinite. Check that row, or use a likelihood that allows it."
            )
    return None


def _learning_curve(scorer: Scorer, never: Contender, full: Scores, gain: Gain) -> LearningCurve:
    units, holdout, rng = scorer.plan.units, scorer.plan.holdout, scorer.rng("learning curve")
    rows = len(units.labels)
    sizes, means = [], []
    for count, repeats in _CURVE:
        trains = [~fold for _ in range(repeats) for fold in units.folds(rng, count=count)]
        fits = scorer.refit([(never, train) for train in trains], f"Learning curve, {count} folds")
        parts = [
            scorer.on_rows(fit, train, holdout or RowSelection(np.flatnonzero(~train)), rng)[
                "never"
            ]
            for fit, train in zip(fits, trains, strict=True)
        ]
        sizes.append(float(np.mean([train.sum() for train in trains])))
        means.append(float(Scores.joined(parts).values.mean()))
    left_out = {"holdout": 0.0, "kfold": rows / 10}.get(gain.method, rows / units.count)
    return extrapolate([*sizes, rows - left_out], [*means, float(full.values.mean())], gain.value)
