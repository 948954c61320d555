"""κ_T, the KL divergence that a map loses, and the coordinates in which it is measured.

The posterior's conditional density is the joint density over its integral in v, which importance
sampling estimates at each draw of w. Counting the draw's own v among the proposals overstates the
log integral on average, and leaving it out understates it, so the two bracket κ_T.

References
----------
Poole et al. (2019), "On variational bounds of mutual information", for the two estimates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg, special, stats
from scipy.special import logsumexp

from pymc_lupi.results.comparison import Contraction, Kept
from pymc_lupi.results.record import Estimate

# A singular value, as a share of the largest: below the first it is rounding, above the second not.
_ROUNDING, _REAL = 1e-6, 1e-5


class Chart(Protocol):
    """A one-to-one change of coordinates."""

    @property
    def dropped(self) -> np.ndarray:
        """The columns of v."""

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The positions in these coordinates."""

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of ``points``, and the log of its Jacobian."""


@dataclass(frozen=True)
class Shear:
    """w = β + Mv, for a map that is constant along some directions. With M = 0, a projection."""

    dropped: np.ndarray
    slopes: np.ndarray
    """M, as (dropped columns, all columns), with zeros in the dropped ones."""

    @classmethod
    def projection(cls, dropped: np.ndarray) -> "Shear":
        """The positions' own coordinates."""
        return cls(dropped, np.zeros((dropped.sum(), len(dropped))))

    @classmethod
    def along(cls, null: np.ndarray, scale: np.ndarray, preference: np.ndarray) -> "Shear":
        """For a map that is constant along the rows of ``null``, which are in units of ``scale``.

        Any columns that those directions move can serve as v, and ``preference`` weights them.
        """
        dropped = np.zeros(len(scale), dtype=bool)
        if not len(null):
            return cls.projection(dropped)
        dropped[linalg.qr(null * preference, mode="r", pivoting=True)[1][: len(null)]] = True
        directions = np.linalg.solve(null[:, dropped], null) * scale / scale[dropped, None]
        return cls(dropped, np.where(dropped, 0.0, -directions))

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        return positions + self._shift(positions)

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Chart`."""
        return points - self._shift(points), np.zeros(len(points))

    def _shift(self, rows: np.ndarray) -> np.ndarray | float:
        return rows[:, self.dropped] @ self.slopes if self.slopes.any() else 0.0


@dataclass(frozen=True)
class WidenedShear:
    """A shear that also turns a noise scale σ into √(σ² + vᵀCv).

    For a given w, v lies in an ellipsoid. Measuring it in units of σ spreads that over all space.
    """

    shear: Shear
    log_sigma: int
    weights: np.ndarray
    """The columns that C is about, all of them dropped."""
    cov: np.ndarray

    @property
    def dropped(self) -> np.ndarray:
        """See :class:`Chart`."""
        return self.shear.dropped

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        points = self.shear.points(positions)
        points[:, self.weights] *= np.exp(-points[:, [self.log_sigma]])
        points[:, self.log_sigma] += self._log_widening(points)
        return points

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Chart`."""
        sheared = points.copy()
        sheared[:, self.log_sigma] -= self._log_widening(points)
        sheared[:, self.weights] *= np.exp(sheared[:, [self.log_sigma]])
        return self.shear.positions(sheared)[0], len(self.cov) * sheared[:, self.log_sigma]

    def _log_widening(self, points: np.ndarray) -> np.ndarray:
        ratios = points[:, self.weights]
        return np.log1p(((ratios @ self.cov) * ratios).sum(axis=1)) / 2


def null_space(matrix: np.ndarray) -> np.ndarray | None:
    """The directions that a matrix sends to zero, as rows; None if rounding leaves that unclear."""
    _, singular, directions = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    rank = int((singular > _ROUNDING * singular[0]).sum())
    return None if (singular[:rank] < _REAL * singular[0]).any() else directions[rank:]


def spread_of(positions: np.ndarray) -> np.ndarray:
    """A unit for each column."""
    spread = positions.std(axis=0)
    return np.where(spread > 0, spread, 1.0)


ERRORS = 3
"""How many Monte Carlo errors widen each end of a bracket."""
_WIDEST_ESTIMATE = 1.0
# Past the first number of kept columns, a run has too few draws for a regression on them all.
_MOST_KEPT, _CLOSEST = 1000, 30


@dataclass(frozen=True)
class Ends:
    """Estimates of κ_T from below and from above."""

    low: Estimate
    high: Estimate
    sure: bool = False
    """Whether ``low`` is below κ_T on average whatever the proposal, so a bound may use it."""
    approximate: bool = False
    keeps: Kept | None = None

    @property
    def middle(self) -> Estimate:
        """With the distance to the ends counted as error."""
        half = (self.high.value - self.low.value) / 2
        return Estimate(self.low.value + half, math.hypot(max(self.low.mcse, self.high.mcse), half))


@dataclass(frozen=True)
class ConditionalProposal:
    """A Student-t law for the dropped columns, centred on their regression on the kept ones."""

    dropped: np.ndarray
    given: np.ndarray
    """The kept columns that the regression reads."""
    centre: np.ndarray
    scale: np.ndarray
    slopes: np.ndarray
    residual: np.ndarray

    @classmethod
    def fit(
        cls, positions: np.ndarray, weights: np.ndarray, dropped: np.ndarray
    ) -> "ConditionalProposal":
        """Fit it to weighted draws, which must not be those that it is then used on."""
        centre = np.average(positions, axis=0, weights=weights)
        scale = np.sqrt(np.average((positions - centre) ** 2, axis=0, weights=weights))
        scale = np.where(scale > 0, scale, 1.0)
        standard = (positions - centre) / scale
        given = ~dropped
        if given.sum() > _MOST_KEPT:
            links = np.abs((standard[:, dropped].T * weights) @ standard).max(axis=0)
            given[np.argsort(np.where(dropped, -1, links))[:-_CLOSEST]] = False
        used = given | dropped
        standard, kept, own = standard[:, used], given[used], dropped[used]
        cov = (standard.T * weights) @ standard / weights.sum() + 1e-9 * np.eye(used.sum())
        slopes = np.linalg.solve(cov[np.ix_(kept, kept)], cov[np.ix_(kept, own)])
        residual = cov[np.ix_(own, own)] - cov[np.ix_(own, kept)] @ slopes
        return cls(dropped, given, centre, scale, slopes, np.linalg.cholesky(residual))

    @property
    def _noise(self) -> "stats.rv_continuous":
        size = len(self.residual)
        return stats.multivariate_t(np.zeros(size), df=10 + 3 * size)

    def _mean(self, positions: np.ndarray) -> np.ndarray:
        return self._standard(positions, self.given) @ self.slopes

    def _standard(self, positions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (positions[:, columns] - self.centre[columns]) / self.scale[columns]

    def redraw(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The positions with their dropped columns drawn afresh."""
        noise = self._noise.rvs(len(positions), random_state=rng).reshape(len(positions), -1)
        standard = self._mean(positions) + noise @ self.residual.T
        moved = positions.copy()
        moved[:, self.dropped] = self.centre[self.dropped] + self.scale[self.dropped] * standard
        return moved

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        """log q(v | w)."""
        standard = self._standard(positions, self.dropped)
        noise = np.linalg.solve(self.residual, (standard - self._mean(positions)).T).T
        volume = np.log(np.diag(self.residual) * self.scale[self.dropped]).sum()
        return np.reshape(self._noise.logpdf(noise), -1) - volume


