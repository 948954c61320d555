"""The placebo: the same comparison with the PI's residuals permuted."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_lupi.adapter.rows.outcome import baked_rows, containers_read, direct_inputs
from pymc_lupi.comparing.scoring import Contender, Scorer
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.permutation import permute_residuals
from pymc_lupi.inference.scores import Scores
from pymc_lupi.learners.problem import Problem
from pymc_lupi.records.rows import Arrays

_OUTCOME_NAME = re.compile(r"(y|labels?|targets?|outcomes?|response)(_.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Ordinary:
    """The baseline's row-wise inputs, without the outcome."""

    columns: np.ndarray
    note: str | None


def privileged_rows(problem: Problem) -> Arrays:
    """The PI that the placebo permutes."""
    always, stage = problem.always.predictor, problem.pair.first_stage
    names = (*problem.privileged, *problem.differing)
    rows = {name: always.row_data[name] for name in names if name in always.row_data}
    rows |= stage.privileged if stage else {}
    unaligned = [name for name in problem.observed_privileged if name not in rows]
    if problem.pair.permute is None and (unaligned or not rows):
        raise LupiError(
            "placebo=True needs the PI in containers with one entry per row, but the always-PI "
            f"model has {f'{unaligned[0]!r} in another form' if unaligned else 'none'}. Wrap it: "
            'x_star = pm.Data("x_star", x_star).'
        )
    return rows


def score_placebo(scorer: Scorer, real: Contender) -> tuple[Scores, str | None]:
    """The deployed model's scores when it is trained on the placebo, and a note on the method."""
    problem, rng = scorer.problem, scorer.rng("placebo")
    pair, always = problem.pair, problem.always.predictor
    ordinary = _ordinary(problem)
    rows = privileged_rows(problem)
    permuted = pair.permute(rng) if pair.permute else _permuted(rows, ordinary.columns, rng)
    changes = {n: a for n, a in permuted.items() if n in always.data and np.isfinite(a).all()}
    stage = None
    if pair.first_stage:
        staged = {name: (rows | permuted)[name] for name in pair.first_stage.privileged}
        stage = partial(pair.first_stage.always, staged)
    contender = replace(real, name=None, deployed="placebo", changes=changes, stage=stage)
    everything = np.ones(always.size, dtype=bool)
    fitted = scorer.refit([(contender, everything)], "Fitting the placebo", nearby=False)
    return scorer.score(fitted, "Refitting the placebo")["placebo"], ordinary.note


def _permuted(rows: Arrays, ordinary: np.ndarray, rng: np.random.Generator) -> Arrays:
    tables = [np.asarray(array, float).reshape(len(array), -1) for array in rows.values()]
    together = permute_residuals(np.hstack(tables), ordinary, rng)
    parts = np.split(together, np.cumsum([table.shape[1] for table in tables])[:-1], axis=1)
    return {
        name: part.reshape(array.shape).astype(array.dtype)
        for (name, array), part in zip(rows.items(), parts, strict=True)
    }


def _ordinary(problem: Problem) -> _Ordinary:
    never, note = problem.never.predictor, None
    model, target = never.compiled.model, never.target
    predictions = [tensor for name, tensor in target.parameters.items() if name != "logp"]
    if target.name in never.compiled.observed:
        predictions = model[target.name].owner.inputs
    if predictions:
        names = containers_read(model, predictions)
        baked = baked_rows(direct_inputs(model, predictions), never.size)
    else:
        # Nothing in a bare Risk or Potential says which container is the outcome.
        names, baked = (
            [n for n in never.term_data(target.name) if not _OUTCOME_NAME.fullmatch(n)],
            [],
        )
        names = [name for name in names if name in never.row_data]
        note = (
            f"The placebo kept the PI's link to {', '.join(names) or 'nothing'}. If the outcome is "
            "among those, the placebo is too strong: give lupi.Risk its prediction=."
        )
    arrays = [never.row_data[name] for name in names if name in never.row_data] + baked
    tables = [np.asarray(array, float).reshape(never.size, -1) for array in arrays]
    return _Ordinary(np.hstack([np.empty((never.size, 0)), *tables]), note)
