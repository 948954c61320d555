"""How a result moves with the priors' width and with the number of rows."""

from dataclasses import dataclass

from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.strict_json import JsonRecord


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

    A value is None where the baseline's learning curve never gets there.
    """

    rows: int | None
    lower: int | None
    upper: int | None
