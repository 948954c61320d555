"""Measure the mass that a run missed, in three ways.

The exploration's draws come from the posterior. If some of them would outweigh every particle that
the run drew, they lie where it did not reach, and their share estimates the mass there.

The tip of a funnel has almost no mass under the reference, so it gains its weight only in the last
sliver of the temperature. The few moves made there do not reach it, and the replicates agree on an
evidence that is too low. Long chains at β = 1 do reach it. If the run missed nothing, they are
stationary, and spend as much time at high ratios of posterior to reference as its particles do.

With more coefficients than rows, a noise scale can shrink to nothing while the posterior narrows to
the exact fits. Neither particles nor Markov chains get far into that funnel. So the scale is held
at each depth, a Gaussian is fitted to the other columns, and importance weights give the scale's
marginal density there. A poor Gaussian makes that too low, and so raises no false alarm.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.importance import log_sum_exp, normalise
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.measuring import Pool
from pymc_lupi.smc.moves import initial_state, run_chains
from pymc_lupi.smc.newton import LOG_2PI, Frames, newton_step
from pymc_lupi.smc.planning import unreached_share
from pymc_lupi.smc.reference import winsorise


@dataclass(frozen=True)
class Drift:
    """Where chains ended, as natural positions, and a share of the posterior."""

    positions: NDArray
    share: float
    evaluations: int = 0


def check(job: Job, pool: Pool, explored: NDArray) -> tuple[Pool, NDArray]:
    """The pool with the shares that it missed, and posterior draws that include those."""
    bridge, space, rng = pool.sampler.bridge, job.target.space, job.rng
    known = bridge.target.from_natural(explored[:: 1 + len(explored) // 512])
    largest = pool.column("log_ratio").max()
    pool = replace(pool, unreached=unreached_share(bridge, known, largest, rng))
    strained = pool.tempered or pool.ess < settings.WATCHED_ESS * len(pool.log_weights)
    # These checks take tens of thousands of evaluations, as exploring does.
    unaffordable = job.target.cost > settings.MOST_CHECKED_COST and not pool.tempered
    if job.effort.draws_only or unaffordable or not np.isfinite(pool.log_z.value):
        return pool, explored
    missed = 0.0
    if space.sharpening.size and (strained or space.rows < space.dim):
        draws = bridge.target.from_natural(pool.draws(4096, rng))
        missed = missed_in_funnels(bridge, draws, pool.log_z.value, rng)
    has_funnel = space.effects or (space.bounded and space.dim >= settings.FUNNEL_COLUMNS)
    if pool.tempered or (strained and has_funnel):
        drift = measure_drift(job, pool, explored)
        missed, explored = max(missed, drift.share), drift.positions
    return replace(pool, drift=missed), explored


def measure_drift(job: Job, pool: Pool, explored: NDArray) -> Drift:
    """The share that the pool missed, by chains from its own draws and from ``explored`` ones."""
    log_ratio, weights = pool.column("log_ratio"), normalise(pool.log_weights)
    cut = np.quantile(log_ratio, 1 - settings.DRIFT_TAIL, weights=weights, method="inverted_cdf")
    expected = weights[log_ratio > cut].sum()
    count, budget = (
        int(settings.DRIFT_CHAINS.at(job.target.cost)),
        max(job.left / 8, job.budget / 32),
    )
    found = []
    for starts in (pool.draws(count, job.rng), job.rng.permutation(explored)[:count]):
        task = partial(_follow, pool.sampler.bridge, starts, cut, budget)
        found += job.run_tasks(task, 1, "Checking")
    missed = (max(each.share for each in found) - expected) / (1 - expected)
    return Drift(np.concatenate([each.positions for each in found]), max(float(missed), 0.0))


@np.errstate(all="ignore")
def _follow(
    bridge: Bridge, starts: NDArray, cut: float, budget: float, seed: np.random.SeedSequence
) -> Drift:
    """The share of the chains' second halves that lies above the cut."""
    rng, bridge = np.random.default_rng(seed), bridge.with_own_tally()
    particles = bridge.evaluate(bridge.target.from_natural(starts)).without_impossible()
    if len(particles) < settings.FEWEST_DRAWS:
        return Drift(starts, 0.0, bridge.evaluations)
    chains = run_chains(initial_state(bridge, particles, 1.0), rng, settings.DRIFT_WARM_UP)
    shares, kept = list[float](), []
    for state in islice(chains, settings.DRIFT_SWEEPS):
        if len(shares) % (settings.DRIFT_SWEEPS // 6) == 0:
            kept.append(state.particles.positions)
        shares.append(np.mean(state.particles.log_ratio > cut))
        share = float(np.mean(shares[len(shares) // 2 :]))
        still = len(shares) == settings.DRIFT_GLANCE and share < settings.STILL_TAIL
        if still or bridge.evaluations >= budget:
            break
    natural, _ = bridge.target.to_natural(np.concatenate([*kept[-2:], state.particles.positions]))
    return Drift(natural, share, bridge.evaluations)


def missed_in_funnels(
    bridge: Bridge, draws: NDArray, log_z: float, rng: np.random.Generator
) -> float:
    """The share of the posterior that lies further along some scale than a run's draws say."""
    space, missed = bridge.target.space, 0.0
    size = space.continuous.size
    if not (1 < size <= settings.MOST_DENSE_COLUMNS and bridge.target.differentiable):
        return 0.0
    limit = 1.25 * bridge.evaluations  # A small part of what the run took, but one scale at least.
    scales = int(np.clip(settings.DENSE_WORK / size**3, 1, settings.MOST_FUNNELS))
    # These are less than the draws' widths, which include the distances between modes.
    narrow = winsorise(draws).std(axis=0) / 3
    for column in space.sharpening[:scales]:
        if bridge.evaluations > limit:
            break
        half = np.linalg.qr(rng.standard_normal((max(2 * size - 2, 96), size - 1)))[0]
        noise = np.sqrt(len(half)) * np.vstack([half, -half])
        # Start from one draw and not from their mean, which may lie between modes.
        middle = draws[np.argsort(draws[:, column])[len(draws) // 2]]
        start = Frames.holding(space, column[None], middle[None], narrow)
        start = _fit_gaussian(bridge, start, noise, settings.FIRST_FUNNEL_UPDATES)
        for sign in (-1, 1):
            stride = sign * settings.FUNNEL_STRIDE * (np.arange(space.dim) == column)
            log_marginals = _log_marginals(bridge, start, stride, noise, log_z, rng)
            missed += _excess(sign * (draws[:, column] - middle[column]), log_marginals)
    return missed / (1 + missed)


def _fit_gaussian(bridge: Bridge, frame: Frames, noise: NDArray, updates: int) -> Frames:
    """Newton's method on derivatives averaged over the frame's Gaussian, which suits a kink."""
    for _ in range(updates):
        _, slopes, curvature = frame.differences(bridge, noise)
        axes, step, _ = newton_step(frame.axes, slopes.mean(axis=1), curvature, 0.5)
        mean = Frames(frame.positions, axes).around(bridge.target.space, step)
        frame = Frames(mean[0], axes)
    return frame


def _log_marginals(
    bridge: Bridge,
    frame: Frames,
    stride: NDArray,
    noise: NDArray,
    log_z: float,
    rng: np.random.Generator,
) -> NDArray:
    """The held column's log marginal density at the start, and after each stride."""
    found = np.full(settings.FUNNEL_STEPS + 1, -1e4)
    for step in range(len(found)):
        if step:
            frame = Frames(frame.positions + stride, frame.axes)
            frame = _fit_gaussian(bridge, frame, noise, settings.FUNNEL_UPDATES)
        offsets = rng.standard_normal((settings.FUNNEL_DRAWS, noise.shape[1]))
        log_weights = bridge.height(frame.around(bridge.target.space, offsets)[0])
        log_weights += (np.square(offsets) + LOG_2PI).sum(axis=1) / 2 + frame.log_volume
        log_mass = log_sum_exp(log_weights) - np.log(len(offsets))
        found[step] = np.fmin(np.fmax(log_mass - log_z, -1e4), 50)
        if found[step] < settings.NEGLIGIBLE_LOG_DENSITY:
            break
    return found


def _excess(offsets: NDArray, log_marginals: NDArray) -> float:
    """The mass in the upper tail beyond the draws' own, as a ratio to theirs in all."""
    tails = np.array(settings.FUNNEL_TAILS)
    depths = settings.FUNNEL_STRIDE * np.arange(len(log_marginals))
    grid, step = np.linspace(0, depths[-1], 2000, retstep=True)
    density = np.exp(np.interp(grid, depths, log_marginals))
    beyond = (grid - step > np.quantile(offsets, 1 - tails)[:, None]) @ density * step
    return float((beyond - tails).max(initial=0))
