"""Every way of saving one table gives the same arrays, or a message that names the cause."""

import codecs
import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi import LupiError
from pymc_lupi.tables import reading
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.table import assign_roles
from pymc_lupi.tables.values import read_labels, read_numbers

NAMES = ["age", "income", "city", "lab", "y"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    lab = rng.normal(size=40).round(3)
    lab[[0, 7, 39]] = np.nan
    columns = [
        rng.integers(20, 80, 40),
        rng.lognormal(9, 2.5, 40).round(2),
        rng.choice(["Köln", "São Paulo", "St. John's", "Paris, TX"], 40),
        lab,
        rng.normal(size=40).round(1),
    ]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))


def prepared(source, **options):
    table = read_table(source, expected=["y", "lab"], **options)
    roles = assign_roles(table, target="y", privileged=["lab"])
    return prepare(table, roles, "marginalize", "covariate", None, ())


def assert_same(found, frame):
    expected = prepared(frame)
    for name in ("x", "x_star", "y"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    for got, wanted in zip(found.record.features, expected.record.features, strict=True):
        assert (got.center, got.scale, got.levels) == (wanted.center, wanted.scale, wanted.levels)


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def grouped(frame, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return frame.assign(income=[f"{value:,.2f}".translate(marks) for value in frame["income"]])


def inserted(content, line, extra):
    lines = content.split("\n")
    return "\n".join([*lines[:line], extra, *lines[line:]])


def written_by_r(frame, separator):
    named = frame.set_axis([str(row + 1) for row in frame.index])
    content = text(named, sep=separator, index=True, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC)
    return content.removeprefix(f'""{separator}')


TEXTS = {
    "plain": text,
    "tabs": lambda f: text(f, sep="\t"),
    "pipes": lambda f: text(f, sep="|"),
    "spaces": lambda f: text(f, sep=" ", na_rep="NA"),
    "semicolons": lambda f: text(f, sep=";"),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "tabs and decimal commas": lambda f: text(f, sep="\t", decimal=","),
    "thousands commas": lambda f: text(grouped(f, ",", ".")),
    "thousands points": lambda f: text(grouped(f, ".", ","), sep=";", decimal=","),
    "thousands spaces": lambda f: text(grouped(f, "\u00a0", ","), sep=";", decimal=","),
    "thousands apostrophes": lambda f: text(grouped(f, "'", "."), sep=";"),
    "currency": lambda f: text(f.assign(income=[f"${value:,}" for value in f["income"]])),
    "all quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "windows lines": lambda f: text(f, lineterminator="\r\n"),
    "old mac lines": lambda f: text(f, lineterminator="\r"),
    "question marks": lambda f: text(f, na_rep="?"),
    "NA": lambda f: text(f, na_rep="NA"),
    "error cells": lambda f: text(f, na_rep="#N/A"),
    "title": lambda f: "Survey of 2024, wave 2\n\n" + text(f),
    "padded title": lambda f: "Survey;;;;\n;;;;\n" + text(f, sep=";", decimal=","),
    "export details": lambda f: "Exported,2024\nTarget,y\n" + text(f),
    "title of numbers": lambda f: "2021,2022,2023,2024,2025\n" + text(f),
    "group names": lambda f: "person,,,study,\n" + text(f),
    "units": lambda f: inserted(text(f), 1, "years,EUR,,mg/l,-"),
    "separator line": lambda f: "sep=;\n" + text(f, sep=";"),
    "empty rows": lambda f: inserted(inserted(text(f), 3, ""), 9, ",,,,") + "\n \n",
    "header again": lambda f: inserted(text(f), 20, ",".join(NAMES)),
    "total": lambda f: text(f) + "Total,123456.7,,1.5,2.5\nSource: our survey\n",
    "untidy names": lambda f: text(f, header=[f" {name.upper()} " for name in NAMES]),
    "index": lambda f: text(f, index=True),
    "index saved twice": lambda f: text(f.reset_index(names="Unnamed: 0"), index=True),
    "row names of R": lambda f: text(f, sep="\t", index=True).removeprefix("\t"),
    "R with commas": lambda f: written_by_r(f, ","),
    "R with spaces": lambda f: written_by_r(f, " "),
    "trailing separator": lambda f: text(f).replace("\n", ",\n"),
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("form", TEXTS)
def test_each_text_form_gives_the_clean_arrays(frame, tmp_path, form):
    for encoding in ENCODINGS if form in ("plain", "thousands spaces") else ["utf-8-sig"]:
        (tmp_path / "t.csv").write_bytes(TEXTS[form](frame).encode(encoding))
        assert_same(prepared(tmp_path / "t.csv"), frame)


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
@pytest.mark.parametrize("header", [False, True])
def test_names_stand_in_for_the_header(frame, tmp_path, options, header):
    (tmp_path / "t.data").write_text(text(frame, header=header, **options), encoding="utf-8")
    assert_same(prepared(tmp_path / "t.data", names=NAMES), frame)


def test_a_first_row_with_many_gaps_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("1,,,\n" + "1,2,3,4\n" * 5)
    assert len(read_table(tmp_path / "t.csv", names=list("abcd")).frame) == 6
    (tmp_path / "t.csv").write_text("a,b,c,d\n1,,,\n" + "1,2,3,4\n" * 5)
    assert len(read_table(tmp_path / "t.csv").frame) == 6


def test_numbers_alone_with_decimal_commas_and_no_header(tmp_path):
    (tmp_path / "t.csv").write_text("1,5;2,25\n3,5;4,75\n5,5;6,125\n")
    table = read_table(tmp_path / "t.csv", names=["a", "b"])
    assert read_numbers(table, "b")[0].tolist() == [2.25, 4.75, 6.125]


def test_excel_with_a_cover_sheet_and_a_title(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        pd.DataFrame({"about": ["a survey"] * 3}).to_excel(writer, sheet_name="Cover")
        frame.to_excel(writer, sheet_name="Data", startrow=3, startcol=1, na_rep="?")
        writer.sheets["Data"]["A1"] = "Survey"
    found = prepared(tmp_path / "t.xlsx")
    assert_same(found, frame)
    assert "Read sheet Data, not Cover" in found.record.notes[0]
    with pytest.raises(LupiError, match=r"no sheet 'Dta'.*Cover, Data"):
        read_table(tmp_path / "t.xlsx", sheet="Dta")


def test_parquet_is_known_by_its_content(frame, tmp_path):
    frame.astype({"city": "category", "lab": "Float64"}).to_parquet(tmp_path / "t.csv")
    assert_same(prepared(tmp_path / "t.csv"), frame)


def test_a_frame_is_left_unchanged(frame):
    untidy = frame.rename(columns=str.upper)
    before = untidy.copy()
    assert_same(prepared(untidy), frame)
    pd.testing.assert_frame_equal(untidy, before)


def test_skipped_lines_are_reported(frame, tmp_path):
    (tmp_path / "t.csv").write_text("Survey\n" + TEXTS["total"](frame), encoding="utf-8")
    assert prepared(tmp_path / "t.csv").record.notes == (
        "Skipped line 1 (above the header).",
        "Skipped line 43, 44 (a note or total below the data).",
    )


def test_r_s_spaces_win_over_commas_in_every_label(tmp_path):
    (tmp_path / "t.txt").write_text('"stage" "y"\n"1" "Adult, 0 egg" 1\n"2" "Adult, 1 egg" 2\n')
    assert read_table(tmp_path / "t.txt").frame["stage"].tolist() == [
        "Adult, 0 egg",
        "Adult, 1 egg",
    ]


def test_a_field_too_many_never_shifts_the_columns_in_silence(tmp_path):
    (tmp_path / "t.csv").write_text('id,x\n"Doe, J",1,5\n"Roe, R",2,5\n')
    with pytest.raises(LupiError, match="line 2 has 3 fields"):
        read_table(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("x;w\n1;2;\n3;4;late\n")
    assert "first is the row's name" in read_table(tmp_path / "t.csv").notes[0]


def test_a_wider_table_further_down_does_not_replace_the_first(tmp_path):
    (tmp_path / "t.csv").write_text("lab,y,\n1,2,\n3,4,\nlab,y,w\n5,6,7\n")
    assert read_table(tmp_path / "t.csv", expected=["y", "lab"]).frame["y"].tolist() == [*"24y6"]


UNITS = "unit,x,y\nu1,1,10\nu2,2,20\nu3,6,60\n"


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("Total,9,90", 0),
        ("Total,,90", 0),
        ("Mean,3.0,30\nSD,2.6,26\nMin,1,10\nSource: us,,", 0),
        ("N,3,3\nMean,3,30", 0),
        ("SD,5,50", 1),
        ("Max,5,50\nSource: us", 1),
        ("Total,7,70\nu5,1,10", 2),
        ("average,7,70\nu5,1,10\naverage,4,40", 3),
    ],
)
def test_summaries_are_told_from_data(tmp_path, last, kept):
    (tmp_path / "t.csv").write_text(UNITS + last)
    assert len(read_table(tmp_path / "t.csv").frame) == 3 + kept


@pytest.mark.parametrize("last", ["average,5,12", "average,,12", "Total,5,50", "Mean,1,1\nSD,1,1"])
def test_a_row_that_may_be_either_is_asked_about(tmp_path, last):
    (tmp_path / "t.csv").write_text(UNITS + last)
    with pytest.raises(LupiError, match=r"line 5.*: this may be a summary"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("gap", ["-", "<0.5", "unknown"])
def test_a_first_row_without_numbers_is_not_taken_for_units(tmp_path, gap):
    (tmp_path / "t.csv").write_text(f"id,x,w\nP1,{gap},{gap}\nP2,1,2\nP3,3,4\n")
    assert len(read_table(tmp_path / "t.csv").frame) == 3


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "P1", "P2", "Total", "Mean"]),
            *[st.sampled_from(["", "-", "NA", "1", "2.5"])] * 2,
        ),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([",", ";", "\t"]),
    st.booleans(),
)
def test_every_row_is_kept_for_predicting(tmp_path_factory, rows, separator, header):
    names, path = ["id", "x", "w"], tmp_path_factory.getbasetemp() / "new.csv"
    path.write_text("".join(separator.join(row) + "\n" for row in [names] * header + rows))
    if header or any(map(any, rows)):
        table = read_table(path, names=None if header else names, expected="xw", every_row=True)
        assert [*map(tuple, table.frame.to_numpy())] == rows


