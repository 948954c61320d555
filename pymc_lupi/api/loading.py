"""Open a saved result, and write any result as an HTML report."""

import os
from pathlib import Path
from typing import Any

from pymc_lupi.api.compare import Comparison, FirstLook
from pymc_lupi.api.evidence import Fit, Ranking
from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.result import Result
from pymc_lupi.api.screening import Screening
from pymc_lupi.api.train import Training
from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.page import report_html
from pymc_lupi.results.comparison import ComparisonRecord, FirstLookRecord
from pymc_lupi.results.evidence import FitRecord, RankingRecord
from pymc_lupi.results.files import PathLike, as_path, check_report_name, check_writable, replacing
from pymc_lupi.results.netcdf import read_record
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.screening import ScreeningRecord
from pymc_lupi.results.training import TrainingRecord

_RESULTS: dict[Any, type] = {
    ComparisonRecord: Comparison,
    FirstLookRecord: FirstLook,
    FitRecord: Fit,
    PredictorRecord: Predictor,
    RankingRecord: Ranking,
    ScreeningRecord: Screening,
    TrainingRecord: Training,
}


def load(path: PathLike) -> Any:
    """Open a result that ``save`` or ``--out`` wrote. It needs no model and runs no code.

    Parameters
    ----------
    path : str or path
        The netCDF file.

    Returns
    -------
    Fit, Ranking, Comparison, Training, Predictor, Screening or FirstLook
        Whichever was saved.

    Raises
    ------
    LupiError
        If the file is missing, damaged, not a saved result, or of a newer format.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mean"), observed=[0.3, 1.1])
    >>> lupi.evidence(model, random_seed=1, progressbar=False).save("fit.nc")
    >>> lupi.load("fit.nc").reliable
    True
    """
    record = read_record(path, {each.kind: each for each in _RESULTS})
    return _RESULTS[type(record)](record)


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
