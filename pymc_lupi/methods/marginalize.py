"""The PI as covariates, which deployment averages over a linear model of them."""

from dataclasses import asdict
from functools import partial

import numpy as np

from pymc_lupi.learners.pair import Pair
from pymc_lupi.methods.base import State, Tags
from pymc_lupi.methods.forecasts import DrawForecaster, averaged, linear, sampled
from pymc_lupi.methods.regression import Regression
from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import TableRecord
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.tables.preparation import Prepared


class Marginalize(Regression):
    def state(self, rows: Prepared, pair: Pair) -> State:
        sd, known = self.priors(rows.record, rows.y)["prior_sd"], ~np.isnan(rows.x_star)
        kernel = LinearKernel.fit(rows.x, rows.x_star, known=known, prior_sd=sd)
        alone = any(_singles_out_a_row(rows.x[measured]) for measured in known.T)
        return {"kernel": asdict(kernel), "singles_out_a_row": alone}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        if not deployed:
            return DrawForecaster(table.target, draws, linear)
        kernel = LinearKernel(**self.stored(table)["kernel"])
        return DrawForecaster(
            table.target, draws, partial(averaged, kernel), partial(sampled, kernel)
        )


def _singles_out_a_row(x: np.ndarray) -> bool:
    """Whether a row has a leverage of 1, so that sums over the rows can be solved for it."""
    design = with_intercept(x)
    return bool(leverage(design, np.linalg.pinv(design.T @ design)).max() > 1 - 1e-6)


METHOD = Marginalize(
    "marginalize",
    "Covariates, averaged over at deployment",
    Tags(gaps=True, role="covariate", screens=True),
    synonyms=("marginalise", "linear", "glm"),
)
