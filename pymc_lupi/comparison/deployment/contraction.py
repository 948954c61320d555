"""The contraction κ_T: how much KL divergence from the prior a deployment map discards.

Equation (16) defines κ_T = KL(ρ ‖ π*) − KL(T#ρ ‖ T#π*), for the oracle's posterior ρ and prior
π*. Take coordinates (w, v) in which T keeps w and drops v; we call them a *chart*. The chain rule
of the KL divergence then gives

    κ_T = ⟨log ρ(v | w) − log π*(v | w)⟩.

So each kind of map only has to find its chart, and :class:`ContractionEstimator` does the rest.

A conditional density is the joint density over its integral in v, which importance sampling
estimates at each draw of w. For the posterior, counting the draw's own v among the proposals
overstates the log integral on average, and leaving it out understates it, so the two estimates
bracket κ_T. The prior can be heavy-tailed in v, so its proposal is a Student-t law whose degrees
of freedom are learned along with its shape.

References
----------
Poole et al. (2019), "On variational bounds of mutual information", for the two estimates.
Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance sampling in general mixture
classes".
"""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from scipy import linalg, stats
from scipy.special import gammaln

from pymc_lupi.execution.memory import fitting
from pymc_lupi.results.comparison import Contraction, Kept
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.draws import Draws, affordable
from pymc_lupi.smc.importance import effective_size, log_sum_exp, normalise
from pymc_lupi.smc.job import Run
from pymc_lupi.solvers.linear_kernel import standardised, with_intercept
from pymc_lupi.wrapping.model.compiled import CompiledModel

ERRORS = 3
"""How many Monte Carlo errors widen each end of a bracket."""
_WIDEST_ESTIMATE = 1.0

MOST_COLUMNS = 300
"""Past this many parameters, the prior's proposal cannot be fitted from a run's particles."""
_MOST_DROPPED = 100
# Past the first number of kept columns, a run has too few draws for a regression on them all.
_MOST_KEPT, _CLOSEST = 1000, 30
# The posterior's proposals for each draw, and the share of the draws to use, until the ends agree.
_EFFORTS = ((8, 1.0), (48, 0.5), (256, 0.25))
_CLOSE_ENOUGH = 0.1

_DEGREES = (1.0, 2.0, 4.0, 10.0, 40.0)
_STRETCHES = np.geomspace(0.25, 4, 13)
_CAUCHY_SHARE = 0.05
"""A share of the prior's proposals is always Cauchy, which keeps the weights bounded."""
_ROUNDS = 12
_EVEN_ENOUGH = 0.85
_PROPOSALS = (16, 32, 64, 128, 256)
# The variance of one draw's log integral: where to stop, and past which it is not trusted.
_SHARP, _USABLE = 0.05, 0.1

# A singular value, as a share of the largest: below the first it is rounding, above the second not.
_ROUNDING, _REAL = 1e-6, 1e-5

type ArrayFunction = Callable[[np.ndarray], np.ndarray]
type ConditionalPrior = Callable[[np.ndarray], np.ndarray | None]
"""Gives log π*(v | w) at points: exactly, or as a row that is too high and one that is too low."""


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
        """The midpoint, whose error includes its distance from the ends."""
        half = (self.high.value - self.low.value) / 2
        return Estimate(self.low.value + half, math.hypot(max(self.low.mcse, self.high.mcse), half))


def bracketed(ceiling: float, ends: Ends | None = None) -> Contraction:
    """κ_T from estimates of its two ends, if any. It is at most ``ceiling``.

    An estimate that contradicts the range [0, ``ceiling``] is left as it is, so that it shows.
    An approximate one is withheld, since it is the likelier to be at fault.
    """
    unknown = Contraction(None, None, 0.0, max(ceiling, 0.0))
    if ends is None or not math.isfinite(ends.low.value):
        return unknown
    gap = ends.high.value - ends.low.value
    lower = max(ends.low.value - ERRORS * ends.low.mcse, 0.0)
    upper = ceiling
    if math.isfinite(gap):
        upper = min(ends.high.value + ERRORS * ends.high.mcse, ceiling)
    if not gap <= _WIDEST_ESTIMATE:
        return Contraction(None, None, lower, max(upper, lower)) if ends.sure else unknown
    middle = ends.middle
    value = middle.value if middle.is_below(0) else max(middle.value, 0.0)
    if not ends.approximate:
        return Contraction(
            value, middle.mcse, min(lower, value), max(upper, value), keeps=ends.keeps
        )
    if value < 0 or lower > ceiling:
        return unknown
    return Contraction(value, middle.mcse, 0.0, max(ceiling, value), approximate=True)


