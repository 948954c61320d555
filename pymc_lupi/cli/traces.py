"""Reading the draws that a user already has."""

from pathlib import Path
from typing import Any

from pymc_lupi.errors import LupiError


def read_trace(path: Path | None) -> Any:
    """The DataTree in a netCDF file, or None if no file was given."""
    if path is None:
        return None
    if not path.is_file():
        raise LupiError(f"There is no file '{path}'. Check its name and folder.")
    import xarray as xr

    from pymc_lupi.storage.netcdf import check_string_heaps

    way_out = "Save the draws with `idata.to_netcdf(path)`."
    try:
        with path.open("rb") as file:
            check_string_heaps(file)
        trace = xr.load_datatree(path, engine="h5netcdf", phony_dims="access")
    except Exception as error:  # HDF5 raises nearly every built-in type on a damaged file.
        raise LupiError(f"'{path}' is not a whole netCDF file. {way_out}") from error
    if "posterior" not in trace.children:
        raise LupiError(f"'{path}' has no `posterior` group, so it is not a trace. {way_out}")
    return trace
