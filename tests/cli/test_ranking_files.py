"""From a file of models to a paper's table."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.reporting.exports import table_text
from tests.cases import ranking_cases as cases
from tests.reporting import records

MODELS = """
from tests.cases.ranking_cases import regression
level, dose, age, both = map(regression, ["level", "dose", "age", "both"])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("four.py").write_text(MODELS)


def run(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False)


@pytest.mark.slow
def test_one_command_gives_a_table_and_a_report_with_prior_sensitivity():
    outcome = run(
        "evidence four.py --prior level=3,dose=1,age=1,both=1 --reference level --prior-scales "
        "0.5,2 --table rank.csv --report rank.html --json --seed 1 --cores 1"
    )
    assert outcome.exit_code == 0
    table = pd.read_csv("rank.csv", index_col="model")
    assert list(table) == ["log_z", "mcse", "log_bayes_factor", "probability", "reliable"]
    for name, share in cases.probabilities({"level": 3, "dose": 1, "age": 1, "both": 1}).items():
        assert abs(table.log_z[name] - cases.log_z(name)) < 4 * table.mcse[name]
        assert table.probability[name] == pytest.approx(share, abs=0.02)
    rankings = json.loads(outcome.stdout)["prior_sensitivity"]["rankings"]
    assert [each["scale"] for each in rankings] == [0.5, 1, 2]
    for each in rankings:
        for model in each["models"]:
            exact = cases.log_z(model["name"], each["scale"]) - cases.log_z("level", each["scale"])
            factor = model["log_bayes_factor"]
            assert abs(factor["value"] - exact) <= 4 * factor["mcse"]
    page = Path("rank.html").read_text()
    assert "Width × 0.5" in page
    assert page.count("<figure>") == 2 + 2 * 4


def test_names_stay_text_in_every_format():
    names = ["=1+1", r"[a]_b|<i>*c* 5% $x$ \end"]
    ranking = records.ranking(names)
    assert table_text(ranking, ".csv").splitlines()[1].startswith("'=1+1,")
    tokens = MarkdownIt().enable("table").parse(table_text(ranking, ".md"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert [cell[0].content for cell in cells[5::5]] == names
    escaped = r"{[a]\_b\textbar{}\textless{}i\textgreater{}*c* 5\% \$x\$ \textbackslash end} & $-"
    assert escaped in table_text(ranking, ".tex")


def test_a_saved_ranking_gives_its_table_and_a_report_is_never_one():
    lupi.Ranking(records.ranking(["a", "b"])).save("rank.nc")
    refused = run("report rank.nc --out rank.tex")
    assert (refused.exit_code, "--table" in refused.stderr) == (2, True)
    assert not Path("rank.tex").exists()
    assert run("report rank.nc --table rank.tex").exit_code == 0
    assert Path("rank.tex").read_text().startswith(r"\begin{tabular}{lrrrr}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("four.py --table rank.xlsx", ".csv, .md or .tex"),
        ("four.py --report rank.md", "A report is HTML"),
        ("four.py:age --table rank.csv", "--table is for a ranking"),
        ("four.py --prior 0.5,0.5", "NAME=WEIGHT"),
        ("four.py --prior age=1,age=2", "'age' twice"),
        ("four.py --reference null", "--reference names 'null'"),
        ("four.py --prior-scales wide", "Cannot read --prior-scales"),
    ],
)
def test_bad_flags_are_named(words, message):
    outcome = run(f"evidence {words}")
    assert outcome.exit_code == 2
    assert message in outcome.stderr
