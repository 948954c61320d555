"""The paper's methods and those of ``train``, each as a pair of PyMC models with its map."""

from pymc_lupi.methods.classical import map_estimate, metropolis
from pymc_lupi.methods.distillation import distillation
from pymc_lupi.methods.finer import finer
from pymc_lupi.methods.gaussian_process import gp_classification, gp_regression
from pymc_lupi.methods.heteroscedastic_dropout import heteroscedastic_dropout
from pymc_lupi.methods.linear import glm, linear
from pymc_lupi.methods.mixture import mixture
from pymc_lupi.methods.precision import precision
from pymc_lupi.methods.quadratic import quadratic, quadratic_model
from pymc_lupi.methods.surrogate import surrogate
from pymc_lupi.methods.svm_plus import svm_plus
from pymc_lupi.methods.tram import tram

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
