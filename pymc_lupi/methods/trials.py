"""A screening's work: one baseline, then every candidate in each role as a task of its own."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

from pymc_lupi.adapter.model.compiled import compile_model
from pymc_lupi.comparing.pipeline import Pipeline
from pymc_lupi.comparing.request import Request
from pymc_lupi.deployment.marginalization import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.screening import advise, joint_confidence, tied_ranks, widened
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.fitting import fit_compiled
from pymc_lupi.learners.options import Options, child_seed
from pymc_lupi.methods.registry import all_methods
from pymc_lupi.methods.table_pair import table_pair
from pymc_lupi.records.gain import Gain
from pymc_lupi.records.provenance import Provenance, installed_versions
from pymc_lupi.records.screening import Candidate, Role, ScreeningRecord, Trial
from pymc_lupi.tables.preparation import Prepared
from pymc_lupi.tables.roles import Group

_METHODS = {m.tags.role: m.name for m in all_methods() if m.tags.role and m.tags.screens}
# A quarter of a comparison's. Most candidates are weak, and a weak one's average needs few draws.
_KERNEL_DRAWS = 128


@dataclass(frozen=True)
class _Task:
    name: str
    columns: Group
    role: Role


@dataclass(frozen=True)
class _Outcome:
    trial: Trial | None
    warnings: tuple[str, ...]


def run_trials(
    prepared: Prepared,
    candidates: Mapping[str, Group],
    options: Options,
    seed: int,
    workers: Workers,
) -> ScreeningRecord:
    """Try, rank and advise on every candidate that has a usable column."""
    usable = {column.name for column in prepared.record.privileged}
    tasks = [
        _Task(name, columns, role)
        for role in _METHODS
        for name, columns in candidates.items()
        if usable.intersection(columns)
    ]
    never = table_pair(prepared.restricted(tasks[0].columns, _METHODS["noise"], "noise")).never
    compiled = compile_model(never, backend=options.backend)
    baseline = fit_compiled(compiled, options, child_seed(seed, "never"), workers, label="Baseline")
    work = partial(_try, prepared, baseline, options, seed)
    outcomes = dict(zip(tasks, workers.map(work, tasks, label="Trying candidates"), strict=True))

    confidence = joint_confidence(len(tasks))
    found = [_candidate(*entry, prepared, outcomes, confidence) for entry in candidates.items()]
    warnings = [*prepared.record.warnings, *baseline.record.warnings]
    warnings += [
        f"{task.name}, as a {task.role}: {warning}"
        for task, outcome in outcomes.items()
        for warning in outcome.warnings
        if warning not in baseline.record.warnings
    ]
    judged = [c for c in found if c.advice != "suspect" and "unusable" not in c.flags]
    return ScreeningRecord(
        candidates=_ranked(found),
        n=len(prepared.y),
        baseline_log_z=baseline.record.log_z,
        confidence=confidence,
        reliable=baseline.record.reliable
        and all(any(trial.reliable for trial in c.trials) for c in judged),
        warnings=tuple(warnings),
        table=prepared.record,
        provenance=Provenance(seed, asdict(options), installed_versions()),
    )


def _try(
    prepared: Prepared, baseline: Fitted, options: Options, seed: int, task: _Task
) -> _Outcome:
    """One comparison against the shared baseline. Its seed depends on no other candidate."""
    request = Request(placebo=True, brief=True, groups=prepared.groups)
    stream = child_seed(seed, task.name, task.role)
    try:
        pair = table_pair(prepared.restricted(task.columns, _METHODS[task.role], task.role))
        if isinstance(pair.deploy, Marginalization):
            pair = replace(pair, deploy=replace(pair.deploy, draws=_KERNEL_DRAWS))
        pipeline = Pipeline.checked(replace(pair, never=baseline), request, options)
        result = pipeline.run(stream, Workers.inline()).record
    except LupiError as error:
        return _Outcome(None, (f"It could not be tried. {error}",))
    matches = result.placebo.matches if result.placebo else None
    placebo = result.placebo and Gain(*(getattr(result.placebo, f.name) for f in fields(Gain)))
    gains = result.oracle_gain, result.gain, placebo
    return _Outcome(
        Trial(task.role, result.delta_z, *gains, matches, result.reliable), result.warnings
    )


def _candidate(
    name: str,
    columns: Group,
    prepared: Prepared,
    outcomes: Mapping[_Task, _Outcome],
    confidence: float,
) -> Candidate:
    units = len(prepared.y if prepared.groups is None else set(prepared.groups))
    widen = partial(widened, confidence=confidence, units=units)
    trials = tuple(
        replace(t, oracle_gain=widen(t.oracle_gain), gain=widen(t.gain), placebo=widen(t.placebo))
        for task, outcome in outcomes.items()
        if task.name == name and (t := outcome.trial)
    )
    marked = {"leak": prepared.leaking, "identifier": prepared.identifying}
    flags: Any = tuple(flag for flag, names in marked.items() if names.intersection(columns))
    if not trials and not flags:
        flags = ("unusable",)
    candidate = Candidate(name, columns, "no_detectable_gain", flags, trials)
    return replace(candidate, advice=advise(candidate))


def _ranked(candidates: list[Candidate]) -> tuple[Candidate, ...]:
    oracle = [c.measured_always.oracle_gain if c.measured_always else None for c in candidates]
    deployed = [c.training_only.gain if c.training_only else None for c in candidates]
    ranked = [
        replace(candidate, oracle_rank=first, gain_rank=second)
        for candidate, first, second in zip(
            candidates, tied_ranks(oracle), tied_ranks(deployed), strict=True
        )
    ]
    scores = [-gain.value if gain else float("inf") for gain in oracle]
    return tuple(ranked[index] for index in sorted(range(len(ranked)), key=scores.__getitem__))
