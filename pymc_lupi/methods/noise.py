"""The PI as a noise scale, whose average deployment folds into the other variables."""

from pymc_lupi.methods.base import Tags
from pymc_lupi.methods.regression import Regression

_TAGS = Tags(gaps=True, role="noise", screens=True)
METHOD = Regression("noise", "A noise scale for each row, averaged at deployment", _TAGS)
