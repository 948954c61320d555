"""A predictor in words."""

from pymc_lupi.records.predictor import PredictorRecord
from pymc_lupi.records.table import listing
from pymc_lupi.reporting.document import Fact, Summary

_MODELS = {
    "baseline": "The baseline, which was trained without privileged information.",
    "deployed": "The deployed model, which was trained with privileged information and needs none.",
    "recommended": "The recommended model, which needs no privileged information.",
    "certified": "The predictor that the certificate is about. It needs no privileged information.",
}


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
