"""Potential, transfer and gain of one pair of models, and a first look at them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import xarray as xr

from pymc_lupi.results.assessment import (
    AssessedRecord,
    Gain,
    LearningCurve,
    PriorSensitivity,
    Verdict,
)
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Estimate, JsonRecord, Provenance, ResultRecord

MapKind = Literal["identity", "projection", "function", "marginalization", "predictive_projection"]
Kept = Literal["score", "score_and_spread"]

SIDES = {"never": "baseline", "always": "oracle"}
"""What messages call the model of each keyword."""


class PotentialNote(str):
    """A pair's note that qualifies ΔZ, and so is shown beside it."""

    @classmethod
    def among(cls, notes: tuple[str, ...]) -> tuple[int, ...]:
        """The positions of such notes."""
        return tuple(place for place, note in enumerate(notes) if isinstance(note, cls))


@dataclass(frozen=True)
class Contraction(JsonRecord):
    """κ_T with a bracket around it. Where only the bracket is known, there is no ``value``."""

    value: float | None
    mcse: float | None
    lower: float
    upper: float
    approximate: bool = False
    """Whether ``value`` may be off by more than ``mcse`` says. The bracket does not rest on it."""
    keeps: Kept | None = None
    """What a marginalised predictor is taken to keep: its mean, logits or log rate, or its mean
    and its variance."""


@dataclass(frozen=True)
class DeploymentRecord(JsonRecord):
    """The deployment map T."""

    kind: MapKind
    dropped: tuple[str, ...]
    """The oracle's variables that a projection drops, wholly or in part."""
    prior_mismatch: tuple[str, ...]
    """The baseline's variables whose prior is not the oracle's prior pushed through T."""
    learned: bool = False
    """Whether T was learned from the training rows. Its priors are then not compared."""
    reveals_rows: bool = False
    """Whether the oracle's draws and their images under T give away a row's or a group's PI."""


@dataclass(frozen=True)
class ComparisonRecord(AssessedRecord):
    """Everything that a comparison found."""

    kind = "comparison"
    rival = "deployed"
    """What summaries call the model that was trained with PI."""

    target: str
    privileged: tuple[str, ...]
    """The containers and observed variables that hold PI; empty if it is baked into the model."""
    lam: float | None
    """The posteriors' λ. It is None when the target has no rows."""
    posterior: Literal["bayes", "gibbs"]
    never: FitRecord
    always: FitRecord

    delta_z: Estimate
    delta_r: Estimate | None
    delta_kl: Estimate
    observed_privileged: tuple[str, ...]
    """What only the oracle observes. If there is any, the sign of ΔZ means nothing."""
    conditional_gap: Estimate | None
    """ΔZ less the log evidence of ``observed_privileged`` alone."""

    deployment: DeploymentRecord | None
    d_t: Estimate | None
    kappa_t: Contraction | None
    margin: Estimate | None
    """ΔZ + κ_T − λD_T; None when κ_T has only a bracket."""

    oracle_gain: Gain | None
    prior_sensitivity: PriorSensitivity | None
    learning_curve: LearningCurve | None

    lupi: xr.DataTree | None = field(compare=False, repr=False)
    """The deployed draws: a ``posterior`` group with no privileged information."""
    refits_reliable: bool = True
    """Whether every refit behind the gain and the placebo passed its diagnostics."""
    potential_notes: tuple[int, ...] = ()
    """The positions of the ``notes`` that qualify ΔZ."""
    features: tuple[str, ...] = ()
    """The containers, or a formula's columns, that the baseline reads."""
    scope: str = ""
    """Whether the gain and the certificates are for known groups or new ones. It is a note too."""

    @property
    def reliable(self) -> bool:
        """Whether both evidences, and the refits that scored rows, can be trusted."""
        return self.never.reliable and self.always.reliable and self.refits_reliable

    @property
    def marginalized(self) -> bool:
        """Whether the deployed model is the oracle, averaged over a kernel."""
        return self.deployment is not None and self.deployment.kind == "marginalization"

    @property
    def users_names(self) -> tuple[str, tuple[str, ...]]:
        return self.table.users_names if self.table else (self.target, self.privileged)

    @property
    def verdict(self) -> Verdict:
        """Whether to deploy. Unseen rows decide it, and ΔZ never does."""
        return super().verdict if self.reliable else "unreliable"

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON."""
        findings = self._json(
            "observed_privileged",
            "posterior",
            "delta_r",
            "delta_kl",
            "conditional_gap",
            "deployment",
            "d_t",
            "kappa_t",
            "margin",
            "certificates",
            "oracle_gain",
            "prior_sensitivity",
            never=self.never._json("log_z", "reliable"),
            always=self.always._json("log_z", "reliable"),
        )
        return self._json_with({"lambda": self.lam} | findings)


@dataclass(frozen=True)
class FirstLookRecord(ResultRecord):
    """Importance sampling from the priors. Unless it is ``reliable``, the errors are too small."""

    kind = "first_look"

    n: int | None
    lam: float | None
    draws: int
    delta_z: Estimate
    d_t: Estimate | None
    never_ess: float
    always_ess: float
    """The effective sample sizes, out of ``draws``."""
    reliable: bool
    warnings: tuple[str, ...]
    provenance: Provenance

    def to_dict(self) -> dict[str, Any]:
        """The first look as JSON."""
        ess = {"never": self.never_ess, "always": self.always_ess}
        found = self._json("kind", "schema", "n", "draws", "delta_z", "d_t", ess=ess)
        return found | {"lambda": self.lam} | self._json("reliable", "warnings", "provenance")
