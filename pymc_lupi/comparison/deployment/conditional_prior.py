"""κ_T of a map that drops variables, and the prior's conditional density that it needs.

It is the joint density over its integral in v, which importance sampling estimates at each draw
of w. The prior can be heavy-tailed in v, so the proposal is a Student-t law whose degrees of
freedom are learned along with its shape.

References
----------
Cappé, Douc, Guillin, Marin and Robert (2008), "Adaptive importance sampling in general mixture
classes".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammaln

from pymc_lupi.comparison.deployment.contraction import (
    Chart,
    ConditionalProposal,
    Ends,
    conditional_log_densities,
)
from pymc_lupi.execution.memory import fitting
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.draws import Draws, affordable
from pymc_lupi.smc.importance import effective_size, log_sum_exp, normalise
from pymc_lupi.smc.job import Run
from pymc_lupi.wrapping.model.compiled import CompiledModel

_DEGREES = (1.0, 2.0, 4.0, 10.0, 40.0)
_STRETCHES = np.geomspace(0.25, 4, 13)
_CAUCHY_SHARE = 0.05
"""A share of the proposals is always Cauchy, which keeps the weights bounded."""
_ROUNDS = 12
_EVEN_ENOUGH = 0.85
_PROPOSALS = (16, 32, 64, 128, 256)
# The variance of one draw's log integral: where to stop, and past which it is not trusted.
_SHARP, _USABLE = 0.05, 0.1


@dataclass(frozen=True)
class _Proposal:
    """A Student-t law for v, with a centre for each draw of w."""

    centres: np.ndarray
    root: np.ndarray
    degrees: float

    def draw(self, copies: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Proposals as (copies, draws, columns), and their log densities."""
        size, shape = len(self.root), (copies, len(self.centres))
        degrees = np.where(rng.random(shape) < _CAUCHY_SHARE, 1.0, self.degrees)
        noise = rng.normal(size=(*shape, size))
        noise *= np.sqrt(degrees / rng.chisquare(degrees))[..., None]
        squares = (noise**2).sum(axis=-1)
        density = np.logaddexp(
            math.log(_CAUCHY_SHARE) + _log_student(squares, 1.0, size),
            math.log1p(-_CAUCHY_SHARE) + _log_student(squares, self.degrees, size),
        )
        return self.centres + noise @ self.root.T, density - np.log(np.diag(self.root)).sum()

    def refitted(self, design: np.ndarray, drawn: np.ndarray, weights: np.ndarray) -> "_Proposal":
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
            return float(weights.ravel() @ density)

        degrees, stretch = max(((d, s) for d in _DEGREES for s in _STRETCHES), key=fit)
        return _Proposal(centres, math.sqrt(stretch) * root, degrees)


