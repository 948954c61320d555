"""A screening by the methods of ``train``: one baseline stack, then each candidate's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.screening import Baseline, Outcome, Task, restricted, screening_record
from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.stacks import Stacks
from pymc_lupi.methods.trainable import Trainable
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.results.screening import ScreeningRecord, Trial
from pymc_lupi.stacking.members import ridge
from pymc_lupi.tables.all_rows import finer_columns
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.grouping import with_units
from pymc_lupi.tables.table import Group


def run_stack_trials(
    rows: Dataset,
    candidates: Mapping[str, Group],
    methods: Sequence[Trainable],
    seed: int,
    workers: Workers,
) -> ScreeningRecord:
    """Stack each candidate's members with the baseline's, one method at a time."""
    rows, warnings = with_units(rows)
    data, usable = rows, {column.name for column in rows.record.privileged}
    stacks = Stacks.begin(data, seed, workers, assess=True, curve=False)
    tried = [entry for entry in candidates.items() if usable.intersection(entry[1])]
    results = workers.map(partial(_try, rows, stacks, methods), tried, label="Trying candidates")
    outcomes = {task: outcome for found in results for task, outcome in found.items()}
    fit = ridge(data.family, data.x[: data.n], data.outcomes[0])
    baseline = Baseline(
        Estimate(fit.log_z if data.classes <= 2 else math.nan, 0.0), True, (*warnings,)
    )
    settings = {"methods": [method.name for method in methods]}
    provenance = Provenance(seed, settings, installed_versions())
    return screening_record(rows, candidates, outcomes, baseline, provenance)


def _try(
    rows: Dataset, stacks: Stacks, methods: Sequence[Trainable], candidate: tuple[str, Group]
) -> dict[Task, Outcome]:
    """Its seed depends on no other candidate."""
    own, workers = restricted(rows, candidate[1], rows.record.method, None), Workers.inline()
    data, scale, baseline = own, rows.record.target.scale, stacks.baseline_scores
    oracle = None
    if not finer_columns(own):  # That would give the target away.
        measured = replace(data, x=np.hstack([data.x, np.nan_to_num(data.x_star)]))
        always = Stacks.begin(measured, stacks.seed, workers, assess=True, curve=False)
        oracle = stacks.gain(always.baseline_scores, baseline, [], scale)
    stacks, found = replace(stacks, seed=child_seed(stacks.seed, candidate[0])), {}
    for method in methods:
        role: Any = method.name
        if method.why_not(data, asked=True):
            unused = Trial(role, Estimate(math.nan, 0.0), oracle, None, None, None, True)
            found[Task(*candidate, role)] = Outcome(unused, ())
            continue
        entry = stacks.enter(method, workers, data)
        real, fake = stacks.scores([entry]), stacks.scores([stacks.placebo(entry, workers, data)])
        pairs = (real, baseline), (fake, baseline), (real, fake)
        gain, placebo, lead = (stacks.gain(*two, [entry], scale) for two in pairs)
        findings = entry.plan.findings(own.record)
        delta_z = Estimate(math.nan if findings.delta_z is None else findings.delta_z, 0.0)
        trial = Trial(role, delta_z, oracle, gain, placebo, not lead.lower > 0, True)
        found[Task(*candidate, role)] = Outcome(trial, findings.warnings)
    return found