class Chart(Protocol):
    """A one-to-one change from the sampler's *positions* to *points* (w, v)."""

    @property
    def dropped(self) -> np.ndarray:
        """The columns of v."""

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The positions in these coordinates."""

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The inverse of ``points``, and the log of its Jacobian."""


@dataclass(frozen=True)
class ContractionEstimator:
    """Estimates κ_T in any chart, from the oracle's run and a resample of it."""

    always: CompiledModel
    run: Run
    draws: Draws
    rng: np.random.Generator

    def estimate(
        self, chart: Chart, rows: int, prior: ConditionalPrior | None = None
    ) -> Ends | None:
        """κ_T where the prior must be integrated over v; None if that cannot be done well."""
        always = self.always
        if not chart.dropped.any():
            zero = Estimate(0.0, 0.0)
            return Ends(zero, zero)
        # A Potential that is part of the prior is not among the variables' own terms.
        tilted = set(always.unnormalised).difference(variable_shapes(always))
        if tilted or always.dim > MOST_COLUMNS or chart.dropped.sum() > _MOST_DROPPED:
            return None

        def log_prior(positions: np.ndarray) -> np.ndarray:
            return np.sum(list(always.log_prior_terms(positions).values()), axis=0)

        prior = prior or partial(self.integrated_prior, chart, log_prior)
        try:
            with np.errstate(all="ignore"):
                return self.given_prior(chart, prior, affordable(1.2e6, rows, 400, 1500))
        except np.linalg.LinAlgError:  # A proposal collapsed.
            return None

    def given_prior(self, chart: Chart, prior: ConditionalPrior, count: int) -> Ends | None:
        """The mean of log ρ(v | w) − log π*(v | w) at ``count`` draws, from below and above."""
        run = self.run
        weights = np.exp(run.log_weights)
        # One replicate in four shapes the proposal, and the others are scored with it.
        shaping = run.replicate % 4 == 0
        if not 0 < weights[shaping].sum() < weights.sum():
            return None
        most = max(4000, min(100 * self.always.dim, fitting(self.always.dim, 2)))
        few = np.flatnonzero(shaping)[:: math.ceil(shaping.sum() / most)]
        proposal = ConditionalProposal.fit(
            chart.points(run.positions[few]), weights[few], chart.dropped
        )
        weights[shaping] = 0
        draws = replace(self.draws, ess=self.draws.ess * weights.sum())
        chosen = self.rng.choice(len(weights), count, p=weights / weights.sum())
        points = chart.points(run.positions[chosen])
        log_priors = prior(points)
        if log_priors is None:
            return None
        log_joint = _in_chart(chart, lambda positions: np.add(*self.always.log_density(positions)))
        for proposals, share in _EFFORTS:
            used = int(share * count)
            log_posteriors = proposal.log_conditionals(
                log_joint, points[:used], proposals, self.rng
            )
            if np.diff(log_posteriors, axis=0).mean() < _CLOSE_ENOUGH:
                break
        low, high = log_posteriors - log_priors[..., :used]
        return Ends(draws.mean(low), draws.mean(high))

    def integrated_prior(
        self, chart: Chart, log_prior: ArrayFunction, points: np.ndarray
    ) -> np.ndarray | None:
        """A :data:`ConditionalPrior`, from the log prior of positions."""
        start = chart.points(self.always.target.draw(max(1000, 30 * self.always.dim), self.rng))
        finite = np.isfinite(start).all(axis=1)
        if finite.mean() < 0.5:
            return None
        return conditional_log_priors(
            _in_chart(chart, log_prior), points, chart.dropped, start[finite], self.rng
        )


