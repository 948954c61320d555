"""Deployment of a privileged covariate: average the prediction over a linear-Gaussian kernel."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_lupi.deployment.marginalization import marginalize
from pymc_lupi.learners.pair import FirstStage
from pymc_lupi.models.training import Encoder, Training
from pymc_lupi.records.rows import Arrays
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, residual_freedom, with_intercept

# Past this, one covariance for each row outgrows memory, and folds lose nothing by comparison.
_MOST_ENTRIES = 5_000_000


class LeaveOneOutKernel:
    """A kernel fitted on all the rows, which can also draw each row's PI as if it had not been."""

    def __init__(self, kernel: LinearKernel, x: np.ndarray, x_star: np.ndarray) -> None:
        self.kernel = kernel
        design = with_intercept(x)
        leverages = leverage(design, kernel.uncertainty)
        stretch, freedom = 1 / (1 - leverages), residual_freedom(leverages)
        # What each row adds to the degrees of freedom, by the Sherman-Morrison formula.
        spread = leverage(design, kernel.uncertainty @ design.T @ design @ kernel.uncertainty)
        remaining = freedom - 1 + leverages - stretch * (spread - leverages**2)
        residual = x_star - design @ kernel.coefficients
        own = stretch[:, None, None] * residual[:, :, None] * residual[:, None, :]
        self._mean = x_star - stretch[:, None] * residual
        self._root = np.linalg.cholesky(
            (stretch / remaining)[:, None, None] * (freedom * kernel.cov - own)
        )

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        return self.kernel(rows, rng)

    def leave_one_out(self, index: np.ndarray, rng: np.random.Generator) -> Arrays:
        """One draw for each of the training rows ``index``."""
        # Indexing copies short rows several times more slowly than ``take``.
        mean, root = self._mean.take(index, axis=0), self._root.take(index, axis=0)
        return {"x_star": mean + np.einsum("ijk,ik->ij", root, rng.standard_normal(mean.shape))}


def fit_kernel(
    rows: Arrays, train: np.ndarray, *, prior_sd: float
) -> LinearKernel | LeaveOneOutKernel:
    """The kernel of the rows where ``train`` is true."""
    x, x_star = rows["x"][train], rows["x_star"][train]
    kernel = LinearKernel.fit(x, x_star, prior_sd=prior_sd)
    small = len(x) * kernel.cov.size <= _MOST_ENTRIES
    return LeaveOneOutKernel(kernel, x, x_star) if train.all() and small else kernel


@dataclass(frozen=True, eq=False)
class Imputation:
    """The containers of a model whose PI is known on some rows only.

    ``x_star`` holds each unknown entry's conditional mean, and ``x_star_cov`` their covariance.
    """

    kernel: LinearKernel

    def containers(self, x: np.ndarray, x_star: np.ndarray) -> Arrays:
        """For rows whose ``x_star`` is NaN where it is not known."""
        filled, cov = self.kernel.fill(x, x_star, ~np.isnan(x_star))
        return {"x_star": filled, "x_star_cov": cov}

    def __call__(self, rows: Arrays, rng: np.random.Generator) -> Arrays:
        """As a kernel: a drawn row is wholly known."""
        cov = np.zeros((len(rows["x"]), *self.kernel.cov.shape))
        return self.kernel(rows, rng) | {"x_star_cov": cov}

    def encode(self, encoder: Encoder, new_rows: object) -> Arrays:
        """New rows, with their unknown PI filled."""
        rows = encoder(new_rows)
        return rows | self.containers(rows["x"], rows["x_star"]) if "x_star" in rows else rows


@dataclass(frozen=True, eq=False)
class PartlyKnown:
    """Refits an imputation for a fold or a placebo. It reads only the entries that are known."""

    x: np.ndarray
    x_star: np.ndarray
    prior_sd: float

    def fit(self, rows: Arrays, train: np.ndarray) -> Imputation:
        """The imputation learned from the rows where ``train`` is true."""
        known, x_star = ~np.isnan(self.x_star[train]), rows["x_star"][train]
        return Imputation(
            LinearKernel.fit(self.x[train], x_star, known=known, prior_sd=self.prior_sd)
        )

    def first_stage(
        self, privileged: Arrays, train: np.ndarray, rng: np.random.Generator
    ) -> Arrays:
        """Every row's containers under that imputation."""
        x_star = np.where(np.isnan(self.x_star), np.nan, privileged["x_star"])
        return self.fit(privileged, train).containers(self.x, x_star)


def partly_known(rows: Training, source: Training, prior_sd: float) -> tuple[Arrays, dict]:
    """The containers and the pair's fields when the PI has blanks, which a first stage fills."""
    stage = PartlyKnown(source.x, source.x_star, prior_sd)
    imputation = stage.fit({"x_star": source.x_star}, np.ones(len(source.x), dtype=bool))
    containers, learned = imputation.containers(rows.x, rows.x_star), source is rows
    return containers, {
        "deploy": marginalize(fit=stage.fit) if learned else marginalize(imputation),
        "first_stage": FirstStage(containers, stage.first_stage) if learned else None,
        "privileged": tuple(containers),
        "encode": partial(imputation.encode, rows.encoder),
        "permute": partial(permute_known, imputation, rows.x, rows.x_star),
    }


def permute_known(
    imputation: Imputation, x: np.ndarray, x_star: np.ndarray, rng: np.random.Generator
) -> Arrays:
    """The placebo's PI: residuals given x, permuted among rows with the same entries known."""
    fitted = with_intercept(x) @ imputation.kernel.coefficients
    pattern = np.unique(np.isnan(x_star), axis=0, return_inverse=True)[1].ravel()
    donor = np.empty(len(x), dtype=int)
    donor[np.argsort(pattern, kind="stable")] = np.lexsort((rng.random(len(x)), pattern))
    return imputation.containers(x, fitted + (x_star - fitted)[donor])