@pytest.mark.parametrize(
    ("content", "x"),
    [
        ('x\n\n1\n\n2\n""\n\n', ["", "1", "", "2", ""]),
        ("x,w\r\r\n1,1\r\r\n2,2\r\r\n", ["1", "2"]),
        (
            "Title\nx,w,v\nkg,cm,s\n,,\n" + "1,1,1\n" * 5 + "Total,5,5\n,,\nSource: us\n",
            ["", *"11111"],
        ),
        ("id,x,w\nP1,late,late\nP2,1,1\nP3,2,2\n", ["late", "1", "2"]),
    ],
)
def test_what_cannot_be_a_row_is_not_predicted(tmp_path, content, x):
    (tmp_path / "t.csv").write_bytes(content.encode())
    assert read_table(tmp_path / "t.csv", expected="x", every_row=True).frame["x"].tolist() == x


def test_a_sheet_s_blank_rows_are_kept_for_predicting(tmp_path):
    rows = pd.DataFrame({"id": [None, "a", None, "b"], "x": [None, 1, None, None], "w": None})
    rows.to_excel(tmp_path / "t.xlsx", index=False)
    table = read_table(tmp_path / "t.xlsx", expected="xw", every_row=True)
    assert table.frame["id"].tolist() == ["", "a", "", "b"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("label", ["€5", "ÅÄÖ", "±", "“é”", "一二"])
def test_short_labels_survive_each_encoding(tmp_path, encoding, label):
    label = label.encode(encoding, errors="replace").decode(encoding)
    (tmp_path / "t.csv").write_bytes(("a,b\n" + f"1,{label}\n" * 13).encode(encoding))
    assert set(read_table(tmp_path / "t.csv").frame["b"]) == {label}


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "t.csv").write_bytes("город,b\nОмск,1\n".encode("cp1251"))
    assert read_table(tmp_path / "t.csv", encoding="cp1251").frame["город"].tolist() == ["Омск"]
    assert "encoding=" in read_table(tmp_path / "t.csv").notes[0]
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(LupiError, match=f"cannot be read as {wrong}"):
            read_table(tmp_path / "t.csv", encoding=wrong)


