"""Polars and Arrow tables are read by name, and as the same rows in pandas are."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import bambi as bmb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest

import pymc_lupi as lupi
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles
from pymc_lupi.tables.values import in_declared_order

SIZES = ["small", "medium", "large"]
QUICK = {"random_seed": 1, "progressbar": False, "cores": 1, "backend": "numpy", "certify": False}
LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "columns": lambda frame: pl.from_pandas(frame).to_dict(),
}


def rows(seed=0, count=40):
    age, dose, lab, error = np.random.default_rng(seed).normal(size=(4, count))
    return pd.DataFrame({"age": age, "dose": dose, "lab": lab, "y": 2 * age + lab + error})


def every_type():
    rng = np.random.default_rng(1)
    whole = rng.integers(0, 30, 40)
    columns = {
        "count": pd.array(whole, dtype="Int64"),
        "smoker": pd.array(whole % 2 == 0, dtype="boolean"),
        "city": rng.choice(["Köln", "Oslo"], 40),
        "ward": pd.Categorical(rng.choice(["7", "12"], 40)),
        "size": pd.Categorical(rng.choice(SIZES, 40), SIZES),
        "price": [Decimal(int(k)) / 8 for k in whole],
        "born": [dt.date(2000, 1, 1 + k) for k in whole],
        "seen": pd.to_datetime(whole, unit="D", utc=True),
        "stay": pd.to_timedelta(whole, unit="h"),
    }
    gaps = pd.DataFrame(columns).mask(pd.Series(np.arange(40) % 7 == 3), axis="index")
    return gaps.join(rows())


def prepared(source):
    table = read_table(source)
    roles = assign_roles(table, target="y", privileged="lab")
    return prepare(table, roles, "marginalize", "covariate", None, ())


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_with_nulls_reads_as_in_pandas(library):
    found, expected = prepared(LIBRARIES[library](every_type())), prepared(every_type())
    np.testing.assert_array_equal(found.x, expected.x)
    assert found.record.to_dict() == expected.record.to_dict()
    assert [column.missing for column in found.record.features] == [6] * 6 + [0, 0]


def test_an_order_survives_each_library(tmp_path):
    frame = every_type()
    frame["size"] = frame["size"].cat.as_ordered()
    frame.to_parquet(tmp_path / "t.parquet")
    enum = pl.from_pandas(frame).cast({"size": pl.Enum(SIZES)})
    for source in (frame, enum, pa.Table.from_pandas(frame), tmp_path / "t.parquet"):
        table = read_table(source)
        assert in_declared_order(table, "size", sorted(SIZES)) == tuple(SIZES)
        assert in_declared_order(table, "ward", ["7", "12"]) == ()


def test_arrow_s_copy_of_an_unnamed_index_is_no_column():
    assert list(read_table(pa.Table.from_pandas(rows().iloc[[5, 2, 9]])).frame) == list(rows())


def test_a_repeated_name_is_refused():
    with pytest.raises(lupi.LupiError, match="duplicate column name"):
        read_table(pa.table([[1], [2]], names=["a", "a"]))


def test_polars_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from pymc_lupi.tables.frames import as_pandas
types = [pl.Int8, pl.Boolean, pl.String, pl.Date, pl.Datetime, pl.Duration, pl.Decimal(5, 2)]
columns = [pl.Series([1, None]).cast(each) for each in types]
columns += [pl.Series(["a", None], dtype=each) for each in (pl.Categorical, pl.Enum(["a"]))]
frame = as_pandas(pl.DataFrame({str(k): column for k, column in enumerate(columns)}))
print(frame.isna().sum(axis=1).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[0, 9]", done.stderr


def own_models(frame):
    def model(names):
        with pm.Model() as built:
            mean = sum(pm.Normal(f"w_{name}") * pm.Data(name, frame[name]) for name in names)
            pm.Normal("y", mean, 1.5, observed=frame["y"])
        return built

    return lupi.Pair(model(["age", "dose"]), model(["age", "dose", "lab"]))


def formulas(frame):
    return lupi.Pair(bmb.Model("y ~ age + dose", frame), bmb.Model("y ~ age + dose + lab", frame))


def builder(frame):
    table = pl.from_pandas(frame)
    return lupi.models.linear(table["age", "dose"], table["lab"], table["y"], method="drop")


def table(frame):
    return lupi.from_table(pl.from_pandas(frame), target="y", privileged="lab", method="drop")


@pytest.mark.parametrize("pair", [own_models, formulas, builder, table])
def test_new_rows_are_found_by_name(pair):
    new = rows(1)[["y", "lab", "dose", "age"]]
    result = lupi.compare(pair(rows()), holdout=pl.from_pandas(new), **QUICK)
    means, scores = result.baseline.predict(new), result.baseline.log_score(new)
    assert np.corrcoef(means["mean"], new["age"])[0, 1] > 0.95
    gain = result.deployed.log_score(new).mean() - scores.mean()
    assert result.gain.value == pytest.approx(gain, abs=0.01)
    for convert in (pl.from_pandas, pa.Table.from_pandas):
        pd.testing.assert_frame_equal(result.baseline.predict(convert(new)), means)
        pd.testing.assert_series_equal(result.baseline.log_score(convert(new)), scores)
