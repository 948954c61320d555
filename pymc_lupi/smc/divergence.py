"""Ask whether the posterior dies out, by following it far beyond the particles.

One column is moved along a ray: outwards by equal steps, outwards by growing steps, or in towards
zero. At each step the other columns climb to their peak, and Laplace's method integrates them out.
The integral is finite only if that mass falls. The density alone does not tell, since a funnel's
grows without limit too.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.job import Run
from pymc_lupi.smc.target import Target

STRIDE = 1.5
STEPS = 14
"""Together they shrink a scale by 10⁹, which double precision still resolves."""
GRACE = 5
"""Steps for which the mass may fall, as it does until a component has let go of other points."""
WINDOW = 5
LEAST_FALL = 0.4
"""In nats per step. A funnel's mass usually falls by the whole stride."""
LEAST_RISE, FLAT = 0.5, 0.02
"""A polynomial tail falls slowly too, so the likelihood must rise, or the mass be quite flat."""
RESOLUTION = 1e-14
NEWTON_STEPS = 4
MOST_RAYS = 256
MOST_COLUMNS = 500
"""The search's time grows as the cube of the dimension, and its memory as the square."""
_LENGTHS = np.array([0, 1, 0.5, 0.15, 0.03])
_EVEN, _GROWING, _INWARD = range(3)
_KINDS = np.array([(_EVEN, -1), (_EVEN, 1), (_GROWING, -1), (_GROWING, 1), (_INWARD, 0)])


@dataclass
class _Rays:
    """One row for each ray. ``factor`` holds the widths of the columns that are not held."""

    column: NDArray
    kind: NDArray
    sign: NDArray
    origin: NDArray
    positions: NDArray
    factor: NDArray
    mass: NDArray
    falls: NDArray
    """Of the mass, at the last few steps. Not finite where the climb had not settled."""
    likelihoods: NDArray

    def __getitem__(self, kept: NDArray) -> "_Rays":
        return _Rays(*(getattr(self, each.name)[kept] for each in fields(self)))


@np.errstate(all="ignore")
def diverging_column(
    target: Target, run: Run, columns: NDArray, rng: np.random.Generator, *, ties: bool = True
) -> int | None:
    """One of these columns along which the mass does not fall. The first are tried first."""
    size = target.space.continuous.size
    if not (columns.size and size <= MOST_COLUMNS and target.differentiable):
        return None
    draws = run.positions[run.resample(1000, rng)]
    if np.exp(run.log_weights.max()) > 0.5:
        # An infinite evidence often leaves the weight on one particle, which has no spread.
        draws = run.positions[rng.choice(len(run.positions), 1000)]
    # A ray takes a few steps, and the search a small part of what the run did.
    budget = max(run.health.evaluations / 3, 3e7 / target.cost)
    count = int(min(budget / (3 * NEWTON_STEPS * (2 * size + 6)), 3e6 / size**3, MOST_RAYS))
    plan = np.array([(column, *kind) for column in columns for kind in _KINDS])
    plan = plan[: max(count, 2 * len(_KINDS))]
    found, funnels = _follow(target, draws, _start(target, draws, plan, 0, rng))
    if found is not None or not (ties and len(funnels) and count):
        return found
    # A component that collapsed on a lone point may find ties if it starts from elsewhere.
    plan = np.resize(funnels, (count, 3))
    return _follow(target, draws, _start(target, draws, plan, 1, rng))[0]


def _follow(target: Target, draws: NDArray, rays: _Rays) -> tuple[int | None, NDArray]:
    """A column whose mass stays level, and the plans of the rays on which it fell only slowly."""
    bridge, spread, margin = Bridge(target, None), _spread(draws), np.ptp(draws, axis=0) / 4
    low, high = draws.min(axis=0) - margin, draws.max(axis=0) + margin
    last, funnels = np.full(len(rays.column), np.nan), np.empty((0, 3), int)
    for step in range(STEPS):
        held, log_length = _place(rays, spread[rays.column], step)
        rays.positions[np.arange(len(held)), rays.column] = held
        mass, settled = _integrate_others(bridge, rays)
        fall, rays.mass = rays.mass - mass - log_length, mass + log_length
        rays.falls = np.column_stack([rays.falls[:, 1:], np.where(settled, fall, np.inf)])
        # Where there are particles, the run has counted the mass.
        beyond = (held < low[rays.column]) | (held > high[rays.column]) | (rays.kind == _INWARD)
        likelihood = bridge.evaluate(rays.positions).log_likelihood
        rays.likelihoods = np.column_stack([rays.likelihoods[:, 1:], likelihood])
        least = np.where(np.diff(rays.likelihoods) > LEAST_RISE, LEAST_FALL, FLAT)
        # A run that is already near the limit of the arithmetic leaves room for few steps.
        level = np.sum(rays.falls < least, axis=1) > min(step, WINDOW) / 2
        ended = _unresolved(target, rays) | (step == STEPS - 1)
        if (found := ended & level & beyond).any():
            return int(rays.column[found][0]), funnels
        collapsing = (fall > 100) & (fall > 5 * last) & (last > 0)
        recent = rays.falls[:, -2:]
        dying = (step >= GRACE) & np.all((recent > 2 * LEAST_FALL) & np.isfinite(recent), axis=1)
        alive = np.isfinite(mass) & ~(ended | collapsing | dying)
        if step == GRACE:
            felt = np.ptp(rays.likelihoods, axis=1) > STRIDE
            slow = (rays.kind == _EVEN) & (fall < 3 * STRIDE) & felt
            funnels = np.column_stack([rays.column, rays.kind, rays.sign])[slow]
        if not alive.any():
            break
        rays, last = rays[alive], fall[alive]
    return None, funnels


