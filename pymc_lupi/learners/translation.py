"""A checked pair as rows and two learners, which is all that scoring sees of it."""

import re
from dataclasses import replace

import numpy as np

from pymc_lupi.adapter.rows.outcome import data_names, direct_inputs, term_inputs
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.adapter.rows.schema import baked_rows
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.rows import Rows
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.options import Options
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.smc import SmcLearner

_OUTCOME_NAME = re.compile(r"(y|labels?|targets?|outcomes?|response)(_.*)?", re.IGNORECASE)


def learners_of(problem: Problem, rows: Rows, options: Options) -> tuple[SmcLearner, SmcLearner]:
    """The never-PI and the always-PI learner."""
    never = SmcLearner(problem.never, problem.never.predictor, options, None)
    always = SmcLearner(problem.always, problem.always.predictor, options, rows.privileged)
    if stage := problem.pair.first_stage:
        learn, names = stage.always, list(stage.privileged)
        always = replace(always, stage=lambda pi, *rest: learn({n: pi[n] for n in names}, *rest))
        if baseline := stage.never:
            never = replace(never, stage=lambda _, *rest: baseline(*rest))
    return never, always


def rows_of(problem: Problem, units: Units, *, placebo: bool) -> tuple[Rows, str | None]:
    """The rows, and a note on how their placebo is made."""
    always, pair = problem.always.predictor, problem.pair
    names = (*problem.privileged, *problem.differing)
    privileged = {name: always.row_data[name] for name in names if name in always.row_data}
    privileged |= pair.first_stage.privileged if pair.first_stage else {}
    if not placebo:
        return Rows(units, privileged), None
    unaligned = [name for name in problem.observed_privileged if name not in privileged]
    if pair.permute is None and (unaligned or not privileged):
        raise LupiError(
            "placebo=True needs the PI in containers with one entry per row, but the always-PI "
            f"model has {f'{unaligned[0]!r} in another form' if unaligned else 'none'}. Wrap it: "
            'x_star = pm.Data("x_star", x_star).'
        )
    ordinary, note = _ordinary(problem.never.predictor)
    return Rows(units, privileged, ordinary, pair.permute), note


def _ordinary(never: ModelPredictor) -> tuple[list[np.ndarray], str | None]:
    """The baseline's row-wise inputs, without the outcome."""
    model, target = never.compiled.model, never.target
    inputs = direct_inputs(model, [t for name, t in target.parameters.items() if name != "logp"])
    if target.name in never.compiled.observed:
        inputs = term_inputs(model, target.name)[1:]  # The first is the target itself.
    if inputs:
        arrays = [never.row_data[n] for n in data_names(model, inputs) if n in never.row_data]
        return arrays + baked_rows(inputs, never.size), None
    # Nothing in a bare Risk or Potential says which container is the outcome.
    names = [n for n in never.term_data(target.name) if not _OUTCOME_NAME.fullmatch(n)]
    names = [name for name in names if name in never.row_data]
    return [never.row_data[name] for name in names], (
        f"The placebo kept the PI's link to {', '.join(names) or 'nothing'}. If the outcome is "
        "among those, the placebo is too strong: give lupi.Risk its prediction=."
    )
