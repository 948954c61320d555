"""Several models, ordered by their evidence."""

from dataclasses import dataclass
from typing import Any

from pymc_lupi.records.estimate import SCHEMA, Estimate
from pymc_lupi.records.fit import FitRecord


@dataclass(frozen=True)
class RankedModel:
    """One model of a ranking."""

    name: str
    fit: FitRecord
    log_bayes_factor: Estimate
    """Against the best model, so never above 0."""
    probability: Estimate
    """Its posterior probability, when all the models are equally likely beforehand."""

    def to_dict(self) -> dict[str, Any]:
        """The model's line as JSON."""
        return {
            "name": self.name,
            "log_z": self.fit.log_z.to_dict(),
            "log_bayes_factor": self.log_bayes_factor.to_dict(),
            "probability": self.probability.to_dict(),
            "reliable": self.fit.reliable,
            "cross_check": self.fit.cross_check and self.fit.cross_check.to_dict(),
        }


@dataclass(frozen=True)
class RankingRecord:
    """The models, best first."""

    models: tuple[RankedModel, ...]
    warnings: tuple[str, ...]
    same_data: bool = False
    """Whether that was checked or vouched for. Version 0.1 also ranked models of other data."""

    @property
    def reliable(self) -> bool:
        """Whether every evidence can be trusted."""
        return all(model.fit.reliable for model in self.models)

    def to_dict(self) -> dict[str, Any]:
        """The ranking as JSON."""
        return {
            "kind": "ranking",
            "schema": SCHEMA,
            "models": [model.to_dict() for model in self.models],
            "reliable": self.reliable,
            "warnings": list(self.warnings),
        }