def _spread(draws: NDArray) -> NDArray:
    return np.subtract(*np.quantile(draws, [0.84, 0.16], axis=0)).clip(min=1e-100) / 2


def _unresolved(target: Target, rays: _Rays) -> NDArray:
    """Whether the peak has become too narrow, in some direction, to follow any further."""
    scale = np.abs(rays.positions[:, target.space.continuous, None])
    return np.all(np.abs(rays.factor) <= RESOLUTION * scale, axis=1).any(axis=1)


def _start(
    target: Target,
    draws: NDArray,
    plan: NDArray,
    astray: float,
    rng: np.random.Generator,
) -> _Rays:
    """Rays from posterior draws; or, if ``astray``, from far around them and part of the way."""
    (column, kind, sign), count, spread = plan.T, len(plan), _spread(draws)
    positions, free = draws[rng.choice(len(draws), count)], target.space.continuous
    noise = rng.normal(size=(count, free.size)) * 10 ** rng.uniform(0, 1, (count, 1))
    positions[:, free] += astray * noise * spread[free]
    origin = np.median(draws, axis=0)[column] + astray * sign * rng.uniform(0, 2 * STRIDE, count)
    others = np.array([np.delete(np.diag(spread[free]), free == each, axis=1) for each in column])
    unknown = np.full((count, WINDOW + 1), np.nan)
    return _Rays(
        column, kind, sign, origin, positions, others, unknown[:, 0], unknown[:, 1:], unknown
    )


def _place(rays: _Rays, spread: NDArray, step: int) -> tuple[NDArray, NDArray]:
    """The held column's value at this step, and the log length of ray that it stands for."""
    depth = STRIDE * (step + 1)
    even = rays.origin + rays.sign * depth
    growing = rays.origin + rays.sign * spread * np.exp(depth)
    held = np.choose(rays.kind, [even, growing, rays.origin * np.exp(-depth)])
    return held, np.choose(rays.kind, [0.0, depth, -depth])


def _integrate_others(bridge: Bridge, rays: _Rays) -> tuple[NDArray, NDArray]:
    """Move to the peak by Newton's method. Returns the log mass, and whether that has settled."""
    count, _, size = rays.factor.shape
    height = bridge.evaluate(rays.positions).log_density(1.0)
    change = np.zeros(count)
    for _ in range(NEWTON_STEPS if size else 0):
        # Differences across one width, which suit a kink or a heavy tail as well as a parabola.
        moves = np.concatenate([rays.factor.mT, -rays.factor.mT, 0 * rays.factor.mT[:, :1]], axis=1)
        around = _moved(bridge, rays.positions, moves).reshape(count * (2 * size + 1), -1)
        gradient = np.asarray(bridge.evaluate(around, 1.0).gradient).reshape(moves.shape)
        above, below, here = np.split(gradient @ rays.factor, [size, 2 * size], axis=1)
        curvature = np.nan_to_num(below - above + (below - above).mT).clip(-1e100, 1e100) / 4
        values, vectors = np.linalg.eigh(curvature)
        values = np.abs(values).clip(min=0.1)
        axes = rays.factor @ vectors
        newton = np.nan_to_num((here @ vectors / values[:, None]) @ axes.mT)
        tries = _moved(bridge, rays.positions, newton * _LENGTHS[:, None])
        heights = bridge.evaluate(np.concatenate(tries)).log_density(1.0).reshape(count, -1)
        change = heights.max(axis=1) - height + np.abs(np.log(values)).max(axis=1) / 2
        rays.positions = tries[np.arange(count), heights.argmax(axis=1)]
        rays.factor, height = axes / np.sqrt(values)[:, None], heights.max(axis=1)
        if not np.any(change > 0.01):
            break
    triangle = np.linalg.qr(np.nan_to_num(rays.factor), mode="r")
    return height + np.log(np.abs(triangle.diagonal(axis1=1, axis2=2))).sum(axis=1), change < 0.5


def _moved(bridge: Bridge, positions: NDArray, moves: NDArray) -> NDArray:
    """Each position after each of its moves in the continuous columns."""
    moved = positions[:, None].repeat(moves.shape[1], axis=1)
    moved[..., bridge.target.space.continuous] += moves
    return moved
