"""Saving and loading."""

import errno
import json
import os
import zlib
from dataclasses import replace

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.results.files import check_writable
from pymc_lupi.results.netcdf import decode, encode
from pymc_lupi.results.record import SCHEMA, Estimate, Provenance
from tests.reporting import records


@pytest.fixture
def saved(tmp_path):
    Result(records.fit()).save(tmp_path / "run.nc")
    return tmp_path / "run.nc"


def reloaded(record, folder, **options):
    Result(record).save(folder / "run.nc", **options)
    return lupi.load(folder / "run.nc")


@pytest.mark.parametrize("kind", records.EVERY_KIND)
def test_every_kind_comes_back_the_same(kind, tmp_path):
    record = records.EVERY_KIND[kind]()
    result = reloaded(record, tmp_path)
    assert result.record == record
    assert result.to_dict() == record.to_dict()
    assert type(result).__name__ == type(record).__name__.removesuffix("Record")


def test_traces_come_back_whole_when_asked(tmp_path):
    record = records.comparison()
    loaded = reloaded(record, tmp_path, include_data=True).record
    xr.testing.assert_identical(loaded.always.trace, record.always.trace)
    xr.testing.assert_identical(loaded.lupi, record.lupi)


def test_privileged_rows_are_nowhere_in_the_file_by_default(tmp_path):
    record, row = records.comparison(), records.SECRET[3].tobytes()
    loaded = reloaded(record, tmp_path).record
    assert row not in (tmp_path / "run.nc").read_bytes()
    assert list(loaded.always.trace["posterior"].data_vars) == ["beta"]
    assert "constant_data" in record.always.trace.children
    reloaded(record, tmp_path, include_data=True)
    assert row in (tmp_path / "run.nc").read_bytes()


def test_xarray_finds_the_traces_under_their_own_names(saved, tmp_path):
    assert "posterior" in xr.load_datatree(saved).children
    Result(records.comparison()).save(saved)
    assert set(xr.load_datatree(saved).children) == {"never", "always", "lupi"}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["größe", "体重/kg"], ["größe", "体重/kg"]),
        (np.array([1, "a"], dtype=object), ["1", "a"]),
        (np.array([1, 2], dtype=object), [1, 2]),
        ([True, False], [True, False]),
        (pd.CategoricalIndex(["b", "a"]), ["b", "a"]),
        (pd.period_range("2020-01", periods=2, freq="M"), ["2020-01", "2020-02"]),
        (pd.date_range("2020-01-01", periods=2), list(pd.date_range("2020-01-01", periods=2))),
        (pd.Index([("a", 1), ("b", 2)], tupleize_cols=False), ["('a', 1)", "('b', 2)"]),
    ],
)
def test_any_coordinates_can_be_saved(labels, expected, tmp_path):
    trace = records.trace()
    trace["posterior"] = trace["posterior"].to_dataset().assign_coords(feature=("feature", labels))
    trace["posterior"].attrs = {"nested": {"a": 1}, "flag": True, "nothing": None}
    loaded = reloaded(records.fit(trace=trace), tmp_path)
    assert list(loaded.trace["posterior"].indexes["feature"]) == expected


def test_numbers_that_json_lacks_survive(tmp_path):
    loaded = reloaded(records.fit(log_z=-np.inf, kl=Estimate(np.float32(2), np.nan)), tmp_path)
    assert loaded.log_z.value == -np.inf
    assert np.isnan(loaded.record.kl.mcse)
    json.dumps(loaded.to_dict(), allow_nan=False)


keys = st.sampled_from(["$tree", "$list", "$$", ""]) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(keys, values, max_size=3))
def test_any_settings_survive_encoding(chosen):
    record = replace(records.PROVENANCE, settings=chosen)
    text, trees = encode(record)
    assert decode(text, Provenance, trees.__getitem__) == record


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(failure, saved, monkeypatch):
    before = saved.read_bytes()

    def keep_half(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        raise failure

    monkeypatch.setattr(os, "fsync", keep_half)
    with pytest.raises(lupi.LupiError if isinstance(failure, OSError) else KeyboardInterrupt):
        Result(records.comparison()).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_again_keeps_a_link_and_the_permissions(saved):
    link = saved.with_name("latest.nc")
    link.symlink_to(saved)
    saved.chmod(0o600)
    Result(records.first_look()).save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600
    assert lupi.load(saved).to_dict()["kind"] == "first_look"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("", "is a folder"),
        ("absent/run.nc", "no folder"),
        ("run.nc/x", "no folder"),
        ("n" * 300, ""),
    ],
)
def test_a_path_that_cannot_be_written_is_named(path, cause, saved):
    with pytest.raises(lupi.LupiError, match=f"Cannot write .*{path}.*{cause}"):
        check_writable(saved.parent / path)


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [
        ("schema", SCHEMA + 1, f"format version {SCHEMA + 1}.*Upgrade"),
        ("schema", "one", "damaged"),
        ("kind", "forecast", "kind 'forecast'.*Upgrade"),
        ("format", "other", "not a result"),
        ("record", "{", "damaged"),
        ("record", '{"log_z": 3}', "damaged"),
        ("record", '{"trace": {"$tree": "/absent"}}', "damaged"),
    ],
)
def test_a_wrong_header_is_refused(attribute, value, cause, saved):
    with h5netcdf.File(saved, "r+") as file:
        file.attrs[attribute] = value
        file.attrs["record_crc32"] = f"{zlib.crc32(file.attrs['record'].encode()):08x}"
    with pytest.raises(lupi.LupiError, match=f"run.nc.*{cause}"):
        lupi.load(saved)


@pytest.mark.parametrize("kept", [4, 100, 5000, -1])
def test_a_truncated_file_is_refused(kept, saved):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(lupi.LupiError, match=r"run\.nc.*cut short"):
        lupi.load(saved)


@pytest.mark.parametrize("number", ["a draw", "the evidence"])
def test_a_changed_number_is_noticed(number, saved):
    draw = records.trace()["posterior/beta"].to_numpy()[1, 7, 0].tobytes()
    change = (draw, bytes(8)) if number == "a draw" else (b"-50.0", b"-58.0")
    saved.write_bytes(saved.read_bytes().replace(*change))
    with pytest.raises(lupi.LupiError, match="damaged"):
        lupi.load(saved)


def test_other_files_are_refused(tmp_path):
    records.trace().to_netcdf(tmp_path / "trace.nc")
    (tmp_path / "table.nc").write_text("a,b\n1,2\n")
    (tmp_path / "empty.nc").touch()
    causes = {"trace": "netCDF file, but not", "table": "not a result", "empty": "is empty"}
    for name, cause in (causes | {"absent": "No such file"}).items():
        with pytest.raises(lupi.LupiError, match=f"{name}.nc.*{cause}"):
            lupi.load(tmp_path / f"{name}.nc")


def test_json_is_strict_whatever_the_type_of_a_number():
    gain = replace(records.comparison().gain, value=np.float32("nan"), lower=-np.inf, upper=1)
    found = replace(gain, rows=np.int64(3), guaranteed=np.True_).to_dict()
    shown = [repr(found[key]) for key in ("value", "lower", "upper", "rows", "guaranteed")]
    assert shown == ["None", "None", "1.0", "3", "True"]
