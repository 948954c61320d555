"""The paper's two solvers that go through PyMC: Metropolis-Hastings, and the MAP baseline."""

import inspect

import numpy as np
import pymc as pm
import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks

# The default optimiser stops far from the mode of a sharp penalty, such as SVM+'s.
_TOLERANCE, _STEPS = 1e-13, 20_000


def metropolis(
    model: pm.Model,
    *,
    draws: int = 2000,
    tune: int = 1000,
    chains: int = 2,
    random_seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample a model by random-walk Metropolis-Hastings, as the paper does for the mixture.

    The chains run in this process, and may stay in one mode. They give no evidence themselves:
    pass them to ``lupi.evidence(model, trace=...)``.

    Parameters
    ----------
    model : pymc.Model
    draws, tune, chains, random_seed, progressbar
        As in :func:`pymc.sample`.

    Returns
    -------
    xarray.DataTree

    Examples
    --------
    >>> import pymc_lupi as lupi
    >>> pair = lupi.models.mixture([-2.1, -1.7, 1.9, 2.4], [0, 0, 1, 1])
    >>> trace = lupi.models.metropolis(pair.never, draws=100, tune=100, progressbar=False)
    >>> trace.posterior["weight"].shape
    (2, 100)
    """
    checks.whole(1, draws=draws, chains=chains)
    checks.whole(0, tune=tune)
    with _checked(model):
        return pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=1,
            step=pm.Metropolis(),
            random_seed=random_seed,
            progressbar=progressbar,
            compute_convergence_checks=False,
        )


def map_estimate(model: pm.Model, *, starts: int = 4, random_seed: int | None = None) -> Arrays:
    """The mode of the posterior density, in the variables' own units: the paper's MAP baseline.

    Parameters
    ----------
    model : pymc.Model
    starts : int
        The best of this many climbs from jittered points is kept. A mixture's default start
        is a saddle with equal components, which one climb never leaves.
    random_seed : int, optional

    Returns
    -------
    dict of str to ndarray
        The free variables and the Deterministics.

    Examples
    --------
    >>> import pymc_lupi as lupi
    >>> model = lupi.models.quadratic_model([[1.0], [1.0]], [1.0, 3.0], ridge=1.0)
    >>> lupi.models.map_estimate(model, random_seed=1)["weights"].round(3)
    array([1.])
    """
    checks.whole(1, starts=starts)
    climbs = (
        _climb(_checked(model), rng) for rng in np.random.default_rng(random_seed).spawn(starts)
    )
    return min(climbs, key=lambda climb: climb[0])[1]


def _climb(model: pm.Model, rng: np.random.Generator) -> tuple[float, Arrays]:
    """The negative log density at the end of a climb from a jittered start, and that end."""
    shared = {"model": model, "progressbar": False, "tol": _TOLERANCE}
    if "jitter" in inspect.signature(pm.find_MAP).parameters:
        found = pm.find_MAP(
            jitter=True, random_seed=rng, return_inferencedata=True, maxiter=_STEPS, **shared
        )
        end = {name: value.to_numpy()[0, 0] for name, value in found.posterior.data_vars.items()}
        return float(found.optimizer_result["fun"]), end
    start = model.initial_point()  # PyMC 6.3 does not jitter.
    for name in (each.name for each in model.continuous_value_vars):
        start[name] = start[name] + rng.uniform(-1, 1, start[name].shape)
    end, result = pm.find_MAP(
        start, return_raw=True, include_transformed=False, maxeval=_STEPS, **shared
    )
    return result.fun if result else np.inf, end


def _checked(model: object) -> pm.Model:
    if not isinstance(model, pm.Model):
        raise LupiError(
            f"Expected a PyMC model, not a {type(model).__name__}. From a pair, pass "
            "`pair.never` or `pair.always`."
        )
    return model
