"""Gaussian processes whose noise depends on the PI: regression, and GPC+."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.base import Builder, State, Tags
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.results.upgrade import latent_basis
from pymc_lupi.solvers.kernels import LatentBasis, probit_probability
from pymc_lupi.tables.dataset import Dataset


class GaussianProcess(Builder):
    amplitude = 1.0

    def call(self, table: TableRecord, y: np.ndarray) -> tuple[str, dict[str, Any]]:
        return self.name, {"amplitude": self.amplitude}

    def state(self, rows: Dataset, pair: Pair) -> State:
        # The basis is stored too, since another machine may give an eigenvector the other sign.
        return {"x": rows.x, "latent": asdict(LatentBasis.fit(rows.x, None, self.amplitude))}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        refit = partial(LatentBasis.fit, lengthscale=None, amplitude=self.amplitude)
        latent = LatentBasis(**latent_basis(self.stored(table), refit))
        return DrawForecaster(table.target, draws, partial(self.score, latent))

    def score(self, latent: LatentBasis, x: np.ndarray, draws: Arrays) -> Score:
        features, unexplained = latent.features(x, np)
        return dot(features, draws["white"]), unexplained[:, None]


_TAGS = Tags(("number",), role="noise")
GP_REGRESSION = GaussianProcess("gp_regression", "The noise scale of a Gaussian process", _TAGS)


class Probit(GaussianProcess):
    amplitude = 3.0

    def score(self, *arguments: Any) -> Score:
        p = probit_probability(*super().score(*arguments), np.sqrt, special.erfc)
        return special.logit(p), 0.0


GP_CLASSIFICATION = Probit(
    "gp_classification", "The label noise of a Gaussian process", Tags(("binary",))
)
