"""The log evidence of one model, and a ranking of several."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import special

from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Options, Seed, child_seed, potential_names, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.evidence import FitRecord, RankedModel, RankingRecord
from pymc_lupi.results.record import Estimate
from pymc_lupi.wrapping.fitted import Fitted

if TYPE_CHECKING:
    import pymc as pm


class Fit(Fitted, Result[FitRecord]):
    """One model's log evidence and posterior, from :func:`~pymc_lupi.evidence`."""

    _shared_by_default = False

    @property
    def log_z(self) -> Estimate:
        """The log evidence in nats, with its Monte Carlo error."""
        return self.record.log_z

    @property
    def reliable(self) -> bool:
        """False if the error passes 0.1 nats or a diagnostic failed; ``warnings`` says which."""
        return self.record.reliable

    @property
    def warnings(self) -> list[str]:
        """What to know, and what to try."""
        return list(self.record.warnings)

    @property
    def cross_check(self) -> Estimate | None:
        """The log evidence by ``pm.sample_smc``, if it was asked for."""
        return self.record.cross_check

    @property
    def trace(self) -> xr.DataTree:
        """Posterior draws and pointwise log likelihoods, for ArviZ."""
        return self.record.trace


@in_turn()
def evidence(
    model: "pm.Model",
    *,
    trace: Any = None,
    prior_potentials: Sequence[str] | None = None,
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
) -> Fit:
    """Estimate a model's log evidence (its log marginal likelihood), with an error.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        Any model with proper priors. It is left unchanged.
    trace : xarray.DataTree, optional
        Posterior draws that you already have, from ``pm.sample`` say. They seed the sampler,
        and the fit warns if they miss part of the posterior.
    prior_potentials : sequence of str, optional
        The Potentials that belong to the prior. The evidence is divided by the integral of the
        prior that they tilt. Other Potentials count as likelihood, so ``[]`` says that all do.
        It must be given if the model has data, and also a Potential that reads none.
    cross_check : bool, default False
        Also run ``pm.sample_smc``, and show its number beside ours.
    draws, chains : int, default 1000 and 2
        The size of the trace. ``chains`` is also the number of explorations, which is at least 2.
    tolerance : float, default 0.02
        The Monte Carlo error to aim for, in nats.
    budget : int, optional
        About how many evaluations of the density to allow. By default, as many as take a minute
        or two on one core, and more with very many rows.
    backend : {"numba", "numpy", "jax"}, optional
        How to run the density. The default is ``$PYMC_LUPI_BACKEND``, or else NumPy until the
        work repays compiling with Numba.
    cores : int, optional
        How many local processes may work; by default all cores. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Run the tasks there instead.
    checkpoint : str or path, optional
        A folder that keeps finished tasks, so that the same call goes on after a kill.
    random_seed : int or numpy.random.Generator, optional
        One seed gives one result.
    progressbar : bool, default True
        Show progress on standard error, if that is a terminal.

    Returns
    -------
    Fit

    Raises
    ------
    LupiError
        If the model has no evidence, or an option is wrong.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("heads", 9, pm.Uniform("p"), observed=6)
    >>> fit = lupi.evidence(model, random_seed=1)
    >>> round(fit.log_z.value, 1)  # log(1/10)
    -2.3
    """
    # Imported here, so that a saved result opens without PyMC.
    from pymc_lupi.wrapping.fitting import fit_compiled
    from pymc_lupi.wrapping.model.compiled import compile_model
    from pymc_lupi.wrapping.traces import trace_digest

    options = Options(draws, chains, tolerance, budget, backend)
    names = potential_names(prior_potentials)
    seed = resolve_seed(random_seed, checkpoint)
    compiled = compile_model(model, backend=backend, prior_potentials=names)
    identity = checkpoint and (compiled.digest, trace_digest(compiled, trace), options, seed)
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        fit = fit_compiled(compiled, options, seed, workers, trace=trace, cross_check=cross_check)
    return Fit(fit.record, fit.live)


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
    identity = checkpoint and (
        {name: each.digest for name, each in compiled.items()},
        options,
        seed,
    )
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
