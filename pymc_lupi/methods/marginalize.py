"""The PI as covariates, which deployment averages over a linear model of them."""

from dataclasses import asdict
from functools import partial

import numpy as np

from pymc_lupi.learners.pair import Pair
from pymc_lupi.methods.base import State, Tags
from pymc_lupi.methods.forecasts import SIMULATIONS, DrawForecaster, Score, dot, linear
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
        # What each of the kernel's independent errors adds to each draw's score.
        loads = dot(np.linalg.cholesky(kernel.cov).T, draws["privileged_weights"])
        errors = _simulated(loads) if table.target.levels else (loads**2).sum(axis=0)
        return DrawForecaster(table.target, draws, partial(_score, kernel, errors))


def _simulated(loads: np.ndarray) -> np.ndarray:
    """Quasi-random errors in the logits, as (draws, repeats, classes): there is no closed form."""
    from scipy.stats import qmc

    width, draws = loads.shape[:2]
    count = draws * -(-SIMULATIONS // draws)
    noise = qmc.MultivariateNormalQMC(np.zeros(width), rng=0).random(1 << count.bit_length())
    return noise[:count].reshape(draws, -1, width) @ np.atleast_3d(loads).swapaxes(0, 1)


def _score(kernel: LinearKernel, errors: np.ndarray, x: np.ndarray, draws: Arrays) -> Score:
    design = with_intercept(x)
    score = linear(x, draws)[0] + dot(design @ kernel.coefficients, draws["privileged_weights"])
    stretch = 1 + leverage(design, kernel.uncertainty)
    if errors.ndim == 1:
        return score, np.outer(stretch, errors)
    logits = np.atleast_3d(score)[:, :, None] + np.multiply.outer(np.sqrt(stretch), errors)
    return logits.reshape(len(x), errors[..., 0].size, errors.shape[2]), 0.0


METHOD = Marginalize(
    "marginalize",
    "Covariates, averaged over at deployment",
    Tags(gaps=True, role="covariate", screens=True),
    synonyms=("marginalise", "linear", "glm"),
)
