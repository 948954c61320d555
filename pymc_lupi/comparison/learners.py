"""A pair's PyMC models as learners: fitted by SMC, with rows left out by weights.

That is enough for a snapshot, whose bound is about whatever draws it has.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pymc_lupi.assessment.placebo import permute_arrays
from pymc_lupi.assessment.scoring import Refit, Rows
from pymc_lupi.comparison.problem import Problem, Side
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.smc.draws import Draws, counted
from pymc_lupi.smc.job import Run
from pymc_lupi.smc.locating import explore
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.fitting import sample_compiled
from pymc_lupi.wrapping.formulas import PASS_THE_MODEL, is_backend
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.rows.groups import GroupIndex
from pymc_lupi.wrapping.rows.outcome import baked_rows, data_names, direct_inputs, term_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

# A refit is only for its draws, so its evidence need not be sharp.
_REFIT_TOLERANCE = 0.05
_START_DRAWS = 1024


@dataclass(frozen=True)
class SideModel:
    """A ``PosteriorModel`` of one side of a pair."""

    truth: Side
    predictor: ModelPredictor
    options: Options
    privileged: Arrays | None
    """The PI that the model was built on. The baseline has none, and ignores the placebo's."""
    stage: Callable[[Arrays, Mask, np.random.Generator], Arrays] | None = None
    """Gives the containers that a first stage learns from the PI of the masked rows."""

    def prepared(self, rows: Rows, train: Mask, rng: np.random.Generator) -> Self:
        """The model with the placebo's PI, and its first stage's results, in its containers."""
        own = rows.privileged if self.privileged is None else self.privileged
        changes = {
            name: a
            for name, a in rows.privileged.items()
            if a is not own.get(name) and name in self.predictor.data and np.isfinite(a).all()
        }
        changes |= self.stage(rows.privileged, train, rng) if self.stage else {}
        return replace(self, predictor=self.predictor.with_data(changes))

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """A first stage can move the posterior anywhere, so its refits start from the prior."""
        compiled = self.truth.terms.fitted_on(train, self.predictor.changes).one_of(fits)
        options = replace(self.options, tolerance=max(self.options.tolerance, _REFIT_TOLERANCE))
        start = None if near is None or self.stage else near.positions[:_START_DRAWS]
        return partial(_refit, compiled, options, seed, count, start)

    def log_likelihood(self, values: Arrays) -> np.ndarray:
        """All of each row's terms, as (draws, rows)."""
        return self.truth.terms.log_likelihood(values, self.predictor.changes)


def _refit(
    compiled: CompiledModel, options: Options, seed: int, count: int, start: np.ndarray | None
) -> tuple[Draws, tuple[str, ...]]:
    run = sample_compiled(compiled, options, seed, Workers.inline(), start=start, draws_only=True)
    return resample_run(compiled, run, count, np.random.default_rng(seed)), run.doubts


def resample_run(compiled: CompiledModel, run: Run, count: int, rng: np.random.Generator) -> Draws:
    """Resample a run by its raw weights."""
    index = run.resample(count, rng)
    ess = run.health.ess if run.log_z.mcse else math.inf
    positions = run.positions[index]
    values = counted(compiled.to_values(positions), count)
    return Draws(positions, values, run.log_likelihood[index], ess)


_BUDGET = 300_000


def rough_draws(compiled: CompiledModel, count: int, seed: int) -> Draws:
    """The chain's draws are repeated if there are fewer than ``count``."""
    target, positions = compiled.target, np.empty((1, 0))
    if compiled.dim:
        positions = explore(target, _BUDGET, np.random.SeedSequence(seed)).positions.copy()
        positions[:, target.space.counts] = positions[:, target.space.counts].round()
    order = np.resize(np.random.default_rng(seed).permutation(len(positions)), count)
    log_likelihood = compiled.log_density(positions)[1][order]
    values = counted(compiled.to_values(positions[order]), count)
    return Draws(positions[order], values, log_likelihood, len(positions))


@dataclass(frozen=True)
class RoughSideModel(SideModel):
    """The same learner, fitted roughly."""

    def fit(self, train: Mask, count: int, seed: int, near: Draws | None, fits: int) -> Refit:
        """``near`` is ignored, since its draws have seen other rows."""
        compiled = self.truth.terms.fitted_on(train, self.predictor.changes)
        return partial(_fit, compiled, count, seed)


def _fit(compiled: CompiledModel, count: int, seed: int) -> tuple[Draws, tuple[str, ...]]:
    return rough_draws(compiled, count, seed), ()


_OUTCOME_NAME = re.compile(r"(y|labels?|targets?|outcomes?|response)(_.*)?", re.IGNORECASE)
_FEWEST_GROUPS = 5
_WRAP = 'Wrap it: x_star = pm.Data("x_star", x_star).'
_SHUFFLED = (
    "The placebo's PI was shuffled outright, since other rows teach its link to the features."
)


def learners_of(problem: Problem, rows: Rows, options: Options) -> tuple[SideModel, SideModel]:
    """The baseline's and the oracle's learner."""
    never = SideModel(problem.never, problem.never.predictor, options, None)
    always = SideModel(problem.always, problem.always.predictor, options, rows.privileged)
    stage = problem.pair.first_stage
    if stage:
        learn, names = stage.always, list(stage.privileged)
        always = replace(always, stage=lambda pi, *rest: learn({n: pi[n] for n in names}, *rest))
        baseline = stage.never
        if baseline:
            never = replace(never, stage=lambda _, *rest: baseline(*rest))
    return never, always


def rows_of(problem: Problem, units: Units, *, placebo: bool) -> tuple[Rows, str | None]:
    """The rows, and a note on how their placebo is made."""
    always, pair = problem.always.predictor, problem.pair
    if placebo and problem.formulas:
        problem.formulas.check_placebo()
    privileged = {name: always.row_data[name] for name in problem.hidden if name in always.row_data}
    privileged |= pair.first_stage.privileged if pair.first_stage else {}
    if not placebo:
        return Rows(units, privileged), None
    if pair.permute:
        return Rows(units, privileged, pair.permute), None
    if problem.always.terms.with_other_rows:
        observed = {name: always.data[name] for name in problem.observed_privileged}
        return Rows(units, observed, partial(_shuffled, observed)), _SHUFFLED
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
            f"oracle has {f'{unaligned[0]!r} in another form' if unaligned else 'none'}. "
            + (PASS_THE_MODEL if is_backend(always.compiled.model) else _WRAP)
        )
    ordinary, note = _ordinary(problem.never.predictor)
    privileged |= {name: always.data[name] for name in by_group}
    groupings = [index.codes for index in always.indices if index.count >= _FEWEST_GROUPS]
    permute = partial(_permuted, privileged, by_group, ordinary, groupings)
    return Rows(units, privileged, permute), note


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
