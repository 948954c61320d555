"""A screening's trials: one baseline, and then each candidate column as a task of its own.

Candidates are tried either as PyMC pairs, in each role, or by the methods of ``train``. A trial's
seed depends on no other candidate.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.learner import Assessment, assess
from pymc_lupi.assessment.scores import Scores, paired_gain
from pymc_lupi.assessment.screening import Baseline, Task, Tried, restricted, screening_record
from pymc_lupi.comparison.pair import Marginalization
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.registry import all_methods
from pymc_lupi.methods.trainable import Trainable
from pymc_lupi.results.assessment import Gain
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.results.screening import Role, ScreeningRecord, Trial
from pymc_lupi.stacking.fitting import Findings, SharedFits, StackValidation
from pymc_lupi.stacking.members import ridge
from pymc_lupi.tables.all_rows import finer_columns
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.grouping import check_enough_units
from pymc_lupi.tables.table import Group
from pymc_lupi.wrapping.fitted import Fitted

# A quarter of a comparison's. Most candidates are weak, and a weak one's average needs few draws.
_KERNEL_DRAWS = 128


def screen_by_pairs(
    data: Dataset, candidates: Mapping[str, Group], options: Options, seed: int, workers: Workers
) -> ScreeningRecord:
    """Compare each candidate's pair, in each role, with the one baseline."""
    from pymc_lupi.methods.table_pair import table_pair
    from pymc_lupi.wrapping.fitting import fit_compiled
    from pymc_lupi.wrapping.model.compiled import compile_model

    methods = _method_of_each_role()
    tasks = [Task(*entry, role) for role in methods for entry in _usable(data, candidates)]
    never = table_pair(restricted(data, tasks[0].columns, methods["noise"], "noise")).never
    compiled = compile_model(never, backend=options.backend)
    fit = fit_compiled(compiled, options, child_seed(seed, "never"), workers, label="Baseline")
    work = partial(_try_pair, data, fit, options, seed)
    tried = dict(zip(tasks, workers.map(work, tasks, label="Trying candidates"), strict=True))
    baseline = Baseline(fit.record.log_z, fit.record.reliable, fit.record.warnings)
    provenance = Provenance(seed, asdict(options), installed_versions())
    return screening_record(data, candidates, tried, baseline, provenance)


def _method_of_each_role() -> dict[Role, str]:
    return {m.tags.role: m.name for m in all_methods() if m.tags.role and m.tags.screens}


def _try_pair(data: Dataset, baseline: Fitted, options: Options, seed: int, task: Task) -> Tried:
    from pymc_lupi.comparison.pipeline import Pipeline
    from pymc_lupi.methods.table_pair import table_pair

    request = Request(placebo=True, brief=True)
    method = _method_of_each_role()[task.role]
    try:
        pair = table_pair(restricted(data, task.columns, method, task.role))
        if isinstance(pair.deploy, Marginalization):
            pair = replace(pair, deploy=replace(pair.deploy, draws=_KERNEL_DRAWS))
        pipeline = Pipeline.checked(replace(pair, never=baseline), request, options)
        result = pipeline.run(child_seed(seed, task.name, task.role), Workers.inline()).record
    except LupiError as error:
        return Tried(None, (f"It could not be tried. {error}",))
    return Tried(_trial(task, result.delta_z, result, result.reliable), result.warnings)


def screen_by_stacks(
    data: Dataset,
    candidates: Mapping[str, Group],
    methods: Sequence[Trainable],
    seed: int,
    workers: Workers,
) -> ScreeningRecord:
    """Stack each candidate's members with the baseline's, one method at a time."""
    check_enough_units(data)
    fits = SharedFits.begin(data, seed, workers)
    work = partial(_try_stacks, fits, fits.scores(), methods)
    results = workers.map(work, _usable(data, candidates), label="Trying candidates")
    tried = {task: outcome for found in results for task, outcome in found.items()}
    log_z = ridge(data.family, data.labelled.x, data.outcomes[0], data.row_weights).log_z
    baseline = Baseline(Estimate(log_z if data.classes <= 2 else math.nan, 0.0))
    settings = {"methods": [method.name for method in methods]}
    provenance = Provenance(seed, settings, installed_versions())
    return screening_record(data, candidates, tried, baseline, provenance)


def _try_stacks(
    shared: SharedFits, baseline: Scores, methods: Sequence[Trainable], candidate: tuple[str, Group]
) -> dict[Task, Tried]:
    (name, columns), workers = candidate, Workers.inline()
    data, oracle = restricted(shared.data, columns, shared.data.record.method, None), None
    if not finer_columns(data):  # That would give the target away.
        measured = replace(data, x=np.hstack([data.x, np.nan_to_num(data.x_star)]))
        always = SharedFits.begin(measured, shared.seed, workers).scores()
        oracle = paired_gain(always, baseline, shared.design)
    fits, tried = replace(shared, data=data, seed=child_seed(shared.seed, name)), {}
    for method in methods:
        role: Any = method.name
        found, findings = Assessment(), Findings()
        if not method.why_not(data, asked=True):
            entry = fits.enter(method, workers)
            found = assess(StackValidation(fits, [entry], workers, baseline), placebo=True)
            findings = entry.plan.findings(data.record)
        task, found.oracle_gain = Task(name, columns, role), oracle
        delta_z = Estimate(math.nan if findings.delta_z is None else findings.delta_z, 0.0)
        tried[task] = Tried(_trial(task, delta_z, found, True), findings.warnings)
    return tried


def _usable(data: Dataset, candidates: Mapping[str, Group]) -> list[tuple[str, Group]]:
    """The candidates of which any column could be encoded."""
    encoded = {column.name for column in data.record.privileged}
    return [entry for entry in candidates.items() if encoded.intersection(entry[1])]


def _trial(
    task: Task, delta_z: Estimate, found: Assessment | ComparisonRecord, reliable: bool
) -> Trial:
    placebo, matches = None, None
    if found.placebo:
        placebo = Gain(**{each.name: getattr(found.placebo, each.name) for each in fields(Gain)})
        matches = found.placebo.matches
    return Trial(task.role, delta_z, found.oracle_gain, found.gain, placebo, matches, reliable)
