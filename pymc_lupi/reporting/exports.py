"""A ranking as a table: a frame, and CSV, Markdown or LaTeX for a paper.

CSV keeps every digit. The other two are rounded where the Monte Carlo error starts. In all three,
a model's name is text, and never a formula, markup or a command.
"""

import re

import pandas as pd

from pymc_lupi.reporting.formats import estimate, percent
from pymc_lupi.results.evidence import RankedModel, RankingRecord

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$^@]")
# Pandas leaves these, which LaTeX's default font encoding sets as other characters.
_LATEX = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def ranking_frame(ranking: RankingRecord) -> pd.DataFrame:
    """One row for each model, best first."""
    rows = [
        {
            "log_z": model.fit.log_z.value,
            "mcse": model.fit.log_z.mcse,
            "log_bayes_factor": model.log_bayes_factor.value,
            "probability": model.probability.value,
            "reliable": model.fit.reliable,
        }
        for model in ranking.models
    ]
    return pd.DataFrame(rows, pd.Index([model.name for model in ranking.models], name="model"))


def table_text(ranking: RankingRecord, suffix: str) -> str:
    """The table in the format of ``.csv``, ``.md`` or ``.tex``."""
    if suffix == ".csv":
        from pymc_lupi.tables.reading import csv_text  # It imports the readers of every format.

        return csv_text(ranking_frame(ranking).reset_index())
    cells = pd.DataFrame(map(_cells, ranking.models))
    return _markdown(cells) if suffix == ".md" else _latex(cells)


def _cells(model: RankedModel) -> dict[str, str]:
    # A probability that has rounded to 0 or 1 is still not a certainty.
    probability = min(max(model.probability.value, 1e-9), 1 - 1e-9)
    return {
        "Model": " ".join(model.name.split()),
        "log Z": estimate(model.fit.log_z),
        "log Bayes factor": estimate(model.log_bayes_factor),
        "Probability": percent(probability),
        "Reliable": "yes" if model.fit.reliable else "no",
    }


def _markdown(cells: pd.DataFrame) -> str:
    """Pandas would need another package for this, and would escape nothing."""
    escaped = cells.map(lambda cell: _MARKDOWN.sub(r"\\\g<0>", cell))
    rows = [list(cells), [":--", *["--:"] * (cells.shape[1] - 1)], *escaped.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(cells: pd.DataFrame) -> str:
    def text(cell: str) -> str:
        # Without the braces, a leading [ or * would be an argument of the last row's line break.
        return "{" + cell.translate(_LATEX) + "}"

    def numbers(cell: str) -> str:
        return "$" + cell.replace("±", r"\pm").replace("unknown", r"\textrm{unknown}") + "$"

    formats = dict.fromkeys(["log Z", "log Bayes factor", "Probability"], numbers)
    styled = cells.style.hide(axis="index").format({"Model": text, **formats}, escape="latex")
    return styled.to_latex(hrules=True, column_format="l" + "r" * (cells.shape[1] - 1))