def conditional_log_priors(
    log_prior: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    dropped: np.ndarray,
    prior_points: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Two estimates of log π*(v | w) at each point, too high and too low; None if both are poor.

    ``prior_points`` are draws from the prior, which only start the proposal.
    """

    def weigh(proposal: _Proposal, copies: int) -> tuple[np.ndarray, np.ndarray]:
        drawn, density = proposal.draw(copies, rng)
        found, moved = np.empty(density.shape), points.copy()
        for copy in range(copies):
            moved[:, dropped] = drawn[copy]
            found[copy] = log_prior(moved)
        return drawn, np.where(np.isfinite(found), found, -np.inf) - density

    design = _standardised(points[:, ~dropped], points[:, ~dropped])
    # Enough proposals in a round for the regression of v on w.
    copies = max(8, math.ceil(50 * points.shape[1] / len(points)))
    proposal, best = _from_prior(points, dropped, prior_points), 0.0
    for step in range(_ROUNDS):
        drawn, log_weights = weigh(proposal, copies)
        share = effective_size(log_weights.T).mean() / copies
        # While one proposal holds all the weight, the share cannot show progress.
        if share > _EVEN_ENOUGH or (step > 2 and 2 / copies < share < best + 0.02):
            break
        weights = normalise(log_weights.T).T * np.isfinite(log_weights)
        proposal, best = proposal.refitted(design, drawn, weights), max(best, share)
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


def _from_prior(points: np.ndarray, dropped: np.ndarray, prior_points: np.ndarray) -> _Proposal:
    """The regression of v on w under the prior, which is the answer when that is Gaussian."""
    finite = prior_points[np.isfinite(prior_points).all(axis=1)]
    tamed = np.clip(finite, *np.quantile(finite, [0.01, 0.99], axis=0))
    design = _standardised(tamed[:, ~dropped], tamed[:, ~dropped])
    slopes = np.linalg.lstsq(design.T @ design, design.T @ tamed[:, dropped])[0]
    residual = tamed[:, dropped] - design @ slopes
    centres = _standardised(points[:, ~dropped], tamed[:, ~dropped]) @ slopes
    return _Proposal(centres, np.linalg.cholesky(residual.T @ residual / len(residual)), 10.0)


def _standardised(columns: np.ndarray, by: np.ndarray) -> np.ndarray:
    """With a column of ones."""
    scale = by.std(axis=0)
    standard = (columns - by.mean(axis=0)) / np.where(scale > 0, scale, 1.0)
    return np.column_stack([np.ones(len(columns)), standard])


def _squares(residual: np.ndarray, root: np.ndarray) -> np.ndarray:
    return ((residual @ np.linalg.inv(root).T) ** 2).sum(axis=-1)


def _log_student(squares: np.ndarray, degrees: float, size: int) -> np.ndarray:
    half = (degrees + size) / 2
    constant = gammaln(half) - gammaln(degrees / 2) - size / 2 * math.log(degrees * math.pi)
    return constant - half * np.log1p(squares / degrees)


type ConditionalPrior = Callable[[np.ndarray], np.ndarray | None]
"""From points to two estimates of log π*(v | w): on average too high, and too low."""

MOST_COLUMNS = 300
"""Past this many parameters, the proposals cannot be fitted from a run's particles."""
_MOST_DROPPED = 100
# Proposals for each draw, and the share of the draws to use, until the two ends agree.
_EFFORTS = ((8, 1.0), (48, 0.5), (256, 0.25))
_CLOSE_ENOUGH = 0.1


def contraction_in(
    chart: Chart,
    always: CompiledModel,
    run: Run,
    draws: Draws,
    rows: int,
    rng: np.random.Generator,
    prior: ConditionalPrior | None = None,
) -> Ends | None:
    """κ_T where the prior must be integrated over v; None if that cannot be done well."""
    if not chart.dropped.any():
        return Ends(Estimate(0.0, 0.0), Estimate(0.0, 0.0))
    # A Potential that is part of the prior is not among the variables' own terms.
    tilted = set(always.unnormalised) - {variable.name for variable in always.variables}
    if tilted or always.dim > MOST_COLUMNS or chart.dropped.sum() > _MOST_DROPPED:
        return None

    def log_prior(positions: np.ndarray) -> np.ndarray:
        return np.sum(list(always.log_prior_terms(positions).values()), axis=0)

    prior = prior or partial(integrated_prior, chart, always, log_prior, rng=rng)
    count = affordable(1.2e6, rows, 400, 1500)
    try:
        with np.errstate(all="ignore"):
            return estimate_ends(chart, always, prior, run, draws, count, rng)
    except np.linalg.LinAlgError:  # A proposal collapsed.
        return None


def integrated_prior(
    chart: Chart,
    always: CompiledModel,
    log_prior: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """A :data:`ConditionalPrior` from the log prior of positions."""
    start = chart.points(always.target.draw(max(1000, 30 * always.dim), rng))
    if np.isfinite(start).all(axis=1).mean() < 0.5:
        return None
    return conditional_log_priors(_charted(chart, log_prior), points, chart.dropped, start, rng)


def estimate_ends(
    chart: Chart,
    always: CompiledModel,
    prior: ConditionalPrior,
    run: Run,
    draws: Draws,
    count: int,
    rng: np.random.Generator,
) -> Ends | None:
    """κ_T from below and from above, at ``count`` draws."""
    # One replicate in four shapes the proposal, and the others are scored with it.
    weights, shaping = np.exp(run.log_weights), run.replicate % 4 == 0
    if not 0 < weights[shaping].sum() < weights.sum():
        return None
    most = max(4000, min(100 * always.dim, fitting(always.dim, 2)))
    few = np.flatnonzero(shaping)[:: math.ceil(shaping.sum() / most)]
    proposal = ConditionalProposal.fit(
        chart.points(run.positions[few]), weights[few], chart.dropped
    )
    weights[shaping] = 0
    draws = replace(draws, ess=draws.ess * weights.sum())
    scored = chart.points(run.positions[rng.choice(len(weights), count, p=weights / weights.sum())])
    if (conditional := prior(scored)) is None:
        return None
    log_joint = _charted(chart, lambda at: np.add(*always.log_density(at)))
    for proposals, share in _EFFORTS:
        used = int(share * count)
        posterior = conditional_log_densities(log_joint, scored[:used], proposal, proposals, rng)
        low, high = map(draws.mean, posterior - conditional[:, :used])
        if np.mean(posterior[1] - posterior[0]) < _CLOSE_ENOUGH:
            break
    return Ends(low, high)


def _charted(
    chart: Chart, log_density: Callable[[np.ndarray], np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    def of_points(points: np.ndarray) -> np.ndarray:
        positions, log_jacobian = chart.positions(points)
        return log_density(positions) + log_jacobian

    return of_points
