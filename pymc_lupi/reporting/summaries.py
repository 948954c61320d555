"""The summary of any record."""

from collections.abc import Callable
from typing import Any

from pymc_lupi.reporting.document import Fact, Summary
from pymc_lupi.reporting.evidence import summarise_fit, summarise_ranking
from pymc_lupi.reporting.runs import summarise_comparison, summarise_first_look, summarise_training
from pymc_lupi.reporting.screening import summarise_screening
from pymc_lupi.reporting.wording import worded
from pymc_lupi.results.comparison import ComparisonRecord, FirstLookRecord
from pymc_lupi.results.evidence import FitRecord, RankingRecord
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.screening import ScreeningRecord
from pymc_lupi.results.table import listing
from pymc_lupi.results.training import TrainingRecord

_MODELS = {
    "baseline": "The baseline, which was trained without privileged information.",
    "deployed": "The deployed model, which was trained with privileged information and needs none.",
    "recommended": "The recommended model, which needs no privileged information.",
    "certified": "The predictor that the certificate is about. It needs no privileged information.",
}


def summarise(record: Any) -> Summary:
    """The record in words."""
    return worded(_WRITERS[type(record)](record))


def summarise_predictor(record: PredictorRecord) -> Summary:
    """Which model it is, what it reads, and what its run found."""
    table = record.table
    about = [Fact("Target", table.target.name if table else record.target)]
    if table:
        about.append(Fact("Features", listing(c.name for c in table.features) or "none"))
    return Summary(
        title="Predictor",
        headline=_MODELS[record.model],
        tone="neutral" if record.reliable else "unreliable",
        about=(*about, Fact("Verdict", record.verdict)),
        warnings=(record.caution,) if record.caution else (),
    )


_WRITERS: dict[type, Callable[[Any], Summary]] = {
    FitRecord: summarise_fit,
    RankingRecord: summarise_ranking,
    ComparisonRecord: summarise_comparison,
    FirstLookRecord: summarise_first_look,
    ScreeningRecord: summarise_screening,
    PredictorRecord: summarise_predictor,
    TrainingRecord: summarise_training,
}
