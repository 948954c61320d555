"""The summary of any record."""

from collections.abc import Callable
from typing import Any

from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.first_look import FirstLookRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.predictor import PredictorRecord
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.records.screening import ScreeningRecord
from pymc_lupi.records.training import TrainingRecord
from pymc_lupi.reporting.comparison import summarise_comparison, summarise_first_look
from pymc_lupi.reporting.document import Summary
from pymc_lupi.reporting.evidence import summarise_fit, summarise_ranking
from pymc_lupi.reporting.predictor import summarise_predictor
from pymc_lupi.reporting.screening import summarise_screening
from pymc_lupi.reporting.training import summarise_training
from pymc_lupi.reporting.wording import worded

_WRITERS: dict[type, Callable[[Any], Summary]] = {
    FitRecord: summarise_fit,
    RankingRecord: summarise_ranking,
    ComparisonRecord: summarise_comparison,
    FirstLookRecord: summarise_first_look,
    ScreeningRecord: summarise_screening,
    PredictorRecord: summarise_predictor,
    TrainingRecord: summarise_training,
}


def summarise(record: Any) -> Summary:
    """The record in words."""
    return worded(_WRITERS[type(record)](record))
