"""A comparison from start to finish.

Everything that can be refused is checked first, before there is sampling to lose. Both models are
then fitted. Their evidences give the potential, the deployment map gives the transfer, and rows
that the fits did not see give the certificates and the gain.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from pymc_lupi.assessment.scores import RowScores
from pymc_lupi.assessment.scoring import Scorer, ScoringPlan
from pymc_lupi.comparison.audit import Audit, left_out_whole
from pymc_lupi.comparison.certify import Certifier
from pymc_lupi.comparison.deployment.by_map import MapDeployment
from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
from pymc_lupi.comparison.describing import described
from pymc_lupi.comparison.gains import Gains, measure_gains
from pymc_lupi.comparison.learners import learners_of, resample_run
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.plan import plan_scoring
from pymc_lupi.comparison.potential import (
    Rescaled,
    conditional_gap,
    fit_side,
    not_cross_checked,
    prior_sensitivity,
    rescale,
)
from pymc_lupi.comparison.problem import BothFits, Problem, Side, build_problem, deployed_tree
from pymc_lupi.comparison.request import Request
from pymc_lupi.comparison.transfer import Transfer, measure_transfer
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import PriorSensitivity
from pymc_lupi.results.comparison import ComparisonRecord, PotentialNote
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Provenance, installed_versions
from pymc_lupi.smc.draws import FEWEST_DRAWS, affordable
from pymc_lupi.tables.dataset import FOLDS
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.internals import OBSERVED, UNOBSERVED
from pymc_lupi.wrapping.traces import trace_digest, trace_positions


@dataclass(frozen=True)
class LiveComparison:
    """A comparison's record, with what it has only in the process that made it."""

    record: ComparisonRecord
    problem: Problem
    never: Fitted
    always: Fitted
    row_scores: RowScores | None
    plan: ScoringPlan


@dataclass(frozen=True)
class Pipeline:
    """A comparison whose input has all been checked."""

    problem: Problem
    plan: ScoringPlan
    certifier: Certifier
    rescaled: list[Rescaled]
    request: Request
    options: Options

    @classmethod
    def checked(cls, pair: Pair, request: Request, options: Options) -> "Pipeline":
        """Raise for any bad input now, before there is sampling to lose."""
        fits = _planned_fits(pair, request)
        problem = build_problem(pair, options.backend, fits)
        for role in ("never", "always"):
            _check_trace(getattr(problem, role), getattr(request, f"{role}_trace"), role)
        audit = Audit(problem)
        plan = plan_scoring(audit, request)
        certifier = Certifier.checked(audit, plan.rows.units, request)
        rescaled = rescale(problem, request.scales, options.backend)
        return cls(problem, plan, certifier, rescaled, request, options)

    @property
    def settings(self) -> dict[str, object]:
        """The options that change the numbers."""
        request, problem = self.request, self.problem
        return vars(self.options) | {
            "epsilon": float(request.epsilon),
            "loss": problem.loss,
            "lam": None if problem.pair.lam is None else float(problem.pair.lam),
            "posterior": problem.pair.posterior,
            "scoring": self.plan.design.method,
            "placebo": bool(request.placebo),
            "prior_scales": [pair.scale for pair in self.rescaled],
            "learning_curve": bool(request.learning_curve),
            "certify": bool(request.certify),
            "prior_split": float(request.prior_split),
        }

    @property
    def identity(self) -> tuple:
        """What a checkpoint of this pipeline must match."""
        never, always = self.problem.never.compiled, self.problem.always.compiled
        time = b"" if self.plan.time is None else self.plan.time.tobytes()
        groups = hashlib.sha256(self.plan.rows.units.labels.tobytes() + time).hexdigest()
        traces = (
            trace_digest(never, self.request.never_trace),
            trace_digest(always, self.request.always_trace),
        )
        settings = sorted(self.settings.items()), self.certifier.identity
        return (never.digest, always.digest, groups, traces, settings)

    def run(self, seed: int, workers: Workers) -> LiveComparison:
        """Fit both models, then measure potential, transfer, certificates and gain."""
        problem, request = self.problem, self.request
        never, always = (self._fit(role, seed, workers) for role in ("never", "always"))
        assert never.live is not None
        assert always.live is not None
        runs = (never.live.run, always.live.run)
        always = Fitted(_with_private_marks(problem, always.record), always.live)
        fits = (never.record, always.record)
        learners = learners_of(problem, self.plan.rows, self.options)
        scored = problem.deployment
        if isinstance(scored, MapDeployment | ProjectionDeployment):
            scored = replace(scored, unseen=left_out_whole(problem, self.plan.rows.units))
        scorer = Scorer(self.plan, *learners, scored, self._draws, seed, workers)
        draws = (
            resample_run(problem.never.compiled, runs[0], scorer.draws, scorer.rng("never")),
            resample_run(problem.always.compiled, runs[1], scorer.draws, scorer.rng("always")),
        )
        scorer, transfer = scorer.within_budget(draws), None
        if problem.deployment and not request.brief:
            units, rng = self.plan.rows.units, scorer.rng("transfer")
            with workers.stage("Measuring the transfer"):
                transfer = measure_transfer(problem, problem.deployment, fits, runs[1], units, rng)
        certificates, uncertified = self.certifier.run(fits, draws, transfer, scorer, self.options)
        scope, bounds_scope = self.plan.scope
        if certificates and bounds_scope:
            certificates = replace(
                certificates, assumptions=(*certificates.assumptions, bounds_scope)
            )
        gains = measure_gains(scorer, draws, request)
        gap = conditional_gap(problem, fits, self.options, seed, workers)
        widths = prior_sensitivity(self.rescaled, fits, self.options, seed, workers)
        absent = {"certificates": uncertified, **_absent_transfer(problem, transfer)}
        record = ComparisonRecord(
            target=problem.target,
            privileged=problem.formulas.privileged if problem.formulas else problem.privileged,
            classes=problem.pair.classes,
            n=problem.n,
            posterior="gibbs" if problem.gibbs_lam else "bayes",
            **potential(*fits, problem.lam),
            observed_privileged=problem.observed_privileged,
            conditional_gap=gap,
            deployment=transfer.deployment if transfer else None,
            d_t=transfer.d_t if transfer else None,
            kappa_t=transfer.kappa_t if transfer else None,
            margin=transfer.margin if transfer else None,
            certificates=certificates,
            gain=gains.gain,
            oracle_gain=gains.oracle_gain,
            placebo=gains.placebo,
            prior_sensitivity=widths,
            learning_curve=gains.learning_curve,
            absent={part: reason for part, reason in absent.items() if reason} | gains.absent,
            notes=(*problem.pair.notes, *gains.notes, *filter(None, [scope])),
            potential_notes=PotentialNote.among(problem.pair.notes),
            warnings=self._warnings(fits, transfer, widths, gains),
            provenance=Provenance(seed, self.settings, installed_versions()),
            table=problem.pair.table,
            lupi=deployed_tree(problem, always.record),
            refits_reliable=gains.reliable,
            performance=gains.performance,
            scope=scope,
        )
        if not request.brief:
            with workers.stage("Measuring the features' effects"):
                record = described(record, problem, self.plan.rows.units)
        return LiveComparison(record, problem, never, always, gains.row_scores, scorer.plan)

    @property
    def _draws(self) -> int:
        """How many draws score each row: enough for PSIS, and fewer as the rows are more."""
        problem = self.problem
        if problem.gibbs_lam and problem.deployment and problem.deployment.averages:
            return affordable(3e5, problem.n or 1, 400, 2000)
        if isinstance(problem.deployment, ProjectionDeployment):
            return problem.deployment.draws
        return affordable(6e6, problem.n or 1, FEWEST_DRAWS, 4000)

    def _fit(self, role: str, seed: int, workers: Workers) -> Fitted:
        side = getattr(self.problem, role)
        return side.fit or fit_side(side.compiled, role, self.request, self.options, seed, workers)

    def _warnings(
        self,
        fits: BothFits,
        transfer: Transfer | None,
        widths: PriorSensitivity | None,
        gains: Gains,
    ) -> tuple[str, ...]:
        warnings = [*fit_warnings(*fits), *self.problem.warnings, *self.plan.warnings]
        warnings += gains.warnings
        if self.problem.never.fit or self.problem.always.fit:
            warnings += not_cross_checked(self.problem.pair, self.request)
        warnings += filter(None, (self.problem.no_map, self.plan.no_gain, self.plan.no_deployed))
        warnings += transfer.warnings if transfer else ()
        if widths and widths.flips:
            warnings.append(
                "The sign of ΔZ changes with the priors' width, so go by the gain alone."
            )
        return tuple(dict.fromkeys(warnings))


