"""The prior's conditional density π*(v | w), where no term of the model gives it.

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
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from pymc_lupi.inference.importance import effective_size, log_sum_exp, normalise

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
