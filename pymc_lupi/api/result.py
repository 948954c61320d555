"""What every result can do: print, show in a notebook, become JSON, and be saved."""

from copy import copy, deepcopy
from typing import Any, Self

from pymc_lupi.errors import LupiError
from pymc_lupi.files import PathLike
from pymc_lupi.reporting.html import notebook_html
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.reporting.text import plain_text
from pymc_lupi.storage.netcdf import write_record
from pymc_lupi.storage.sharing import for_sharing
from pymc_lupi.storage.traces import without_data


class Result[R]:
    """A frozen record of numbers and traces, with the ways to get it out.

    Subclass it as ``Result[TheRecord]``.
    """

    def __init__(self, record: R) -> None:
        self.record = record

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON, with its ``kind`` and ``schema``."""
        record: Any = self.record
        return record.to_dict()

    def save(self, path: PathLike, *, include_data: bool = False, share: bool = False) -> None:
        """Write one netCDF file, which :func:`~pymc_lupi.load` opens.

        By default the file holds each row's log likelihood, from which the privileged values can
        be computed. A save that fails leaves the old file whole.

        Parameters
        ----------
        path : str or path
            The file to write, by convention ending in ``.nc``.
        include_data : bool, default False
            Also keep the rows of privileged information, the other data containers, and the
            Deterministics that are computed from them.
        share : bool, default False
            Write no value for any single row, for a file that is to be passed on.
        """
        if share and include_data:
            raise LupiError(
                "share=True leaves out the rows that include_data=True keeps. Pass one."
            )
        record = for_sharing(self.record) if share else self.record
        write_record(record, path, include_data=include_data)

    def __reduce__(self) -> tuple[type, tuple[R]]:
        """A pickle holds what a default file does. The models, with their PI, stay behind."""
        return type(self), (without_data(self.record),)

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
        return plain_text(summarise(self.record))

    def _repr_html_(self) -> str:
        return notebook_html(summarise(self.record))