def potential(never: FitRecord, always: FitRecord, lam: float | None) -> dict[str, Any]:
    """The fields of a comparison that follow from its two fits: ΔZ = λΔR − ΔKL."""
    fit_gap = always.mean_log_likelihood.minus(never.mean_log_likelihood)
    return {
        "lam": lam,
        "never": never,
        "always": always,
        "delta_z": always.log_z.minus(never.log_z),
        "delta_r": fit_gap.scaled(1 / lam) if lam else None,
        "delta_kl": always.kl.minus(never.kl),
    }


def fit_warnings(never: FitRecord, always: FitRecord) -> list[str]:
    """Each under the name of its model."""
    fits = {"Baseline": never, "Oracle": always}
    return [f"{role}: {each}" for role, fit in fits.items() for each in fit.warnings]


def _planned_fits(pair: Pair, request: Request) -> int | None:
    """How often a model is sure to be fitted, or None if other comparisons will share it."""
    if request.brief:
        return None
    grouped = request.groups is not None or pair.groups is not None
    refits = FOLDS if request.holdout is None and (grouped or pair.first_stage) else 0
    return (1 + refits) * (2 if request.placebo else 1) + (FOLDS if request.learning_curve else 0)


def _check_trace(side: Side, trace: object, role: str) -> None:
    if trace is None:
        return
    if side.fit:
        raise LupiError(f"{role}= is a finished fit, so leave {role}_trace= out.")
    try:
        trace_positions(side.compiled, trace)
    except LupiError as error:
        raise LupiError(f"{role}_trace: {error}") from error


def _absent_transfer(problem: Problem, transfer: Transfer | None) -> dict[str, str | None]:
    if transfer is None:
        return {"d_t": problem.no_map}
    no_rows = f"D_T is per row, and {problem.target!r} has no rows. Make it a vector."
    bracket = "For this map only a bracket around κ_T is known, so the margin has no single value."
    no_margin = bracket if transfer.consistent else transfer.warnings[-1]
    return {
        "d_t": None if transfer.d_t else no_rows,
        "margin": None if transfer.margin else no_margin,
    }


def _with_private_marks(problem: Problem, record: FitRecord) -> FitRecord:
    """Mark the variables of the oracle's trace that are rows of PI, which a save then omits."""
    private = {*problem.observed_privileged}
    for name in problem.observed_privileged:
        if name.endswith(OBSERVED):
            whole = name.removesuffix(OBSERVED)
            private |= {whole, whole + UNOBSERVED}
    trace = record.trace.copy()
    for group in trace.subtree:
        for name in private & set(group.data_vars):
            group[name] = group[name].assign_attrs(private=1)
    return replace(record, trace=trace)
