"""Messages name keywords in Python, and flags on the command line."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.cli.app import app
from pymc_lupi.cli.command import _FLAGS
from pymc_lupi.reporting.wording import naming_flags, worded
from pymc_lupi.results.record import Estimate
from tests.reporting import records


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Or pass holdout=.", "Or pass --holdout."),
        ("Raise budget= or tolerance=.", "Raise --budget or --tolerance."),
        ("Run it (placebo=True).", "Run it (--placebo)."),
        ("As certify=False and assess=False ask.", "As --no-certify and --no-assess ask."),
        ("Use kind='count' or groups=\"site id\".", 'Use --kind count or --groups "site id".'),
        ("Set random_seed= and prior_split=.", "Set --seed and --prior-split."),
        ("Then predict with .baseline.", "Then predict with --use baseline."),
        ("lupi.train uses them.", "`pymc-lupi train` uses them."),
        ("Set lupi.Risk(..., lam=...) or marginalize(draws=...).", None),
        ("In Bambi, that takes center_predictors=False.", None),
        ("The level kind=A, and deploy=lambda d: d.", None),
    ],
)
def test_a_keyword_becomes_its_flag_on_the_command_line_alone(python, command):
    assert worded(python) == python
    with naming_flags(_FLAGS):
        assert worded(python) == (command or python)


def test_no_message_of_the_library_names_a_flag():
    package, found = Path(lupi.__file__).parent, []
    for path in (p for p in package.rglob("*.py") if p.parent.name != "cli"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        found += [flag for text in texts for flag in re.findall(r"--[a-z-]+", str(text))]
    # The translator's own, and a file's origin.
    assert set(found) & _FLAGS == {"--use", "--details", "--out"}


def test_one_error_reads_both_ways(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,z,y\n" + "".join(f"{k},{k % 3},{k / 7}\n" for k in range(30))
    )
    with pytest.raises(lupi.LupiError, match="Use kind='number'"):
        lupi.train(tmp_path / "t.csv", target="y", privileged="z", kind="count")
    arguments = [str(tmp_path / "t.csv"), "--target", "y", "--privileged", "z", "--kind", "count"]
    assert "Use --kind number" in CliRunner().invoke(app, ["train", *arguments]).stderr


def test_sentences_follow_the_signs_of_their_numbers():
    numbers = dict.fromkeys(["delta_r", "delta_kl", "d_t"], Estimate(-3.67, 0.01))
    record = replace(records.comparison(), **numbers)
    text = " ".join(lupi.Comparison(record).details().split())
    assert "how much worse the oracle fits" in text
    assert "how much less it moves from its prior" in text
    assert "loss per row saved" in text
