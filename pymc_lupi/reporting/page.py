"""The report: one HTML file, with no script and nothing to fetch."""

from typing import Any

from pymc_lupi.execution.turns import in_turn
from pymc_lupi.reporting.appendix import arviz_tables, how_to_repeat
from pymc_lupi.reporting.document import Fact
from pymc_lupi.reporting.figures import APPENDIX, draw_figures
from pymc_lupi.reporting.html import render
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.reporting.text import plain_text

_TERMS = {
    "evidence": "How probable a model makes the training rows. It rewards fit, and charges for "
    "complexity. Its logarithm is log Z.",
    "nats": "The unit of a natural logarithm. One more nat is 2.7 times as probable.",
    "log score": "The logarithm of the probability that a model gave to what really happened. "
    "A gain of 0.05 per row makes each outcome about 5% more probable.",
    "RMSE": "Root mean squared error: the size of a typical miss. Lower is better.",
    "stack": "A weighted average of several models. The weights are chosen on rows that those "
    "models were not trained on.",
    "prior": "What a model takes to be plausible before it sees the rows.",
    "posterior": "What it takes to be plausible after it has seen them.",
    "Monte Carlo": "Computed by random sampling, so that the last digits depend on the seed.",
}


@in_turn()  # Matplotlib's settings and open figures belong to the whole process.
def report_html(record: Any) -> str:
    """The record's summary, with figures, ArviZ's tables, and what is needed to repeat it."""
    summary, figures = summarise(record), draw_figures(record)
    words = " ".join([plain_text(summary), *(figure.caption for figure in figures)])
    words = " ".join(words.split())
    return render(
        "report.html",
        summary=summary,
        figures=figures,
        terms=[Fact(term, meaning) for term, meaning in _TERMS.items() if term in words],
        appendix=APPENDIX,
        tables=arviz_tables(record),
        provenance=how_to_repeat(record),
    )
