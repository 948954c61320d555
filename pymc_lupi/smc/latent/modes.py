"""The peaks of the hyperparameters' marginal density, and other modes of the latent variables.

Laplace's approximation integrates the latent variables out, which leaves a smooth surface in a few
hyperparameters (Rue, Martino and Chopin, 2009). Newton's method finds its peaks.

The latent route assumes that this surface falls away from its peaks, and that the latent variables
have one mode. ``newton.has_rising_tail`` and ``find_other_modes`` test those two assumptions.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pymc_lupi.smc import settings
from pymc_lupi.smc.latent.conditional import Gaussians, Split, approximate
from pymc_lupi.smc.latent.detection import Structure
from pymc_lupi.smc.latent.sparsity import Layout
from pymc_lupi.smc.newton import Peak, find_peak

_STEPS = 25 * np.sinh(np.arange(60) / 25)
"""The places of a scan, in widths: one at a time near the mode, and out to 130."""


@dataclass(frozen=True, eq=False)
class Anchor:
    """A peak, with the latent variables' law there and the change of their mode around it."""

    peak: Peak
    central: Gaussians
    drift: NDArray
    """For each hyperparameter, the derivative of the latent mode."""


class Marginal:
    """A ``newton.Surface``. Each search for the latent mode starts from the last one found."""

    def __init__(
        self, structure: Structure, central: Gaussians | None = None, limit: float = np.inf
    ) -> None:
        self.limit = limit  # The count of evaluations at which a climb is given up.
        self.structure = structure
        self.central = central
        self.failures = 0
        self.drift = np.zeros((structure.split.hyper.size, structure.layout.size))

    def heights(self, points: NDArray) -> NDArray:
        """Laplace's log marginal density."""
        return self._evaluate(points, tolerance=1e-2)[0]

    def far_heights(self, points: NDArray) -> NDArray:
        """The same, or NaN where the latent mode is not soon found."""
        batches = self.structure.batches(len(points))
        ends = (self.approximate(points[each], 1e-2, 8) for each in batches)
        return np.concatenate([np.where(x.settled, x.log_marginal, np.nan) for x in ends])

    def slope(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray]:
        """See ``Surface``. At the latent mode, the joint's gradient is that of the height."""
        central = self.approximate(point[None], tolerance=1e-7)
        if self._is_spent or not central.settled[0]:
            return -np.inf, 0 * point
        self.central = central
        (slope,) = self._slopes(central) * nudge
        if not self._traced:
            slope += self._evaluate(point + np.diag(nudge), 1e-7)[1] - central.log_volume
        return float(central.log_marginal[0]), slope

    def derivatives(self, point: NDArray, nudge: NDArray) -> tuple[float, NDArray, NDArray]:
        """See ``Surface``. Only the log volume may need a point for each pair that changes it."""
        self.central = central = self.approximate(point[None], tolerance=1e-7)
        height, moves = float(central.log_marginal[0]), np.diag(nudge)
        if not central.settled[0]:
            self.failures += 1
        if self._is_spent or self.failures > settings.LATENT_FAILURES:
            # As at a kink, where Newton's method never settles.
            height = -np.inf
        if not (np.isfinite(height) and point.size):
            return height, 0 * point, 0 * moves
        found = self._evaluate(point + np.vstack([moves, -moves]), 1e-7, slopes=True)
        values, volumes, modes, gradients = (np.split(each, 2) for each in found)
        self.drift = (modes[0] - modes[1]) / (2 * nudge[:, None])
        precision = (gradients[1] - gradients[0]) * nudge / 4
        precision += precision.T
        if self._traced:
            return height, (values[0] - values[1]) / 2, precision
        up, down = (each - central.log_volume for each in volumes)
        precision -= np.diag(up + down)
        bent = np.flatnonzero(
            np.abs(up + down) > settings.NOTABLE_BEND * np.abs(np.diag(precision))
        )
        if bent.size > 1:
            left, right = np.transpose(list(combinations(bent, 2)))
            both = self._evaluate(point + moves[left] + moves[right], 1e-7)[1] - central.log_volume
            precision[left, right] -= both - up[left] - up[right]
            precision[right, left] = precision[left, right]
        return height, (values[0] - values[1]) / 2, precision

    def approximate(self, points: NDArray, tolerance: float, steps: int = 40) -> Gaussians:
        """The latent variables' laws, for few enough points to hold at once."""
        split, layout, last = self.structure.split, self.structure.layout, self.central
        start, near = (last.mode, last.factors) if last else (self.structure.start, None)
        return approximate(split, layout, points, start, near, tolerance=tolerance, steps=steps)

    @property
    def _is_spent(self) -> bool:
        return self.structure.split.bridge.evaluations > self.limit

    @cached_property
    def _traced(self) -> bool:
        """Whether ``_slopes`` includes the log volume's, which is cheap if the groups are small."""
        split, ranks = self.structure.split, self.structure.layout.ranks
        tracing = (2 * ranks.max() + 4) * split.bridge.target.cost
        return bool(tracing < split.hyper.size * self.structure.work)

    def _slopes(self, laws: Gaussians) -> NDArray:
        """The joint density's gradient in the hyperparameters, and perhaps the log volume's.

        That is the change of half the curvature's trace in whitened coordinates, directly and
        through the mode. Groups do not interact, so one direction serves a variable of each.
        """
        split, ranks, step = self.structure.split, self.structure.layout.ranks, 0.01
        here = split.evaluate(laws.hyper, laws.mode, whole=True)
        if not self._traced:
            return here.hyper_gradient
        noise = step * (ranks == np.arange(ranks.max() + 1)[:, None])
        noise = np.tile(np.vstack([noise, -noise]), (len(laws), 1, 1))
        around = split.evaluate(*laws.at(noise), whole=True)

        def bend(outer: NDArray, central: NDArray) -> NDArray:
            changes = outer.reshape(*noise.shape[:2], -1) - central[:, None]
            return changes.sum(axis=1) / (2 * step**2)

        pull = laws.factors.whiten(bend(around.gradient, here.gradient)[:, None])
        pulled = split.evaluate(*laws.at(step**2 * pull), whole=True)
        through_mode = (pulled.hyper_gradient - here.hyper_gradient) / step**2
        return here.hyper_gradient + bend(around.hyper_gradient, here.hyper_gradient) + through_mode

    def _evaluate(
        self, points: NDArray, tolerance: float, *, slopes: bool = False
    ) -> list[NDArray]:
        parts = []
        for batch in self.structure.batches(len(points)):
            each = self.approximate(points[batch], tolerance, settings.LATENT_STEPS)
            parts.append([each.log_marginal, each.log_volume, each.mode])
            if slopes:
                parts[-1].append(self._slopes(each))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


