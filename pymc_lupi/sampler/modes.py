"""Look for modes that tempering passed by, by climbing from many prior draws.

Tempering loses a narrow mode without a sign, and more particles do not help. Climbing finds it
if one start lands in its basin. Nothing can promise that.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.covariance import cholesky, tame
from pymc_lupi.sampler.paths import Path
from pymc_lupi.sampler.reference import Component, Reference
from pymc_lupi.sampler.target import Target

MEMORY = 6
UNDERWEIGHT = 2.0
"""A peak is missed if the reference's log density there is lower than it should be by this."""
NEGLIGIBLE = np.log(1e-3)


@dataclass(frozen=True)
class Peaks:
    """Where the best climbs ended, highest first."""

    positions: NDArray
    heights: NDArray
    scale: NDArray
    evaluations: int


def can_climb(target: Target) -> bool:
    """Whether every column has a gradient."""
    return target.differentiable and target.space.continuous.size == target.space.dim


def start_count(target: Target) -> int:
    """How many climbs the search can afford."""
    return int(np.clip(3.5e6 / (target.cost + 10 * target.space.dim), 128, 2**15))


@np.errstate(all="ignore")
def climb(target: Target, finalists: int, seed: np.random.SeedSequence) -> Peaks:
    """L-BFGS on all starts at once, keeping the best quarter every other step."""
    rng, path = np.random.default_rng(seed), Path(target)
    starts = target.from_natural(target.draw(max(start_count(target), 2 * finalists), rng))
    here = path.evaluate(starts[np.isfinite(starts).all(axis=1)], 1.0)
    here = here[np.isfinite(here.rise)]
    if len(here) < 2:
        return Peaks(here.positions, here.log_density(1.0), np.ones(0), path.evaluations)
    scale = tame(here.positions).std(axis=0).clip(min=1e-140)
    # The first step is short: it only measures the curvature, and must not leave a small basin.
    reach = 0.01 / np.linalg.norm(here.gradient * scale, axis=1).clip(min=1e-300)
    stride = np.ones(len(here))
    history: list[tuple[NDArray, ...]] = []
    for step in range(60):
        slope = here.gradient * scale
        move = stride[:, None] * _direction(slope, history, reach)
        move *= np.minimum(1, 3 * np.sqrt(len(scale)) / np.linalg.norm(move, axis=1))[:, None]
        there = path.evaluate(here.positions + np.nan_to_num(move) * scale, 1.0)
        change = slope - there.gradient * scale
        curvature, gain = _dot(move, change), there.log_density(1.0) - here.log_density(1.0)
        concave = (gain > 0) & (curvature > 0)
        history = [*history[1 - MEMORY :], (move, change, np.where(concave, 1 / curvature, 0.0))]
        reach = np.where(
            concave, curvature / _dot(change, change), reach * np.where(gain > 0, 8, 1)
        )
        stride = np.where(gain > 0, np.minimum(1, 4 * stride), stride / 5)
        here = here.where(gain > 0, there)
        if step % 2 and len(here) > finalists:
            kept = np.argsort(-here.log_density(1.0))[: max(finalists, len(here) // 4)]
            here, reach, stride = here[kept], reach[kept], stride[kept]
            history = [tuple(each[kept] for each in entry) for entry in history]
        elif step > 5 and np.mean(np.abs(gain) < 1e-2) > 0.9:
            break
    best = here[np.argsort(-here.log_density(1.0))[:finalists]]
    return Peaks(best.positions, best.log_density(1.0), scale, path.evaluations)


def _dot(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", left, right)


def _direction(slope: NDArray, history: list[tuple[NDArray, ...]], reach: NDArray) -> NDArray:
    """The two-loop recursion of L-BFGS, for ascent."""
    direction, alphas = slope, []
    for move, change, inverse in reversed(history):
        alphas.append(inverse * _dot(move, direction))
        direction = direction - alphas[-1][:, None] * change
    direction = reach[:, None] * direction
    for (move, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - inverse * _dot(change, direction))[:, None] * move
    return np.nan_to_num(direction)


def cover(
    path: Path, reference: Reference, log_z: float, peaks: Peaks
) -> tuple[Reference, float, float]:
    """Add a component at each peak that the reference misses.

    ``log_z`` is the log of the mass that the reference covers. Returns the new reference, that
    figure for it, and the share of the mass that is new.
    """
    before = log_z
    for position, height in zip(peaks.positions, peaks.heights, strict=True):
        if height - reference.log_density(position[None])[0] < log_z + UNDERWEIGHT:
            continue
        if (peak := _laplace(path, position, peaks.scale)) is None:
            continue
        log_mass = (
            height + np.log(np.diag(peak.factor)).sum() + len(position) / 2 * np.log(2 * np.pi)
        )
        if log_mass - log_z > NEGLIGIBLE:
            log_z = float(np.logaddexp(log_z, log_mass))
            # Laplace's mass is a guess, so neither side may starve the other.
            reference = reference.blend(
                (peak,), float(np.clip(np.exp(log_mass - log_z), 0.005, 0.9))
            )
    return reference, log_z, float(-np.expm1(before - log_z))


def _laplace(path: Path, position: NDArray, scale: NDArray) -> Component | None:
    """The Gaussian with the peak's curvature, unless the climb had not reached a peak."""
    width = 1e-5 * scale
    for _ in range(2):
        nudges = np.vstack([np.diag(width), -np.diag(width)])
        above, below = np.split(np.asarray(path.evaluate(position + nudges, 1.0).gradient), 2)
        precision = (below - above) * width / 2
        if not np.all(np.diag(precision) > 0):
            return None
        unit, width = width, 0.1 * width / np.sqrt(np.diag(precision))
    values, vectors = np.linalg.eigh((precision + precision.T) / 2)
    if not values.min() > 0:
        return None
    covariance = (vectors / values) @ vectors.T * unit * unit[:, None]
    slope = (above + below).mean(axis=0) / 2
    if not slope @ covariance @ slope < 1 + len(position):
        return None
    return Component(
        1.0, position + covariance @ slope, cholesky(covariance), np.empty((0, 0)), 10.0
    )
