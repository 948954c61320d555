"""Choose which variables are latent, and find the structure of their conditional precision.

The target's hints name the variables that look like random effects. Long vectors join them until
the remaining hyperparameters are few. Each such split is probed at one ordinary position, to see
which latent variables interact. A wrong choice costs time, and never biases the evidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.latent.conditional import Split, with_template
from pymc_lupi.smc.latent.sparsity import Layout, Probe, find_pattern, lay_out
from pymc_lupi.smc.target import Space, around_initial, is_smooth

_NOISE = 1e-11
"""A change below this share of a variable's largest gradient is rounding."""


@dataclass(frozen=True)
class Structure:
    """A split, its precision's layout, and ordinary values of both parts."""

    split: Split
    layout: Layout
    hyper: NDArray
    start: NDArray

    @property
    def sparse(self) -> bool:
        """Whether a precision takes far fewer gradients than there are latent variables."""
        return 3 * self.layout.probes <= self.layout.size

    @property
    def work(self) -> float:
        """That of one step of Newton's method, in array elements."""
        return (self.layout.probes + 2) * self.split.cost + self.layout.work

    @property
    def gaussian(self) -> bool:
        """Whether the latent variables are exactly Gaussian given the rest."""
        return self.layout.constant

    @property
    def promising(self) -> bool:
        """Whether to try it before the general route, which does well on a small dense block.

        It does not if that has many scales, or is large or underdetermined.
        """
        size, rows = self.layout.size, self.split.bridge.target.space.rows
        if self.sparse or (self.split.hyper.size > settings.MANY_SCALES and self.has_effects):
            return True
        return (size > settings.LARGE_DENSE_BLOCK or rows < 2 * size) and self.gaussian

    @property
    def has_effects(self) -> bool:
        """Whether some latent variable's prior depends on the hyperparameters."""
        effects = self.split.bridge.target.space.effects
        return any(each.flat[0] in self.split.latent for each in effects)

    def batches(self, count: int, copies: int = 0) -> list[slice]:
        """Slices of so many hyperparameters, each with ``copies`` of its latent variables."""
        cells = max(self.layout.probes, copies, 1) * self.layout.size + self.layout.cells
        size = max(1, int(settings.LATENT_CELLS // cells))
        return [slice(at, at + size) for at in range(0, count, size)]

    def with_own_tally(self) -> "Structure":
        """The structure for a task."""
        return replace(self, split=replace(self.split, bridge=self.split.bridge.with_own_tally()))


def structures(bridge: Bridge, rng: np.random.Generator) -> Iterator[Structure]:
    """The splits that are worth a trial, the most promising first."""
    choices = _choices(bridge.target.space)
    if not (choices and is_smooth(bridge.target)):
        return
    point = _ordinary_point(bridge, rng)
    if point is None:
        return
    # A few columns that spoil a Gaussian block are better off among the hyperparameters.
    splits = [Split(bridge, np.concatenate([x.ravel() for x in each])) for each in choices[:2]]
    if 0 < splits[0].latent.size - splits[-1].latent.size <= settings.FEW_SPOILERS:
        first, second = (_is_linear(each, *each.part(point), rng) for each in splits)
        if second and not first:
            choices[:2] = choices[1::-1]
    for arrays in choices:
        found = _structure(bridge, arrays, point, rng)
        if found is None:
            continue
        if found.sparse or not (found.promising and found.gaussian):
            yield found
            continue
        # A dense block gains little by leaving out an intercept, whose own funnel is hard to fit.
        for columns in bridge.target.space.vectors[: settings.MOST_ABSORBED]:
            if columns.flat[0] not in found.split.latent:
                larger = _structure(bridge, [*arrays, columns], point, rng)
                if larger and larger.gaussian:
                    found, arrays = larger, [*arrays, columns]
        yield found


def _structure(
    bridge: Bridge, arrays: list[NDArray], point: NDArray, rng: np.random.Generator
) -> Structure | None:
    split = Split(bridge, np.concatenate([each.ravel() for each in arrays]))
    ordinary, point = point, _liveliest(split, point)
    for columns in arrays:
        penalty = _total_penalty(bridge, columns, point)
        if penalty:
            split = replace(split, totals=(*split.totals, (columns, penalty)))
        else:
            split = replace(split, sums=(*split.sums, *_sums(bridge, columns, point, rng)))
    size = split.latent.size
    pattern = (
        sparse.csr_array(np.ones((size, size), bool))
        if size <= settings.MOST_PROBES and _reach_grows(split, arrays, point, ordinary)
        else find_pattern(_probe(split, arrays, point, rng), size)
    )
    layout = None if pattern is None else lay_out(pattern)
    if layout is None:
        return None
    split = replace(split, latent=split.latent[layout.order])
    hyper, latent = split.part(point)
    layout = replace(layout, constant=_is_linear(split, hyper, latent, rng))
    # A held factorisation mixes the variables, which no template follows.
    unheld = split.cost == bridge.target.cost
    if unheld and layout.probes > settings.WORTH_A_TEMPLATE.at(split.cost):
        layout = with_template(split, layout, hyper, latent, rng)
    hyper, latent = split.part(ordinary)
    return (
        Structure(split, layout, hyper[0], latent[0])
        if layout.probes <= settings.MOST_PROBES
        else None
    )


def _choices(space: Space) -> list[list[NDArray]]:
    """Random effects, and what else must be latent for the rest to be few; then the large ones."""
    arrays = [each for each in space.effects if each.size >= settings.SMALLEST_EFFECT]
    for columns in sorted(space.vectors, key=np.size, reverse=True):
        left = space.dim - sum(map(np.size, arrays))
        # Coefficients that can fit the rows exactly make a funnel with the noise's scale.
        noisy = space.sharpening.size and columns.flat[0] not in space.sharpening
        exact = noisy and space.rows < left < 4 * columns.size
        most = (
            settings.FEW_HYPERPARAMETERS
            if 2 * columns.size > left
            else settings.MANY_HYPERPARAMETERS
        )
        if exact or (left > most and 4 * columns.size > settings.FEW_HYPERPARAMETERS):
            arrays.append(columns)
    largest = max(arrays, key=np.size, default=np.empty(0))
    large = [each for each in arrays if 8 * each.size > largest.size]
    choices = list({len(each): each for each in (arrays, large, [largest])}.values())
    sizes = [sum(map(np.size, each)) for each in choices]
    least = max(settings.FEWEST_LATENT, space.dim - settings.MOST_HYPERPARAMETERS)
    return [each for each, size in zip(choices, sizes, strict=True) if size >= least]


def _ordinary_point(bridge: Bridge, rng: np.random.Generator) -> NDArray | None:
    """A position at which no term vanishes or saturates. A vague prior's middle may not do."""
    drawn = np.nan_to_num(bridge.target.draw(32, rng)).clip(-1e100, 1e100)
    low, middle, high = np.quantile(drawn, [0.25, 0.5, 0.75], axis=0)
    noise = 0.1 * np.where(high > low, np.fmin(high - low, 1), 1) * rng.standard_normal(len(middle))
    middle = np.where(np.abs(middle) < (high - low) / 2, 0, middle)
    points = bridge.evaluate(np.stack([middle, middle.clip(-1, 1), 0 * middle]) + noise)
    if not points.possible.any():
        points = bridge.evaluate(around_initial(bridge.target, 4, rng))
    if not points.possible.any():
        return None
    return points.positions[[points.log_density(1.0).argmax()]]


def _shifted(split: Split, point: NDArray) -> NDArray:
    """The point, and copies of it with much smaller and much larger hyperparameters."""
    points = point.repeat(5, axis=0)
    points[:, split.hyper] += np.array([0, -1.5, 1.5, -3, 3])[:, None]
    return points


def _liveliest(split: Split, point: NDArray) -> NDArray:
    """The point, with its hyperparameters moved if the likelihood then reads more variables.

    A long length scale silences most basis functions, which would then seem not to interact.
    """
    points = _shifted(split, point)
    whole, prior = (split.evaluate(*split.part(points), beta) for beta in (1.0, 0.0))
    heard = np.abs(whole.gradient - prior.gradient) > 1e-3 * np.abs(prior.gradient)
    return points[[np.argmax(heard.sum(axis=1) * np.isfinite(whole.height))]]


def _reach_grows(split: Split, arrays: list[NDArray], probed: NDArray, ordinary: NDArray) -> bool:
    """Whether variables have far more neighbours at other hyperparameters than where we probed.

    A Gaussian process looks like a band under a short length scale, which its posterior may leave.
    """
    moved = np.isin(split.latent, [each.flat[each.size // 2] for each in arrays])[None]
    own, *others = (
        _probe(split, arrays, point[None], np.random.default_rng(0))(moved).sum()
        for point in np.vstack([probed, _shifted(split, ordinary)])
    )
    return bool(max(others) > 2 * own)


def _is_linear(split: Split, hyper: NDArray, latent: NDArray, rng: np.random.Generator) -> bool:
    """Whether the gradient is linear in the latent variables."""
    points = latent + np.outer([-1, 0, 1], rng.standard_normal(latent.size))
    found = split.evaluate(hyper.repeat(3, axis=0), points)
    bend = np.abs(np.diff(found.gradient, 2, axis=0)).max()
    return bool(np.isfinite(found.height).all() and bend < 1e-10 * np.abs(found.gradient).max())


def _total_penalty(bridge: Bridge, columns: NDArray, point: NDArray) -> float:
    """The precision that the prior gives this variable's sum, if that is the same everywhere."""
    if columns.size <= settings.WIDE_BAND:
        return 0.0
    points = np.vstack([point, point, point + 0.1, point + 0.1])
    points[1::2, columns.flat[0]] += 1
    gradients = np.asarray(bridge.evaluate(points, 0.0).gradient)[:, columns.ravel()]
    responses = gradients[::2] - gradients[1::2]
    usual = np.median(responses)
    return float(usual) if np.mean(np.abs(responses - usual) < 1e-8 * usual) > 0.75 else 0.0


def _sums(
    bridge: Bridge, columns: NDArray, point: NDArray, rng: np.random.Generator
) -> tuple[tuple[NDArray, int], ...]:
    """The running sums, if any, in which this variable's entries have the fewest neighbours."""
    moved = np.arange(columns.size) == rng.integers(columns.size, size=(3, 1))
    axes = [axis for axis, length in enumerate(columns.shape) if length > 8]
    options = [()] + [x for order in (1, 2) for x in combinations_with_replacement(axes, order)]
    fewest, best = np.inf, Split(bridge, columns).sums
    for option in options:
        split = Split(bridge, columns.ravel(), tuple((columns, axis) for axis in option))
        count = _probe(split, [columns], point, rng)(moved).sum()
        if count < 0.6 * fewest:
            fewest, best = count, split.sums
        if fewest <= 5 * len(moved):
            break
    return best


def _probe(split: Split, arrays: list[NDArray], point: NDArray, rng: np.random.Generator) -> Probe:
    hyper, latent = split.part(point)
    nudge = 0.03 * rng.uniform(0.3, 1, latent.size)
    before, sizes = split.evaluate(hyper, latent).gradient, [each.size for each in arrays]

    def probe(moved: NDArray) -> NDArray:
        after = split.evaluate(hyper.repeat(len(moved), axis=0), latent + moved * nudge).gradient
        change = before - after - split.penalty_response(moved * nudge)
        largest = np.maximum.reduceat(np.abs(after) + np.abs(before), np.cumsum(sizes) - sizes, 1)
        return np.abs(change) > _NOISE * largest.repeat(sizes, axis=1)

    return probe
