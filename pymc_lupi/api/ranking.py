"""Rank models by their evidence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from pymc_lupi.api.evidence import Fit
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Options, Seed, child_seed, potential_names, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.evidence import FitRecord, RankedModel, RankingRecord
from pymc_lupi.results.record import Estimate


class Ranking(Result[RankingRecord]):
    """Models in order of their evidence, from :func:`~pymc_lupi.rank`. Mappings go best first."""

    _shared_by_default = False

    @property
    def best(self) -> str:
        """The name of the model with the highest evidence."""
        return self.record.models[0].name

    @property
    def fits(self) -> dict[str, Fit]:
        """Each model's fit."""
        return {model.name: Fit(model.fit) for model in self.record.models}

    @property
    def log_bayes_factors(self) -> dict[str, Estimate]:
        """Each model's log evidence minus the best one's."""
        return {model.name: model.log_bayes_factor for model in self.record.models}

    @property
    def probabilities(self) -> dict[str, Estimate]:
        """Posterior model probabilities, when all are equally likely beforehand."""
        return {model.name: model.probability for model in self.record.models}

    @property
    def reliable(self) -> bool:
        """Whether every evidence can be trusted."""
        return self.record.reliable

    @property
    def warnings(self) -> list[str]:
        """What to know, and what to try."""
        return list(self.record.warnings)


@in_turn()
def rank(
    models: Mapping[str, Any],
    *,
    prior_potentials: Sequence[str] | None = None,
    same_data: bool = False,
    cross_check: bool = False,
    draws: int = 1000,
    chains: int = 2,
    tolerance: float = 0.02,
    budget: int | None = None,
    backend: str | None = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: Folder | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Ranking:
    """Give log Bayes factors and posterior model probabilities, with errors.

    Parameters
    ----------
    models : mapping of str to pymc.Model, bambi.Model or Fit
        Two or more models of the same data. A finished fit is not sampled again.
    prior_potentials : sequence of str, optional
        The Potentials that belong to the prior, in whichever models have them. ``[]`` says that
        all are likelihood.
    same_data : bool, default False
        Vouch that every evidence is a density of the same data, where the observed values do not
        show it. Otherwise such models are refused.
    cross_check, draws, chains, tolerance, budget, backend, cores, executor, checkpoint, \
random_seed, progressbar
        As for :func:`~pymc_lupi.evidence`.

    Returns
    -------
    Ranking

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 30, 0.5, observed=26)
    >>> with pm.Model() as bent:
    ...     _ = pm.Binomial("heads", 30, pm.Uniform("p"), observed=26)
    >>> lupi.rank({"fair": fair, "bent": bent}, random_seed=1).best
    'bent'
    """
    # Loading a ranking must not import PyMC.
    from pymc_lupi.wrapping.fitting import fit_compiled
    from pymc_lupi.wrapping.same_data import check_same_data

    if not isinstance(models, Mapping) or len(models) < 2:
        raise LupiError('rank needs two or more named models, as in {"small": a, "large": b}.')
    options = Options(draws, chains, tolerance, budget, backend)
    seed = resolve_seed(random_seed, checkpoint)
    finished = {str(name): each for name, each in models.items() if isinstance(each, Fit)}
    unfitted = {str(name): each for name, each in models.items() if not isinstance(each, Fit)}
    compiled = _compile(unfitted, backend, potential_names(prior_potentials))
    if not same_data:
        check_same_data(finished | compiled)
    fits = {name: each.record for name, each in finished.items()}
    identity = None
    if checkpoint:
        identity = {name: each.digest for name, each in compiled.items()}, options, seed
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        for name, each in compiled.items():
            own = child_seed(seed, name)
            fits[name] = fit_compiled(
                each, options, own, workers, label=name, cross_check=cross_check
            ).record
    return Ranking(rank_fits(fits))


def _compile(
    models: Mapping[str, Any], backend: str | None, tilts: list[str] | None
) -> dict[str, Any]:
    from pymc_lupi.wrapping.formulas import is_bambi
    from pymc_lupi.wrapping.model.compiled import compile_among
    from pymc_lupi.wrapping.model.refusals import as_model

    models = {name: as_model(model) if is_bambi(model) else model for name, model in models.items()}
    known = {each.name for model in models.values() for each in getattr(model, "potentials", ())}
    for tilt in tilts or ():
        if tilt not in known:
            raise LupiError(f"prior_potentials= names {tilt!r}, which is a Potential of no model.")
    compiled = {}
    for name, model in models.items():
        try:
            compiled[name] = compile_among(model, tilts, backend=backend)
        except LupiError as error:
            raise LupiError(f"In the model {name!r}: {error}") from error
    return compiled


def rank_fits(fits: Mapping[str, FitRecord]) -> RankingRecord:
    """Order fits of the same data by evidence. The probabilities' errors are the delta method's."""
    names = sorted(fits, key=lambda name: -fits[name].log_z.value)
    best = fits[names[0]]
    shares = special.softmax([fits[name].log_z.value for name in names])
    slopes = np.diag(shares) - np.outer(shares, shares)
    errors = np.linalg.norm(slopes * [fits[name].log_z.mcse for name in names], axis=1)
    models = tuple(
        RankedModel(
            name=name,
            fit=fits[name],
            log_bayes_factor=fits[name].log_z.minus(best.log_z) if at else Estimate(0.0, 0.0),
            probability=Estimate(float(shares[at]), float(errors[at])),
        )
        for at, name in enumerate(names)
    )
    warnings = [f"{name}: {warning}" for name in names for warning in fits[name].warnings]
    return RankingRecord(models, tuple(warnings), same_data=True)
