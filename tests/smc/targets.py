"""Targets written in NumPy, to test the sampler apart from PyMC."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from pymc_lupi.smc.target import Space


def continuous_space(dim):
    nothing = np.empty(0, int)
    return Space(np.arange(dim), nothing, nothing, nothing, nothing)


@dataclass
class GaussianTarget:
    """x ~ N(0, 3²) and one observation y ~ N(x, noise²) in each dimension."""

    y: np.ndarray
    noise: np.ndarray
    differentiable: bool = True
    cost = 2000.0
    operations = 20
    draws_exactly = True

    @property
    def space(self):
        return continuous_space(len(self.y))

    @property
    def log_z(self):
        return stats.norm.logpdf(self.y, 0, np.hypot(3, self.noise)).sum()

    @property
    def posterior(self):
        variance = 1 / (1 / 9 + self.noise**-2)
        return variance * self.y / self.noise**2, np.sqrt(variance)

    def draw(self, count, rng):
        return 3 * rng.standard_normal((count, len(self.y)))

    def log_density(self, x):
        constant = len(self.y) * np.log(2 * np.pi) / 2
        prior = -(x**2 / 18 + np.log(3)).sum(axis=1) - constant
        fit = -(((x - self.y) / self.noise) ** 2 / 2 + np.log(self.noise)).sum(axis=1) - constant
        return prior, fit

    def gradient(self, x, beta):
        return *self.log_density(x), -x / 9 + beta * (self.y - x) / self.noise**2

    @property
    def initial(self):
        return np.zeros(len(self.y))

    def holding(self, columns):
        return self

    def recentred(self, sites):
        return self

    def to_natural(self, x):
        return x, np.zeros(len(x))

    def from_natural(self, x):
        return x
