"""The log evidence of one model."""

from collections.abc import Sequence
from typing import Any

import pymc as pm

from pymc_lupi.adapter.model.compiled import compile_model
from pymc_lupi.adapter.traces.given import trace_digest
from pymc_lupi.api.fit import Fit
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.fitting import fit_compiled
from pymc_lupi.learners.options import Options, Seed, potential_names, resolve_seed


@in_turn()
def evidence(
    model: pm.Model,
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
    options = Options(draws, chains, tolerance, budget, backend)
    names = potential_names(prior_potentials)
    seed = resolve_seed(random_seed, checkpoint)
    compiled = compile_model(model, backend=backend, prior_potentials=names)
    identity = checkpoint and (compiled.digest, trace_digest(compiled, trace), options, seed)
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        fit = fit_compiled(compiled, options, seed, workers, trace=trace, cross_check=cross_check)
    return Fit._of(fit)
