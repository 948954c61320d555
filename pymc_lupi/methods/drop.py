"""The PI as covariates, whose weights deployment drops."""

from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.regression import Regression

_TAGS = Tags(gaps=True, role="covariate")
METHOD = Regression("drop", "Covariates, set to their average at deployment", _TAGS)