def climb_from(
    structure: Structure, point: NDArray, known: list[Anchor], budget: float = np.inf
) -> Anchor | None:
    """The anchor above these hyperparameters, which may be a known one."""
    surface = Marginal(structure, limit=structure.split.bridge.evaluations + budget)
    peaks = [each.peak for each in known]
    peak = find_peak(
        surface,
        point,
        np.full(point.size, 0.1),
        peaks,
        costly=structure.work > settings.COSTLY_DRAW / 4,
    )
    for each in known:
        if each.peak is peak:
            return each
    if peak is None or not (surface.central and surface.central.settled[0]):
        return None
    if point.size and _is_artefact(surface, peak):
        return None
    return Anchor(peak, surface.central, surface.drift)


def _is_artefact(surface: Marginal, peak: Peak) -> bool:
    """Whether the surface around a peak is unlike its Gaussian.

    Deep in a funnel, rounding makes ripples on a slope. And where a latent variable's mode splits
    in two, its curvature vanishes, so Laplace's approximation has a needle.
    """
    axes = np.stack([peak.factor.T, -peak.factor.T])
    if surface.heights(peak.position + 2 * np.concatenate(axes)).max() > peak.height:
        return True
    return bool(surface.heights(peak.position + axes.mean(axis=1) / 3).max() < peak.height - 1)


@dataclass(frozen=True)
class Spikes:
    """Each latent variable's narrowest mode, where some are far narrower than their others."""

    position: NDArray
    width: NDArray

    def matches(self, other: "Spikes | None") -> bool:
        """Whether another search found the same ones."""
        return other is not None and bool(np.all(abs(other.position - self.position) < self.width))


@dataclass(frozen=True)
class OtherModes:
    """For each latent variable, its farthest other mode. Where it has none, that is ``main``."""

    split: Split
    main: NDArray
    other: NDArray
    share: NDArray
    """A guess at the other mode's part of the variable's mass."""
    spikes: Spikes | None
    owners: sparse.csr_array
    """For each group, the summands of the density that read it."""

    def __bool__(self) -> bool:
        return bool(self.share.sum() > settings.NOTABLE_OTHER_MODES)

    def missed_by(self, draws: NDArray) -> float:
        """The mass of the modes, ``main`` or other, that these posterior draws hardly visit."""
        latent = self.split.part(draws)[1]
        visits = np.mean(np.abs(latent - self.other) < np.abs(latent - self.main), axis=0)
        shares, visits = np.r_[self.share, 1 - self.share], np.r_[visits, 1 - visits]
        return float(-np.expm1(-np.sum((shares - visits)[visits < shares / 5])))


