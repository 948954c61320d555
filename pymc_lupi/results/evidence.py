"""One model's evidence, how the sampler got it, and a ranking of several."""

from dataclasses import dataclass, field
from typing import Any, Literal

import xarray as xr

from pymc_lupi.results.record import Estimate, JsonRecord, Provenance, ResultRecord

type RouteName = Literal["general", "latent", "subsample", "climbing"]


@dataclass(frozen=True)
class TemperingPath:
    """A tempered run, with one entry per step. ``ess`` and ``acceptance`` are shares of one."""

    temperatures: tuple[float, ...]
    ess: tuple[float, ...]
    acceptance: tuple[float, ...]


@dataclass(frozen=True)
class SamplerHealth(JsonRecord):
    """Diagnostics of one fit. An exact fit has no schedules and no weights."""

    method: Literal["exact", "importance", "tempered"]
    evaluations: int
    particles: int
    replicates: int
    ess: float
    pareto_k: float | None
    largest_weights: tuple[float, ...]
    """Up to 200 of the final weights, as shares of the total, largest first."""
    explorations: tuple[TemperingPath, ...]
    """The adaptive runs from the prior, one per chain."""
    bridge: TemperingPath | None
    """The frozen run from the reference, when one importance step was not enough."""
    route: RouteName = "general"
    """How the posterior was found."""
    latent: int = 0
    """On the latent route, how many parameters were drawn given the others."""
    climbs: int = 0
    """From how many points the run climbed in search of modes."""

    _omitted = ("largest_weights", "explorations", "bridge")


@dataclass(frozen=True)
class FitRecord(ResultRecord):
    """A log evidence with its diagnostics and its trace."""

    kind = "fit"

    log_z: Estimate
    reliable: bool
    warnings: tuple[str, ...]
    unbiased: bool
    """False when the evidence was divided by an estimated normaliser."""
    log_prior_mass: Estimate | None
    """The log integral of the prior as written, unless the prior is just as PyMC draws it."""
    mean_log_likelihood: Estimate
    kl: Estimate
    """KL divergence of the posterior from the prior."""
    parameters: int
    observed: dict[str, str]
    """A digest of each observed variable's values, to tell whether two fits share their data."""
    health: SamplerHealth
    cross_check: Estimate | None
    """What ``pm.sample_smc`` gave; its error is the spread of its chains."""
    provenance: Provenance
    trace: xr.DataTree = field(compare=False, repr=False)
    point_masses: dict[str, int | None] = field(default_factory=dict)
    """For each likelihood term, how many values have a probability and not a density, or None if
    that does not matter or is unknown. The releases before 0.2.0 stored no term."""

    def to_dict(self) -> dict[str, Any]:
        """The fit as JSON."""
        found = self._json("kind", "schema", "log_z", "reliable", "kl", "log_prior_mass")
        return found | self._json("cross_check", "warnings", "provenance", sampler=self.health)


def trace_group(trace: xr.DataTree | None, name: str = "posterior") -> xr.Dataset:
    """A group of the trace, which is empty if there is none."""
    if trace is None or name not in trace.children:
        return xr.Dataset()
    return trace[name].to_dataset()


@dataclass(frozen=True)
class RankedModel(JsonRecord):
    """One model of a ranking."""

    name: str
    fit: FitRecord
    log_bayes_factor: Estimate
    """Against the best model, so never above 0."""
    probability: Estimate
    """Its posterior probability, when all the models are equally likely beforehand."""

    def to_dict(self) -> dict[str, Any]:
        """The model's line as JSON."""
        own = self._json("name", "log_bayes_factor", "probability")
        return own | self.fit._json("log_z", "reliable", "cross_check")


@dataclass(frozen=True)
class RankingRecord(ResultRecord):
    """The models, best first."""

    kind = "ranking"

    models: tuple[RankedModel, ...]
    warnings: tuple[str, ...]
    same_data: bool = False
    """Whether the data were checked or vouched for. The releases before 0.2.0 did neither."""

    @property
    def reliable(self) -> bool:
        """Whether every evidence can be trusted."""
        return all(model.fit.reliable for model in self.models)

    def to_dict(self) -> dict[str, Any]:
        """The ranking as JSON."""
        return self._json("kind", "schema", "models", "reliable", "warnings")
