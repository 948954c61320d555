"""The summary of any record."""

from collections.abc import Callable
from typing import Any

from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.reporting.document import Summary
from pymc_lupi.reporting.evidence import summarise_fit, summarise_ranking

_WRITERS: dict[type, Callable[[Any], Summary]] = {
    FitRecord: summarise_fit,
    RankingRecord: summarise_ranking,
}


def summarise(record: Any) -> Summary:
    """The record in words."""
    return _WRITERS[type(record)](record)
