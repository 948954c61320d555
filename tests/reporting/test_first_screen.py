"""What ``print`` gives: one screen, which starts with what a reader must act on."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.cli.app import app
from pymc_lupi.results.evidence import RankingRecord
from tests.reporting import records

SAVED = Path(__file__).parent.parent / "results" / "format_1"
FILES = [
    *SAVED.glob("*.nc"),
    *SAVED.glob("predictors/training_*.nc"),
    SAVED / "predictors/stack.nc",
]
COMPARISON = records.checked_comparison()


def words(text):
    return " ".join(str(text).split())


def assert_one_screen(result):
    lines = str(result).splitlines()
    assert len(lines) <= 40
    assert max(map(cell_len, lines)) <= 80


@pytest.mark.parametrize("path", sorted(FILES), ids=lambda path: path.stem)
def test_every_kind_of_result_fits(path):
    result = lupi.load(path)
    assert_one_screen(result)
    assert result.details().startswith(str(result).partition("\n\n")[0])


def test_the_decision_and_the_warnings_come_before_the_gain_and_the_paper_s_numbers():
    text = words(Result(replace(COMPARISON, warnings=("Mind the gap.",))))
    order = ["Deploy the", "Mind the gap.", "Deployed +0.100", "ΔZ +20.000", "D_T 1.500"]
    order += ["κ_T 2.000", "Oracle risk ≤ 0.251", "details()"]
    assert sorted(order, key=text.index) == order


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 50), st.integers(1, 12))
def test_any_number_of_warnings_fits_and_none_goes_uncounted(count, sentences):
    advice = " Then look at the rows once more, and run it again." * sentences
    warnings = tuple(f"Doubt {k} is grave.{advice}" for k in range(count))
    result = Result(replace(COMPARISON, warnings=warnings))
    assert_one_screen(result)
    shown = words(result).count("is grave.")
    assert shown == count or f"And {count - shown} more." in words(result)
    assert shown == count or "Deployed +0.100" not in words(result)
    assert all(each in words(result.details()) for each in warnings)


@pytest.mark.parametrize(
    "stem", ["intercepts and slopes by county, and by floor", "切片と傾き" * 9]
)
@pytest.mark.parametrize("count", [2, 60])
def test_a_ranking_keeps_its_best_models_under_their_whole_names(stem, count):
    names = [f"{stem} {k}" for k in range(count)]
    fits = {name: records.fit(-50.0 - k) for k, name in enumerate(names)}
    result = Result(RankingRecord.of(fits, {}, None, ()))
    assert_one_screen(result)
    assert f"{names[1]}-51.000".replace(" ", "") in "".join(str(result).split())
    assert ("more)" in str(result)) == (count > 2)


def test_the_last_line_counts_the_notes_that_found_no_room():
    assert str(Result(records.comparison())).endswith("the whole account.")
    crowded = replace(COMPARISON, warnings=("Mind the gap.",) * 6)
    assert str(Result(crowded)).endswith("with 2 more notes on the data.")


def test_d_t_is_no_cost_where_the_oracle_observes_the_pi():
    result = Result(records.comparison(observed_privileged=("z",)))
    assert "without the PI" not in words(result.details()).partition("Potential:")[2]
    assert "so it is no cost" in words(result)


def test_certificates_that_do_not_beat_the_trivial_predictor_take_one_line():
    loose = records.comparison(certificates=records.certificates(trivial=0.2))
    [line] = (line for line in str(Result(loose)).splitlines() if "ertif" in line or "≤" in line)
    assert words(line) == "Certificate too loose the bound is too high to be of use"
    text = words(Result(records.comparison(certificates=records.certificates(trivial=0.3))))
    assert "Deployed risk ≤ 0.651 the bound is too high to be of use" in text
    assert "Oracle risk ≤ 0.251 bound on its mean loss" in text


def test_an_unreliable_comparison_shows_its_reasons_and_no_number():
    text = words(Result(records.comparison("unreliable")))
    assert "The weights are too uneven." in text
    assert "+0.100" not in text
    assert "ΔZ" not in text


def test_a_worth_needs_a_gain_and_quotes_its_column():
    won = lupi.load(SAVED / "predictors/training_won.nc")
    assert "30 labelled rows with 'lab' did as well as about 59" in words(won)
    unsure = lupi.Training(replace(won.record, gain=records.gain(0.01)))
    assert unsure.verdict == "no_detectable_gain"
    for phrase in ("did as well", "worth", "all the same"):
        assert phrase not in words(unsure.details())


def test_the_command_line_gives_the_details_of_a_file(tmp_path):
    path = SAVED / "comparison.nc"
    arguments = ["report", str(path), "--details", "--out", str(tmp_path / "page.html")]
    assert "Margin" in CliRunner().invoke(app, arguments).stdout
    assert "Margin" not in str(lupi.load(path))
    refused = CliRunner().invoke(app, ["demo", "--details", "--json"])
    assert (refused.exit_code, "Give one of them" in refused.stderr) == (2, True)
