"""Quick posterior draws of a generalised linear model whose normal priors are fixed."""

from functools import partial

import numpy as np
from scipy import special

from pymc_lupi.solvers.laplace import Derivatives, Posterior, laplace, weighted_gram
from pymc_lupi.solvers.ridge import count_derivatives

_SIGMAS = np.geomspace(1e-4, 5, 1000)
_VARIATIONS = np.geomspace(0.03, 4, 12)


def draw_glm(
    kind: str,
    design: np.ndarray,
    y: np.ndarray,
    classes: int,
    prior_sd: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The weights as (draws, columns[, classes − 1]), and a number's or a count's ``sigma``.

    ``sigma`` has a standard half-normal prior. A number's draws are exact but for the grid of
    ``sigma``, and the others are by Laplace's method.
    """
    if kind == "number":
        return _normal(design * prior_sd, y, prior_sd, count, rng)
    if kind == "count":
        start = np.eye(1, len(prior_sd))[0] * np.log((y.sum() + 0.5) / len(y))
        fits = [
            _fit(partial(count_derivatives, design, y, sigma**-2), prior_sd, start)
            for sigma in _VARIATIONS
        ]
        chosen = _choose(_VARIATIONS, np.array([fit.log_z for fit in fits]), count, rng)
        weights = np.empty((count, len(prior_sd)))
        for place in np.unique(chosen):
            weights[chosen == place] = _draw(fits[place], (chosen == place).sum(), rng)
        return weights, _VARIATIONS[chosen]
    widths = np.tile(prior_sd, classes - 1)
    truth = y == np.arange(1, classes)[:, None]
    weights = _draw(_fit(partial(_softmax, design, truth), widths, 0 * widths), count, rng)
    return (weights.reshape(count, classes - 1, -1).mT if classes > 2 else weights), None


def _normal(
    scaled: np.ndarray, y: np.ndarray, prior_sd: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    squares, basis = np.linalg.eigh(scaled.T @ scaled)
    along, noise = y @ scaled @ basis, _SIGMAS[:, None] ** 2
    total = noise + squares.clip(min=0)
    misfit = (y @ y - (along**2 / total).sum(axis=1)).clip(min=0) / _SIGMAS**2
    volume = np.log(total / noise).sum(axis=1) + 2 * len(y) * np.log(_SIGMAS)
    chosen = _choose(_SIGMAS, -(misfit + volume) / 2, count, rng)
    errors = np.sqrt(noise / total)[chosen] * rng.normal(size=(count, len(along)))
    return (along / total[chosen] + errors) @ basis.T * prior_sd, _SIGMAS[chosen]


def _choose(
    grid: np.ndarray, log_z: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Places on a geometric grid of a half-normal scale."""
    return rng.choice(len(grid), count, p=special.softmax(log_z - grid**2 / 2 + np.log(grid)))


def _fit(derivatives: Derivatives, prior_sd: np.ndarray, start: np.ndarray) -> Posterior:
    return laplace(derivatives, prior_sd[None] ** 2, np.zeros(1), start)


def _draw(fit: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.multivariate_normal(fit.mean, fit.covariance, count, "ignore", method="eigh")


def _softmax(
    design: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first class has the score 0, and ``truth`` marks the others."""
    score = weights.reshape(len(truth), -1) @ design.T
    total = np.logaddexp(0, special.logsumexp(score, axis=0))
    p = np.exp(score - total)
    blocks = [
        list(weighted_gram(design, own * (np.eye(len(p))[k][:, None] - p)))
        for k, own in enumerate(p)
    ]
    value = score[truth].sum() - total.sum()
    return np.array([value]), ((truth - p) @ design).reshape(1, -1), np.block(blocks)[None]
