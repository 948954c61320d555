"""Solvers in NumPy and SciPy: fast paths, and checks on the sampler.

The models are those of "the paper":
"Quantifying the Value of Privileged Information Using a PAC-Bayesian Approach".
"""

from pymc_lupi.solvers.gaussian_process import (
    ProbitPosterior,
    expectation_propagation,
    kernel_basis,
    squared_exponential,
)
from pymc_lupi.solvers.linear_kernel import LinearKernel
from pymc_lupi.solvers.mixture import (
    MixtureDraws,
    MixturePosterior,
    MixturePrior,
    mixture_posterior,
)
from pymc_lupi.solvers.quadratic import (
    Gaussian,
    GaussianCertificate,
    QuadraticRisk,
    Tilt,
    gaussian_certificate,
    is_fixed_feature,
    quadratic_gibbs,
)

__all__ = [
    "Gaussian",
    "GaussianCertificate",
    "LinearKernel",
    "MixtureDraws",
    "MixturePosterior",
    "MixturePrior",
    "ProbitPosterior",
    "QuadraticRisk",
    "Tilt",
    "expectation_propagation",
    "gaussian_certificate",
    "is_fixed_feature",
    "kernel_basis",
    "mixture_posterior",
    "quadratic_gibbs",
    "squared_exponential",
]
