"""Opening a saved result."""

from typing import Any

from pymc_lupi.api.fit import Fit
from pymc_lupi.api.ranking import Ranking
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.storage.files import PathLike
from pymc_lupi.storage.netcdf import read_record

_RECORDS = {"fit": FitRecord, "ranking": RankingRecord}
_RESULTS = {FitRecord: Fit, RankingRecord: Ranking}


def load(path: PathLike) -> Any:
    """Open a result that ``save`` or ``--out`` wrote. It needs no model and runs no code.

    Parameters
    ----------
    path : str or path
        The netCDF file.

    Returns
    -------
    Fit, Ranking, Comparison, Screening or FirstLook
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
    record = read_record(path, _RECORDS)
    return _RESULTS[type(record)](record)
