"""``pymc-lupi predict`` and ``pymc-lupi report``, which read a saved result."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import pymc_lupi as lupi
from pymc_lupi.cli.command import (
    Details,
    Table,
    check_outputs,
    comma_separated,
    exit_if_unreliable,
    tell,
    write_table,
)
from pymc_lupi.cli.tables import FileOptions
from pymc_lupi.errors import LupiError
from pymc_lupi.results.files import check_report_name, check_table_name, replacing


def predict(
    run: Annotated[Path, typer.Argument(help="What `train` or `compare` saved, or a predictor.")],
    table: Annotated[Path, typer.Argument(help="New rows. They need no privileged column.")],
    *,
    use: Annotated[
        Literal["recommended", "deployed", "baseline", "certified"] | None,
        typer.Option(
            metavar="MODEL", help="recommended (the default), deployed, baseline or certified."
        ),
    ] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Columns to copy, such as an identifier.")
    ] = None,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Give each probability a 95% interval.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the CSV here, and do not print it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Give JSON in place of CSV.")] = False,
    file: FileOptions,
) -> None:
    """Predict each row of a new table with a model of a saved run."""
    import pandas as pd

    from pymc_lupi.tables.reading import csv_text

    check_outputs([out], [run, table])
    result = _predictor(run, use)
    trained = result.record.table
    file = replace(file, encoding=file.encoding or trained.encoding)
    copied = comma_separated(keep)
    expected = [*copied, *(column.name for column in trained.features)]
    rows = file.read(table, expected, every_row=True)
    kept = rows.frame[[rows.find(name) for name in copied]].reset_index(drop=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        predictions = result.predict(rows, intervals=intervals).reset_index(drop=True)
    lines = [*(str(w.message) for w in caught), result.record.caution]
    for line in filter(None, dict.fromkeys(lines)):
        tell(line)
    frame = pd.concat([kept, predictions], axis="columns")
    if frame.columns.has_duplicates:
        raise LupiError("A column in --keep has the name of a prediction. Rename it, or omit it.")
    text = _json_text(frame) if as_json else csv_text(frame)
    if out is None:
        typer.echo(text, nl=False)
    else:
        with replacing(out) as scratch:
            scratch.write_text(text, encoding="utf-8")
        typer.echo(f"Saved: {out}", err=True)
    exit_if_unreliable(result)


def _predictor(path: Path, use: str | None) -> Any:
    result = lupi.load(path)
    if not isinstance(result, lupi.Comparison | lupi.Training | lupi.Predictor):
        raise LupiError(
            f"'{path}' holds a {result.to_dict()['kind']}, which has no deployed model. "
            "Save a run of `pymc-lupi train` or `compare` on a table, with --out FILE.nc."
        )
    if result.record.table is None:
        raise LupiError(
            f"'{path}' came from your own models, which a saved file does not hold. In Python, "
            "use lupi.load(path).predict(rows, model=...)."
        )
    if not isinstance(result, lupi.Predictor):
        return getattr(result, use or "recommended")
    record = result.record
    recommended = "deployed" if record.verdict == "deploy_lupi" else "baseline"
    recommended = "recommended" if record.stacked else recommended
    if use and record.model != (recommended if use == "recommended" else use):
        raise LupiError(
            f"'{path}' holds only the {record.model} model. Leave out --use, or give the whole run."
        )
    return result


def _json_text(frame: Any) -> str:
    return json.dumps(json.loads(frame.to_json(orient="records", double_precision=15))) + "\n"


def report(
    saved: Annotated[Path, typer.Argument(metavar="RUN.nc", help="A file written by --out.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report. Default: RUN.html.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
    table: Table = None,
    details: Details = False,
) -> None:
    """Turn a saved result into one HTML file that works offline."""
    result = lupi.load(saved)
    out = out or saved.with_suffix(".html")
    check_report_name(out, "--table FILE")
    check_outputs([out, table], [saved])
    if table is not None:
        check_table_name(table)
        if not isinstance(result, lupi.Ranking):
            raise LupiError(
                f"--table is for a ranking, but '{saved}' holds a {result.record.kind}."
            )
        write_table(result, table)
        typer.echo(f"Table: {table}")
    if details:
        typer.echo(result.details())
    lupi.report(result, out, title=title)
    typer.echo(f"Report: {out}")
    exit_if_unreliable(result)