def conditional_log_densities(
    log_joint: Callable[[np.ndarray], np.ndarray],
    positions: np.ndarray,
    proposal: ConditionalProposal,
    proposals: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Two estimates of log ρ(v | w) at each draw: on average too low, and too high."""
    joint = log_joint(positions)
    own = joint - proposal.log_density(positions)
    fresh = np.empty((proposals, len(positions)))
    for k in range(proposals):
        moved = proposal.redraw(positions, rng)
        fresh[k] = log_joint(moved) - proposal.log_density(moved)
    total = logsumexp(np.where(np.isnan(fresh), -np.inf, fresh), axis=0)
    with_own = np.logaddexp(total, own) - math.log(proposals + 1)
    return np.stack([joint - with_own, joint - total + math.log(proposals)])


def bracketed(ceiling: float, ends: Ends | None = None) -> Contraction:
    """κ_T from estimates of its two ends, if any. It is at most ``ceiling``.

    An estimate that contradicts the range [0, ``ceiling``] is left as it is, so that it shows.
    An approximate one is withheld, since it is the likelier to be at fault.
    """
    unknown = Contraction(None, None, 0.0, max(ceiling, 0.0))
    if ends is None or not math.isfinite(ends.low.value):
        return unknown
    low, high, middle = ends.low, ends.high, ends.middle
    lower, gap = max(low.value - ERRORS * low.mcse, 0.0), high.value - low.value
    upper = min(high.value + ERRORS * high.mcse, ceiling) if math.isfinite(gap) else ceiling
    if ends.approximate:
        if not gap <= _WIDEST_ESTIMATE or middle.is_below(0) or lower > ceiling:
            return unknown
        value = max(middle.value, 0.0)
        return Contraction(value, middle.mcse, 0.0, max(ceiling, value), approximate=True)
    if not gap <= _WIDEST_ESTIMATE:
        return Contraction(None, None, lower, max(upper, lower)) if ends.sure else unknown
    value = middle.value if middle.is_below(0) else max(middle.value, 0.0)
    return Contraction(value, middle.mcse, min(lower, value), max(upper, value), keeps=ends.keeps)


_BLOCKS = 8
_KNOTS = np.linspace(-2.5, 2.5, 9)

type Sample = tuple[np.ndarray, np.ndarray]
"""Draws from the posterior and from the prior, as (draws, columns)."""


def lost_divergence(before: Sample, after: Sample, *, straighten: bool) -> Estimate:
    """KL(posterior ‖ prior) of the draws less that of their images, with the jackknife's error.

    Both come from the same draws and the same kind of fit, so most of their errors cancel.
    To ``straighten`` is to make each column normal under the prior first, which changes no KL.
    """

    def without(block: int) -> float:
        kept = [np.arange(len(draws)) % _BLOCKS != block for draws in before]
        own, mapped = (
            _divergence(posterior[kept[0]], prior[kept[1]], straighten)
            for posterior, prior in (before, after)
        )
        return own - mapped

    whole, parts = without(-1), np.array([without(block) for block in range(_BLOCKS)])
    value = _BLOCKS * whole - (_BLOCKS - 1) * parts.mean()
    return Estimate(float(value), float(math.sqrt(_BLOCKS - 1) * parts.std()))


def _divergence(posterior: np.ndarray, prior: np.ndarray, straighten: bool) -> float:
    varies = np.ptp(prior, axis=0) > 0
    posterior, prior = posterior[:, varies], prior[:, varies]
    if not varies.any():
        return 0.0
    if straighten:
        knots = np.quantile(prior, special.ndtr(_KNOTS), axis=0)
        posterior, prior = (_normal_scores(draws, knots) for draws in (posterior, prior))
    centre, scale = prior.mean(axis=0), prior.std(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(prior / scale, rowvar=False)))
    # A map may repeat a column, which adds no dimension.
    real = variances > 1e-10 * variances.max()
    white = (posterior - centre) / scale @ axes[:, real] / np.sqrt(variances[real])
    cov = np.atleast_2d(np.cov(white, rowvar=False))
    spread = np.trace(cov) - len(cov) - np.linalg.slogdet(cov)[1]
    return float(spread + (white.mean(axis=0) ** 2).sum()) / 2


def _normal_scores(draws: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Linear between the knots, and beyond them."""
    scores = np.empty_like(draws)
    for column, own in enumerate(knots.T):
        at = np.searchsorted(own[1:-1], draws[:, column])
        slopes = np.diff(_KNOTS) / np.diff(own)
        scores[:, column] = _KNOTS[at] + slopes[at] * (draws[:, column] - own[at])
    return scores
