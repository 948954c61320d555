"""A screening's candidate columns, and their ranking once they have been tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pymc_lupi.inference.screening import advise, joint_confidence, tied_ranks, widened
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.provenance import Provenance
from pymc_lupi.records.screening import Candidate, Role, ScreeningRecord, Trial
from pymc_lupi.tables.preparation import Prepared
from pymc_lupi.tables.roles import Group


@dataclass(frozen=True)
class Task:
    """One candidate in one role."""

    name: str
    columns: Group
    role: Role


@dataclass(frozen=True)
class Outcome:
    """A task's trial, unless it could not be run."""

    trial: Trial | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Baseline:
    """What a screening reports of the model that reads no candidate."""

    log_z: Estimate
    reliable: bool = True
    warnings: tuple[str, ...] = ()


def screening_record(
    prepared: Prepared,
    candidates: Mapping[str, Group],
    outcomes: Mapping[Task, Outcome],
    baseline: Baseline,
    provenance: Provenance,
) -> ScreeningRecord:
    """Rank and advise on every candidate."""
    confidence = joint_confidence(len(outcomes))
    found = [_candidate(*entry, prepared, outcomes, confidence) for entry in candidates.items()]
    warnings = [*prepared.record.warnings, *baseline.warnings]
    warnings += [
        f"{task.name}, as a {task.role}: {warning}"
        for task, outcome in outcomes.items()
        for warning in outcome.warnings
        if warning not in baseline.warnings
    ]
    judged = [c for c in found if c.advice != "suspect" and "unusable" not in c.flags]
    return ScreeningRecord(
        candidates=_ranked(found),
        n=len(prepared.y),
        baseline_log_z=baseline.log_z,
        confidence=confidence,
        reliable=baseline.reliable and all(any(t.reliable for t in c.trials) for c in judged),
        warnings=tuple(warnings),
        table=prepared.record,
        provenance=provenance,
    )


def restricted(rows: Prepared, names: Sequence[str], method: str, role: str | None) -> Prepared:
    """The same rows with only some of the privileged columns, used in one way."""
    columns = rows.record.privileged
    chosen = {
        column.name: column if role == "noise" else replace(column, logarithm=())
        for column in columns
        if column.name in names
    }
    kept = [
        column.name in chosen and label in chosen[column.name].labels
        for column in columns
        for label in column.labels
    ]
    record = replace(rows.record, privileged=(*chosen.values(),), method=method, warnings=())
    return replace(rows, record=record, x_star=rows.x_star[:, kept])


def _candidate(
    name: str,
    columns: Group,
    prepared: Prepared,
    outcomes: Mapping[Task, Outcome],
    confidence: float,
) -> Candidate:
    units = len(prepared.y if prepared.groups is None else set(prepared.groups[: len(prepared.y)]))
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
