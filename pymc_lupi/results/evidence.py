"""One model's evidence, how the sampler got it, and a ranking of several."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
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
class EvidenceSensitivity(JsonRecord):
    """One model's log evidence with its priors made narrower and wider."""

    scales: tuple[float, ...]
    """In increasing order. Scale 1 is the fit itself."""
    log_z: tuple[Estimate, ...]
    reliable: tuple[bool, ...]
    variables: tuple[str, ...]
    """The variables whose priors were scaled."""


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
    prior_sensitivity: EvidenceSensitivity | None = None

    def at_scale(self, scale: float) -> "FitRecord":
        """The fit with the evidence that it has at one of its prior widths. Nothing else moves."""
        widths = self.prior_sensitivity
        assert widths is not None
        at = widths.scales.index(scale)
        return replace(self, log_z=widths.log_z[at], reliable=widths.reliable[at])

    def to_dict(self) -> dict[str, Any]:
        """The fit as JSON."""
        found = self._json("kind", "schema", "log_z", "reliable", "kl", "log_prior_mass")
        found |= self._json("prior_sensitivity")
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
    """Against the ranking's reference."""
    probability: Estimate
    """Its posterior probability."""
    prior: float | None = None
    """Its prior probability; None if all the models are equally likely beforehand."""

    def to_dict(self) -> dict[str, Any]:
        """The model's line as JSON."""
        own = self._json("name", "log_bayes_factor", "probability", "prior")
        return own | self.fit._json("log_z", "reliable", "cross_check")


@dataclass(frozen=True)
class RankingRecord(ResultRecord):
    """The models, in order of their evidence."""

    kind = "ranking"

    models: tuple[RankedModel, ...]
    warnings: tuple[str, ...]
    same_data: bool = False
    """Whether the data were checked or vouched for. The releases before 0.2.0 did neither."""
    reference: str | None = None
    """The Bayes factors' denominator, if the user chose one."""
    scales: tuple[float, ...] = ()
    """The prior widths at which every fit has an evidence, in increasing order and with 1."""

    @classmethod
    def of(
        cls,
        fits: Mapping[str, FitRecord],
        prior: Mapping[str, float | None],
        reference: str | None = None,
        scales: tuple[float, ...] = (),
    ) -> "RankingRecord":
        """Order fits of the same data. The probabilities' errors are the delta method's."""
        names = sorted(fits, key=lambda name: -fits[name].log_z.value)
        against = names[0] if reference is None else reference
        scores = np.array([fits[name].log_z.value + np.log(prior.get(name) or 1) for name in names])
        shares = np.exp(scores - scores.max())
        shares /= shares.sum()
        slopes = np.diag(shares) - np.outer(shares, shares)
        errors = np.linalg.norm(slopes * [fits[name].log_z.mcse for name in names], axis=1)
        factors = {name: fit.log_z.minus(fits[against].log_z) for name, fit in fits.items()}
        factors[against] = Estimate(0.0, 0.0)
        models = tuple(
            RankedModel(name, fits[name], factors[name], Estimate(share, error), prior.get(name))
            for name, share, error in zip(names, shares.tolist(), errors.tolist(), strict=True)
        )
        warnings = tuple(f"{name}: {warning}" for name in names for warning in fits[name].warnings)
        return cls(models, warnings, True, reference, scales)

    @property
    def reliable(self) -> bool:
        """Whether every evidence can be trusted."""
        return all(model.fit.reliable for model in self.models)

    @property
    def against(self) -> str:
        """The model whose evidence divides the others'."""
        return self.models[0].name if self.reference is None else self.reference

    @property
    def by_scale(self) -> dict[float, "RankingRecord"]:
        """The ranking at each prior width, always against the same model."""
        prior = {model.name: model.prior for model in self.models}
        return {
            scale: self.of(
                {m.name: m.fit.at_scale(scale) for m in self.models}, prior, self.against
            )
            for scale in self.scales
        }

    @property
    def scaled_variables(self) -> dict[str, tuple[str, ...]]:
        """Those whose priors were scaled, by model."""
        widths = {model.name: model.fit.prior_sensitivity for model in self.models}
        return {name: each.variables for name, each in widths.items() if each}

    def to_dict(self) -> dict[str, Any]:
        """The ranking as JSON."""
        rankings = [{"scale": scale, "models": x.models} for scale, x in self.by_scale.items()]
        widths = {"variables": self.scaled_variables, "rankings": rankings} if rankings else None
        found = self._json("kind", "schema", "models", "reliable", "warnings")
        return found | self._json(reference=self.against, prior_sensitivity=widths)
