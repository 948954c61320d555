"""Deployment of a noise scale that depends on the PI: average it over the PI's values.

The result is one of the baseline's own models. A mixture of scales would have heavier tails than
the baseline can, and would beat it on heavy-tailed data with no help from the PI.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import special

from pymc_lupi.models.training import Training
from pymc_lupi.records.rows import Arrays

# An average over this many rows is within a few percent, which costs the log score nothing.
_NOISE_ROWS = 2000
_LOGIT_ROWS = 256
_NEWTON_STEPS = 8
_CHUNK = 250_000


@dataclass(frozen=True, eq=False)
class AverageNoise:
    """T: drop ``noise_weights``, and fold the noise that they add into the other variables.

    ``variable`` is multiplied by the root mean square of the rows' scales. A classifier has no
    such variable: its logits get the one factor that best reproduces the rows' probabilities.
    """

    x: np.ndarray
    x_star: np.ndarray
    variable: str | None

    def __call__(self, draws: xr.Dataset) -> xr.Dataset:
        sample = [dim for dim in draws["noise_weights"].dims if dim != "privileged"]
        shape = [draws.sizes[dim] for dim in sample]

        def flat(name: str) -> np.ndarray:
            return draws[name].transpose(*sample, ...).to_numpy().reshape(np.prod(shape), -1)

        if self.variable:
            scaled, factor = [self.variable], self._root_mean_square(flat("noise_weights"))
        else:
            scaled = [name for name in ("intercept", "weights") if name in draws]
            factor = self._logit_factor(np.hstack([*map(flat, scaled)]), flat("noise_weights"))
        per_draw = xr.DataArray(factor.reshape(shape), dims=sample)
        deployed = draws.drop_dims("privileged")
        return deployed.assign({name: deployed[name] * per_draw for name in scaled})

    def _root_mean_square(self, noise_weights: np.ndarray) -> np.ndarray:
        x_star = self.x_star[_spread(len(self.x_star), _NOISE_ROWS)]
        blocks = np.array_split(noise_weights, 1 + len(noise_weights) * len(x_star) // _CHUNK)
        return np.sqrt(np.hstack([np.exp(2 * block @ x_star.T).mean(axis=1) for block in blocks]))

    def _logit_factor(self, coefficients: np.ndarray, noise_weights: np.ndarray) -> np.ndarray:
        rows = _spread(len(self.x), _LOGIT_ROWS)
        design, x_star = np.column_stack([np.ones(len(rows)), self.x[rows]]), self.x_star[rows]
        # (classes, draws, columns), so that sums over the few classes run over whole arrays.
        by_class = coefficients.reshape(len(coefficients), design.shape[1], -1).transpose(2, 0, 1)
        blocks = np.array_split(np.arange(len(coefficients)), 1 + by_class[..., 0].size // 500)
        return np.hstack(
            [
                _match_logits(
                    by_class[:, block] @ design.T, np.exp(noise_weights[block] @ x_star.T)
                )
                for block in blocks
            ]
        )


@dataclass(frozen=True, eq=False)
class LearnedNoise(AverageNoise):
    """The same map where it averages over the training rows, and so is refitted for each fold."""

    def refit(self, rows: Arrays, train: np.ndarray) -> "LearnedNoise":
        """The map that averages over the rows where ``train`` is true."""
        return replace(self, x=rows["x"][train], x_star=rows["x_star"][train])


def average_noise(source: Training, variable: str | None, *, learned: bool) -> AverageNoise:
    """The map that averages over the rows of ``source``."""
    return (LearnedNoise if learned else AverageNoise)(source.x, source.x_star, variable)


def _spread(rows: int, limit: int) -> np.ndarray:
    # Random, because every k-th row of an ordered table can miss a whole group.
    return np.arange(rows) if rows <= limit else np.random.default_rng(0).permutation(rows)[:limit]


def _match_logits(score: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For each draw, the c that minimises Σ KL(softmax(score / scale) ‖ softmax(c · score))."""
    logits = np.concatenate([np.zeros_like(score[:1]), score])
    goal = (logits * special.softmax(logits / scale, axis=0)).sum(axis=(0, 2))
    factor = 1 / scale.mean(axis=1)
    for _ in range(_NEWTON_STEPS):
        weighted = logits * special.softmax(factor[:, None] * logits, axis=0)
        mean = weighted.sum(axis=0)
        slope = ((weighted * logits).sum(axis=0) - mean**2).sum(axis=1)
        step = (goal - mean.sum(axis=1)) / np.maximum(slope, 1e-12)
        factor = np.clip(factor + step, factor / 4, factor * 4)
        if (np.abs(step) < 1e-3 * factor).all():
            break
    return factor
