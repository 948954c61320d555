"""Estimates of ΔZ and D_T from prior draws alone (the paper's Remark 3)."""

from dataclasses import dataclass
from typing import Any

from pymc_lupi.records.estimate import SCHEMA, Estimate
from pymc_lupi.records.provenance import Provenance
from pymc_lupi.records.strict_json import as_json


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
