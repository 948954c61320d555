"""The paper's methods and those of ``train``, each as a pair of PyMC models with its map."""

from pymc_lupi.models.classical import map_estimate, metropolis
from pymc_lupi.models.dropout import heteroscedastic_dropout
from pymc_lupi.models.finer_measurement import finer
from pymc_lupi.models.fixed_features import quadratic, quadratic_model
from pymc_lupi.models.gaussian_mixture import mixture
from pymc_lupi.models.gaussian_process import gp_classification, gp_regression
from pymc_lupi.models.known_precision import precision
from pymc_lupi.models.regression import glm, linear
from pymc_lupi.models.second_outcome import surrogate
from pymc_lupi.models.shared_features import tram
from pymc_lupi.models.support_vectors import svm_plus
from pymc_lupi.models.teachers import distillation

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
