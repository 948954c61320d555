"""A table's stacks, with and without privileged information, and what the difference is worth."""

from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from pymc_lupi.results.assessment import AssessedRecord, StackCurves, Verdict, Worth
from pymc_lupi.results.record import Estimate, JsonRecord
from pymc_lupi.results.table import TableRecord

# What the JSON gives of the certificates. The rest is about an oracle, or about PAC-Bayes.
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


@dataclass(frozen=True)
class StackMember(JsonRecord):
    """One model in the recommended stack. The weights sum to 1."""

    name: str
    uses_privileged: bool
    weight: float


@dataclass(frozen=True, kw_only=True)
class TrainingRecord(AssessedRecord):
    """Everything that a training found."""

    kind = "training"
    reliable = True
    """Nothing is sampled, so there is no diagnostic to fail."""
    # What only a comparison has. With these, one summary serves both.
    oracle_gain = None
    scope = ""
    features = ()

    table: TableRecord
    n: int
    n_unlabelled: int
    method: str | None
    """The leading PI method, whose members weigh most; None if no method could use the PI."""
    members: tuple[StackMember, ...]
    worth: Worth | None
    learning_curve: StackCurves | None
    rows_to_detect: int | None
    delta_z: Estimate | None
    transfer_evidence: Estimate | None
    baseline: xr.DataTree = field(compare=False, repr=False)
    deployed: xr.DataTree = field(compare=False, repr=False)
    recommended: xr.DataTree = field(compare=False, repr=False)
    """Each stack's arrays."""

    @property
    def users_names(self) -> tuple[str, tuple[str, ...]]:
        return self.table.users_names

    @property
    def verdict(self) -> Verdict:
        """What may be claimed. Only ``deploy_never`` changes which model is recommended."""
        verdict = super().verdict
        # A gain over a baseline that is worse than no model at all means nothing.
        return "no_detectable_gain" if verdict == "deploy_lupi" and self.futile else verdict

    @property
    def rival(self) -> str:
        """What summaries call the stack that was trained with PI."""
        return "rejected" if self.verdict == "deploy_never" else "recommended"

    @property
    def futile(self) -> bool:
        """Whether the stack did worse on unseen rows than the trivial prediction."""
        # With no features, it is the trivial prediction.
        return bool(self.table.features) and self.worse_than_trivial

    @property
    def holds_baseline(self) -> bool:
        """Whether the recommended stack has a member that was trained without PI."""
        return not all(member.uses_privileged for member in self.members)

    def to_dict(self) -> dict[str, Any]:
        """The training as JSON."""
        findings = self._json(
            "n_unlabelled",
            "method",
            "members",
            "worth",
            "transfer_evidence",
            "rows_to_detect",
            certificates=self.certificates and self.certificates._json(*_BOUNDS),
        )
        return self._json_with(findings)
