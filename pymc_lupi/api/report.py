"""Writing a result as an HTML report."""

import os
from pathlib import Path
from typing import Any

from pymc_lupi.api.loading import load
from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.files import PathLike, as_path, check_report_name, check_writable, replacing
from pymc_lupi.reporting.page import report_html


def report(result: Result[Any] | PathLike, path: PathLike, *, title: str | None = None) -> Path:
    """Write one HTML file that works offline and holds no row of privileged data.

    Parameters
    ----------
    result : Comparison, Training, Screening, Ranking, Fit, FirstLook, or path
        A result, or the file in which one is saved.
    path : str or path
        The report to write.
    title : str, optional
        The page's heading.

    Returns
    -------
    pathlib.Path
        The report.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mean"), observed=[0.3, 1.1])
    >>> fit = lupi.evidence(model, random_seed=1, progressbar=False)
    >>> lupi.report(fit, "report.html").name
    'report.html'
    """
    check_report_name(path)
    if not isinstance(title, str | None):
        raise LupiError(f"title must be text, not {type(title).__name__}.")
    if isinstance(result, str | os.PathLike):
        result = load(result)
    if not isinstance(result, Result) or isinstance(result, Predictor):
        raise LupiError(
            f"Cannot report on {type(result).__name__}. Pass what compare, train, screen, "
            "rank, evidence or first_look returned."
        )
    check_writable(path)
    page = report_html(result.record, title)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return as_path(path)