def find_other_modes(
    structure: Structure, central: Gaussians, starts: NDArray, rng: np.random.Generator
) -> OtherModes:
    """Scan each variable if they are independent, and climb from these latent values."""
    split, layout, main = structure.split, structure.layout, central.mode[0]
    other, share = main.copy(), np.zeros(len(main))
    narrowest, uneven = Spikes(main.copy(), central.width[0]), False
    owners = _owners(split, layout, central, rng)
    if not layout.band:
        distance, share[: len(layout.groups)] = _scan(structure, central, owners)
        other[: len(distance)] += distance * central.width[0, : len(distance)]
    for batch in structure.batches(len(starts)):
        hyper = central.hyper.repeat(len(starts[batch]), axis=0)
        ends = approximate(split, layout, hyper, starts[batch], None, tolerance=1e-4, steps=40)
        for end in (ends[at : at + 1] for at in np.flatnonzero(np.isfinite(ends.height))):
            apart = (np.abs(end.mode - main) > np.minimum(central.width, 3 * end.width))[0]
            if not apart.any():
                continue
            shares = _shares(structure, central, end, apart, owners)
            apart &= shares > settings.NOTABLE_VARIABLE_MODE
            widening = np.log(end.width / central.width)[0, apart]
            uneven |= bool(np.any(np.abs(widening) > np.log(settings.NARROWER_MODE)))
            narrower = apart & (end.width[0] < narrowest.width)
            narrowest.position[narrower] = end.mode[0, narrower]
            narrowest.width[narrower] = end.width[0, narrower]
            farther = apart & (np.abs(end.mode[0] - main) > 0.99 * np.abs(other - main))
            other[farther] = end.mode[0, farther]
            share[farther] = np.fmax(share, shares)[farther]
    return OtherModes(split, main, other, share, narrowest if uneven else None, owners)


def _owners(
    split: Split, layout: Layout, central: Gaussians, rng: np.random.Generator
) -> sparse.csr_array:
    """Move the groups whose number has each binary digit, and see which summands respond.

    If a summand responds to the other groups too, they cannot be told apart, and none owns any.
    """
    count = int(layout.groups.max()) + 1
    digits = 1 << np.arange(count.bit_length())
    moved = np.zeros((2 * len(digits) + 1, layout.size), bool)
    has_digit = (layout.groups + 1 & digits[:, None]) > 0
    moved[:-1, : len(layout.groups)] = np.vstack([has_digit, ~has_digit])
    terms = split.summands(*central.at((0.3 + moved * rng.uniform(0.5, 1, layout.size))[None]))
    own, other = np.split(np.abs(terms[:-1] - terms[-1]) > 1e-11 * (1 + np.abs(terms[-1])), 2)
    if np.any(own & other):
        own[:] = False
    owner = digits @ own
    owned = np.flatnonzero((owner > 0) & (owner <= count))
    return sparse.csr_array((np.ones(len(owned)), (owner[owned] - 1, owned)), (count, len(owner)))


def _shares(
    structure: Structure,
    central: Gaussians,
    end: Gaussians,
    apart: NDArray,
    owners: sparse.csr_array,
) -> NDArray:
    """For each variable, the part of its mass that lies where a climb ended, if that is a mode."""
    split, groups, shares = structure.split, structure.layout.groups, np.zeros(len(apart))
    if groups.max() == 0 or not owners.nnz or apart[len(groups) :].any():
        # A mode that differs in many places stands for as many modes that differ in one.
        gain = (end.log_marginal - central.log_marginal)[0] / apart.sum()
        return shares + end.settled * special.expit(gain)
    path = end.mode + np.array([0, 1, 0.1, 0.3, 0.5, 0.7, 0.9])[:, None] * (central.mode - end.mode)
    heights = split.by_group(owners, end.hyper.repeat(len(path), axis=0), path)
    widening = np.log(end.width / central.width)[0, : len(groups)]
    gain = heights[0] - heights[1] + np.bincount(groups, widening)
    slope = (split.evaluate(end.hyper, end.mode).gradient * end.width)[0, : len(groups)]
    # A climb that stalls on a flat slope has no valley between it and the main mode.
    level = (np.bincount(groups, slope**2) < 1e-3) & ~(heights[2:] >= heights[0]).all(axis=0)
    shares[: len(groups)] = (level * np.nan_to_num(special.expit(gain)))[groups]
    return shares


def _scan(
    structure: Structure, central: Gaussians, owners: sparse.csr_array
) -> tuple[NDArray, NDArray]:
    """For each variable, the mass beyond a valley, and how far off most of that lies."""
    split, layout = structure.split, structure.layout
    inner = np.arange(layout.size) < len(layout.groups)
    sides = []
    for sign in (-1, 1):
        noise = (sign * _STEPS[:, None] * inner)[None]
        points = (central.at(noise[:, each]) for each in structure.batches(len(_STEPS)))
        heights = np.concatenate([split.by_group(owners, *each) for each in points])
        heights = np.nan_to_num(heights - heights[0], nan=-np.inf).clip(max=50)
        rising = np.diff(heights, axis=0, prepend=np.inf) > 0
        masses = np.exp(heights) * np.gradient(_STEPS)[:, None] / np.sqrt(2 * np.pi)
        sides.append(masses * rising.cumsum(axis=0).astype(bool))
    masses, places = np.concatenate(sides), np.concatenate([-_STEPS, _STEPS])
    total = masses.sum(axis=0)
    notable = total > settings.NOTABLE_VARIABLE_MODE
    return places[masses.argmax(axis=0)] * notable, total / (1 + total) * notable
