"""The surrogate's second stage, fitted without sampling, as a member of a stack."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    SurrogateInputs,
    SurrogateStage,
)
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import (
    SWITCHABLE,
    Posterior,
    fit_ridge,
    smoothed_rate,
)
from pymc_lupi.stacking.forms import LINKS, Form
from pymc_lupi.stacking.members import Trained
from pymc_lupi.stacking.noise import degrees_of
from pymc_lupi.tables.dataset import Subset


@dataclass(frozen=True, eq=False)
class SecondStage:
    """The fast fit of the target on x, ẑ and z, or on x and ẑ alone."""

    name: str
    family: str
    outcomes: np.ndarray
    row_weights: np.ndarray
    stage: SurrogateStage
    unrepresented: bool
    with_z: bool
    prior_weight = 1.0

    def fit(self, subset: Subset) -> Trained:
        stage, train = self.stage, self.stage.splits.mask(subset)
        inputs, first = stage.inputs(subset), stage.estimate(subset)
        outcomes, row_weights = self.outcomes[:, train], self.row_weights[train]
        own = [(inputs.z[train], OWN_SCALES)] if self.with_z else []
        blocks = [(stage.x[train], SWITCHABLE), *own, (inputs.expected[train], EXPECTED_SCALES)]
        design = with_intercept(*(columns for columns, _ in blocks))
        # Given the z that selected them, the rows are a fair sample, and weights would waste some.
        counted = np.ones(len(design)) if self.with_z and stage.selected else row_weights
        fits = [fit_ridge(self.family, blocks, y, counted) for y in outcomes]

        # ẑ stands in for z, and is itself linear in the features and the first stage's trees.
        expected = first.shifted(inputs.offset)
        plain = np.eye(1 + stage.x.shape[1], expected.shape[1])
        deploy = np.vstack([plain, *[expected for _ in blocks[1:]]]).T
        deployed = [fit.mapped(deploy) for fit in fits]
        weights = np.array([fit.mean for fit in deployed])
        covariance: Any = np.array([fit.covariance for fit in deployed])

        lost = np.array([self._lost_variance(fit, inputs) for fit in fits])
        shape = 1.0
        if self.family == "binary":
            covariance[:, 0, 0] += lost
        elif self.family == "count":
            weights[:, 0] += lost / 2
            covariance = None
            shape = _dispersion(outcomes[0], np.exp(design @ fits[0].mean), lost[0])
        else:
            # Residuals of selected rows say nothing of the population's, unless z is held fixed.
            weights = np.vstack([weights, first.noise])
            covariance[0, 0, 0] += fits[0].noise_variance(design, outcomes[0], counted) + lost[0]
            if self.unrepresented:
                shape = degrees_of(outcomes[0] - design @ fits[0].mean)
        form = Form(LINKS[self.family], weights, covariance, first.trees)

        if self.with_z and self.family != "number" and not self.unrepresented:
            levels = [
                inputs.expected_outcome(design @ fit.mean, train, row_weights, form.link)
                for fit in fits
            ]
            form = form.levelled(first.columns[train], np.array(levels), row_weights)
        elif self.family == "binary" and not self.unrepresented:
            rates = smoothed_rate(outcomes, row_weights)
            form = form.levelled(first.columns[train], rates, row_weights)
        return Trained(form.at(first.columns[~train])[None], lambda _: form, shape)

    def _lost_variance(self, fit: Posterior, inputs: SurrogateInputs) -> float:
        """The variance of what the score loses when ẑ stands in for z."""
        if not self.with_z:
            return 0.0
        width = len(inputs.covariance)
        own = slice(-2 * width, -width)
        moments = fit.covariance[own, own] + np.outer(fit.mean[own], fit.mean[own])
        return float((moments * inputs.covariance).sum())


def _dispersion(y: np.ndarray, mean: np.ndarray, lost: float) -> float:
    """A count's φ by the method of moments, widened by a variance that its log mean has lost."""
    given_z = max(((y - mean) ** 2 - mean).sum() / (mean @ mean), 1e-3)
    return float((1 + given_z) * np.exp(min(lost, 10)) - 1)
