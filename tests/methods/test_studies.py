"""The two study scripts in examples/."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_mixtures_joint_gap_is_at_most_minus_log_two():
    study = runpy.run_path(str(EXAMPLES / "mixture_study.py"))
    near, far = (
        study["run_once"](separation, study["MixturePrior"](), np.random.default_rng(1))
        for separation in (1.0, 30.0)
    )
    assert near["delta_z"] < far["delta_z"] <= -np.log(2)
    assert (far["gain"], far["gain_matched"]) == (0.5, 0.0)


@pytest.mark.slow
def test_privileged_noise_helps_less_as_the_pi_gets_noisier():
    study = runpy.run_path(str(EXAMPLES / "privileged_noise_study.py"))
    rows = [row for seed in range(14) for row in study["run_once"](np.random.default_rng(seed))]
    means = pd.DataFrame(rows).groupby("setting")[["delta_z", "gain"]].mean()
    assert (means.iloc[0] > means.iloc[-1]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "figures"),
    [("mixture_study", ["figure1", "figure2"]), ("privileged_noise_study", ["figure3", "task"])],
)
def test_a_study_writes_its_table_and_figures(script, figures, tmp_path):
    command = [sys.executable, EXAMPLES / f"{script}.py", "--out", tmp_path, "--datasets", "14"]
    subprocess.run(command, check=True)
    results = pd.read_csv(tmp_path / "results.csv")
    assert np.isfinite(results[["setting", "dataset", "delta_z", "gain"]]).all(axis=None)
    assert results["setting"].nunique() >= 5
    assert (results.groupby("setting").size() == 14).all()
    for name in figures:
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
