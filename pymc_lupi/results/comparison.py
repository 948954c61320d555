"""Potential, transfer and gain of one pair of models, and a first look at them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import xarray as xr

from pymc_lupi.results.assessment import (
    Effects,
    Gain,
    LearningCurve,
    Performance,
    Placebo,
    PriorSensitivity,
    Verdict,
    verdict_of,
)
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import SCHEMA, Estimate, JsonRecord, Provenance, as_json
from pymc_lupi.results.table import TableRecord

MapKind = Literal["identity", "projection", "function", "marginalization"]
Kept = Literal["score", "score_and_spread"]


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
    """The always-PI variables that a projection drops, wholly or in part."""
    prior_mismatch: tuple[str, ...]
    """The never-PI variables whose prior is not the always-PI prior pushed through T."""
    learned: bool = False
    """Whether T was learned from the training rows. Its priors are then not compared."""


@dataclass(frozen=True)
class ComparisonRecord:
    """Everything that a comparison found. What is None was not asked for, or is in ``absent``."""

    target: str
    privileged: tuple[str, ...]
    """The containers and observed variables that hold PI; empty if it is baked into the model."""
    classes: tuple[str | int | float | bool, ...] | None
    """The labels of a categorical target's classes, when the pair gave them."""
    n: int | None
    lam: float | None
    """The posteriors' λ. It and ``n`` are None when the target has no rows."""
    posterior: Literal["bayes", "gibbs"]
    never: FitRecord
    always: FitRecord

    delta_z: Estimate
    delta_r: Estimate | None
    delta_kl: Estimate
    observed_privileged: tuple[str, ...]
    """What only the always-PI model observes. If there is any, the sign of ΔZ means nothing."""
    conditional_gap: Estimate | None
    """ΔZ less the log evidence of ``observed_privileged`` alone."""

    deployment: DeploymentRecord | None
    d_t: Estimate | None
    kappa_t: Contraction | None
    margin: Estimate | None
    """ΔZ + κ_T − λD_T; None when κ_T has only a bracket."""

    certificates: Certificates | None
    gain: Gain | None
    oracle_gain: Gain | None
    placebo: Placebo | None
    prior_sensitivity: PriorSensitivity | None
    learning_curve: LearningCurve | None

    absent: dict[str, str]
    """Why a field is None, as sentences with the way out, by the field's name: ``d_t`` (which
    covers all of transfer), ``margin``, ``certificates``, ``gain``, ``oracle_gain``, ``placebo``
    or ``learning_curve``."""
    notes: tuple[str, ...]
    """Sentences that explain the numbers and ask for no action."""
    warnings: tuple[str, ...]
    """Sentences to act on; both fits' warnings are among them."""
    provenance: Provenance
    table: TableRecord | None
    lupi: xr.DataTree | None = field(compare=False, repr=False)
    """The deployed draws: a ``posterior`` group with no privileged information."""
    refits_reliable: bool = True
    """Whether every refit behind the gain and the placebo passed its diagnostics."""
    potential_notes: tuple[int, ...] = ()
    """The positions of the ``notes`` that qualify ΔZ."""
    performance: Performance | None = None
    effects: dict[str, Effects] = field(default_factory=dict)
    """By the predictor's name."""
    events: tuple[int, ...] = ()
    """How many training rows each class has."""
    features: tuple[str, ...] = ()
    """The containers, or a formula's columns, that the baseline reads."""
    scope: str = ""
    """Whether the gain and the certificates are for known groups or new ones. It is a note too."""

    @property
    def reliable(self) -> bool:
        """Whether both evidences, and the refits that scored rows, can be trusted."""
        return self.never.reliable and self.always.reliable and self.refits_reliable

    @property
    def rival(self) -> str:
        """What summaries call the model that was trained with PI."""
        return "deployed"

    @property
    def marginalized(self) -> bool:
        """Whether the deployed model is the always-PI one, averaged over a kernel."""
        return self.deployment is not None and self.deployment.kind == "marginalization"

    @property
    def users_names(self) -> tuple[str, tuple[str, ...]]:
        """The target and the PI as the user knows them: a table's columns, not its containers."""
        if self.table is None:
            return self.target, self.privileged
        return self.table.target.name, tuple(column.name for column in self.table.privileged)

    @property
    def verdict(self) -> Verdict:
        """Whether to deploy. Unseen rows decide it, and ΔZ never does."""
        return verdict_of(self.gain, self.placebo) if self.reliable else "unreliable"

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON."""
        parts = {name: getattr(self, name) for name in _PARTS}
        target, privileged = self.users_names
        return {
            "kind": "comparison",
            "schema": SCHEMA,
            "verdict": self.verdict,
            "target": target,
            "privileged": list(privileged),
            "observed_privileged": list(self.observed_privileged),
            "n": self.n,
            "lambda": self.lam,
            "posterior": self.posterior,
            "never": {"log_z": self.never.log_z.to_dict(), "reliable": self.never.reliable},
            "always": {"log_z": self.always.log_z.to_dict(), "reliable": self.always.reliable},
            **{name: part and part.to_dict() for name, part in parts.items()},
            "absent": dict(self.absent),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }


_PARTS = (
    "delta_z",
    "delta_r",
    "delta_kl",
    "conditional_gap",
    "deployment",
    "d_t",
    "kappa_t",
    "margin",
    "certificates",
    "gain",
    "oracle_gain",
    "placebo",
    "performance",
    "prior_sensitivity",
    "learning_curve",
    "table",
    "provenance",
)


@dataclass(frozen=True)
class FirstLookRecord:
    """Importance sampling from the priors. Unless it is ``reliable``, the errors are too small."""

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
        return {
            "kind": "first_look",
            "schema": SCHEMA,
            "n": self.n,
            "lambda": self.lam,
            "draws": self.draws,
            "delta_z": self.delta_z.to_dict(),
            "d_t": self.d_t and self.d_t.to_dict(),
            "ess": as_json({"never": self.never_ess, "always": self.always_ess}),
            "reliable": self.reliable,
            "warnings": list(self.warnings),
            "provenance": self.provenance.to_dict(),
        }
