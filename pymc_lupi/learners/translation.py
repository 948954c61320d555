"""A checked pair as rows and two learners, which is all that scoring sees of it."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_lupi.adapter.formulas.recognition import PASS_THE_MODEL, is_backend
from pymc_lupi.adapter.rows.groups import GroupIndex
from pymc_lupi.adapter.rows.outcome import data_names, direct_inputs, term_inputs
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.adapter.rows.schema import baked_rows
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.permutation import permute_arrays
from pymc_lupi.inference.rows import Rows
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.options import Options
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.smc import SmcLearner
from pymc_lupi.records.rows import Arrays

_OUTCOME_NAME = re.compile(r"(y|labels?|targets?|outcomes?|response)(_.*)?", re.IGNORECASE)
_FEWEST_GROUPS = 5
_WRAP = 'Wrap it: x_star = pm.Data("x_star", x_star).'
_SHUFFLED = (
    "The placebo's PI was shuffled outright, since other rows teach its link to the features."
)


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
    if placebo and problem.formulas:
        problem.formulas.check_placebo()
    names = (*problem.privileged, *problem.differing)
    privileged = {name: always.row_data[name] for name in names if name in always.row_data}
    privileged |= pair.first_stage.privileged if pair.first_stage else {}
    if not placebo:
        return Rows(units, privileged), None
    if pair.permute:
        return Rows(units, privileged, permute=pair.permute), None
    if problem.always.terms.with_other_rows:
        observed = {name: always.data[name] for name in problem.observed_privileged}
        return Rows(units, observed, permute=partial(_shuffled, observed)), _SHUFFLED
    by_group = {
        name: (index, axis)
        for index in always.indices
        for name, axis in index.covariates.items()
        if name in problem.privileged
    }
    unaligned = [name for name in problem.observed_privileged if name not in privileged]
    if unaligned or not (privileged or by_group):
        raise LupiError(
            "placebo=True needs the PI in containers with one entry per row or per group, but the "
            f"always-PI model has {f'{unaligned[0]!r} in another form' if unaligned else 'none'}. "
            + (PASS_THE_MODEL if is_backend(always.compiled.model) else _WRAP)
        )
    ordinary, note = _ordinary(problem.never.predictor)
    own = {name: always.data[name] for name in by_group}
    groupings = [index.codes for index in always.indices if index.count >= _FEWEST_GROUPS]
    permute = partial(_permuted, privileged | own, by_group, ordinary, groupings)
    return Rows(units, privileged | own, ordinary, permute), note


def _permuted(
    privileged: Arrays,
    by_group: dict[str, tuple[GroupIndex, int]],
    ordinary: list[np.ndarray],
    groupings: list[np.ndarray],
    rng: np.random.Generator,
) -> Arrays:
    """A group's PI is spread over its rows to be permuted, and then gathered again."""
    spread = {n: np.moveaxis(privileged[n], a, 0)[i.codes] for n, (i, a) in by_group.items()}
    groupings = [*groupings, *(index.codes for index, _ in by_group.values())]
    found = permute_arrays(privileged | spread, ordinary, groupings, rng)
    for name, (index, axis) in by_group.items():
        gathered = privileged[name].copy()
        np.moveaxis(gathered, axis, 0)[index.codes] = found[name]
        found[name] = gathered
    return found


def _shuffled(observed: Arrays, rng: np.random.Generator) -> Arrays:
    """What other rows teach is the PI's link to the features, so a placebo must not keep that."""
    return {name: rng.permutation(array) for name, array in observed.items()}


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
    read = [name for name in never.term_data(target.name) if name in never.row_data]
    names = [name for name in read if not _OUTCOME_NAME.fullmatch(name)]
    if names and names == read:
        raise LupiError(
            f"placebo=True must not keep the PI's link to the outcome, which may be among {names}. "
            'Name its container "y", or say what is predicted, with lupi.Risk(..., prediction=...) '
            "or lupi.Pair(..., predictive=...)."
        )
    note = f"The placebo kept the PI's link to {', '.join(names) or 'nothing'}."
    return [never.row_data[name] for name in names], note
