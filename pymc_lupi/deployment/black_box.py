"""An approximate κ_T for a function of which nothing is known.

Two estimates fail in different ways. The function's tangent is right when the sets that it merges
are flat, and Gaussian fits are right when the draws and their images are near normal.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_lupi.deployment.fibres import MOST_COLUMNS, contraction_in
from pymc_lupi.deployment.mapping import DrawMap
from pymc_lupi.inference.charts import Shear, null_space, spread_of
from pymc_lupi.inference.contraction import Ends
from pymc_lupi.inference.draws import Draws
from pymc_lupi.inference.gaussian_fits import lost_divergence
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.sampler.run import Run

type Image = Callable[[np.ndarray], np.ndarray]

_DRAWS = 8000
_STEP = 1e-4
_POINTS = 16
# The two estimates may differ by this many nats, or by this share.
_AGREE, _AGREE_SHARE = 1.0, 0.2


def approximate_contraction(
    draw_map: DrawMap, run: Run, draws: Draws, rng: np.random.Generator
) -> Ends | None:
    """κ_T, or None if the estimates cannot be made or disagree."""
    always, never = draw_map.always.compiled, draw_map.never
    discrete = any(variable.discrete for variable in (*always.variables, *never.variables))
    if discrete or not (0 < always.dim <= MOST_COLUMNS and 0 < never.dim <= MOST_COLUMNS):
        return None

    def image(positions: np.ndarray) -> np.ndarray:
        return never.to_positions(draw_map(always.to_values(positions)))

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            found = None if draw_map.mixes_draws() else _estimate(image, draw_map, run, draws, rng)
    except Exception:  # The function has only promised to work on the posterior's draws.
        return None
    return found and replace(found, approximate=True)


def _estimate(
    image: Image, draw_map: DrawMap, run: Run, draws: Draws, rng: np.random.Generator
) -> Ends | None:
    always = draw_map.always.compiled
    posterior, prior = draws.positions[:_DRAWS], always.target.draw(_DRAWS, rng)
    prior = prior[np.isfinite(prior).all(axis=1)]
    noisy = not np.array_equal(image(posterior[:_POINTS]), image(posterior[:_POINTS]))
    tangent = None if noisy else _tangent(image, posterior, prior[:_POINTS])
    if tangent:
        shear, flat = tangent
        ends = contraction_in(shear, always, run, draws, draw_map.always.size, rng)
        if flat or ends is None:
            return ends
        other = ends.middle
    after = image(posterior), image(prior)
    possible = np.isfinite(after[1]).all(axis=1)
    if not (always.target.draws_exactly and possible.mean() > 0.99 and (tangent or noisy)):
        return None
    samples = (posterior, prior[possible]), (after[0], after[1][possible])
    if noisy:
        other = lost_divergence(*samples, straighten=False)
    fitted = lost_divergence(*samples, straighten=True)
    # The jackknife takes the draws for independent, but they were resampled from fewer.
    error = fitted.mcse * math.sqrt(1 + len(posterior) / draws.ess)
    doubt = math.hypot(error, other.mcse, fitted.value - other.value)
    if not doubt <= max(_AGREE, _AGREE_SHARE * fitted.value):
        return None
    value = Estimate(fitted.value, doubt)
    return Ends(value, value)


def _tangent(image: Image, posterior: np.ndarray, prior: np.ndarray) -> tuple[Shear, bool] | None:
    """The shear that the function resembles here, and whether it merges just what that does."""
    scale, near = spread_of(posterior), posterior[:_POINTS]
    images, steps = image(near), _STEP * np.diag(scale)
    unit = spread_of(images)

    def jacobian(point: np.ndarray) -> np.ndarray:
        ahead, behind = np.split(image(np.vstack([point + steps, point - steps])), 2)
        return ((ahead - behind) / (2 * _STEP * unit)).T

    central = jacobian(posterior.mean(axis=0))
    if not np.isfinite(central).all() or (null := null_space(central)) is None:
        return None
    shear = Shear.along(null, scale, np.ones(len(scale)))
    points = shear.points(near)
    points[:, shear.dropped] = prior[:, shear.dropped]
    if not (np.abs(image(shear.positions(points)[0]) - images) < 1e-3 * unit).all():
        return shear, False
    # A function that folds space, such as a square, turns it over somewhere.
    back = np.linalg.pinv(central[:, ~shear.dropped])
    here, far = (
        np.array([np.linalg.slogdet(back @ jacobian(x)[:, ~shear.dropped])[0] for x in where])
        for where in (near, prior)
    )
    return shear, bool((here > 0).all() and not (far < 0).any())
