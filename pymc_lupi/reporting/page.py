"""The report: one HTML file, with no script and nothing to fetch."""

from dataclasses import replace
from typing import Any

from pymc_lupi.execution.turns import in_turn
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.training import TrainingRecord
from pymc_lupi.reporting.appendix import arviz_tables, how_to_repeat
from pymc_lupi.reporting.document import Fact, Section
from pymc_lupi.reporting.figures import APPENDIX, draw_figures
from pymc_lupi.reporting.html import render
from pymc_lupi.reporting.overview import data_facts, overview
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.reporting.text import plain_text
from pymc_lupi.reporting.wording import worded

_TERMS = {
    "evidence": "How probable a model makes the training rows. It rewards fit, and charges for "
    "complexity. Its logarithm is log Z.",
    "nats": "The unit of a natural logarithm. One more nat is 2.7 times as probable.",
    "log score": "The logarithm of the probability that a model gave to what really happened. "
    "A gain of 0.05 per row makes each outcome about 5% more probable.",
    "RMSE": "Root mean squared error: the size of a typical miss. Lower is better.",
    "placebo": "The same model, trained on shuffled privileged information.",
    "stack": "A weighted average of several models. The weights are chosen on rows that those "
    "models were not trained on.",
    "prior": "What a model takes to be plausible before it sees the rows.",
    "posterior": "What it takes to be plausible after it has seen them.",
    "Monte Carlo": "Computed by random sampling, so that the last digits depend on the seed.",
}


@in_turn()  # Matplotlib's settings and open figures belong to the whole process.
def report_html(record: Any, title: str | None = None) -> str:
    """The record's summary, with figures, ArviZ's tables, and what is needed to repeat it."""
    summary, figures = summarise(record), draw_figures(record)
    first: tuple[Section, ...] = ()
    if folded := isinstance(record, ComparisonRecord | TrainingRecord):
        summary, first = replace(summary, about=worded(data_facts(record))), overview(record)
    words = " ".join([plain_text(summary), *(figure.caption for figure in figures)])
    words = " ".join(words.split())
    return render(
        "report.html",
        summary=replace(summary, title=title or summary.title),
        overview=first,
        folded=folded,
        figures=figures,
        terms=[Fact(term, meaning) for term, meaning in _TERMS.items() if term in words],
        appendix=APPENDIX,
        tables=arviz_tables(record),
        provenance=how_to_repeat(record),
    )
