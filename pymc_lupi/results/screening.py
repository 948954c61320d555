"""Candidate columns, ranked by what each is worth collecting for."""

from dataclasses import dataclass
from typing import Any, Literal

from pymc_lupi.results.assessment import Gain
from pymc_lupi.results.record import Estimate, JsonRecord, Provenance, ResultRecord
from pymc_lupi.results.table import TableRecord

Measure = Literal["oracle_gain", "gain"]
Role = Literal["covariate", "noise", "surrogate", "finer", "precision"]
Advice = Literal[
    "unreliable", "suspect", "collect_for_training", "collect_always", "no_detectable_gain"
]


@dataclass(frozen=True)
class Trial(JsonRecord):
    """One candidate in one role. The intervals allow for every trial of the screening."""

    role: Role
    delta_z: Estimate
    oracle_gain: Gain | None
    gain: Gain | None
    placebo: Gain | None
    placebo_matches: bool | None
    """Whether the real gain fails to beat the placebo's."""
    reliable: bool

    def to_dict(self) -> dict[str, Any]:
        """The trial as JSON."""
        placebo = self.placebo and self.placebo.to_dict() | {"matches": self.placebo_matches}
        return self._json("role", "delta_z", "oracle_gain", "gain", "reliable", placebo=placebo)


@dataclass(frozen=True)
class Candidate(JsonRecord):
    """A column or a group of columns. One that could not be tried has no trials and no ranks."""

    name: str
    columns: tuple[str, ...]
    advice: Advice
    """``suspect`` is a leak or an identifier; the flags say which."""
    flags: tuple[Literal["leak", "identifier", "unusable"], ...] = ()
    trials: tuple[Trial, ...] = ()
    oracle_rank: int | None = None
    """Its place by ``oracle_gain``, from 1. Ties share a place."""
    gain_rank: int | None = None
    """Its place by ``gain``, from 1. Ties share a place."""

    @property
    def measured_always(self) -> Trial | None:
        """Its best trial when it is also measured at prediction time."""
        return self.best("oracle_gain")

    @property
    def training_only(self) -> Trial | None:
        """Its best trial when it is measured for training only."""
        return self.best("gain")

    def best(self, measure: Measure) -> Trial | None:
        """The trial that scores highest, preferring reliable ones."""
        scored = [trial for trial in self.trials if getattr(trial, measure) is not None]
        return max(scored, key=lambda t: (t.reliable, getattr(t, measure).value), default=None)

    def to_dict(self) -> dict[str, Any]:
        """The candidate as JSON."""
        always = self.measured_always.to_dict() if self.measured_always else {}
        training = self.training_only.to_dict() if self.training_only else {}
        return self._json(
            "name",
            "columns",
            "advice",
            "flags",
            "oracle_rank",
            "gain_rank",
            "trials",
            delta_z=always.get("delta_z"),
            oracle_gain=always.get("oracle_gain"),
            gain=training.get("gain"),
            placebo=training.get("placebo"),
            oracle_role=always.get("role"),
            gain_role=training.get("role"),
        )


@dataclass(frozen=True)
class ScreeningRecord(ResultRecord):
    """The candidates, best ``oracle_gain`` first."""

    kind = "screening"

    candidates: tuple[Candidate, ...]
    n: int
    baseline_log_z: Estimate
    confidence: float
    """The level of each single interval, raised so that all of one ranking hold at 95%."""
    reliable: bool
    warnings: tuple[str, ...]
    table: TableRecord
    provenance: Provenance

    def ranking(self, measure: Measure) -> tuple[Candidate, ...]:
        """The candidates that were scored, best first."""
        return tuple(candidate for candidate, _ in self.ranked_trials(measure))

    def ranked_names(self, measure: Measure) -> tuple[str, ...]:
        """Their names."""
        return tuple(candidate.name for candidate in self.ranking(measure))

    def ranked_trials(self, measure: Measure) -> list[tuple[Candidate, Trial]]:
        """The scored candidates, best first, each with its best trial."""
        scored = [(each, trial) for each in self.candidates if (trial := each.best(measure))]
        return sorted(scored, key=lambda entry: -getattr(entry[1], measure).value)

    def to_dict(self) -> dict[str, Any]:
        """The screening as JSON."""
        return self._json(
            "kind",
            "schema",
            "n",
            "candidates",
            "baseline_log_z",
            "confidence",
            "reliable",
            "warnings",
            "table",
            "provenance",
            by_oracle_gain=self.ranked_names("oracle_gain"),
            by_gain=self.ranked_names("gain"),
        )
