"""CSV that a spreadsheet opens safely."""

import pandas as pd

from pymc_lupi.tables.numerals import parse_number


def csv_text(frame: pd.DataFrame) -> str:
    """The frame without its index. Text that would run as a formula gets a leading quote."""
    return frame.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or (cell[-1:].isdigit() and parse_number(cell, ".") is not None):
        return cell
    runs = cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if runs else cell
