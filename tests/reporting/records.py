"""Records with chosen numbers, so that words, plots and files can be tested without sampling."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_lupi.results.assessment import (
    LOG_SCORE,
    Gain,
    LearningCurve,
    Placebo,
    PlainScore,
    PriorSensitivity,
)
from pymc_lupi.results.certificates import BoundCurves, Certificates
from pymc_lupi.results.comparison import (
    ComparisonRecord,
    Contraction,
    DeploymentRecord,
    FirstLookRecord,
)
from pymc_lupi.results.evidence import (
    FitRecord,
    RankedModel,
    RankingRecord,
    SamplerHealth,
    TemperingPath,
)
from pymc_lupi.results.record import Estimate, Provenance
from pymc_lupi.results.screening import Candidate, ScreeningRecord, Trial
from pymc_lupi.results.table import Column, TableRecord, TargetColumn

ROWS = 23
SECRET = 7000.25 + 37 * np.arange(ROWS)
"""The privileged rows. No other number in these records is near them."""
PROVENANCE = Provenance(4242, {"draws": 200, "scales": (0.5, 2.0)}, {"pymc": "6.5.0"})
VERDICTS = ("deploy_lupi", "deploy_never", "no_detectable_gain", "not_measured", "unreliable")


def trace(labels=("age", "mass"), *, centre=0.0, privileged=False):
    rng = np.random.default_rng(0)
    draws, per_row = ("chain", "draw"), ("chain", "draw", "row")
    posterior = xr.Dataset(
        {"beta": ((*draws, "feature"), rng.normal(centre, 1, (2, 200, len(labels))))},
        coords={"chain": [0, 1], "draw": np.arange(200), "feature": list(labels)},
    )
    groups = {
        "posterior": posterior,
        "log_likelihood": xr.Dataset({"y": (per_row, rng.normal(-1, 0.1, (2, 200, ROWS)))}),
        "observed_data": xr.Dataset({"y": ("row", rng.normal(size=ROWS))}),
    }
    if privileged:
        posterior["echo"] = (per_row, np.broadcast_to(SECRET, (2, 200, ROWS)), {"private": 1})
        groups["constant_data"] = xr.Dataset({"lab": ("row", SECRET)})
    return xr.DataTree.from_dict(groups)


def fit(log_z=-50.0, **changes):
    schedule = TemperingPath((0.001, 0.03, 0.4, 1.0), (0.5, 0.5, 0.5, 0.8), (0.9, 0.8, 0.7, 0.7))
    weights = tuple(np.linspace(4, 1.5, 50) / 8000)
    record = FitRecord(
        log_z=Estimate(log_z, 0.012),
        reliable=True,
        warnings=(),
        unbiased=True,
        log_prior_mass=None,
        mean_log_likelihood=Estimate(log_z + 6, 0.02),
        kl=Estimate(6.0, 0.02),
        parameters=2,
        observed={"y": "digest"},
        health=SamplerHealth("importance", 9000, 8000, 8, 5000.0, 0.1, weights, (schedule,), None),
        cross_check=None,
        provenance=PROVENANCE,
        trace=trace(),
    )
    return replace(record, **changes)


def ranking(names=("large", "small"), lead=4.0, **second):
    share = 1 / (1 + np.exp(-lead))
    best = RankedModel(names[0], fit(), Estimate(0, 0), Estimate(share, 0.0003))
    rest = (Estimate(-lead, 0.017), Estimate(1 - share, 0.0003))
    return RankingRecord((best, RankedModel(names[1], fit(-50 - lead, **second), *rest)), ())


def gain(value, half_width=0.04):
    plain = PlainScore("rmse", 2.0, 2.0 - value)
    ends = (value - half_width, value + half_width)
    return Gain(value, *ends, half_width / 2, LOG_SCORE, "loo", plain, ROWS, 0, False)


def placebo(value, *, advantage):
    return Placebo(**vars(gain(value)), advantage=gain(advantage))


def certificates(**changes):
    lambdas = tuple(ROWS * 2.0 ** np.arange(-4, 4))
    bowl = 0.02 * np.arange(-4, 4) ** 2
    uppers = {"never_upper": 0.6101, "always_upper": 0.2502, "lupi_upper": 0.6503}
    curves = {name: tuple(bound + bowl) for name, bound in uppers.items()}
    record = Certificates(
        loss="zero_one",
        lambdas=lambdas,
        epsilon=0.025,
        **uppers,
        never_lower=0.3209,
        separated=True,
        assumptions=("The rows are independent.",),
        approximate=False,
        best_lambdas=dict.fromkeys([*uppers, "never_lower"], float(ROWS)),
        risks={"never": 0.46, "always": 0.12, "lupi": 0.48},
        kls={"never": 6.0, "always": 9.0, "lupi": 7.0},
        theorem_2=True,
        theorem_3_sufficient=False,
        corollary_1=False,
        corollary_2=False,
        curves=BoundCurves(lambdas, never_lower=tuple(0.3209 - bowl), **curves),
    )
    return replace(record, **changes)


def comparison(verdict="deploy_lupi", *, labels=("age", "mass"), **changes):
    gains = {"deploy_never": gain(-0.2), "no_detectable_gain": gain(0.01), "not_measured": None}
    doubts = ("The weights are too uneven.",) if verdict == "unreliable" else ()
    oracle = trace(labels, centre=0.5, privileged=True)
    record = ComparisonRecord(
        target="y",
        privileged=("lab",),
        classes=None,
        n=ROWS,
        lam=float(ROWS),
        posterior="bayes",
        never=fit(trace=trace(labels)),
        always=fit(-30.0, trace=oracle, reliable=not doubts),
        delta_z=Estimate(20.0, 0.017),
        delta_r=Estimate(1.0, 0.001),
        delta_kl=Estimate(3.0, 0.03),
        observed_privileged=(),
        conditional_gap=None,
        deployment=DeploymentRecord("projection", ("gamma",), ()),
        d_t=Estimate(1.5, 0.002),
        kappa_t=Contraction(2.0, 0.02, 1.95, 2.05),
        margin=Estimate(20 + 2 - 1.5 * ROWS, 0.05),
        certificates=certificates(),
        gain=gains.get(verdict, gain(0.1)),
        oracle_gain=gain(0.9),
        placebo=None,
        prior_sensitivity=None,
        learning_curve=None,
        absent={"gain": "The model has no per-row likelihood."}
        if verdict == "not_measured"
        else {},
        notes=(),
        warnings=doubts,
        provenance=PROVENANCE,
        table=None,
        lupi=trace(labels, centre=0.5).filter(lambda node: node.name == "posterior"),
    )
    return replace(record, **changes)


def checked_comparison(**changes):
    """A comparison with all three checks."""
    gaps = (Estimate(21.0, 0.02), Estimate(20.0, 0.02), Estimate(-3.0, 0.02))
    return comparison(
        placebo=placebo(0.0, advantage=0.1),
        prior_sensitivity=PriorSensitivity((0.5, 1.0, 2.0), gaps, (True,) * 3, ("beta",)),
        learning_curve=LearningCurve((10.0, 20.0), (-1.4, -1.2), 0.2, 1250),
        **changes,
    )


def bare_comparison():
    """A comparison with nothing but the two evidences."""
    parts = ["n", "lam", "delta_r", "deployment", "d_t", "kappa_t", "margin", "certificates"]
    absent = {"d_t": "Pass deploy=.", "certificates": "Pass loss=.", "gain": "It has no rows."}
    nothing = dict.fromkeys([*parts, "oracle_gain", "lupi"])
    return comparison("not_measured", privileged=(), absent=absent, **nothing)


def first_look(**changes):
    estimates = (Estimate(1.5, 0.05), Estimate(0.2, 0.01))
    record = FirstLookRecord(ROWS, 23.0, 20000, *estimates, 900.0, 400.0, True, (), PROVENANCE)
    return replace(record, **changes)


def screening(names=("lab", "rater", "shoe", "copy"), **changes):
    def candidate(name, advice, oracle, deployed, ranks, role="covariate", flags=()):
        scores = (gain(oracle), gain(deployed), gain(0.0))
        trial = Trial(role, Estimate(ROWS * oracle, 0.02), *scores, deployed < 0.05, True)
        return Candidate(name, (name,), advice, flags, (trial,), *ranks)

    candidates = (
        candidate(names[3], "suspect", 1.5, -0.01, (1, 2), flags=("leak",)),
        candidate(names[0], "collect_always", 0.5, 0.01, (2, 2)),
        candidate(names[1], "collect_for_training", 0.3, 0.12, (3, 1), role="noise"),
        candidate(names[2], "no_detectable_gain", -0.01, 0.0, (4, 2)),
        Candidate("id", ("id",), "suspect", ("identifier",)),
    )
    columns = tuple(Column(name, "number", (0.0,), 1.0) for name in names)
    target = TargetColumn("outcome", "number", "it holds numbers")
    table = TableRecord("data.csv", "marginalize", ROWS, target, (), columns)
    log_z = Estimate(-50.0, 0.01)
    return replace(
        ScreeningRecord(candidates, ROWS, log_z, 0.99, True, (), table, PROVENANCE), **changes
    )


EVERY_KIND = {
    "fit": fit,
    "ranking": ranking,
    "comparison": checked_comparison,
    "bare comparison": bare_comparison,
    "screening": screening,
    "first look": first_look,
}
