"""What was measured on unseen rows: gains, performance, learning curves and effects."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import Estimate, JsonRecord, Provenance, ResultRecord
from pymc_lupi.results.table import TableRecord

LOG_SCORE = "log_score"

Verdict = Literal["unreliable", "not_measured", "deploy_lupi", "deploy_never", "no_detectable_gain"]
Scheme = Literal["loo", "leave_group_out", "kfold", "forward", "holdout"]
PlainMetric = Literal["error_rate", "rmse"]
ClassLabels = tuple[str | int | float | bool, ...]


@dataclass(frozen=True)
class PlainScore(JsonRecord):
    """The baseline and its rival in a familiar unit. Lower is better."""

    metric: PlainMetric
    baseline: float
    model: float


@dataclass(frozen=True)
class Gain(JsonRecord):
    """A gain per row with its 95% interval; positive when the model beats the baseline."""

    value: float
    lower: float
    upper: float
    se: float
    metric: str
    """``"log_score"``, in nats per row, or the name of a bounded loss."""
    method: Scheme
    plain: PlainScore | None
    rows: int
    """How many rows were scored."""
    refitted: int
    """How many of them were scored by a refit and not by importance weights."""
    guaranteed: bool
    """Whether the interval is the finite-sample paired bound and not an approximation."""
    sampled_from: int | None = field(default=None, kw_only=True)
    """The number of training rows, if they were so many that ``rows`` are a random sample."""


@dataclass(frozen=True)
class Placebo(Gain):
    """The gain with permuted privileged information."""

    advantage: Gain
    """The real deployed model against the placebo's, row by row."""

    _derived = ("matches",)

    @property
    def matches(self) -> bool:
        """Whether the real gain fails to beat the placebo's."""
        return not self.advantage.lower > 0


@dataclass(frozen=True)
class CalibrationBin(JsonRecord):
    """Rows of similar predicted probability."""

    predicted: float
    observed: float
    rows: int


@dataclass(frozen=True)
class Measures(JsonRecord):
    """The first five are of classes, and the others of a number or a count."""

    auc: float | None = None
    brier: float | None = None
    error_rate: float | None = None
    log_score: float | None = None
    calibration: tuple[CalibrationBin, ...] = ()
    rmse: float | None = None
    coverage: float | None = None
    """The share of the outcomes that lie in their 95% interval."""


@dataclass(frozen=True)
class Performance(JsonRecord):
    """On the rows that the gain was measured on."""

    model: Measures | None
    """The deployed or the recommended one."""
    baseline: Measures
    trivial: Measures
    """The prediction that ignores the features: the training rows' shares, or their mean."""
    rows: int
    events: tuple[int, ...] = ()
    """How many of those rows each class has; in a weighted sample, by their weights."""
    log_gain: Gain | None = None
    """The gain in log score, where a holdout's verdict goes by a loss."""

    @property
    def worse_than_trivial(self) -> bool:
        """Whether the model loses to the trivial prediction by RMSE, Brier score or log score."""
        model, trivial = self.model, self.trivial
        if model is None:
            return False
        if model.log_score is not None and trivial.log_score is not None:
            return model.log_score < trivial.log_score or (model.brier or 0) > (trivial.brier or 0)
        return (model.rmse or 0) > (trivial.rmse or math.inf)


@dataclass(frozen=True)
class PriorSensitivity(JsonRecord):
    """ΔZ with the priors of both models made narrower and wider."""

    scales: tuple[float, ...]
    """In increasing order. Scale 1 is the comparison itself."""
    delta_z: tuple[Estimate, ...]
    reliable: tuple[bool, ...]
    variables: tuple[str, ...]
    """The variables whose priors were scaled."""

    _derived = ("flips",)

    @property
    def flips(self) -> bool:
        """Whether ΔZ is clearly positive at one width and clearly negative at another."""
        gaps = [gap for gap, sound in zip(self.delta_z, self.reliable, strict=True) if sound]
        return len({gap.value > 0 for gap in gaps if abs(gap.value) > 3 * gap.mcse}) == 2


