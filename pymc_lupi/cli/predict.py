"""``pymc-lupi predict``."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.running import check_outputs, exit_if_unreliable
from pymc_lupi.cli.tables import FileOptions, listed
from pymc_lupi.errors import LupiError
from pymc_lupi.storage.files import replacing


def predict(
    run: Annotated[Path, typer.Argument(help="What `compare TABLE --out` saved.")],
    table: Annotated[Path, typer.Argument(help="New rows. They need no privileged column.")],
    *,
    keep: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Columns to copy, such as an identifier.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the CSV here, and do not print it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give JSON in place of CSV.")] = False,
    file: FileOptions,
) -> None:
    """Predict each row of a new table with the deployed model of a saved run."""
    import pandas as pd

    from pymc_lupi.tables.writing import csv_text

    check_outputs([out], [run, table])
    result = _table_run(run)
    trained = result.record.table
    file = replace(file, encoding=file.encoding or trained.encoding)
    expected = [*listed(keep), *(column.name for column in trained.features)]
    rows = file.read(table, expected, every_row=True)
    kept = rows.frame[[rows.find(name) for name in listed(keep)]].reset_index(drop=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        predictions = result.predict(rows).reset_index(drop=True)
    for line in dict.fromkeys([*(str(w.message) for w in caught), *_cautions(result)]):
        typer.echo(line, err=True)
    frame = pd.concat([kept, predictions], axis="columns")
    if frame.columns.has_duplicates:
        raise LupiError("A column in --keep has the name of a prediction. Rename it, or omit it.")
    text = _json_text(frame) if as_json else csv_text(frame)
    if out is None:
        typer.echo(text, nl=False)
    else:
        with replacing(out) as scratch:
            Path(scratch).write_text(text, encoding="utf-8")
        typer.echo(f"Saved: {out}", err=True)
    exit_if_unreliable(result)


def _table_run(path: Path) -> Any:
    result = lupi.load(path)
    if not isinstance(result, lupi.Comparison):
        raise LupiError(
            f"'{path}' holds a {result.to_dict()['kind']}, which has no deployed model. "
            "Save a run with `pymc-lupi compare TABLE --out FILE.nc`."
        )
    if result.record.table is None:
        raise LupiError(
            f"'{path}' came from your own models, which a saved file does not hold. In Python, "
            "use lupi.load(path).predict(rows, model=...)."
        )
    return result


def _cautions(result: Any) -> list[str]:
    return {
        "unreliable": ["The saved run is unreliable, so these predictions are too."],
        "deploy_never": ["The saved run found this model worse than the baseline."],
    }.get(result.record.verdict, [])


def _json_text(frame: Any) -> str:
    return json.dumps(json.loads(frame.to_json(orient="records", double_precision=15))) + "\n"