def _in_chart(chart: Chart, log_density: ArrayFunction) -> ArrayFunction:
    """A log density of positions as one of points."""

    def of_points(points: np.ndarray) -> np.ndarray:
        positions, log_jacobian = chart.positions(points)
        return log_density(positions) + log_jacobian

    return of_points


@dataclass(frozen=True)
class ConditionalProposal:
    """A Student-t law q(v | w), centred on the regression of v on w."""

    dropped: np.ndarray
    given: np.ndarray
    """The kept columns that the regression reads."""
    centre: np.ndarray
    slopes: np.ndarray
    root: np.ndarray
    """The Cholesky factor of the residuals' covariance."""
    degrees: int

    @classmethod
    def fit(
        cls, points: np.ndarray, weights: np.ndarray, dropped: np.ndarray
    ) -> "ConditionalProposal":
        """Fit it to weighted draws, which must not be those that it is then used on."""
        centre = np.average(points, axis=0, weights=weights)
        # Weighted and scaled so that the columns' inner products are their correlations.
        standard = (points - centre) * np.sqrt(weights / weights.sum())[:, None]
        scale = np.linalg.norm(standard, axis=0)
        scale[scale == 0] = 1.0
        standard /= scale
        v = standard[:, dropped]
        given = ~dropped
        if given.sum() > _MOST_KEPT:
            links = np.abs(v.T @ standard).max(axis=0)
            given[np.argsort(np.where(dropped, -1, links))[:-_CLOSEST]] = False
        w = standard[:, given]
        slopes = np.linalg.solve(_gram(w), w.T @ v)
        root = np.linalg.cholesky(_gram(v) - v.T @ w @ slopes)
        slopes *= scale[dropped] / scale[given, None]
        return cls(dropped, given, centre, slopes, root * scale[dropped, None], 10 + 3 * len(root))

    def mean(self, points: np.ndarray) -> np.ndarray:
        """The regression's v at each point's w."""
        return self.centre[self.dropped] + (points - self.centre)[:, self.given] @ self.slopes

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """log q(v | w)."""
        squares = _squares(points[:, self.dropped] - self.mean(points), self.root)
        return _log_student(squares, self.degrees, len(self.root)) - _log_volume(self.root)

    def log_conditionals(
        self, log_joint: ArrayFunction, points: np.ndarray, proposals: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Two estimates of log ρ(v | w) at each point: on average too low, and too high."""
        law = stats.multivariate_t(np.zeros(len(self.root)), df=self.degrees)
        mean = self.mean(points)
        moved = points.copy()
        log_weights = np.empty((proposals, len(points)))
        for k in range(proposals):
            moved[:, self.dropped] = (
                mean + law.rvs(len(mean), rng).reshape(mean.shape) @ self.root.T
            )
            log_weights[k] = log_joint(moved) - self.log_density(moved)
        total = log_sum_exp(np.fmax(log_weights, -np.inf), 0)  # NaN counts as impossible.
        joint = log_joint(points)
        with_own = np.logaddexp(total, joint - self.log_density(points))
        return joint - np.stack([with_own - math.log(proposals + 1), total - math.log(proposals)])


def conditional_log_priors(
    log_prior: ArrayFunction,
    points: np.ndarray,
    dropped: np.ndarray,
    prior_points: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Two estimates of log π*(v | w) at each point, too high and too low; None if both are poor.

    ``prior_points`` are finite draws from the prior, which only start the proposal.
    """

    def weigh(proposal: _PriorProposal, copies: int) -> tuple[np.ndarray, np.ndarray]:
        drawn, density = proposal.draw(copies, rng)
        found = np.empty(density.shape)
        moved = points.copy()
        for copy in range(copies):
            moved[:, dropped] = drawn[copy]
            found[copy] = log_prior(moved)
        return drawn, np.where(np.isfinite(found), found, -np.inf) - density

    # Start from the regression of v on w under the prior, which is the answer if that is Gaussian.
    tamed = np.clip(prior_points, *np.quantile(prior_points, [0.01, 0.99], axis=0))
    start = ConditionalProposal.fit(tamed, np.ones(len(tamed)), dropped)
    proposal = _PriorProposal(start.mean(points), start.root, 10.0)
    design = with_intercept(standardised(points[:, ~dropped]))
    # Enough proposals in a round for the regression of v on w.
    copies = max(8, math.ceil(50 * len(dropped) / len(points)))
    best = 0.0
    for step in range(_ROUNDS):
        drawn, log_weights = weigh(proposal, copies)
        share = effective_size(log_weights.T).mean() / copies
        # While one proposal holds all the weight, the share cannot show progress.
        if share > _EVEN_ENOUGH or (step > 2 and 2 / copies < share < best + 0.02):
            break
        weights = normalise(log_weights.T).T * np.isfinite(log_weights)
        proposal = proposal.refitted(design, drawn, weights)
        best = max(best, share)

    log_weights = np.empty((0, len(points)))
    for count in _PROPOSALS:
        while len(log_weights) < count:
            log_weights = np.vstack([log_weights, weigh(proposal, _PROPOSALS[0])[1]])
        variance = (count / effective_size(log_weights.T) - 1) / (count - 1)
        if variance.mean() < _SHARP:
            break
    if not variance.mean() < _USABLE:
        return None
    # The log of a mean is too low by about half its variance, so the truth is between these.
    high = log_prior(points) - log_sum_exp(log_weights, 0) + math.log(count)
    return np.stack([high, high - variance])


@dataclass(frozen=True)
class _PriorProposal:
    """A Student-t law for v, with a centre for each draw of w."""

    centres: np.ndarray
    root: np.ndarray
    degrees: float

    def draw(self, copies: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Proposals as (copies, draws, columns), and their log densities."""
        count, size = self.centres.shape
        degrees = np.where(rng.random((copies, count)) < _CAUCHY_SHARE, 1.0, self.degrees)
        noise = rng.normal(size=(copies, count, size))
        noise *= np.sqrt(degrees / rng.chisquare(degrees))[..., None]
        squares = np.vecdot(noise, noise)
        density = np.logaddexp(
            math.log(_CAUCHY_SHARE) + _log_student(squares, 1.0, size),
            math.log1p(-_CAUCHY_SHARE) + _log_student(squares, self.degrees, size),
        )
        return self.centres + noise @ self.root.T, density - _log_volume(self.root)

    def refitted(
        self, design: np.ndarray, drawn: np.ndarray, weights: np.ndarray
    ) -> "_PriorProposal":
        """One step of expectation-maximisation, on weights that sum to one for each draw."""
        size = len(self.root)
        pull = weights / (self.degrees + _squares(drawn - self.centres, self.root))
        weighted = design.T * pull.sum(axis=0)
        sums = np.einsum("md,mdk->dk", pull, drawn)
        centres = design @ np.linalg.lstsq(weighted @ design, design.T @ sums)[0]
        residual = (drawn - centres).reshape(-1, size)
        root = np.linalg.cholesky((residual.T * pull.ravel()) @ residual / pull.sum())
        squares = _squares(residual, root)

        def fit(choice: tuple[float, float]) -> float:
            degrees, stretch = choice
            density = _log_student(squares / stretch, degrees, size) - size / 2 * math.log(stretch)
            return weights.ravel() @ density

        degrees, stretch = max(itertools.product(_DEGREES, _STRETCHES), key=fit)
        return _PriorProposal(centres, math.sqrt(stretch) * root, degrees)


def _gram(columns: np.ndarray) -> np.ndarray:
    """The columns' inner products, with enough on the diagonal to be inverted."""
    return columns.T @ columns + 1e-9 * np.eye(columns.shape[1])


def _squares(residual: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Squared Mahalanobis distances."""
    return ((residual @ np.linalg.inv(root).T) ** 2).sum(axis=-1)


def _log_volume(root: np.ndarray) -> float:
    return np.log(root.diagonal()).sum()


def _log_student(squares: np.ndarray, degrees: float, size: int) -> np.ndarray:
    """The standard Student-t log density in ``size`` dimensions, at these squared distances."""
    half = (degrees + size) / 2
    constant = gammaln(half) - gammaln(degrees / 2) - size / 2 * math.log(degrees * math.pi)
    return constant - half * np.log1p(squares / degrees)


@dataclass(frozen=True)
class Shear:
    """The :class:`Chart` w = β + Mv, of a map that is constant along some directions."""

    dropped: np.ndarray
    slopes: np.ndarray
    """M, as (dropped columns, all columns), with zeros in the dropped ones."""

    @classmethod
    def projection(cls, dropped: np.ndarray) -> "Shear":
        """The positions' own coordinates, for which M = 0."""
        return cls(dropped, np.zeros((dropped.sum(), len(dropped))))

    @classmethod
    def along(
        cls, null: np.ndarray, scale: np.ndarray, preference: np.ndarray | float = 1.0
    ) -> "Shear":
        """For a map that is constant along the rows of ``null``, which are in units of ``scale``.

        Any columns that those directions move can serve as v, and ``preference`` weights them.
        """
        _, pivots = linalg.qr(null * preference, mode="r", pivoting=True)
        dropped = np.isin(np.arange(len(scale)), pivots[: len(null)])
        directions = np.linalg.solve(null[:, dropped], null) * scale / scale[dropped, None]
        return cls(dropped, np.where(dropped, 0.0, -directions))

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        return positions + self._shift(positions)

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """See :class:`Chart`. A shear keeps volumes."""
        return points - self._shift(points), 0.0

    def _shift(self, rows: np.ndarray) -> np.ndarray | float:
        return rows[:, self.dropped] @ self.slopes if self.slopes.any() else 0.0


@dataclass(frozen=True)
class WidenedShear(Shear):
    """A shear that also turns a noise scale σ into √(σ² + vᵀCv).

    For a given w, v lies in an ellipsoid. Measuring it in units of σ spreads that over all space.
    """

    log_sigma: int
    weights: np.ndarray
    """The columns that C is about, all of them dropped."""
    cov: np.ndarray

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`Chart`."""
        points = super().points(positions)
        points[:, self.weights] *= np.exp(-points[:, [self.log_sigma]])
        points[:, self.log_sigma] += self._log_widening(points)
        return points

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`Chart`."""
        log_sigma = points[:, self.log_sigma] - self._log_widening(points)
        sheared = points.copy()
        sheared[:, self.log_sigma] = log_sigma
        sheared[:, self.weights] *= np.exp(log_sigma[:, None])
        return super().positions(sheared)[0], len(self.cov) * log_sigma

    def _log_widening(self, points: np.ndarray) -> np.ndarray:
        ratios = points[:, self.weights]
        return np.log1p(np.vecdot(ratios @ self.cov, ratios)) / 2


def null_space(matrix: np.ndarray) -> np.ndarray | None:
    """The directions that a matrix sends to zero, as rows; None if they cannot be told for sure."""
    if not (matrix.size and np.isfinite(matrix).all()):
        return None
    _, singular, directions = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    real = singular[singular > _ROUNDING * singular[0]]
    return None if (real < _REAL * singular[0]).any() else directions[len(real) :]


def variable_shapes(compiled: CompiledModel) -> dict[str, tuple[int, ...]]:
    """The shape of each free variable, by name, in the model's order."""
    return {variable.name: variable.shape for variable in compiled.variables}


def columns_of(compiled: CompiledModel, names: Collection[str]) -> np.ndarray:
    """Which columns of a position belong to those variables."""
    mask = np.zeros(compiled.dim, dtype=bool)
    for variable in compiled.variables:
        mask[variable.columns] = variable.name in names
    return mask


def is_continuous(compiled: CompiledModel) -> bool:
    """Whether no free variable is discrete."""
    return not any(variable.discrete for variable in compiled.variables)
