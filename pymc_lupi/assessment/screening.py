"""A screening's candidate columns, and an honest ranking of their gains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pymc_lupi.assessment.scores import BATCHES, LEVEL, interval_radius, t_quantile
from pymc_lupi.results.assessment import Gain
from pymc_lupi.results.record import Estimate, Provenance
from pymc_lupi.results.screening import Advice, Candidate, Role, ScreeningRecord, Trial
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.table import Group

_ERROR_RATE = 0.05


def joint_confidence(trials: int) -> float:
    """Bonferroni's level for each interval, so that all of them hold together at 95%."""
    return 1 - _ERROR_RATE / max(trials, 1)


def widened(gain: Gain | None, confidence: float, units: int) -> Gain | None:
    """The gain with its interval at this level, from this many independent rows or groups."""
    if gain is None:
        return None
    old, new = t_quantile(LEVEL, units), t_quantile(confidence, units)

    def rescaled(distance: float) -> float:
        # An end's distance gives back the skew that it allowed for.
        slope = distance / old**2 - gain.se**2 / distance if distance else 0.0
        return interval_radius(gain.se, new, max(slope, 0.0))

    down, up = rescaled(gain.value - gain.lower), rescaled(gain.upper - gain.value)
    return replace(gain, lower=gain.value - down, upper=gain.value + up)


def tied_ranks(gains: Sequence[Gain | None]) -> list[int | None]:
    """One more than the number of gains that are wholly above each."""
    scored = [gain for gain in gains if gain is not None]
    return [1 + sum(g.lower > gain.upper for g in scored) if gain else None for gain in gains]


def advise(candidate: Candidate) -> Advice:
    """What to do about a candidate. A gain counts only if it is reliable and beats its placebo."""
    if {"leak", "identifier"} & set(candidate.flags):
        return "suspect"
    trials = [trial for trial in candidate.trials if trial.reliable]
    if any(t.gain and t.gain.lower > 0 and not t.placebo_matches for t in trials):
        return "collect_for_training"
    if any(trial.oracle_gain and trial.oracle_gain.lower > 0 for trial in trials):
        return "collect_always"
    return "unreliable" if len(trials) < len(candidate.trials) else "no_detectable_gain"


@dataclass(frozen=True)
class Task:
    """One candidate in one role."""

    name: str
    columns: Group
    role: Role


@dataclass(frozen=True)
class Tried:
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
    data: Dataset,
    candidates: Mapping[str, Group],
    outcomes: Mapping[Task, Tried],
    baseline: Baseline,
    provenance: Provenance,
) -> ScreeningRecord:
    """Rank and advise on every candidate."""
    confidence = joint_confidence(len(outcomes))
    found = [_candidate(*entry, data, outcomes, confidence) for entry in candidates.items()]
    warnings = [*data.record.warnings, *baseline.warnings]
    warnings += [
        f"{task.name!r}, as a {task.role}: {warning}"
        for task, outcome in outcomes.items()
        for warning in outcome.warnings
        if warning not in baseline.warnings
    ]
    judged = [c for c in found if c.advice != "suspect" and "unusable" not in c.flags]
    return ScreeningRecord(
        candidates=_ranked(found),
        n=data.n,
        baseline_log_z=baseline.log_z,
        confidence=confidence,
        reliable=baseline.reliable and all(any(t.reliable for t in c.trials) for c in judged),
        warnings=tuple(warnings),
        table=data.record,
        provenance=provenance,
    )


def restricted(rows: Dataset, names: Sequence[str], method: str, role: str | None) -> Dataset:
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
    data: Dataset,
    outcomes: Mapping[Task, Tried],
    confidence: float,
) -> Candidate:
    units = data.units.count if data.time is None else BATCHES
    widen = partial(widened, confidence=confidence, units=units)
    own = [outcome.trial for task, outcome in outcomes.items() if task.name == name]
    trials = tuple(
        replace(t, oracle_gain=widen(t.oracle_gain), gain=widen(t.gain), placebo=widen(t.placebo))
        for t in filter(None, own)
    )
    marked = {"leak": data.leaking, "identifier": data.identifying}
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
