"""A table's stacks, with and without privileged information, and what the difference is worth."""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from pymc_lupi.results.assessment import (
    Effects,
    Gain,
    Performance,
    Placebo,
    StackCurves,
    Verdict,
    Worth,
    verdict_of,
)
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import SCHEMA, Estimate, JsonRecord, Provenance
from pymc_lupi.results.table import TableRecord


@dataclass(frozen=True)
class StackMember(JsonRecord):
    """One model in the recommended stack. The weights sum to 1."""

    name: str
    uses_privileged: bool
    weight: float


@dataclass(frozen=True)
class TrainingRecord:
    """Everything that a training found. What is None was not asked for, or is in ``absent``."""

    table: TableRecord
    classes: tuple[str | int | float | bool, ...] | None
    n: int
    n_unlabelled: int
    method: str | None
    """The leading PI method, whose members weigh most; None if no method could use the PI."""
    members: tuple[StackMember, ...]
    gain: Gain | None
    placebo: Placebo | None
    worth: Worth | None
    learning_curve: StackCurves | None
    rows_to_detect: int | None
    delta_z: Estimate | None
    transfer_evidence: Estimate | None
    absent: dict[str, str]
    """Why a field is None, by its name."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    provenance: Provenance
    baseline: xr.DataTree = field(compare=False, repr=False)
    deployed: xr.DataTree = field(compare=False, repr=False)
    recommended: xr.DataTree = field(compare=False, repr=False)
    """Each stack's arrays."""
    certificates: Certificates | None = None
    performance: Performance | None = None
    effects: dict[str, Effects] = field(default_factory=dict)
    """By the predictor's name."""
    events: tuple[int, ...] = ()
    """How many training rows each class has."""

    @property
    def reliable(self) -> bool:
        """Nothing is sampled, so there is no diagnostic to fail."""
        return True

    @property
    def verdict(self) -> Verdict:
        """What may be claimed. Only ``deploy_never`` changes which model is recommended."""
        verdict = verdict_of(self.gain, self.placebo)
        # A gain over a baseline that is worse than no model at all means nothing.
        return "no_detectable_gain" if verdict == "deploy_lupi" and self.futile else verdict

    @property
    def rival(self) -> str:
        """What summaries call the stack that was trained with PI."""
        return "rejected" if self.verdict == "deploy_never" else "recommended"

    @property
    def futile(self) -> bool:
        """Whether the stack did worse on unseen rows than the trivial prediction."""
        found = self.performance
        # With no features, it is the trivial prediction.
        return bool(self.table.features and found and found.worse_than_trivial)

    def to_dict(self) -> dict[str, Any]:
        """The training as JSON."""
        parts = {name: getattr(self, name) for name in _PARTS}
        bounds = self.certificates and self.certificates.to_dict()
        return {
            "kind": "training",
            "schema": SCHEMA,
            "verdict": self.verdict,
            "target": self.table.target.name,
            "privileged": [column.name for column in self.table.privileged],
            "n": self.n,
            "n_unlabelled": self.n_unlabelled,
            "method": self.method,
            "members": [member.to_dict() for member in self.members],
            **{name: part and part.to_dict() for name, part in parts.items()},
            "rows_to_detect": self.rows_to_detect,
            "certificates": bounds and {name: bounds[name] for name in _BOUNDS},
            "absent": dict(self.absent),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }


_BOUNDS = (
    "method",
    "loss",
    "scale",
    "epsilon",
    "never_upper",
    "lupi_upper",
    "gain_lower",
    "trivial",
    "assumptions",
    "window",
    "unit",
)
_PARTS = (
    "gain",
    "placebo",
    "performance",
    "worth",
    "learning_curve",
    "delta_z",
    "transfer_evidence",
    "table",
    "provenance",
)
