"""Ask whether the posterior dies out, by following it far beyond the particles.

One column is moved along a ray: outwards by equal steps, outwards by growing steps, or in towards
zero. At each step the other columns climb to their peak, and Laplace's method integrates them out.
The integral is finite only if that mass falls. The density alone does not tell, since a funnel's
grows without limit too.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Batch, Bridge, recentre
from pymc_lupi.smc.job import Run
from pymc_lupi.smc.newton import Frames, newton_step, star
from pymc_lupi.smc.target import Target

RESOLUTION = 1e-14
"""A width below this share of a position is lost in rounding."""
_EVEN, _GROWING, _INWARD = range(3)
_KINDS = np.array([(_EVEN, -1), (_EVEN, 1), (_GROWING, -1), (_GROWING, 1), (_INWARD, 0)])


@dataclass
class _Rays(Batch):
    """One row for each ray. ``frames`` holds the peak and the widths of the other columns."""

    column: NDArray
    kind: NDArray
    sign: NDArray
    origin: NDArray
    frames: Frames
    mass: NDArray
    falls: NDArray
    """How far the mass fell at the last few steps; not finite if the climb had not settled."""
    likelihoods: NDArray


@np.errstate(all="ignore")
def diverging_column(
    target: Target, run: Run, columns: NDArray, rng: np.random.Generator, *, ties: bool = True
) -> int | None:
    """One of these columns along which the mass does not fall. The first are tried first."""
    size = target.space.continuous.size
    if not (columns.size and size <= settings.MOST_DENSE_COLUMNS and target.differentiable):
        return None
    counted = run.draws(1000, rng)
    draws = counted
    if np.exp(run.log_weights.max()) > 0.5:
        # An infinite evidence often leaves the weight on one particle, which has no spread.
        draws = run.positions[rng.choice(len(run.positions), 1000)]
    # A centred hierarchy's density has no peak: it grows without limit as its scale shrinks.
    target = recentre(Bridge(target, None), draws, 1.0, rng).target
    draws, counted = target.from_natural(draws), target.from_natural(counted)
    # A ray takes a few steps, and the search a small part of what the run did.
    budget = max(run.health.evaluations / 3, settings.RAY_WORK / target.cost)
    per_ray = 3 * settings.RAY_NEWTON_STEPS * (2 * size + 6)
    count = int(min(budget / per_ray, settings.DENSE_WORK / size**3, settings.MOST_RAYS))
    plan = np.array([(column, *kind) for column in columns for kind in _KINDS])
    plan = plan[: max(count, 2 * len(_KINDS))]
    found, funnels = _follow(target, draws, counted, _start(target, draws, plan, 0, rng))
    if found is not None or not (ties and len(funnels) and count):
        return found
    # A component that collapsed on a lone point may find ties if it starts from elsewhere.
    plan = np.resize(funnels, (count, 3))
    return _follow(target, draws, counted, _start(target, draws, plan, 1, rng))[0]


def _follow(
    target: Target, draws: NDArray, counted: NDArray, rays: _Rays
) -> tuple[int | None, NDArray]:
    """A column whose mass stays level, and the plans of the rays on which it fell only slowly.

    ``counted`` are the draws that have weight. Among those, the run has counted the mass.
    """
    bridge, spread = Bridge(target, None), _spread(draws)
    margin = np.ptp(counted, axis=0) / 4
    low, high = counted.min(axis=0) - margin, counted.max(axis=0) + margin
    last, funnels = np.full(len(rays.column), np.nan), np.empty((0, 3), int)
    for step in range(settings.MOST_RAY_STEPS):
        held, log_length = _place(rays, spread[rays.column], step)
        rays.frames.positions[np.arange(len(held)), rays.column] = held
        mass, settled = _integrate_others(bridge, rays.frames)
        fall = rays.mass - mass - log_length
        rays.mass = mass + log_length
        rays.falls = np.column_stack([rays.falls[:, 1:], np.where(settled, fall, np.inf)])
        beyond = (held < low[rays.column]) | (held > high[rays.column]) | (rays.kind == _INWARD)
        likelihood = bridge.evaluate(rays.frames.positions).log_likelihood
        rays.likelihoods = np.column_stack([rays.likelihoods[:, 1:], likelihood])
        rising = np.diff(rays.likelihoods) > settings.LEAST_RISE
        least = np.where(rising, settings.LEAST_FALL, settings.FLAT_FALL)
        # A run that is already near the limit of the arithmetic leaves room for few steps.
        level = np.sum(rays.falls < least, axis=1) > min(step, settings.RAY_WINDOW) / 2
        ended = _unresolved(target, rays.frames) | (beyond & (step >= settings.RAY_STEPS - 1))
        found = ended & level & beyond
        if found.any():
            return int(rays.column[found][0]), funnels
        collapsing = (fall > 100) & (fall > 5 * np.abs(last))
        recent = rays.falls[:, -2:]
        steep = (recent > 2 * settings.LEAST_FALL) & np.isfinite(recent)
        dying = (step >= settings.RAY_GRACE) & steep.all(axis=1)
        alive = np.isfinite(mass) & ~(ended | collapsing | dying)
        if step == settings.RAY_GRACE:
            felt = np.ptp(rays.likelihoods, axis=1) > settings.RAY_STRIDE
            slow = (rays.kind == _EVEN) & (fall < 3 * settings.RAY_STRIDE) & felt
            funnels = np.column_stack([rays.column, rays.kind, rays.sign])[slow]
        if not alive.any():
            break
        rays, last = rays[alive], fall[alive]
    return None, funnels


def _spread(draws: NDArray) -> NDArray:
    """Each column's standard deviation, which neither a heavy tail nor copied draws disturb."""
    widths = [np.ptp(np.quantile(np.unique(column), [0.16, 0.84])) for column in draws.T]
    # A run that collapsed on one point knows no width, and Newton's method will correct a guess.
    return np.where(np.greater(widths, 0), np.divide(widths, 2), 1)


