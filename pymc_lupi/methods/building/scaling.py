"""Whether a builder's default priors, which suit standardised columns, would overrule the rows.

They do if the same priors would predict the rows much better with the columns standardised. A
linear model with normal noise stands in for the builder's own, since its leave-one-out errors have
a closed form: each residual over one minus its leverage.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import stats

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import quoted
from pymc_lupi.solvers.regression import left_out_errors

_MATERIAL = 5.0
"""In nats over all the rows: about what an estimate costs that is off by three standard errors."""
_NOISE_GRID = np.geomspace(1e-3, 10, 200)[:, None]
"""In standard deviations of the target."""


@dataclass(frozen=True)
class StandIn:
    """The default priors of a builder, as those of a linear model."""

    intercept_sd: float = 2.5
    weight_sd: float = 1.0
    variance_prior: Callable[[np.ndarray], np.ndarray] = stats.chi2(1).logpdf
    """The log density of the noise's variance. The default is the square of a half-normal."""
    relative: bool = False
    """Whether the weights' priors are in units of the noise."""
    basis: Callable[[np.ndarray], np.ndarray] = np.asarray
    """What the weights multiply, given the features."""
    privileged: bool = True
    """Whether the PI has a default prior too."""

    def check(
        self, x: np.ndarray, x_star: np.ndarray, y: np.ndarray, names: list[str], *, units: bool
    ) -> None:
        """Refuse a target that it would overrule. ``units`` says that the user chose its scale."""
        new_x, odd_x = _standardised(x)
        new_x_star, odd_x_star = _standardised(x_star)
        new_y, odd_y = _standardised(y) if units else (y, False)
        odd = np.hstack([odd_x, odd_x_star & self.privileged, odd_y])
        if not odd.any() or not np.ptp(y):
            return
        best, errors = self._left_out(self.basis(new_x), new_y)
        features = self.basis(x)
        losses = [best - self._left_out(features, y)[0]]
        if self.privileged:
            best = self._left_out(np.c_[self.basis(new_x), new_x_star], new_y)[0]
            losses.append(best - self._left_out(np.c_[features, x_star], y)[0])
            # The PI may tell of the noise instead. An error of 0 would have no logarithm.
            sizes = np.log(np.abs(errors) / np.abs(errors).mean() + 0.1)
            best, found = (StandIn()._left_out(each, sizes)[0] for each in (new_x_star, x_star))
            losses.append(best - found)
        if max(losses) > _MATERIAL:
            raise LupiError(
                f"On the scale of {quoted(compress(names, odd))}, the default priors "
                "would overrule the rows. Standardise those columns, set the priors, or use "
                "lupi.from_table."
            )

    def _left_out(self, features: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """The log score, in units of the target's spread, and each row's error."""
        design = np.c_[np.full(len(y), self.intercept_sd), self.weight_sd * features]
        axes, lengths, _ = np.linalg.svd(design, full_matrices=False)
        along, noise = y @ axes, (y.std() * _NOISE_GRID) ** 2
        # The variance of the target along each axis, for each variance of the noise.
        total = noise + lengths**2 * (noise if self.relative else 1)
        misfit = np.sum((y - axes @ along) ** 2) / noise + np.c_[(along**2 / total).sum(axis=1)]
        volume = len(y) * np.log(noise) + np.c_[np.log(total / noise).sum(axis=1)]
        mode = np.argmax(self.variance_prior(noise) + np.log(noise) - (misfit + volume) / 2)
        errors, slack = left_out_errors(axes, 1 - noise[mode] / total[mode], y)
        spread = np.sqrt(noise[mode] / slack)
        return stats.norm.logpdf(errors / y.std(), 0, spread / y.std()).sum(), errors


def _standardised(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns with those that are far from standard made so, and which those are."""
    mean, sd, span = columns.mean(axis=0), columns.std(axis=0), np.ptp(columns, axis=0)
    # A standardised column spans 2 or more, and an indicator, however rare, spans 1.
    odd = (np.abs(mean) > 2) | (sd > 2) | ((span < 2) & ~np.isclose(span, 1))
    odd &= span > 1e-9 * np.abs(mean)
    return (columns - mean * odd) / np.where(odd, sd, 1), odd
