"""What every result can do: print, show in a notebook, become JSON, and be saved."""

import logging
from copy import copy, deepcopy
from typing import Any, Self

from pymc_lupi.errors import LupiError
from pymc_lupi.reporting.document import notebook_html
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.reporting.text import first_screen, whole_text
from pymc_lupi.results.files import PathLike
from pymc_lupi.results.netcdf import holds_estimators, without_data, write_record
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.record import ResultRecord
from pymc_lupi.results.sharing import for_sharing, lost_in_sharing

_WAY_OUT = "To keep them, save with share=False, and protect the file like the data."

_log = logging.getLogger(__name__)


class RecordField:
    """Reads the record's field of the same name, and carries its documentation."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Any, owner: type) -> Any:
        return self if result is None else getattr(result.record, self._name)

    def __set__(self, result: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is read-only")


class _Text(str):
    """A prompt or a notebook shows it as it prints."""

    __repr__ = str.__str__


class Result[R: ResultRecord]:
    """A frozen record of numbers and traces, with the ways to get it out.

    Subclass it as ``Result[TheRecord]``.
    """

    _shared_by_default = True

    def __init__(self, record: R) -> None:
        self.record = record

    def details(self) -> str:
        """The whole account in words. Printing the result gives its first screen."""
        return _Text(whole_text(summarise(self.record)))

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON, with its ``kind`` and ``schema``."""
        return self.record.to_dict()

    def save(
        self, path: PathLike, *, include_data: bool = False, share: bool | None = None
    ) -> None:
        """Write one netCDF file, which :func:`~pymc_lupi.load` opens.

        A save that fails leaves the old file whole.

        Parameters
        ----------
        path : str or path
            The file to write, by convention ending in ``.nc``.
        include_data : bool, default False
            Also keep the rows of privileged information, the other data containers, and the
            Deterministics that are computed from them. It implies ``share=False``.
        share : bool, optional
            True writes nothing from which a single row can be recovered. That is the default,
            except for a lone fit or a ranking. False keeps each row's target and log likelihood,
            from which the privileged values can be computed.
        """
        if share and include_data:
            raise LupiError(
                "share=True leaves out the rows that include_data=True keeps. Pass one."
            )
        if holds_estimators(self.record):
            raise LupiError(
                f"'{path}' was not written. This result holds your own learners, and only running "
                "their code could restore them, which loading a file never does. Pickle it "
                "instead, or train without learners=."
            )
        by_default = share is None and self._shared_by_default and not include_data
        record = self.record
        if share or by_default:
            record = self._shared(f"'{path}'", asked=not by_default)
        write_record(record, path, include_data=include_data)

    def _shared(self, holder: str, *, asked: bool = False) -> R:
        """The record without its rows, for the file or the pickle that ``holder`` names."""
        shared = for_sharing(self.record)
        lost = " and ".join(lost_in_sharing(self.record, shared))
        if not lost:
            return shared
        if isinstance(self.record, PredictorRecord) and not asked:
            raise LupiError(
                f"This predictor needs {lost}, which can reveal single rows, so {holder} was not "
                f"written. {_WAY_OUT}"
            )
        # Logged, since a Python warning would stop a program that runs with warnings as errors.
        _log.warning(
            "To keep rows out of it, %s leaves out %s, and cannot make the predictions that need "
            "them. %s",
            holder,
            lost,
            _WAY_OUT,
        )
        return shared

    def __reduce__(self) -> tuple[type, tuple[R]]:
        """A pickle holds what a default file does. The models, with their PI, stay behind."""
        if holds_estimators(self.record):
            _log.warning(
                "The pickle holds your own learners, which may hold training rows. Protect it like "
                "the data."
            )
            return type(self), (self.record,)
        record = self._shared("the pickle") if self._shared_by_default else self.record
        return type(self), (without_data(record),)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy keeps its models, which never change."""
        twin = copy(self)
        twin.record = deepcopy(self.record, memo)
        return twin

    def __repr__(self) -> str:
        return first_screen(summarise(self.record))

    def _repr_html_(self) -> str:
        return notebook_html(summarise(self.record))
