"""TRAM: a linear head on frozen features, of which each model has its own."""

from functools import partial

import numpy as np

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.base import Builder, State, Tags
from pymc_lupi.methods.forecasts import DrawForecaster, Score, dot
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord
from pymc_lupi.results.upgrade import tram_layer
from pymc_lupi.tables.dataset import Dataset


class Tram(Builder):
    def state(self, rows: Dataset, pair: Pair) -> State:
        models: State = {"carried": pair.always, "baseline": pair.never}
        return {key: {n: m[n].get_value() for n in pair.carried} for key, m in models.items()}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        layer = tram_layer(self.stored(table), deployed=deployed)
        return DrawForecaster(table.target, draws, partial(_score, layer))


def _score(layer: Arrays, x: np.ndarray, draws: Arrays) -> Score:
    features = np.tanh(x @ layer["hidden_weights"] + layer["hidden_bias"])
    return draws["intercept"] + dot(features, draws["head"]), 0.0


_TAGS = Tags(("number", "binary", "classes"))
METHOD = Tram("tram", "Inputs of the head that trains a layer of features", _TAGS)
