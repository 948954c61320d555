"""The paper's methods and those of ``train``, each as a pair of PyMC models with its map."""

from pymc_lupi.methods.classical import map_estimate, metropolis
from pymc_lupi.methods.distillation.model import distillation
from pymc_lupi.methods.finer.model import finer
from pymc_lupi.methods.gaussian_process.model import gp_classification, gp_regression
from pymc_lupi.methods.heteroscedastic_dropout.model import heteroscedastic_dropout
from pymc_lupi.methods.linear.model import glm, linear
from pymc_lupi.methods.mixture import mixture
from pymc_lupi.methods.precision.model import precision
from pymc_lupi.methods.quadratic import quadratic, quadratic_model
from pymc_lupi.methods.surrogate.model import surrogate
from pymc_lupi.methods.svm_plus.model import svm_plus
from pymc_lupi.methods.tram.model import tram

__all__ = [
    "distillation",
    "finer",
    "glm",
    "gp_classification",
    "gp_regression",
    "heteroscedastic_dropout",
    "linear",
    "map_estimate",
    "metropolis",
    "mixture",
    "precision",
    "quadratic",
    "quadratic_model",
    "surrogate",
    "svm_plus",
    "tram",
]
