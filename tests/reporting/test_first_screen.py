"""What ``print`` gives: one screen, which starts with what a reader must act on."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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
    assert max(map(len, lines)) <= 80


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
    assert "Deployed +0.100" in words(result)
    assert all(each in words(result.details()) for each in warnings)


def test_a_long_ranking_keeps_its_best_models_and_both_ends_of_their_names():
    names = [f"{k} varying intercepts and slopes by county and by floor {k}" for k in range(60)]
    fits = {name: records.fit(-50.0 - k) for k, name in enumerate(names)}
    result = Result(RankingRecord.of(fits, {}, None, ()))
    assert_one_screen(result)
    [row] = (line for line in str(result).splitlines() if "-53.000" in line)
    assert row.split()[0] == "3"
    assert "floor 3" in row
    assert "more)" in str(result)
    assert names[-1] in result.details()


def test_certificates_that_do_not_beat_the_trivial_predictor_take_one_line():
    loose = records.comparison(certificates=records.certificates(trivial=0.2))
    [line] = (line for line in str(Result(loose)).splitlines() if "ertif" in line or "≤" in line)
    assert words(line) == "Certificate too loose no better than ignoring the features"
    text = words(Result(records.comparison(certificates=records.certificates(trivial=0.3))))
    assert "Deployed risk ≤ 0.651 no better than ignoring the features" in text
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