@dataclass(frozen=True)
class LearningCurve(JsonRecord):
    """The baseline's score on unseen rows, against the number of rows that it was fitted on."""

    rows: tuple[float, ...]
    scores: tuple[float, ...]
    """Per row, in the gain's metric. Higher is better, so a loss is negated."""
    headroom: float
    """What unlimited rows would add to the score, extrapolated as a − b / rows."""
    extra_rows: int | None
    """How many more ordinary rows would bring the gain: 0 without a gain, None if none would."""


@dataclass(frozen=True)
class StackCurves(JsonRecord):
    """The log score per unseen row, against the number of labelled rows that trained a stack."""

    rows: tuple[float, ...]
    baseline: tuple[float, ...]
    recommended: tuple[float, ...]


@dataclass(frozen=True)
class Worth(JsonRecord):
    """The labelled rows with which the baseline would do as well, and a 95% interval.

    A value is None where the baseline's learning curve does not get there with ten times the rows.
    """

    rows: int | None
    lower: int | None
    upper: int | None


@dataclass(frozen=True)
class Effect:
    """An average change with its 95% interval, in the target's units or in log odds."""

    feature: str
    """A number's name, or ``column=level`` for a level against the commonest."""
    effect: float
    lower: float
    upper: float
    spread: float
    """The feature's standard deviation, by which effects in different units are ranked."""
    outcome: int | None = None
    """The class whose log odds change, if there are more than two."""
    against: str | None = None
    """The commonest level, as ``column=level``."""


@dataclass(frozen=True)
class Effects:
    """One predictor's effects, or why it has none."""

    found: tuple[Effect, ...] = ()
    log_odds: bool = False
    reason: str | None = None
    of_successes: bool = False
    """Whether they are of a count, though Bambi names it as a proportion."""


NOT_SAVED = Effects(reason="The file is from a version that did not work them out. Run it again.")


@dataclass(frozen=True, kw_only=True)
class AssessedRecord(ResultRecord, ABC):
    """What a comparison and a training both find out about a model that was trained with PI.

    What is None was not asked for, or is in ``absent``.
    """

    table: TableRecord | None
    n: int | None
    """How many rows have a target; None if the target has no rows."""
    classes: ClassLabels | None
    """The labels of a categorical target's classes, where they are known."""
    events: tuple[int, ...] = ()
    """How many training rows each class has."""
    gain: Gain | None
    placebo: Placebo | None
    performance: Performance | None = None
    certificates: Certificates | None = None
    effects: dict[str, Effects] = field(default_factory=dict)
    """By the predictor's name."""
    absent: dict[str, str]
    """Why a field is None, as sentences with the way out, by the field's name. In a comparison,
    ``d_t`` covers all of transfer."""
    notes: tuple[str, ...]
    """Sentences that explain the numbers and ask for no action."""
    warnings: tuple[str, ...]
    """Sentences to act on. A comparison's include those of both fits."""
    provenance: Provenance

    @property
    @abstractmethod
    def users_names(self) -> tuple[str, tuple[str, ...]]:
        """The target and the PI as the user knows them: a table's columns, not its containers."""

    @property
    def verdict(self) -> Verdict:
        """What unseen rows say of the model that was trained with privileged information."""
        if self.gain is None:
            return "not_measured"
        if self.gain.lower > 0 and not (self.placebo and self.placebo.matches):
            return "deploy_lupi"
        return "deploy_never" if self.gain.upper < 0 else "no_detectable_gain"

    @property
    def class_labels(self) -> tuple[Any, ...]:
        """The classes as the user knows them; empty if they have only their codes."""
        return self.classes or (self.table.target.levels if self.table else ())

    @property
    def worse_than_trivial(self) -> bool:
        """Whether the model did worse on unseen rows than a prediction that ignores features."""
        return self.performance is not None and self.performance.worse_than_trivial

    def reasons(self, *parts: str) -> list[str]:
        """Why each of these parts is absent, for those that are."""
        return [self.absent[part] for part in parts if part in self.absent]

    def _json_with(self, findings: dict[str, Any]) -> dict[str, Any]:
        """The keys that both kinds of result have, around the ``findings`` of one kind."""
        target, privileged = self.users_names
        about = self._json("kind", "schema", "verdict", "n", target=target, privileged=privileged)
        measured = self._json("gain", "placebo", "performance", "learning_curve", "delta_z")
        remarks = self._json("table", "provenance", "absent", "notes", "warnings")
        return about | measured | findings | remarks
