"""Look for modes that tempering passed by, by climbing from many prior draws.

Tempering loses a narrow mode without a sign, and more particles do not help. Climbing finds it
if one start lands in its basin. Nothing can promise that.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.covariance import cholesky, winsorise
from pymc_lupi.sampler.reference import Component, Reference
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Target


@dataclass(frozen=True)
class Peaks:
    """Where the best climbs ended, highest first."""

    positions: NDArray
    heights: NDArray
    scale: NDArray
    evaluations: int


@np.errstate(all="ignore")
def climb(
    target: Target,
    finalists: int,
    seed: np.random.SeedSequence,
    starts: NDArray | None = None,
    scale: NDArray | None = None,
) -> Peaks:
    """L-BFGS on all starts at once, keeping the best quarter every other step.

    By default the starts are prior draws, and each column is scaled by their spread.
    """
    rng, bridge = np.random.default_rng(seed), Bridge(target, None)
    cost = target.cost + 10 * target.space.dim
    count = int(min(SETTINGS.climbs.at(cost), SETTINGS.costly_climbs.at(cost)))
    if starts is None:
        starts = target.from_natural(target.draw(max(count, 2 * finalists), rng))
    here = bridge.evaluate(starts[np.isfinite(starts).all(axis=1)], 1.0).without_impossible()
    if len(here) < 2:
        return Peaks(here.positions, here.log_density(1.0), np.ones(0), bridge.evaluations)
    if scale is None:
        scale = winsorise(here.positions).std(axis=0).clip(min=1e-140)
    # The first step is short: it only measures the curvature, and must not leave a small basin.
    gamma = 0.01 / np.linalg.norm(here.gradient * scale, axis=1).clip(min=1e-300)
    stride = np.ones(len(here))
    history: list[tuple[NDArray, ...]] = []
    for step in range(SETTINGS.climb_steps):
        slope = here.gradient * scale
        move = stride[:, None] * _direction(slope, history, gamma)
        move *= np.minimum(1, 3 * np.sqrt(len(scale)) / np.linalg.norm(move, axis=1))[:, None]
        there = bridge.evaluate(here.positions + np.nan_to_num(move) * scale, 1.0)
        change = slope - there.gradient * scale
        curvature, gain = _dot(move, change), there.log_density(1.0) - here.log_density(1.0)
        concave = (gain > 0) & (curvature > 0)
        inverse, growth = np.where(concave, 1 / curvature, 0.0), np.where(gain > 0, 8, 1)
        history = [*history[1 - SETTINGS.lbfgs_memory :], (move, change, inverse)]
        gamma = np.where(concave, curvature / _dot(change, change), gamma * growth)
        stride = np.where(gain > 0, np.minimum(1, 4 * stride), stride / 5)
        here = here.where(gain > 0, there)
        if step % 2 and len(here) > finalists:
            kept = np.argsort(-here.log_density(1.0))[: max(finalists, len(here) // 4)]
            here, gamma, stride = here[kept], gamma[kept], stride[kept]
            history = [tuple(each[kept] for each in entry) for entry in history]
        elif step > 5 and np.mean(np.abs(gain) < 1e-2) > 0.9:
            break
    best = here[np.argsort(-here.log_density(1.0))[:finalists]]
    return Peaks(best.positions, best.log_density(1.0), scale, bridge.evaluations)


def _dot(left: NDArray, right: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", left, right)


def _direction(slope: NDArray, history: list[tuple[NDArray, ...]], gamma: NDArray) -> NDArray:
    """The two-loop recursion of L-BFGS, for ascent."""
    direction, alphas = slope, []
    for move, change, inverse in reversed(history):
        alphas.append(inverse * _dot(move, direction))
        direction = direction - alphas[-1][:, None] * change
    direction = gamma[:, None] * direction
    for (move, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - inverse * _dot(change, direction))[:, None] * move
    return np.nan_to_num(direction)


def cover(
    bridge: Bridge[Reference], log_z: float, peaks: Peaks, rng: np.random.Generator
) -> tuple[Bridge, float]:
    """Add a component at each peak that the reference misses, and its mass to ``log_z``."""
    reference = bridge.reference
    for position, height in zip(peaks.positions, peaks.heights, strict=True):
        if height - reference.log_density(position[None])[0] < log_z + SETTINGS.missed_peak:
            continue
        if (peak := laplace(bridge, position, peaks.scale)) is None:
            continue
        log_volume = np.log(np.diag(peak.factor)).sum()
        log_mass = height + log_volume + len(position) / 2 * np.log(2 * np.pi)
        if log_mass - log_z > np.log(SETTINGS.negligible_mode):
            # Hard constraints may cut off most of the Gaussian.
            around = peak.mean + rng.standard_normal((32, len(position))) @ peak.factor.T
            log_mass += np.log(bridge.evaluate(around).possible.mean())
        if log_mass - log_z > np.log(SETTINGS.negligible_mode):
            log_z = float(np.logaddexp(log_z, log_mass))
            # Laplace's mass is a guess, so neither side may starve the other.
            share = float(np.clip(np.exp(log_mass - log_z), 0.005, 0.9))
            reference = reference.blend((peak,), share)
    return bridge.starting_at(reference), log_z


def laplace(bridge: Bridge, position: NDArray, scale: NDArray) -> Component | None:
    """The Gaussian with the peak's curvature, unless the climb had not reached a peak."""
    width = 1e-5 * scale
    bridge.count_factorisations(2)
    for _ in range(2):
        nudges = np.vstack([np.diag(width), -np.diag(width)])
        above, below = np.split(np.asarray(bridge.evaluate(position + nudges, 1.0).gradient), 2)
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
    mean = position + covariance @ slope
    return Component(1.0, mean, cholesky(covariance), np.empty((0, 0)), df=10.0)
