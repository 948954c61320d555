"""A Gaussian process with a length scale for each feature, kept without its training rows.

The kernel is linear plus Matérn-5/2, of features that are moved part of the way to their normal
scores, so that one length scale suits a skewed feature's whole range. The scales are the mode of
their posterior on a few hundred rows. The process is then projected on some centres, which makes it
a ridge on the kernel's values at those. A centre is a blurred average of rows, so none is a row.

References
----------
Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", sections 5.4 and 8.3.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial import KDTree

from pymc_lupi.solvers.linear_kernel import spread_of, with_intercept

_MOST_ROWS, _STEPS = 10_000, 20
_FEWEST_IN_CENTRE, _LEAST_BLUR = 3, 0.25
_KNOTS = (np.arange(9) + 0.5) / 9
_WARP = 0.6
_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class Bumps:
    """For each of some outputs, a line and a weighted sum of Matérn kernels."""

    knots: np.ndarray
    scores: np.ndarray
    """Both are (features, knots): some quantiles, and their normal scores."""
    rates: np.ndarray
    """One over each feature's length scale."""
    centres: np.ndarray
    """(centres, features), in length scales."""
    weights: np.ndarray
    """(columns, outputs)."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, outputs)."""
        warped, step = self.warped(x), _CELLS // len(self.centres)
        blocks = np.split(warped, range(step, len(x), step))
        return np.concatenate([self.columns(block) @ self.weights for block in blocks])

    def warped(self, x: np.ndarray) -> np.ndarray:
        """The features, moved towards their normal scores."""
        return _warped(x, self.knots, self.scores)

    def columns(self, warped: np.ndarray) -> np.ndarray:
        """A constant, the warped features, and the kernel at each centre."""
        return with_intercept(warped, _matern(warped * self.rates, self.centres)[0])


def smooth(
    x: np.ndarray, outcomes: np.ndarray, row_weights: np.ndarray, seed: int, tuning: int
) -> tuple[Bumps, np.ndarray, np.ndarray]:
    """The posterior mean of (outputs, rows) under Gaussian noise. ``tuning`` rows set the scales.

    Also the rows that it was fitted to, and what it would predict of each without that row.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(x))[:_MOST_ROWS]
    x, y, row_weights = x[rows], outcomes.T[rows], row_weights[rows]
    knots = np.quantile(x, _KNOTS, axis=0).round(2).T
    ranks = np.sign(knots[:, :, None] - knots[:, None]).mean(axis=2)
    scores = special.ndtri((1 + ranks) / 2) * x.std(axis=0)[:, None]
    warped, mean, spread = _warped(x, knots, scores), y.mean(axis=0), spread_of(y)
    y = (y - mean) / spread
    rates, (curved, linear, noise) = _scales(warped[:tuning], y[:tuning])
    # The seed is saved, so the blur also hangs on the rows' order, or it could be taken off again.
    secret = np.argsort(np.c_[x, y].astype(np.float32), axis=0, stable=True).flat[:256]
    rng = np.random.default_rng([seed, *secret])
    centres = _centres(warped * rates, np.clip(len(x) // 5, 200, 500), rng)
    bumps = Bumps(knots, scores, rates, centres, np.empty(0))
    columns = bumps.columns(warped) * np.sqrt(row_weights)[:, None]
    prior = np.diag([1, *[x.shape[1]] * x.shape[1]]) / linear
    precision = columns.T @ columns
    # Centres that nearly coincide would leave it singular.
    precision += 1e-12 * precision.trace() * np.eye(len(precision))
    precision += noise * linalg.block_diag(prior, _matern(centres, centres)[0] / curved)
    factor = linalg.cholesky(precision)
    axes = linalg.solve_triangular(factor, columns.T, trans="T")
    along = axes @ (y * np.sqrt(row_weights)[:, None])
    weights = linalg.solve_triangular(factor, along) * spread
    weights[0] += mean
    slack = np.maximum(1 - np.vecdot(axes.T, axes.T), 1e-9)[:, None]
    errors = (y - axes.T @ along / np.sqrt(row_weights)[:, None]) / slack
    return replace(bumps, weights=weights), rows, (mean + spread * (y - errors)).T


def _warped(x: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    normal = np.column_stack([*map(np.interp, x.T, knots, scores)])
    return _WARP * normal + (1 - _WARP) * x


def _scales(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Each feature's rate; and the variances of the curve, the line and the noise."""
    width = x.shape[1]
    centre = np.log([*[1 / (1.5 * width**0.5)] * width, 0.5, 0.2, 0.2])
    spread = np.array([*[1.0] * width, 2.0, 2.0, 2.0])
    products = (x @ x.T) / width + 1

    def depth(offset: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _log_evidence(np.exp(centre + offset), x, products, y)
        return (offset / spread) @ (offset / spread) / 2 - value, offset / spread**2 - slope

    best = optimize.minimize(
        depth,
        np.zeros(len(centre)),
        method="L-BFGS-B",
        jac=True,
        bounds=[(-6, 6)] * len(centre),
        options={"maxfun": _STEPS, "ftol": 1e-3},
    )
    return np.split(np.exp(centre + best.x), [width])


def _centres(rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Random points around the averages of neighbouring rows.

    An average alone would give away what its rows share, such as the age of one patient's visits.
    """
    rows = np.unique(rows, axis=0)
    count = np.clip(len(rows) // _FEWEST_IN_CENTRE, 1, most)
    # Rows that are neighbours in this order are mostly near each other.
    rows = rows[KDTree(rows, leafsize=2).indices]
    groups = np.arange(len(rows)) * count // len(rows)
    starts = np.searchsorted(groups, range(count))
    centres = np.add.reduceat(rows, starts) / np.bincount(groups)[:, None]
    spread = np.maximum((rows - centres[groups]).std(axis=0), _LEAST_BLUR * rows.std(axis=0))
    centres = centres[np.arange(min(most, len(rows))) % count]
    return centres + spread * rng.normal(size=centres.shape)


def _matern(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, and its derivative by the squared distance times −6/5."""
    squares = np.c_[left, np.vecdot(left, left), np.ones(len(left))] @ (
        5 * np.c_[-2 * right, np.ones(len(right)), np.vecdot(right, right)].T
    )
    distance = np.sqrt(np.abs(squares))
    decay = np.exp(-distance)
    slope = (1 + distance) * decay
    return slope + squares * decay / 3, slope


def _log_evidence(
    scales: np.ndarray, x: np.ndarray, products: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    """Without its constant, and with its gradient in the logarithms of the scales."""
    z, (curved, linear, noise) = x * scales[:-3], scales[-3:]
    kernel, slope = _matern(z, z)
    factor = linalg.cholesky(curved * kernel + linear * products + noise * np.eye(len(x)))
    inverse = linalg.lapack.dpotri(factor)[0]
    inverse += np.triu(inverse, 1).T
    pull = inverse @ y
    excess = (pull @ pull.T - y.shape[1] * inverse) / 2
    slope *= excess
    by_rate = 10 / 3 * curved * ((slope @ z * z).sum(axis=0) - slope.sum(axis=0) @ z**2)
    by_variance = scales[-3:] * [np.vdot(excess, kernel), np.vdot(excess, products), excess.trace()]
    value = -np.vdot(y, pull) / 2 - y.shape[1] * np.log(factor.diagonal()).sum()
    return value, np.r_[by_rate, by_variance]
