"""Cells become the numbers and labels that their writer meant."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi import LupiError
from pymc_lupi.tables.numerals import parse_number
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.values import column_kind, merge_cases, read_labels, read_numbers
from pymc_lupi.tables.writing import csv_text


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
        *((cell, None) for cell in ["1,23", "0,123", "1_000", "10²", "1-2", "1.2.3", "<5", True]),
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
        (["980", "1.234"], "'1.234' is ambiguous.*--decimal"),
        (["1.5", "2,5", "3.5"], "'2,5' does not use the column's decimal mark"),
        (["1", "inf"], "'inf' is infinite"),
        (["$1", "€2"], "'€2' is not in \\$"),
        (["1", "about 5", *map(str, range(30))], "'about 5' is not a number"),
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
        ([True, False, None], "category"),
        (pd.Categorical([1, 2, 3]), "category"),
        (["1", "-", "none"], "number"),
        (["31/01/2024", "2024-02-01 10:30", "3 Feb 2024"], "date"),
        (pd.date_range("2024-01-01", periods=3), "date"),
    ],
)
def test_kinds_of_column(cells, kind):
    assert column_kind(read_table({"a": cells}), "a") == kind


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.text("012.-+e ", max_size=5) | st.sampled_from(["?", "2.5"]), min_size=1, max_size=3
    )
)
def test_the_short_cut_for_plain_numbers_changes_nothing(cells):
    def outcome(extra):
        try:
            return read_numbers(read_table({"a": [*cells, extra]}), "a")[0].tobytes()
        except LupiError as error:
            return str(error)

    # Both are gaps, but only the first is plain.
    assert outcome("") == outcome("n/a")


def test_a_label_has_one_spelling():
    table = read_table({"a": [3, "3.0", 3.0, "3,0", " None ", "?", None, "Ko\u0308ln", "30"]})
    assert read_labels(table, "a").tolist() == [*"3333", "None", "", "", "Köln", "30"]


def test_letter_case_is_merged_unless_it_is_the_meaning():
    merged, replaced = merge_cases(np.array(["Yes", "yes", "Yes", "no", ""], dtype=object))
    assert (merged.tolist(), replaced) == (["Yes", "Yes", "Yes", "no", ""], ["yes"])
    assert merge_cases(np.array(["AA", "Aa", "aa"], dtype=object))[0].tolist() == ["AA", "Aa", "aa"]


def test_written_text_is_never_a_formula():
    frame = pd.DataFrame({"=1+1": ["@SUM(A1)", " +A1", "-2+3", "\tx", "-2.5", "a=b"], "p": -1.5})
    rows = list(csv.reader(io.StringIO(csv_text(frame))))
    assert [r[0] for r in rows] == ["'=1+1", "'@SUM(A1)", "' +A1", "'-2+3", "'\tx", "-2.5", "a=b"]
    assert rows[1][1] == "-1.5"
