"""One model's evidence under narrower and wider priors.

An evidence falls by about a nat for each parameter whose prior is made e times wider, long after
the posterior has stopped changing. So the posterior's draws cannot show it, and the model is fitted
again at each width. All the copies are built first, so that a refusal loses no work.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.evidence import EvidenceSensitivity, FitRecord
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.fitting import evidence_alone
from pymc_lupi.wrapping.model.compiled import CompiledModel, compile_model
from pymc_lupi.wrapping.model.prior_width import scale_priors


@dataclass(frozen=True)
class Rescaling:
    """What must be fitted to know one model's evidence at each of ``scales``, which include 1."""

    scales: tuple[float, ...]
    variables: tuple[str, ...]
    """Those whose priors are scaled."""
    copies: dict[float, CompiledModel]
    """The model at each other scale; none if its evidences are known, or no prior is scaled."""

    @classmethod
    def of(
        cls, model: CompiledModel | Fitted, scales: tuple[float, ...], backend: str | None
    ) -> "Rescaling":
        """For a model, or for a finished fit, which may know those evidences already."""
        if not scales:
            return cls((), (), {})
        if isinstance(model, Fitted):
            known = model.record.prior_sensitivity
            if known and set(scales) <= set(known.scales):
                return cls(scales, known.variables, {})
            if not model.record.parameters:
                return cls(scales, (), {})
            if model.live is None:
                raise LupiError(
                    "A loaded fit holds no model whose priors could be scaled. Pass the model, or "
                    "a fit that was made with the same prior_scales=."
                )
            model = model.live.compiled
        graph = model.target.graph
        if graph.observed.keys() - graph.observed_laws.keys():
            raise LupiError(
                "This fit is of a Gibbs posterior, whose loss its model does not hold. Give "
                "prior_scales= to the comparison that made it."
            )
        tilts = model.target.programs.tilts
        copies = {}
        variables: tuple[str, ...] = ()
        for scale in sorted(set(scales) - {1.0}):
            copy, variables = scale_priors(model, scale)
            if variables:
                copies[scale] = compile_model(copy, backend=backend, prior_potentials=tilts)
        return cls(scales, variables, copies)

    @property
    def digests(self) -> dict[float, str]:
        """What a checkpoint must match."""
        return {scale: copy.digest for scale, copy in self.copies.items()}

    def measured(self, fit: FitRecord, options: Options, seed: int, workers: Workers) -> FitRecord:
        """The model's fit, with its ``prior_sensitivity``."""
        if not self.scales or (self.variables and not self.copies):
            return fit
        tasks = [(x, options, child_seed(seed, "width", str(s))) for s, x in self.copies.items()]
        refits = workers.map(evidence_alone, tasks, label="Other prior widths") if tasks else []
        found = dict(zip(self.copies, refits, strict=True))
        own = fit.log_z, fit.reliable
        log_z, reliable = zip(*(found.get(scale, own) for scale in self.scales), strict=True)
        widths = EvidenceSensitivity(self.scales, log_z, reliable, self.variables)
        return replace(fit, prior_sensitivity=widths)


def check_some_scaled(rescalings: Collection[Rescaling]) -> None:
    """Refuse a check that would change no prior, and so would find that nothing depends on them."""
    if any(each.scales for each in rescalings) and not any(each.variables for each in rescalings):
        raise LupiError(
            "prior_scales= found no prior with a fixed width, such as a Normal's sigma. Build the "
            "models with other priors yourself, and rank them."
        )