def test_a_named_index_is_a_column(frame, tmp_path):
    frame.set_index("age").to_parquet(tmp_path / "t.parquet")
    assert_same(prepared(tmp_path / "t.parquet"), frame)
    assert_same(prepared(frame.set_index("y")), frame)
    assert "age" not in read_table(frame.set_index("age")).frame


def test_a_formatted_empty_cell_far_away_is_harmless(frame, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        frame.to_excel(writer, index=False)
        writer.sheets["Sheet1"]["XFD1048576"].number_format = "0.00"
    assert_same(prepared(tmp_path / "t.xlsx"), frame)


def test_the_expected_names_find_a_header_of_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("y,400,402,404\nill,1,2,3\nwell,4,5,6\n")
    assert list(read_table(tmp_path / "t.csv", expected=["y"]).frame) == ["y", "400", "402", "404"]


def test_a_table_of_words_keeps_its_first_row(tmp_path):
    (tmp_path / "t.csv").write_text("Survey\nsmokes,ill\ny,n\nn,y\ny,y\n")
    assert read_table(tmp_path / "t.csv", expected=["ill"]).frame.shape == (3, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (codecs.BOM_UTF8 + b"\n ,,\n", "is empty"),
        (b"a,b\n", "no rows of data"),
        (np.random.default_rng(0).bytes(3000), "binary"),
        (bytes(500), "binary"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (b"PAR1 cut short", "damaged Parquet"),
        (gzip.compress(b"a,b\n1,2\n"), "compressed"),
        (b"<html><table><tr><td>1,2", "HTML"),
        (b"lab,age,Lab \n1,2,3\n4,5,6\n", "duplicate column name: 'lab'.*1, 3"),
        (b"a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3 has 2 fields.*ragged"),
        (b"a,b,c\n1,2,3,4\n4,5,6\n7,8,9\n", "line 2 has 4 fields"),
        (b"a,b,c\n1,2,3\n4,5,6\n7", "line 4 has 1 fields"),
        (b"a,b\n1,2,5\n2,3,5\n3,4,5\n", "line 2 has 3 fields"),
        (b'a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3: a quote is never closed"),
        (b'a,b,c\n1,x,5\n2,",6\n3,y,7\n4,",8\n', "line 3: .*ditto mark"),
        (b'a,b\n1,x\n2,"\n3,"\n4,y\n', "line 3: .*ditto mark"),
        (b"1,2,3\n4,5,6\n7,8,9\n", "no header.*3 columns.*names="),
        ((",".join(f"c{i}" for i in range(5001)) + "\n").encode() * 2, "limit is 5,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(LupiError, match=f"t.csv.*{cause}"):
        read_table(tmp_path / "t.csv")


def test_bad_paths_and_names(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("1,2,3\n4,5,6\n")
    with pytest.raises(LupiError, match="3 fields, but 2 names"):
        read_table(tmp_path / "t.csv", names=["a", "b"])
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(LupiError, match="Cannot read"):
            read_table(path)
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 5)
    with pytest.raises(LupiError, match="larger than the limit"):
        read_table(tmp_path / "t.csv")


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "y", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(LupiError, match="100,000 rows of 702 columns"):
        read_table(tmp_path / "t.xlsx")


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.floats(-1e12, 1e12), st.text('ab é,;"\n|\t', max_size=6), st.integers(-99, 9999)
        ),
        min_size=3,
        max_size=12,
    ),
    st.sampled_from([",", ";", "\t"]),
)
def test_what_csv_writes_is_read_back(tmp_path_factory, rows, separator):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator)
    writer.writerows([("u", "label", "v"), *((u, f"k{label}k", v) for u, label, v in rows)])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(buffer.getvalue().encode())
    table = read_table(path, decimal=".")
    assert read_numbers(table, "u")[0].tolist() == [row[0] for row in rows]
    assert read_labels(table, "label").tolist() == [" ".join(f"k{r[1]}k".split()) for r in rows]
    assert read_numbers(table, "v")[0].tolist() == [row[2] for row in rows]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=60) | st.text("y1,;.\"' \n\t\\", max_size=60).map(str.encode))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content)
    try:
        outcome = len(read_table(path, expected=["y"]).frame) > 0
    except LupiError as error:
        outcome = "any.csv" in str(error)
    assert outcome
