"""How large a table may be. Anything past these is refused before a model is built."""

from pymc_lupi.errors import LupiError

MAX_FILE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_CELLS = 50_000_000
MAX_COLUMNS = 5_000
MAX_ENCODED_COLUMNS = 1_000
MAX_LEVELS = 500
MIN_ROWS = 10


def check_shape(rows: int, columns: int, source: str) -> None:
    """Refuse a table with too many columns or cells."""
    if columns > MAX_COLUMNS:
        raise LupiError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save a copy with only the columns that you need."
        )
    if rows * columns > MAX_CELLS:
        raise LupiError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MAX_CELLS:,} cells. Save a copy with fewer columns, or a sample of the rows."
        )
