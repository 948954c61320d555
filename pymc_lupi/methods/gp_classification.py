"""GPC+: a Gaussian process with a probit likelihood, whose label noise depends on the PI."""

from typing import Any

import numpy as np
from scipy import special

from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.forecasts import Score
from pymc_lupi.methods.gp_regression import GaussianProcess
from pymc_lupi.solvers.kernels import probit_probability


class Probit(GaussianProcess):
    amplitude = 3.0

    def score(self, *arguments: Any) -> Score:
        p = probit_probability(*super().score(*arguments), np.sqrt, special.erfc)
        return special.logit(p), 0.0


METHOD = Probit("gp_classification", "The label noise of a Gaussian process", Tags(("binary",)))
