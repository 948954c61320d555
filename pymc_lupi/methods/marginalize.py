"""The PI as covariates, which deployment averages over a linear model of them."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.learners.pair import Pair
from pymc_lupi.methods.base import State, Tags
from pymc_lupi.methods.forecasts import OUTCOMES, DrawForecaster, Score, Scoring, dot, linear
from pymc_lupi.methods.regression import Regression
from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import TableRecord
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.tables.preparation import Prepared


class Marginalize(Regression):
    def state(self, rows: Prepared, pair: Pair) -> State:
        sd, known = self.priors(rows.record, rows.y)["prior_sd"], ~np.isnan(rows.x_star)
        return {"kernel": asdict(LinearKernel.fit(rows.x, rows.x_star, known=known, prior_sd=sd))}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        if not deployed:
            return DrawForecaster(table.target, draws, linear)
        kernel = LinearKernel(**self.stored(table)["kernel"])
        return DrawForecaster(
            table.target, draws, partial(_score, kernel), partial(_sampled, kernel)
        )


def _score(kernel: LinearKernel, x: np.ndarray, draws: Arrays, noise: Any = None) -> Score:
    """At the given standard errors of the kernel, or else with its variance."""
    design, weights = with_intercept(x), draws["privileged_weights"]
    score = linear(x, draws)[0] + dot(design @ kernel.coefficients, weights)
    stretch = 1 + leverage(design, kernel.uncertainty)
    # What each of the kernel's independent errors adds to each draw's score.
    loads = dot(np.linalg.cholesky(kernel.cov).T, weights)
    if noise is None:
        return score, np.outer(stretch, (loads**2).sum(axis=0))
    errors = np.einsum("dk,kd...->d...", noise, loads)
    return score + np.multiply.outer(np.sqrt(stretch), errors), 0.0


def _sampled(kernel: LinearKernel, rng: np.random.Generator) -> Scoring:
    """Every row gets the same random numbers, so that its prediction depends on it alone."""
    return partial(_score, kernel, noise=rng.normal(size=(OUTCOMES, len(kernel.cov))))


METHOD = Marginalize(
    "marginalize",
    "Covariates, averaged over at deployment",
    Tags(gaps=True, role="covariate", screens=True),
    synonyms=("marginalise", "linear", "glm"),
)
