"""The log evidence of one model, and a ranking of several."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from scipy.special import softmax

from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError, in_model
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import (
    Options,
    Seed,
    child_seed,
    is_positive,
    potential_names,
    prior_widths,
    resolve_seed,
)
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.reporting.exports import ranking_frame
from pymc_lupi.results.evidence import EvidenceSensitivity, FitRecord, RankingRecord
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.record import Estimate
from pymc_lupi.wrapping.fitted import Fitted, LiveFit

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
    def prior_sensitivity(self) -> EvidenceSensitivity | None:
        """With ``prior_scales``: the ``scales``, and each one's ``log_z`` and ``reliable``."""
        return self.record.prior_sensitivity

    @property
    def trace(self) -> xr.DataTree:
        """Posterior, prior and predictive draws, and log densities, for ArviZ."""
        return self.record.trace


@in_turn()
def evidence(
    model: "pm.Model",
    *,
    trace: Any = None,
    prior_potentials: Sequence[str] | None = None,
    prior_scales: Sequence[float] | bool | None = None,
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
    prior_scales : sequence of float, optional
        Find the evidence again with the priors' widths multiplied by each of these. True means
        ``(0.5, 2)``.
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
    from pymc_lupi.wrapping.checking import with_check_groups
    from pymc_lupi.wrapping.fitting import fit_compiled
    from pymc_lupi.wrapping.model.compiled import compile_model
    from pymc_lupi.wrapping.rescaling import Rescaling, check_some_scaled
    from pymc_lupi.wrapping.traces import trace_digest

    options = Options(draws, chains, tolerance, budget, backend)
    names = potential_names(prior_potentials)
    scales = _with_own_width(prior_scales)
    seed = resolve_seed(random_seed, checkpoint)
    compiled = compile_model(model, backend=backend, prior_potentials=names)
    rescaling = Rescaling.of(compiled, scales, backend)
    check_some_scaled([rescaling])
    identity = checkpoint and (
        compiled.digest,
        trace_digest(compiled, trace),
        options,
        seed,
        scales,
    )
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        fit = fit_compiled(compiled, options, seed, workers, trace=trace, cross_check=cross_check)
        record = rescaling.measured(with_check_groups(fit), options, seed, workers)
    return Fit(record, fit.live)


def _with_own_width(prior_scales: Any) -> tuple[float, ...]:
    """The scales in increasing order, with 1 among them; none if there is no other."""
    others = set(prior_widths(prior_scales)) - {1.0}
    return tuple(sorted({*others, 1.0})) if others else ()


class Ranking(Result[RankingRecord]):
    """Models in order of their evidence, from :func:`~pymc_lupi.rank`. Mappings go best first."""

    _shared_by_default = False

    def __init__(self, record: RankingRecord, live: Mapping[str, LiveFit] | None = None) -> None:
        super().__init__(record)
        self._live = live or {}

    @property
    def best(self) -> str:
        """The name of the model with the highest evidence."""
        return self.record.models[0].name

    @property
    def fits(self) -> dict[str, Fit]:
        """Each model's fit."""
        return {each.name: Fit(each.fit, self._live.get(each.name)) for each in self.record.models}

    @property
    def log_bayes_factors(self) -> dict[str, Estimate]:
        """Each model's log evidence minus the reference's, which by default is the best one."""
        return {model.name: model.log_bayes_factor for model in self.record.models}

    @property
    def probabilities(self) -> dict[str, Estimate]:
        """Posterior model probabilities, under ``prior`` or else equal prior odds."""
        return {model.name: model.probability for model in self.record.models}

    @property
    def reliable(self) -> bool:
        """Whether every evidence can be trusted."""
        return self.record.reliable

    @property
    def warnings(self) -> list[str]:
        """What to know, and what to try."""
        return list(self.record.warnings)

    @property
    def prior_sensitivity(self) -> pd.DataFrame | None:
        """With ``prior_scales``: :meth:`to_frame` at each width, indexed by scale and name."""
        frames = {scale: ranking_frame(each) for scale, each in self.record.by_scale.items()}
        return pd.concat(frames, names=["scale"]) if frames else None

    @property
    def averaged(self) -> Predictor:
        """The predictor that mixes the models by their probabilities."""
        return Predictor(PredictorRecord.of_ranking(self.record), fits=self._live)

    def to_frame(self) -> pd.DataFrame:
        """The ranking as a table.

        Returns
        -------
        DataFrame
            By name, ``log_z`` with its ``mcse``, ``log_bayes_factor``, ``probability`` and
            ``reliable``.
        """
        return ranking_frame(self.record)


@in_turn()
def rank(
    models: Mapping[str, Any],
    *,
    prior: Mapping[str, float] | None = None,
    reference: str | None = None,
    prior_scales: Sequence[float] | bool | None = None,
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
    prior : mapping of str to float, optional
        Each model's prior probability, or a weight in proportion to it. By default all are equal.
    reference : str, optional
        The model that the Bayes factors are against. By default it is the best one.
    prior_scales : sequence of float, optional
        Rank again with every model's priors' widths multiplied by each of these. True means
        ``(0.5, 2)``. A loaded fit must have been made with them.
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
    from pymc_lupi.wrapping.checking import with_check_groups
    from pymc_lupi.wrapping.fitting import fit_compiled
    from pymc_lupi.wrapping.rescaling import Rescaling, check_some_scaled
    from pymc_lupi.wrapping.same_data import check_same_data

    if not isinstance(models, Mapping) or len(models) < 2:
        raise LupiError('rank needs two or more named models, as in {"small": a, "large": b}.')
    options = Options(draws, chains, tolerance, budget, backend)
    names = list(map(str, models))
    if len(set(names)) < len(names):
        raise LupiError(f"Each model needs a name of its own, but as text they are {names}.")
    shares = _prior_probabilities(prior, names)
    if reference is not None:
        reference = str(reference)
        _check_known("reference=", [reference], names)
    scales = _with_own_width(prior_scales)
    seed = resolve_seed(random_seed, checkpoint)
    finished = {str(name): each for name, each in models.items() if isinstance(each, Fit)}
    unfitted = {str(name): each for name, each in models.items() if not isinstance(each, Fit)}
    compiled = _compile(unfitted, backend, potential_names(prior_potentials))
    if not same_data:
        check_same_data(finished | compiled)
    rescalings = {}
    for name, each in (finished | compiled).items():
        with in_model(name):
            rescalings[name] = Rescaling.of(each, scales, backend)
    check_some_scaled(rescalings.values())
    identity = checkpoint and (
        {name: each.digest for name, each in compiled.items()},
        options,
        seed,
        {name: each.digests for name, each in rescalings.items()},
    )
    fits: dict[str, Fitted] = dict(finished)
    records = {}
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        for name, rescaling in rescalings.items():
            own = child_seed(seed, name)
            if name in compiled:
                fit = fit_compiled(
                    compiled[name], options, own, workers, label=name, cross_check=cross_check
                )
                fits[name] = Fitted(with_check_groups(fit), fit.live)
            records[name] = rescaling.measured(fits[name].record, options, own, workers)
    live = {name: fit.live for name, fit in fits.items() if fit.live}
    return Ranking(RankingRecord.of(records, shares, reference, scales), live)


def _prior_probabilities(prior: Any, names: Sequence[str]) -> dict[str, float]:
    """The weights, normalised. Every model needs one, since no default is on their scale."""
    if prior is None:
        return {}
    if not hasattr(prior, "items"):
        raise LupiError(f"prior= must map each model's name to its weight, but is {prior!r}.")
    weights = {str(name): weight for name, weight in prior.items()}
    _check_known("prior=", weights, names)
    for name in names:
        if not is_positive(weights.get(name)):
            given = repr(weights[name]) if name in weights else "none"
            raise LupiError(
                f"prior= needs a weight above 0 for every model, but {name!r} has {given}. Give it "
                "one, or leave that model out."
            )
    shares = softmax([math.log(weight) for weight in weights.values()])  # A sum could overflow.
    return dict(zip(weights, shares.tolist(), strict=True))


def _check_known(argument: str, given: Collection[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise LupiError(f"{argument} names {name!r}, but the models are {list(names)}.")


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
        with in_model(name):
            compiled[name] = compile_among(model, tilts, backend=backend)
    return compiled
