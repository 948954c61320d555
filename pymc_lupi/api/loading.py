"""Opening a saved result."""

from typing import Any

from pymc_lupi.api.comparison import Comparison
from pymc_lupi.api.first_look import FirstLook
from pymc_lupi.api.fit import Fit
from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.ranking import Ranking
from pymc_lupi.api.screening import Screening
from pymc_lupi.api.training import Training
from pymc_lupi.files import PathLike
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.first_look import FirstLookRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.predictor import PredictorRecord
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.records.screening import ScreeningRecord
from pymc_lupi.records.training import TrainingRecord
from pymc_lupi.storage.netcdf import read_record

_KINDS: dict[str, tuple[type, type]] = {
    "comparison": (ComparisonRecord, Comparison),
    "first_look": (FirstLookRecord, FirstLook),
    "fit": (FitRecord, Fit),
    "predictor": (PredictorRecord, Predictor),
    "ranking": (RankingRecord, Ranking),
    "screening": (ScreeningRecord, Screening),
    "training": (TrainingRecord, Training),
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
    record = read_record(path, {kind: types[0] for kind, types in _KINDS.items()})
    return dict(_KINDS.values())[type(record)](record)
