"""Bayes factors and posterior model probabilities from independent evidences."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.ranking import RankedModel, RankingRecord


def rank_fits(fits: Mapping[str, FitRecord]) -> RankingRecord:
    """Order fits of the same data by evidence. The probabilities' errors are the delta method's."""
    names = sorted(fits, key=lambda name: -fits[name].log_z.value)
    best = fits[names[0]]
    shares = special.softmax([fits[name].log_z.value for name in names])
    slopes = np.diag(shares) - np.outer(shares, shares)
    errors = np.linalg.norm(slopes * [fits[name].log_z.mcse for name in names], axis=1)
    models = tuple(
        RankedModel(
            name=name,
            fit=fits[name],
            log_bayes_factor=fits[name].log_z.minus(best.log_z) if at else Estimate(0.0, 0.0),
            probability=Estimate(float(shares[at]), float(errors[at])),
        )
        for at, name in enumerate(names)
    )
    warnings = [f"{name}: {warning}" for name in names for warning in fits[name].warnings]
    return RankingRecord(models, tuple(warnings), same_data=True)
