"""The log evidence of one model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from pymc_lupi.api.result import Result
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Options, Seed, potential_names, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Estimate
from pymc_lupi.wrapping.fitted import Fitted

if TYPE_CHECKING:
    import pymc as pm


class Fit(Fitted, Result[FitRecord]):
    """One model's log evidence and posterior, from :func:`~pymc_lupi.evidence`."""

    _shared_by_default = False

    @classmethod
    def _of(cls, fitted: Fitted) -> "Fit":
        return fitted if isinstance(fitted, cls) else cls(fitted.record, fitted.live)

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
        About how many evaluations of the density to allow. The default is between 300,000 and
        10 million, and is lower for a costlier model.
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
    return Fit._of(fit)
