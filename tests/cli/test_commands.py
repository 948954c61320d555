"""The commands for model files, run in this process."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.cli.app import app
from tests.reporting import records

MODELS = """
import numpy as np
import pymc as pm
import pymc_lupi as lupi

print("building the models")
x, lab, noise = np.random.default_rng(0).normal(size=(3, 30))
y = x + lab + noise

def build(privileged=False, y=y):
    with pm.Model() as model:
        mean = pm.Normal("w") * pm.Data("x", x[: len(y)])
        if privileged:
            mean += pm.Normal("v") * pm.Data("lab", lab)
        pm.Normal("y", mean, 1, observed=y)
    return model

never, always = build(), build(privileged=True)
shorter, shifted = (lambda: build(y=y[:20])), (lambda: build(y=y + 1))
both = lambda: lupi.Pair(never, always)
site = np.arange(30) // 3
fresh = {"x": [0.1, 0.2], "y": [1.0, 2.0]}
my_loss = lambda parameters, y: 0 * y
"""
QUICK = ["--seed", "1", "--cores", "1", "--no-progress"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("models.py").write_text(MODELS)


@pytest.fixture
def calls(monkeypatch):
    """The keywords that reach the library, which then does no sampling."""
    seen = []

    def spy(*models, **keywords):
        seen.append(keywords | {"models": models})
        return Result(records.comparison())

    for name in ("compare", "evidence", "rank", "first_look"):
        monkeypatch.setattr(lupi, name, spy)
    return seen


def invoke(line, *more):
    return CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)


def exact_log_z(*names):
    x, lab, noise = np.random.default_rng(0).normal(size=(3, 30))
    design = np.column_stack([{"x": x, "lab": lab}[name] for name in names])
    return stats.multivariate_normal(cov=design @ design.T + np.eye(30)).logpdf(x + lab + noise)


def test_compare_prints_exactly_the_json_that_it_saves():
    outcome = invoke("compare models.py --json --out run.nc", *QUICK)
    printed = json.loads(outcome.stdout)
    assert outcome.exit_code == 0
    assert "building the models" in outcome.stderr
    assert printed == lupi.load("run.nc").to_dict()
    gap = exact_log_z("x", "lab") - exact_log_z("x")
    assert printed["delta_z"]["value"] == pytest.approx(gap, abs=0.1)
    lab = np.random.default_rng(0).normal(size=(3, 30))[1]
    assert lab[0].tobytes() not in Path("run.nc").read_bytes()


def test_evidence_ranks_saved_fits_beside_models():
    single = invoke("evidence models.py:build --out small.nc", *QUICK)
    assert single.stdout.startswith("Log evidence")
    outcome = invoke("evidence small.nc models.py:always --json", *QUICK)
    best, other = json.loads(outcome.stdout)["models"]
    assert (best["name"], other["name"]) == ("always", "small")
    assert other["log_z"]["value"] == pytest.approx(exact_log_z("x"), abs=0.1)


def test_first_look_estimates_the_gap():
    printed = json.loads(invoke("first-look models.py --seed 1 --json").stdout)
    gap = exact_log_z("x", "lab") - exact_log_z("x")
    assert printed["delta_z"]["value"] == pytest.approx(gap, abs=4 * printed["delta_z"]["mcse"])


@pytest.mark.parametrize("source", ["models.py", "models.py:both"])
def test_first_look_checks_what_is_named_as_privileged(source):
    line = f"first-look {source} --draws 200 --seed 1 --json --privileged"
    assert json.loads(invoke(line, "lab").stdout)["d_t"]
    outcome = invoke(line, "x")
    assert outcome.exit_code == 2
    assert "the baseline reads it too" in outcome.stderr


def test_the_demo_finds_its_planted_gain():
    outcome = invoke("demo --cores 1 --no-progress")
    assert outcome.exit_code == 0
    assert outcome.stdout.startswith("Deploy the model")
    assert [path.name for path in Path().iterdir()] == ["models.py"]


def test_every_option_of_compare_reaches_the_library(calls):
    records.trace().to_netcdf("draws.nc")
    outcome = invoke(
        "compare models.py --target y --privileged lab,other --deploy w=v --loss brier "
        "--posterior gibbs --lam 7 --epsilon 0.1 --holdout models.py:fresh --groups site --placebo "
        "--prior-scales 0.5,2 --learning-curve --never-trace draws.nc --prior-potentials tilt "
        "--cross-check --seed 0 --draws 50 --chains 3 --tolerance 0.1 --budget 9 --backend jax "
        "--cores 2 --checkpoint kept --no-progress"
    )
    [keywords] = calls
    assert outcome.exit_code == 0
    assert [keywords.pop(side).free_RVs[-1].name for side in ("never", "always")] == ["w", "v"]
    assert keywords.pop("never_trace")["posterior/beta"].shape == (2, 200, 2)
    assert len(keywords.pop("groups")) == 30
    assert keywords == {
        "models": (), "target": "y", "privileged": ("lab", "other"), "deploy": {"w": "v"},
        "loss": "brier", "posterior": "gibbs", "lam": 7, "epsilon": 0.1, "placebo": True,
        "holdout": {"x": [0.1, 0.2], "y": [1.0, 2.0]}, "prior_scales": (0.5, 2),
        "learning_curve": True, "prior_potentials": ("tilt",), "cross_check": True,
        "random_seed": 0, "draws": 50, "chains": 3, "tolerance": 0.1, "budget": 9,
        "backend": "jax", "cores": 2, "checkpoint": Path("kept"), "progressbar": False,
    }  # fmt: skip


def test_models_can_be_named_and_a_file_runs_once(calls):
    outcome = invoke("compare --never models.py:build --always models.py --loss models.py:my_loss")
    assert outcome.stderr.count("building the models") == 1
    assert set(calls[0]) == {"models", "never", "always", "loss"}
    assert calls[0]["loss"](None, 3) == 0


def test_a_file_s_pair_and_deploy_are_used(calls):
    invoke("compare models.py:both")
    Path("a.py").write_text(MODELS + "pair = both()")
    invoke("compare a.py")
    Path("b.py").write_text(MODELS + "deploy = {'w': 'v'}")
    invoke("compare b.py")
    assert all(isinstance(keywords["pair"], lupi.Pair) for keywords in calls[:2])
    assert calls[2]["deploy"] == {"w": "v"}


def test_a_file_runs_as_a_script_would_but_for_its_main_block(calls):
    Path("project").mkdir()
    Path("project/neighbour_of_run.py").write_text(MODELS)
    Path("project/run.py").write_text(
        "import argparse\nargparse.ArgumentParser().parse_args()\n"
        "from neighbour_of_run import never, always\n"
        "if __name__ == '__main__':\n    raise SystemExit(1)"
    )
    assert invoke("evidence project/run.py").exit_code == 0
    assert list(calls[0]["models"][0]) == ["never", "always"]
    del sys.modules["neighbour_of_run"]


def test_models_of_one_name_are_told_apart_by_their_files(calls):
    Path("other.py").write_text(MODELS)
    invoke("evidence models.py:never other.py:never other.py:always")
    assert list(calls[0]["models"][0]) == ["models.py:never", "other.py:never", "always"]


def test_a_holdout_can_be_a_table(calls):
    Path("fresh.csv").write_text("x;y\n0,5;1\n1,5;2\n")
    invoke("compare models.py --holdout fresh.csv")
    assert calls[0]["holdout"]["x"].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ny = x / 0", "ZeroDivisionError at line 2"),
        ("never = (", "SyntaxError"),
        ("import sys\nsys.exit(4)", "SystemExit at line 2"),
        ("x = 1", "does not define `never`"),
        (MODELS + "del always", "does not define `always` (its models: never)"),
        ("never = always = [1]", "gives list, which is not a PyMC model"),
        ("def never(): pass", "gives NoneType, which is not a PyMC model"),
        ("def never(data): pass", "Calling `never()`"),
        ("pair = 1", "not a lupi.Pair"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_file_is_named_with_its_fault(source, cause):
    Path("bad.py").write_text(source)
    outcome = invoke("compare bad.py --json")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "bad.py" in outcome.stderr
    assert cause in outcome.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare", "No `never` model"),
        ("compare absent.py", "no file 'absent.py'"),
        ("compare --never models.py", "No `always` model"),
        ("compare models.py --never-trace absent.nc", "no file 'absent.nc'"),
        ("compare models.py --never-trace models.py", "not a whole netCDF"),
        ("compare models.py --out absent/run.nc", "Cannot write 'absent/run.nc'"),
        ("compare models.py --report .", "it is a folder"),
        ("compare models.py --report run.nc", ".html"),
        ("compare models.py --out models.py", "also reads or writes"),
        ("compare models.py --out run --report run", "also reads or writes"),
        ("compare models.py --include-data", "Add --out"),
        ("compare models.py --share", "Add --out"),
        ("compare models.py --out run.nc --share --include-data", "Give one of them"),
        ("compare models.py --deploy w", "Cannot read --deploy"),
        ("compare models.py --prior-scales wide", "Cannot read --prior-scales"),
        ("compare models.py --method noise", "--method is for tables"),
        ("compare data.csv --never models.py", "read as a table"),
        ("evidence models.py:never models.py:never", "given twice"),
        ("evidence models.py --trace draws.nc", "--trace is for one model"),
        ("evidence data.csv", "'data.csv' is not a model"),
        ("report models.py", "'models.py' is not a result"),
        ("report absent.nc", "Cannot read 'absent.nc'"),
    ],
)
def test_bad_arguments_end_before_any_sampling(line, cause, calls):
    outcome = invoke(line)
    assert (outcome.exit_code, outcome.stdout, calls) == (2, "", [])
    assert cause in outcome.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--never shorter", "20"), ("--never shifted", "'y'"), ("--never-trace other.nc", "'w'")],
)
def test_models_and_traces_that_do_not_match_are_refused(options, cause):
    records.trace().to_netcdf("other.nc")
    outcome = invoke(f"compare models.py {options}", *QUICK)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def test_an_unreliable_result_is_delivered_and_exits_3(monkeypatch):
    monkeypatch.setattr(lupi, "first_look", lambda **_: Result(records.first_look(reliable=False)))
    outcome = invoke("first-look models.py --out run.nc --report first.html")
    assert outcome.exit_code == 3
    assert outcome.stdout.startswith("Unreliable")
    again = invoke("report run.nc")
    assert (again.exit_code, again.stdout) == (3, "Report: run.html\n")
    assert Path("run.html").read_bytes() == Path("first.html").read_bytes()


@pytest.mark.slow
def test_a_cluster_and_a_checkpoint_give_the_local_result():
    distributed = pytest.importorskip("distributed")
    line = "evidence models.py:always --json --seed 1 --no-progress"
    local = invoke(f"{line} --cores 1").stdout
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        remote = invoke(f"{line} --checkpoint kept --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert remote.stdout == local
    assert invoke(f"{line} --checkpoint kept --cores 1").stdout == local
    assert invoke(f"{line} --checkpoint kept --draws 50").exit_code == 2


def test_a_command_prints_one_screen_unless_it_is_asked_for_the_details(calls):
    short, whole = (
        CliRunner().invoke(app, ["compare", "models.py", *flags]).stdout
        for flags in ([], ["--details"])
    )
    assert short.endswith("--details gives the whole account.\n")
    assert "Margin" in whole
    assert "Margin" not in short
