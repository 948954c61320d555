"""A screening's work: one baseline, then every candidate in each role as a task of its own."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import partial

from pymc_lupi.assessment.screening import Baseline, Outcome, Task, restricted, screening_record
from pymc_lupi.comparison.pair import Marginalization
from pymc_lupi.comparison.pipeline import Pipeline
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.registry import all_methods
from pymc_lupi.methods.table_pair import table_pair
from pymc_lupi.results.assessment import Gain
from pymc_lupi.results.record import Provenance, installed_versions
from pymc_lupi.results.screening import ScreeningRecord, Trial
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.table import Group
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.fitting import fit_compiled
from pymc_lupi.wrapping.model.compiled import compile_model

_METHODS = {m.tags.role: m.name for m in all_methods() if m.tags.role and m.tags.screens}
# A quarter of a comparison's. Most candidates are weak, and a weak one's average needs few draws.
_KERNEL_DRAWS = 128


def run_trials(
    prepared: Dataset,
    candidates: Mapping[str, Group],
    options: Options,
    seed: int,
    workers: Workers,
) -> ScreeningRecord:
    """Try, rank and advise on every candidate that has a usable column."""
    usable = {column.name for column in prepared.record.privileged}
    tasks = [
        Task(name, columns, role)
        for role in _METHODS
        for name, columns in candidates.items()
        if usable.intersection(columns)
    ]
    never = table_pair(restricted(prepared, tasks[0].columns, _METHODS["noise"], "noise")).never
    compiled = compile_model(never, backend=options.backend)
    baseline = fit_compiled(compiled, options, child_seed(seed, "never"), workers, label="Baseline")
    work = partial(_try, prepared, baseline, options, seed)
    outcomes = dict(zip(tasks, workers.map(work, tasks, label="Trying candidates"), strict=True))

    fit = baseline.record
    provenance = Provenance(seed, asdict(options), installed_versions())
    found = Baseline(fit.log_z, fit.reliable, fit.warnings)
    return screening_record(prepared, candidates, outcomes, found, provenance)


def _try(prepared: Dataset, baseline: Fitted, options: Options, seed: int, task: Task) -> Outcome:
    """One comparison against the shared baseline. Its seed depends on no other candidate."""
    request = Request(placebo=True, brief=True, groups=prepared.groups)
    stream = child_seed(seed, task.name, task.role)
    try:
        pair = table_pair(restricted(prepared, task.columns, _METHODS[task.role], task.role))
        if isinstance(pair.deploy, Marginalization):
            pair = replace(pair, deploy=replace(pair.deploy, draws=_KERNEL_DRAWS))
        pipeline = Pipeline.checked(replace(pair, never=baseline), request, options)
        result = pipeline.run(stream, Workers.inline()).record
    except LupiError as error:
        return Outcome(None, (f"It could not be tried. {error}",))
    matches = result.placebo.matches if result.placebo else None
    placebo = result.placebo and Gain(
        **{f.name: getattr(result.placebo, f.name) for f in fields(Gain)}
    )
    gains = result.oracle_gain, result.gain, placebo
    return Outcome(
        Trial(task.role, result.delta_z, *gains, matches, result.reliable), result.warnings
    )
