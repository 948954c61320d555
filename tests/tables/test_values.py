"""Cells become the numbers and labels that their writer meant."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi import LupiError
from pymc_lupi.tables.cells import parse_number
from pymc_lupi.tables.reading import csv_text, read_table
from pymc_lupi.tables.values import column_kind, merge_cases, read_labels, read_numbers


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\u202f", ",")]),
)
def test_formatted_numbers_are_read_back(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans({",": marks[0], ".": marks[1]}))
    assert parse_number(written, marks[1]) == cents / 100


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("(1,200.5)", -1200.5),
        ("3.5-", -3.5),
        ("−2", -2),
        ("-$5", -5),
        ("5 €", 5),
        ("12.5%", 0.125),
        ("１２", 12),
        ("12,34,567", 1234567),
        ("1e-3", 0.001),
        *((cell, None) for cell in ["1,23", "0,123", "1_000", "10²", "1-2", "1.2.3", True]),
        *((cell, None) for cell in ["<5", "50-", "50+"]),
    ],
)
def test_spellings_of_numbers(cell, value):
    assert parse_number(cell, ".") == value


@pytest.mark.parametrize(
    ("content", "decimal", "values"),
    [
        ("a;b\n1.234;2,5\n980;3\n", None, [1234, 980]),
        ("a;b\n1.234;2.5\n980;3\n", None, [1.234, 980]),
        ("a;b\n1.234;2\n980;3\n", ",", [1234, 980]),
        ("a;b\n1,234;2\n0,980;3\n", None, [1.234, 0.98]),
        ("a;b\n1.234;2\n1.000.000;3\n", None, [1234, 1e6]),
        ('a,b\n"1,234",2\n980,3\n', None, [1234, 980]),
    ],
)
def test_the_file_settles_an_ambiguous_number(tmp_path, content, decimal, values):
    (tmp_path / "t.csv").write_text(content)
    assert read_numbers(read_table(tmp_path / "t.csv", decimal=decimal), "a")[0].tolist() == values


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["980", "1.234"], "'1.234' is ambiguous.*decimal="),
        (["1.5", "2,5", "3.5"], "'2,5' does not use the column's decimal mark"),
        (["5%", "15", "0.2"], "'15' has no % sign"),
        (["1", "inf"], "'inf' is infinite"),
        (["$1", "€2"], "'€2' is not in \\$"),
        (["1", "about 5", *map(str, range(30))], "'about 5' is not a number"),
        (["1.5", *["<0.5"] * 50, "2.5", "7.1"], "'<0.5' is not a number"),
        (["1", *[">100", "<5"] * 30, *map(str, range(30))], "'>100' is not a number"),
        (["1", *(f"<0.{i}" for i in range(30)), *map(str, range(15))], "'<0.0' is not a number"),
        (["1", *["not done"] * 50, *map(str, range(15))], "'not done' is not a number"),
        (["1", "3-", *"123" * 20], "'3-' is not a number"),
    ],
)
def test_doubtful_numbers_are_refused_with_their_line(tmp_path, cells, cause):
    (tmp_path / "t.csv").write_text("a;b\n" + "".join(f"{c};1\n" for c in cells), encoding="utf-8")
    table = read_table(tmp_path / "t.csv")
    assert column_kind(table, "a") == "number"
    with pytest.raises(LupiError, match=f"t.csv, line 3, column 'a': {cause}"):
        read_numbers(table, "a")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "3+"], "category"),
        (["+", "-", "+"], "category"),
        (["50-", "55-", "60-"], "category"),
        (["(1)", "(2)", "", "(3)"] * 10, "category"),
        (["(1)", "2", "(3)"] * 10, "number"),
        ([f"({i})" for i in range(60)], "number"),
        (["2.5-", "5.0-", "7.5-"], "category"),
        (["<5", "5", "6", "7", ">7"] * 4, "category"),
        (["Na", "Na", ""], "category"),
        ([*map(str, range(30)), *(f"PC {i}" for i in range(12))], "category"),
        ([f"{i}.5{'-' * (i % 3 > 0)}" for i in range(60)], "number"),
        ([f"{i}.25-" for i in range(60)], "number"),
        ([f"{i % 30}.5-" for i in range(90)], "category"),
        ([datetime.datetime(2024, 1, 2, 3), datetime.timedelta(days=2), 45000], "date"),
        ([True, False, None], "category"),
        (pd.Categorical([1, 2, 3]), "category"),
        (["1", "-", "none"], "number"),
        (["31/01/2024", "2024-02-01 10:30", "3 Feb 2024"], "date"),
        (pd.date_range("2024-01-01", periods=3), "date"),
    ],
)
def test_kinds_of_column(cells, kind):
    assert column_kind(read_table({"a": cells}), "a") == kind


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e100, 1e100) | st.none(), min_size=1, max_size=8))
def test_what_python_prints_is_read_back(values):
    table = read_table({"a": ["NA" if value is None else repr(value) for value in values]})
    np.testing.assert_array_equal(read_numbers(table, "a")[0], np.array(values, dtype=float))


def test_a_label_has_one_spelling():
    table = read_table({"a": [3, "3.0", 3.0, "3,0", " None ", "?", None, "Ko\u0308ln", "30"]})
    assert read_labels(table, "a").tolist() == [*"3333", "None", "", "", "Köln", "30"]


def test_a_label_that_resembles_a_gap_or_another_label_is_kept():
    kept = ["Na", "Nan", "Null", "NAT", "None", "1.1", "1.10", "01", "1"]
    gaps = ["NA", "na", "N/A", "nan", "NaN", "NULL", "null", "NaT"]
    assert read_labels(read_table({"a": kept + gaps}), "a").tolist() == kept + [""] * len(gaps)


@pytest.mark.parametrize(
    ("labels", "replaced"),
    [
        (["Yes", "yes", "Yes", "no", ""], ["yes"]),
        (["Male", "male", "Female"] * 9, ["male"]),
        (["M", "m", "F", "f"] * 9, ["f", "m"]),
        (["Yes", "No"] * 9 + ["no"], ["no"]),
        (["Yes", "No", "no"] * 9, ["no"]),
        (["Y", "y", "N"] * 9, ["y"]),
        (["C", "c", "none"] * 9, []),
        (["AA", "Aa", "aa"], []),
        (["AA", "Aa", "aa", "unknown", "Unknown"], ["unknown"]),
        (["AaBb", "aabb", "AABB", "A/a", "a/a", "none"], []),
        (["Co", "CO", "Fe"] * 9, []),
    ],
)
def test_letter_case_is_merged_unless_it_is_the_meaning(labels, replaced):
    merged, found = merge_cases(np.array(labels, dtype=object))
    assert (found, set(merged)) == (replaced, set(labels) - set(replaced))


def test_written_text_is_never_a_formula():
    frame = pd.DataFrame({"=1+1": ["@SUM(A1)", " +A1", "-2+3", "\tx", "-2.5", "a=b"], "p": -1.5})
    rows = list(csv.reader(io.StringIO(csv_text(frame))))
    assert [r[0] for r in rows] == ["'=1+1", "'@SUM(A1)", "' +A1", "'-2+3", "'\tx", "-2.5", "a=b"]
    assert rows[1][1] == "-1.5"