def _unresolved(target: Target, frames: Frames) -> NDArray:
    """Whether the peak has become too narrow, in some direction, to follow any further."""
    scale = np.abs(frames.positions[:, target.space.continuous, None])
    return np.all(np.abs(frames.axes) <= RESOLUTION * scale, axis=1).any(axis=1)


def _start(
    target: Target,
    draws: NDArray,
    plan: NDArray,
    astray: float,
    rng: np.random.Generator,
) -> _Rays:
    """Rays from posterior draws; or, if ``astray``, from far around them and part of the way."""
    column, kind, sign = plan.T
    count, spread = len(plan), _spread(draws)
    positions, free = draws[rng.choice(len(draws), count)], target.space.continuous
    noise = rng.normal(size=(count, free.size)) * 10 ** rng.uniform(0, 1, (count, 1))
    positions[:, free] += astray * noise * spread[free]
    lead = rng.uniform(0, 2 * settings.RAY_STRIDE, count)
    origin = np.median(draws, axis=0)[column] + astray * sign * lead
    frames = Frames.holding(target.space, column, positions, spread)
    unknown = np.full((count, settings.RAY_WINDOW + 1), np.nan)
    return _Rays(column, kind, sign, origin, frames, unknown[:, 0], unknown[:, 1:], unknown)


def _place(rays: _Rays, spread: NDArray, step: int) -> tuple[NDArray, NDArray]:
    """The held column's value at this step, and the log length of ray that it stands for."""
    depth = settings.RAY_STRIDE * (step + 1)
    even = rays.origin + rays.sign * depth
    growing = rays.origin + rays.sign * spread * np.exp(depth)
    held = np.choose(rays.kind, [even, growing, rays.origin * np.exp(-depth)])
    return held, np.choose(rays.kind, [0.0, depth, -depth])


def _integrate_others(bridge: Bridge, frames: Frames) -> tuple[NDArray, NDArray]:
    """Move the frames to their peaks. Returns each log mass, and whether that has settled."""
    count, _, size = frames.axes.shape
    height, change = bridge.height(frames.positions), np.zeros(count)
    lengths = np.array(settings.RAY_STEP_LENGTHS)[:, None]
    for _ in range(settings.RAY_NEWTON_STEPS if size else 0):
        # Differences across one width suit a kink or a heavy tail as well as a parabola.
        _, slopes, curvature = frames.differences(bridge, star(size))
        frames.axes, step, values = newton_step(frames.axes, slopes[:, -1], curvature, 0.1)
        tries = frames.around(bridge.target.space, lengths * step[:, None])
        heights = bridge.height(np.concatenate(tries)).reshape(count, -1)
        reshaping = np.abs(np.log(np.abs(values).clip(min=0.1))).max(axis=1) / 2
        change = heights.max(axis=1) - height + reshaping
        frames.positions = tries[np.arange(count), heights.argmax(axis=1)]
        height = heights.max(axis=1)
        if not np.any(change > 0.01):
            break
    return height + frames.log_volume, change < 0.5
