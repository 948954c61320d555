"""A surrogate's second stage: the target on x, z and ẑ(x), deployed with ẑ in place of z."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pymc_lupi.learners.stacking.member import Link, design, smoothed_rate
from pymc_lupi.solvers.ridge import OFF, SWITCHABLE, Block, Scales

OWN_SCALES = Scales.even(OFF, 0.3, 1.0, 4.0)
"""The prior scales of the weights of z."""
EXPECTED_SCALES = Scales.even(OFF, 1.5)
"""Those of the weights of ẑ."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """The labelled rows' ẑ and z, with ẑ in the gaps of z."""

    expected: np.ndarray
    z: np.ndarray
    offset: np.ndarray
    """What was added to ẑ because the labelled rows differ from the others."""
    covariance: np.ndarray
    """Of z − ẑ."""

    @classmethod
    def of(
        cls, z: np.ndarray, expected: np.ndarray, train: np.ndarray, unlabelled: np.ndarray
    ) -> "Inputs":
        """``unlabelled`` counts the other cohort's rows in each column; 0 allows no offset."""
        known = ~np.isnan(z[train])
        count, miss = known.sum(axis=0), np.nan_to_num(z[train] - expected[train])
        gap = miss.sum(axis=0) / np.maximum(count, 1)
        centred = (miss - gap) * known
        variance = ((centred**2).sum(axis=0) + 1) / (count + 1)
        offset = gap * _belief_in_drift(gap, variance, count, unlabelled)
        covariance = (centred.T @ centred + np.eye(len(gap))) / np.sqrt(
            np.outer(count + 1, count + 1)
        )
        return cls(
            expected + offset, np.where(np.isnan(z), expected + offset, z), offset, covariance
        )

    def blocks(self, x: np.ndarray, rows: np.ndarray, *, with_z: bool = True) -> list[Block]:
        """The regression's columns and their priors. Without z, its weights are left out."""
        own = [(self.z[rows], OWN_SCALES)] if with_z else []
        return [(x[rows], SWITCHABLE), *own, (self.expected[rows], EXPECTED_SCALES)]

    def expected_outcome(
        self, x: np.ndarray, rows: np.ndarray, link: Link, weights: np.ndarray
    ) -> float:
        """A regression's mean outcome on these rows, had their z been as high as expected.

        Averaging over a Gaussian z misses it badly where z is skewed or has two values.
        """
        scores = design(np.hstack([block for block, _ in self.blocks(x, rows)]), ()) @ weights
        fitted, miss = (np.exp if link == "log" else expit)(scores), (self.z - self.expected)[rows]
        gap, mean = miss.mean(axis=0), smoothed_rate(fitted)
        slopes = np.linalg.solve(self.covariance, fitted @ (miss - gap) / len(miss))
        most = 2 * mean if link == "log" else (1 + mean) / 2
        return float(np.clip(mean - slopes @ gap, mean / 2, most))


def _belief_in_drift(
    gap: np.ndarray, variance: np.ndarray, labelled: np.ndarray, unlabelled: np.ndarray
) -> np.ndarray:
    """The share of the gap to believe, at even odds of no drift and of one residual SD of it."""
    share = unlabelled / np.maximum(labelled + unlabelled, 1)
    ratio = labelled * share  # Of the drift's prior variance to the gap's sampling variance.
    shrinkage = ratio / (1 + ratio)
    squared = gap**2 * labelled / np.maximum(variance * share, 1e-12)
    return shrinkage * expit((shrinkage * squared - np.log1p(ratio)) / 2)
