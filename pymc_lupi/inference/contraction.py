"""κ_T of a projection: ⟨KL(ρ(v | w) ‖ π*(v | w))⟩ for the dropped block v.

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

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from pymc_lupi.records.comparison import Contraction, Kept
from pymc_lupi.records.estimate import Estimate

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
