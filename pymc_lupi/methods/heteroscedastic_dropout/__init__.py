"""Heteroscedastic dropout. The deployed model has one rate, as the baseline does."""

import numpy as np

from pymc_lupi.methods.base import Builder, Tags
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot, linear
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord


class Dropout(Builder):
    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        return DrawForecaster(table.target, draws, _score)


def _score(x: np.ndarray, draws: Arrays) -> Score:
    return linear(x, draws)[0], dot(x**2, (draws["dropout"] * draws["weights"].T).T ** 2)


_TAGS = Tags(("number", "binary", "classes"), role="noise")
METHOD = Dropout("heteroscedastic_dropout", "Each row's dropout rate", _TAGS, synonyms=("dropout",))
