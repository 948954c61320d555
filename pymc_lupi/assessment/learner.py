"""What is asked of any way of learning, and the gain, which is measured in one way for all.

A ``Learner`` fits its models on some of a dataset's rows. That is enough to assess it: fit without
each fold, and score the fold. Since that is slow, a ``Validation`` gives the same scores by a
short cut. A stack shares its members' fits between the folds, and a posterior is reweighted.
"""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from pymc_lupi.assessment.scores import Design, Scores, paired_gain, performance
from pymc_lupi.results.assessment import Gain, Performance, Placebo
from pymc_lupi.results.certificates import Snapshot
from pymc_lupi.results.record import Mask
from pymc_lupi.solvers.forecasts import ClosedForm, Forecaster
from pymc_lupi.tables.dataset import Dataset


@dataclass(frozen=True, eq=False)
class Models:
    """What a learner made of the same rows."""

    forecasters: dict[str, Forecaster[ClosedForm]]
    """The baseline as ``never``, the deployed model as ``lupi``, and any oracle as ``always``.
    They read the rows' ``cells``, and predict in the target's own units."""
    snapshot: Snapshot
    """The deployed model, as it is saved."""


class Learner(Protocol):
    """A PyMC model that is fitted by SMC, a regression with a closed form, or a whole stack."""

    @property
    def description(self) -> str:
        """What it trains, in words."""

    def fit(self, data: Dataset, train: Mask, seed: int) -> Models:
        """Learn everything, the encoding included, from the masked rows that have a target.

        It may also use the rows with no target that ``data.seen_with(train)`` allows.
        """


class Validation(Protocol):
    """Scores a learner's models on rows that they did not see."""

    @property
    def design(self) -> Design:
        """Which rows are scored, and how."""

    def scores(self) -> dict[str, Scores]:
        """Under ``never``, and under ``lupi`` and ``always`` where those can be scored."""

    def placebo(self) -> Scores:
        """Those of the deployed model, when it is trained on PI that says nothing new."""

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the scored rows, and those from which a constant is learned."""


@dataclass
class Assessment:
    """What the unseen rows showed. A part that is None and was asked for is in ``absent``."""

    gain: Gain | None = None
    oracle_gain: Gain | None = None
    placebo: Placebo | None = None
    performance: Performance | None = None
    scores: dict[str, Scores] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)


def assess(validation: Validation, *, placebo: bool) -> Assessment:
    """The gains over the baseline, and the plain measures."""
    design, scores = validation.design, validation.scores()
    found, baseline = Assessment(scores=scores), scores["never"]

    def gain(name: str, part: str) -> Gain | None:
        if name not in scores:
            return None
        reason = _impossible(baseline, design) or _impossible(scores[name], design)
        if reason:
            found.absent[part] = reason
            return None
        return paired_gain(scores[name], baseline, design)

    found.gain = gain("lupi", "gain")
    unsteady = _unsteady(scores["lupi"], found.gain) if found.gain else None
    if unsteady:
        found.gain, found.absent["gain"] = None, unsteady
    found.oracle_gain = gain("always", "oracle_gain")
    if baseline.errors is not None or baseline.covered is not None:
        deployed = scores["lupi"] if found.gain else None
        found.performance = performance(deployed, baseline, *validation.outcomes(), design)
    if found.gain and placebo:
        scores["placebo"] = validation.placebo()
        fake = gain("placebo", "placebo")
        if fake:
            advantage = paired_gain(scores["lupi"], scores["placebo"], design)
            found.placebo = Placebo(**vars(fake), advantage=advantage)
    return found


def _impossible(scores: Scores, design: Design) -> str | None:
    possible = np.isfinite(scores.values)
    if possible.all():
        return None
    row = possible.argmin()
    if design.sample is not None:
        row = np.flatnonzero(design.sample)[row]
    return (
        f"Unseen row {row} is impossible under one of the models, so its log score is infinite. "
        "Check that row, or use a likelihood that allows it."
    )


def _unsteady(deployed: Scores, gain: Gain) -> str | None:
    """Why the gain is too low, if rows whose average over the PI did not settle can move it."""
    count = 0 if deployed.unsteady is None else np.count_nonzero(deployed.unsteady)
    if count / gain.rows <= gain.se:
        return None
    return (
        f"The kernel rarely draws PI that explains {count} of the rows, so their scores are too "
        "low to give a gain. Correct any outliers in the target and the PI. If the kernel is your "
        "own, widen it or raise lupi.marginalize(draws=...)."
    )
