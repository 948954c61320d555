"""What the rows with no target taught of a surrogate, as a pair of models holds it fixed.

No labelled row is in it, so that the pair's evidence is a true one and a row can be left out.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pymc_lupi.learners.stacking.first_stage import SurrogateStage, reduced
from pymc_lupi.learners.stacking.member import design
from pymc_lupi.learners.stacking.sample import EVERYTHING
from pymc_lupi.records.rows import Arrays
from pymc_lupi.solvers.boosting import Trees
from pymc_lupi.solvers.linear_kernel import LinearKernel, with_intercept
from pymc_lupi.solvers.ridge import SWITCHABLE, fit_ridge


@dataclass(frozen=True, eq=False)
class Taught:
    """ẑ(x), and the distribution of z − ẑ given x. With no unlabelled row there is no ẑ."""

    components: np.ndarray
    weights: np.ndarray
    trees: tuple[Trees, ...]
    kernel: LinearKernel

    @classmethod
    def of(cls, stage: SurrogateStage) -> tuple["Taught", Arrays]:
        """It, and the labelled rows' containers. Rows that the PI chose need all rows' ẑ."""
        first = stage.estimate(EVERYTHING, labelled=stage.one_cohort)
        expected = stage.out_of_fold(EVERYTHING, labelled=stage.one_cohort)
        if stage.one_cohort:
            level = np.zeros((1 + stage.x.shape[1], stage.z.shape[1]))
            kernel = _kernel(level, stage.inputs(EVERYTHING).covariance)
        else:
            kernel = residual_kernel(stage.x, stage.z - expected)
        weights = first.weights if stage.pool else first.weights[:0]
        taught = cls(stage.components, weights, first.trees, kernel)
        containers = taught._containers(stage.x, stage.z, expected)
        if not stage.one_cohort:  # A model's own noise takes up what filling the gaps hides.
            kernel = residual_kernel(stage.x, containers["x_star"] - expected)
        return replace(taught, kernel=kernel), containers

    def expected(self, x: np.ndarray) -> np.ndarray:
        """ẑ of new rows."""
        if not len(self.weights):
            return np.zeros((len(x), len(self.kernel.cov)))
        return design(x, self.trees) @ self.weights.T

    def containers(self, x: np.ndarray, z: np.ndarray | None) -> Arrays:
        """Those of new rows, which may have no PI."""
        return self._containers(
            x, None if z is None else reduced(z, self.components), self.expected(x)
        )

    def state(self) -> dict[str, Any]:
        """Its arrays."""
        trees = {str(place): asdict(each) for place, each in enumerate(self.trees)}
        return vars(self) | {"trees": trees, "kernel": asdict(self.kernel)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Taught":
        """The inverse of :meth:`state`."""
        trees = tuple(Trees(**each) for each in state["trees"].values())
        return cls(state["components"], state["weights"], trees, LinearKernel(**state["kernel"]))

    def _containers(self, x: np.ndarray, z: np.ndarray | None, expected: np.ndarray) -> Arrays:
        found = {"x_star_hat": expected} if len(self.weights) else {}
        if z is not None:
            mean = expected + with_intercept(x) @ self.kernel.coefficients
            found["x_star"] = np.where(np.isnan(z), mean, z)
        return found


def residual_kernel(x: np.ndarray, residual: np.ndarray) -> LinearKernel:
    """A ridge of each column on x, which can switch itself off. Its intercept takes any drift."""
    rows, known = with_intercept(x), ~np.isnan(residual)
    fits = [
        fit_ridge("number", [(x[k], SWITCHABLE)], r[k])
        for r, k in zip(residual.T, known.T, strict=True)
    ]
    coefficients = np.array([fit.mean for fit in fits]).T
    miss, count = np.nan_to_num(residual - rows @ coefficients), known.sum(axis=0) + 1
    # A fit's own variance is missing from its residuals, and is added to a new row's.
    unsure = [2 * ((rows @ fit.covariance) * rows).sum(axis=1).mean() + 1e-6 for fit in fits]
    return _kernel(coefficients, miss.T @ miss / np.sqrt(np.outer(count, count)) + np.diag(unsure))


def _kernel(coefficients: np.ndarray, covariance: np.ndarray) -> LinearKernel:
    return LinearKernel(coefficients, covariance, np.zeros((len(coefficients),) * 2))
