"""The worked examples, run as scripts."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--out", str(folder)])
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.mark.slow
def test_departure_delays_improve_a_forecast_of_arrival(tmp_path, monkeypatch, capsys):
    script = run("flights.py", tmp_path, monkeypatch)
    result, analysis, printed = script["result"], script["analysis"], capsys.readouterr().out
    assert (result.verdict, analysis.verdict) == ("deploy_lupi", "deploy_lupi")
    assert analysis.delta_z.value == pytest.approx(result.delta_z.value, abs=0.5)
    assert "hidden on purpose" in printed
    assert Path(printed.splitlines()[-1].removeprefix("Report: ")).exists()


@pytest.mark.slow
def test_blood_tests_have_potential_but_no_gain(tmp_path, monkeypatch, capsys):
    result = run("diabetes.py", tmp_path, monkeypatch)["result"]
    assert result.delta_z.value > 10
    assert result.oracle_gain.lower > 0
    assert result.verdict == "deploy_never"
    report = Path(capsys.readouterr().out.splitlines()[-1].removeprefix("Report: "))
    assert 100_000 < report.stat().st_size < 2_000_000


@pytest.mark.slow
def test_a_known_noise_level_improves_predictions_of_the_truth(tmp_path, monkeypatch):
    script = run("noisy_sensors.py", tmp_path, monkeypatch)
    truth = script["future"] @ script["true_effects"]
    errors = {name: ((mean - truth) ** 2).mean() for name, mean in script["predictions"].items()}
    assert script["result"].verdict == "deploy_lupi"
    assert errors["deployed"] < errors["baseline"] / 2
