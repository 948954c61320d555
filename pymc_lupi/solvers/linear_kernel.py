"""A linear-Gaussian model of the privileged columns given the ordinary ones.

Averaging a linear model over this kernel gives a linear model again, so the deployed predictor
is no more flexible than the baseline. That is why indicator columns get a Gaussian too.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks

_EM_STEPS = 200


@dataclass(frozen=True, eq=False)
class LinearKernel:
    """The law x* | x ~ N([1, x] @ coefficients, cov · (1 + leverage of x)), for `marginalize`.

    It holds no rows. Called with rows that have ``"x"``, it draws ``"x_star"``.

    Attributes
    ----------
    coefficients : ndarray of shape (1 + columns of x, columns of x*)
        The intercept first.
    cov : ndarray
        Covariance of the residuals.
    uncertainty : ndarray
        The inverse of the penalised Gram matrix, which gives the leverage.

    Examples
    --------
    >>> import numpy as np
    >>> from pymc_lupi.solvers import LinearKernel
    >>> rng = np.random.default_rng(1)
    >>> x = rng.normal(size=(500, 1))
    >>> kernel = LinearKernel.fit(x, 2 * x + rng.normal(size=(500, 1)))
    >>> kernel.coefficients[1].round()
    array([2.])
    >>> kernel({"x": x[:3]}, rng)["x_star"].shape
    (3, 1)
    """

    coefficients: np.ndarray
    cov: np.ndarray
    uncertainty: np.ndarray

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        x_star: ArrayLike,
        *,
        known: np.ndarray | None = None,
        prior_sd: float = 1.0,
    ) -> "LinearKernel":
        """Bayesian ridge regression of x* on x.

        Parameters
        ----------
        x, x_star : array of shape (rows, columns)
        known : boolean array shaped as ``x_star``, optional
            The entries that were measured. The others are filled by expectation-maximisation.
        prior_sd : float
            Prior scale of the slopes, in units of the residual.
        """
        checks.positive(prior_sd=prior_sd)
        inputs = checks.matrix(x, "x")
        values = checks.matrix(x_star if known is None else np.where(known, x_star, 0), "x_star")
        checks.same_rows(x=inputs, x_star=values)
        mask = np.ones(values.shape, bool) if known is None else np.reshape(known, values.shape)
        if (mask.sum(axis=0) < 2).any():
            raise LupiError("Each column of `x_star` must be known on at least two training rows.")
        used = mask.any(axis=1)
        inputs, values, mask = inputs[used], values[used], mask[used]

        design = with_intercept(inputs)
        penalty = np.diag([0.0] + [prior_sd**-2] * inputs.shape[1])
        uncertainty = np.linalg.inv(design.T @ design + penalty)
        freedom = residual_freedom(leverage(design, uncertainty))
        # One imagined row of each column's own spread keeps the covariance invertible.
        floor = np.diag(values.var(axis=0, where=mask) + 1e-12)
        filled, hidden = np.where(mask, values, values.mean(axis=0, where=mask)), 0 * floor
        for _ in range(_EM_STEPS):
            coefficients = uncertainty @ design.T @ filled
            scatter = filled.T @ (filled - design @ coefficients) + hidden + floor
            kernel = cls(coefficients, (scatter + scatter.T) / (2 * freedom), uncertainty)
            if mask.all():
                break
            previous = filled
            filled, covariances = kernel.fill(inputs, values, mask)
            hidden = covariances.sum(axis=0)
            if (np.abs(filled - previous) <= 1e-6 * np.sqrt(np.diag(floor))).all():
                break
        return kernel

    def fill(
        self, x: np.ndarray, x_star: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and covariance of x*, given x and the entries that are known."""
        mean = with_intercept(x) @ self.coefficients
        filled = np.where(known, x_star, mean)
        residual = filled - mean
        covariances = np.zeros((len(x), *self.cov.shape))
        patterns, pattern_of_row = np.unique(known, axis=0, return_inverse=True)
        for index, seen in enumerate(patterns):
            rows, unseen = np.flatnonzero(pattern_of_row.ravel() == index), ~seen
            between = self.cov[np.ix_(seen, unseen)]
            gain = np.linalg.solve(self.cov[np.ix_(seen, seen)], between)
            filled[np.ix_(rows, unseen)] += residual[np.ix_(rows, seen)] @ gain
            remaining = self.cov[np.ix_(unseen, unseen)] - between.T @ gain
            covariances[np.ix_(rows, unseen, unseen)] = remaining
        return filled, covariances

    def __call__(self, rows: Mapping[str, np.ndarray], rng: np.random.Generator) -> Arrays:
        """One draw of the privileged columns for each row of ``rows["x"]``."""
        design = with_intercept(np.asarray(rows["x"], dtype=float))
        spread = np.sqrt(1 + leverage(design, self.uncertainty))[:, None]
        noise = rng.normal(size=(len(design), len(self.cov))) @ np.linalg.cholesky(self.cov).T
        return {"x_star": design @ self.coefficients + spread * noise}


def with_intercept(x: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """The design matrix [1, x], with any more columns after them."""
    return np.column_stack([np.ones(len(x)), x, *more])


def spread_of(table: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it is constant, to serve as its unit."""
    spread = table.std(axis=0)
    return np.where(spread > 0, spread, 1.0)


def standardised(table: np.ndarray) -> np.ndarray:
    """Each column centred, and in that unit."""
    return (table - table.mean(axis=0)) / spread_of(table)


def leverage(design: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """The variance of each row's fitted value, in units of the residual's."""
    return ((design @ uncertainty) * design).sum(axis=1)


def residual_freedom(leverages: np.ndarray) -> float:
    """The residuals' degrees of freedom, with one for the imagined row."""
    return float(1 + (1 - leverages).sum())
