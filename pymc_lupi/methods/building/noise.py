"""Deployment of a noise scale that depends on the PI: average it over the PI's values.

The result is one of the baseline's own models. A mixture of scales would have heavier tails than
the baseline can, and would beat it on heavy-tailed data with no help from the PI.

For a number or a count, the noise is multiplied by the root mean square of the rows' scales. A
classifier's scale divides its logits, and the deployed model multiplies them by the one factor
that is closest in KL divergence. That is where the two models' mean logits are equal, which
Newton's method finds. κ_T needs the inverse map, which solves the same equation the other way.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.linear_kernel import with_intercept

# An average over this many rows is within a few percent, which costs the log score nothing.
_NOISE_ROWS = 2000
_LOGIT_ROWS = 256
_NEWTON_STEPS = 8
_UNDO_STEPS = 40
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
        per_draw = draws["noise_weights"].isel(privileged=0, drop=True)

        def flat(name: str) -> np.ndarray:
            return draws[name].transpose(*per_draw.dims, ...).to_numpy().reshape(per_draw.size, -1)

        scaled = self.scaled_variables([str(name) for name in draws])
        if self.variable:
            factor = self._root_mean_square(flat("noise_weights"))
        else:
            coefficients = np.hstack([*map(flat, scaled)])
            factor = self._on_rows(_match_logits, coefficients, flat("noise_weights"))
        per_draw = xr.DataArray(factor.reshape(per_draw.shape), dims=per_draw.dims)
        deployed = draws.drop_dims("privileged")
        return deployed.assign({name: deployed[name] * per_draw for name in scaled})

    def scaled_variables(self, names: Collection[str]) -> list[str]:
        """See :class:`~pymc_lupi.comparison.deployment.map_contraction.Rescaler`."""
        if self.variable:
            return [self.variable]
        return [name for name in ("intercept", "weights") if name in names]

    def undo_scaling(self, deployed: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`~pymc_lupi.comparison.deployment.map_contraction.Rescaler`."""
        noise_weights = deployed["noise_weights"]
        if self.variable:
            return 1 / self._root_mean_square(noise_weights), np.ones(len(noise_weights))
        flat = [
            deployed[n].reshape(len(noise_weights), -1) for n in self.scaled_variables(deployed)
        ]
        factor, elasticity = self._on_rows(_restore_logits, np.hstack(flat), noise_weights)
        return factor, elasticity

    def _root_mean_square(self, noise_weights: np.ndarray) -> np.ndarray:
        x_star = self.x_star[_spread(len(self.x_star), _NOISE_ROWS)]
        blocks = np.array_split(noise_weights, 1 + len(noise_weights) * len(x_star) // _CHUNK)
        return np.sqrt(np.hstack([np.exp(2 * block @ x_star.T).mean(axis=1) for block in blocks]))

    def _on_rows(
        self,
        solve: Callable[[np.ndarray, np.ndarray], np.ndarray],
        coefficients: np.ndarray,
        noise_weights: np.ndarray,
    ) -> np.ndarray:
        """``solve(score, scale)`` for each draw."""
        rows = _spread(len(self.x), _LOGIT_ROWS)
        design, x_star = with_intercept(self.x[rows]), self.x_star[rows]
        # (classes, draws, columns), so that sums over the few classes run over whole arrays.
        by_class = coefficients.reshape(len(coefficients), design.shape[1], -1).transpose(2, 0, 1)
        blocks = np.array_split(np.arange(len(coefficients)), 1 + by_class[..., 0].size // 500)
        return np.hstack(
            [
                solve(by_class[:, block] @ design.T, np.exp(noise_weights[block] @ x_star.T))
                for block in blocks
            ]
        )


@dataclass(frozen=True, eq=False)
class LearnedNoise(AverageNoise):
    """The same map where it averages over the training rows, and so is refitted for each fold."""

    def refit(self, rows: Arrays, train: np.ndarray) -> "LearnedNoise":
        """The map that averages over the rows where ``train`` is true."""
        return replace(self, x=rows["x"][train], x_star=rows["x_star"][train])


def average_noise(source: BuilderRows, variable: str | None, *, learned: bool) -> AverageNoise:
    """The map that averages over the rows of ``source``."""
    return (LearnedNoise if learned else AverageNoise)(source.x, source.x_star, variable)


def _spread(rows: int, limit: int) -> np.ndarray:
    # Random, because every k-th row of an ordered table can miss a whole group.
    return np.arange(rows) if rows <= limit else np.random.default_rng(0).permutation(rows)[:limit]


def _match_logits(score: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For each draw, the c that minimises Σ KL(softmax(score / scale) ‖ softmax(c · score))."""
    goal = _moments(score, 1 / scale)[0]
    factor = 1 / scale.mean(axis=1)
    for _ in range(_NEWTON_STEPS):
        mean, slope = _moments(score, factor[:, None])
        step = (goal - mean) / np.maximum(slope / factor, 1e-12)
        factor = np.clip(factor + step, factor / 4, factor * 4)
        if (np.abs(step) < 1e-3 * factor).all():
            break
    return factor


def _restore_logits(score: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The t for which t · score is matched by score, and its elasticity; NaN if none is found."""
    goal, spread = _moments(score, np.ones_like(scale))
    # Newton's steps in log t, kept between ends that close in on the answer.
    low, high = np.log(scale.min(axis=1)), np.log(scale.max(axis=1))
    at, found = np.log(scale).mean(axis=1), np.full((2, len(scale)), np.nan)
    left = np.flatnonzero(np.isfinite(high - low))
    for _ in range(_UNDO_STEPS):
        if not left.size:
            break
        mean, slope = _moments(score[:, left], np.exp(at[left, None]) / scale[left])
        step = (goal[left] - mean) / slope
        done = np.abs(step) < 1e-4
        found[:, left[done]] = np.exp(at[left] + step)[done], (spread[left] / slope)[done]
        low[left] = np.where(mean < goal[left], at[left], low[left])
        high[left] = np.where(mean < goal[left], high[left], at[left])
        ahead = at[left] + step
        inside = (low[left] < ahead) & (ahead < high[left])
        at[left] = np.where(inside, ahead, (low[left] + high[left]) / 2)
        left = left[~done]
    return found


def _moments(score: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The summed mean of the logits under softmax(factor · logits), and its slope in log factor."""
    # The first class's logit is 0, so it adds only to the normaliser.
    scaled = factor * score
    top = np.maximum(scaled.max(axis=0), 0)
    odds = np.exp(scaled - top)
    weighted = score * odds / (np.exp(-top) + odds.sum(axis=0))
    mean = weighted.sum(axis=0)
    return mean.sum(axis=1), (factor * ((weighted * score).sum(axis=0) - mean**2)).sum(axis=1)
