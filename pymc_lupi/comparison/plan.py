"""Which rows are unseen: a holdout, or rows and groups that are left out in turn."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_lupi.assessment.holdout import fresh_rows, holdout_units
from pymc_lupi.assessment.left_out import Metric
from pymc_lupi.assessment.scores import Design
from pymc_lupi.assessment.scoring import ScoringPlan
from pymc_lupi.comparison.audit import (
    Audit,
    describe_scope,
    leaked_group_pi,
    new_in,
    other_rows_in_groups,
)
from pymc_lupi.comparison.learners import rows_of
from pymc_lupi.comparison.model_losses import can_draw
from pymc_lupi.comparison.problem import Problem
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.results.assessment import LOG_SCORE, PlainMetric, Scheme
from pymc_lupi.results.record import RowSelection
from pymc_lupi.tables.dataset import FEWEST_UNITS, Units
from pymc_lupi.tables.frames import as_pandas
from pymc_lupi.tables.grouping import copies_warning
from pymc_lupi.tables.new_rows import TableEncoder
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.rows.new_rows import read_rows
from pymc_lupi.wrapping.rows.predictor import needs_containers


def plan_scoring(audit: Audit, request: Request) -> ScoringPlan:
    """Check the holdout and the groups, and find out whether there can be a gain."""
    problem, leave_out = audit.problem, request.holdout is None
    groups = problem.pair.groups if request.groups is None else request.groups
    units, table, time = _units(problem, groups), problem.pair.table, problem.pair.time
    metric = _metric(problem, holdout=not leave_out)
    if not request.brief and metric.plain != "error_rate" and not problem.gibbs_lam:
        metric = replace(metric, ranks=all(map(can_draw, problem.sides)))
    holdout, no_oracle, warnings, independent = None, None, [], False
    if groups is None and not table and audit.copies is not None:
        units = Units(audit.copies)
        warnings.append(copies_warning(audit.copies))
    method: Scheme = "leave_group_out" if units.grouped else "loo"
    no_gain = _why_no_gain(problem, units, leave_out=leave_out) or audit.unscorable
    no_gain = no_gain or (audit.learned_model if leave_out else None)
    no_gain = no_gain or (table.sampling.no_gain if table and leave_out else None)
    no_deployed, scored = None, units
    if leave_out and not no_gain:
        no_deployed = audit.learned_map or leaked_group_pi(problem, units)
    if not leave_out and no_gain is None:
        holdout, no_oracle, scored, doubts = _unseen(problem, request.holdout, groups)
        if scored.count < FEWEST_UNITS:
            no_gain = (
                f"A gain for new groups takes {FEWEST_UNITS} of them, and the holdout has "
                f"{scored.count}. Add groups, and give each a label of its own."
            )
        warnings += doubts
        method, independent = "holdout", not (doubts or audit.mixing_loss or scored.grouped)
    elif problem.pair.first_stage:
        method = "kfold"
    rows, note = rows_of(problem, units, placebo=request.placebo)
    scale = table.target.scale if table else 1.0
    if table and metric.plain:
        metric = replace(metric, power=table.target.power)
    design = Design(metric.name, method, scored, metric.plain, scale, independent)
    if leave_out and time is not None:
        design = design.forward(time)
    return ScoringPlan(
        metric,
        design,
        rows,
        holdout,
        no_gain=no_gain,
        no_deployed=problem.no_map or no_deployed,
        no_oracle=no_oracle,
        placebo_note=note,
        warnings=tuple(warnings),
        scope=describe_scope(problem, units, holdout),
        width=1 if no_gain else problem.width,
        time=time,
    )


def _metric(problem: Problem, *, holdout: bool) -> Metric:
    """The log score, unless the posterior is Gibbs or a holdout can be scored by a bounded loss."""
    targets = [side.predictor.target for side in problem.sides]
    plain: PlainMetric | None = None
    observed = problem.target in problem.never.compiled.observed
    if all(target.outcome for target in targets) and (observed or problem.loss):
        if all(target.categorical for target in targets):
            plain = "error_rate"
        elif all("mean" in target.parameters for target in targets):
            plain = "rmse"
    if problem.gibbs_lam:
        return Metric("gibbs", str(problem.loss), plain)
    if problem.loss and (holdout or problem.pair.gain_by_loss):
        return Metric("averaged", problem.loss, plain)
    return Metric("log", LOG_SCORE, plain)


def _units(problem: Problem, groups: Any) -> Units:
    rows = problem.n or 1
    if groups is None:
        return Units(np.arange(rows))
    if isinstance(groups, str):
        data = problem.always.predictor.row_data | problem.never.predictor.row_data
        kind = "columns" if problem.formulas else "containers"
        data = problem.formulas.groups(data) if problem.formulas else data
        if groups not in data:
            raise LupiError(
                f"groups={groups!r} is not one of the {kind} {list(data)}. Pass one label for "
                "each row."
            )
        groups = data[groups]
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (rows,):
        raise LupiError(
            f"groups must hold one label for each of the {rows} rows, but has shape {labels.shape}."
        )
    codes = pd.factorize(labels)[0]
    if codes.min() < 0:
        raise LupiError(f"groups has no label in row {codes.argmin()}. Give every row one.")
    if codes.max() == 0:
        raise LupiError("groups puts all the rows in one group, so none can be left out.")
    return Units(codes)


def _why_no_gain(problem: Problem, units: Units, *, leave_out: bool) -> str | None:
    sides = problem.sides
    if any(problem.target in side.terms.tangled for side in sides):
        return (
            f"{problem.target!r} has no likelihood for each row, so no row can be scored on its "
            "own. Write it as an observed variable, or a vector Potential, with rows first."
        )
    if not leave_out:
        return None
    tangled = [name for side in sides for name in side.terms.tangled]
    if tangled:
        return (
            f"{tangled[0]!r} holds data of the rows but has no entry for each row, so a row "
            "cannot be left out of it. Make it an observed variable whose entries read their own "
            "rows' features, or pass holdout=."
        )
    guessed = [name for side in sides for name in side.terms.guessed]
    if guessed:
        return (
            f"The features of {guessed[0]!r} do not show which of its entries are of the scored "
            "rows, so a row that is left out may leave its PI behind. Scale the features alike in "
            "both terms, put any scored rows first and in the same order, or pass holdout=."
        )
    others = units.grouped and other_rows_in_groups(problem)
    if others:
        return f"{others} To measure the gain, pass holdout= with rows of other groups."
    if units.count < FEWEST_UNITS:
        return (
            f"{units.count} {units.kind}s are too few to measure a gain; it takes {FEWEST_UNITS}."
        )
    return None


def _unseen(
    problem: Problem, given: Any, groups: Any
) -> tuple[RowSelection, str | None, Units, list[str]]:
    """A holdout's fresh rows, why the oracle cannot score them, their units, and any doubts."""
    encode = problem.pair.encode
    if isinstance(encode, TableEncoder):
        given = encode.scored(given, whole=bool(encode.record.sampling.no_gain))
        rows = encode.encoded(given)
    else:
        rows = getattr(encode, "holdout", encode)(given) if encode else given
    selection, no_oracle = _holdout(problem, rows)
    never = problem.never.predictor
    never.check_classes(selection, "The holdout's")
    own = {name: array for name, array in (selection.new or {}).items() if name in never.row_data}
    seen = never.row_data | (encode.trained if isinstance(encode, TableEncoder) else {})
    index, doubts = fresh_rows(own, seen, len(selection.index))
    selection = RowSelection(index, selection.new)
    if not isinstance(encode, TableEncoder):
        return selection, no_oracle, _holdout_units(problem, given, selection, groups), doubts
    sampling, time = encode.record.sampling, problem.pair.time
    units, more = holdout_units(given, index, sampling, time, grouped=groups is not None)
    return selection, no_oracle, units, doubts + more


def _holdout(problem: Problem, rows: Any) -> tuple[RowSelection, str | None]:
    """The holdout's rows, and why the oracle cannot score them, if it cannot."""
    never, always = problem.never.predictor, problem.always.predictor
    needed = never.row_inputs([TERM])
    optional: list[str] = []
    if needed is None:
        raise needs_containers("holdout=", "baseline", never)
    if never.target.outcome in never.row_data:
        needed = [*needed, str(never.target.outcome)]
    if problem.deployment:
        deployed, optional = problem.deployment.inputs([TERM], "holdout=")
        needed = [*needed, *deployed]
    oracle = always.row_inputs([TERM])
    needed = list(dict.fromkeys(needed))
    both, scored = [never, always], [never, problem.deployed.predictor]
    selection = read_rows(rows, both, needed, optional, "The holdout", scored)
    if oracle is None or set(oracle) & set(problem.differing):
        return selection, "The oracle does not read its PI from containers of its own."
    try:
        return read_rows(rows, both, [*needed, *oracle], optional, "The holdout", both), None
    except LupiError as error:
        table = problem.pair.table
        names = [c.name for c in table.privileged] if table else sorted(set(oracle) - set(needed))
        if problem.formulas:
            names = list(problem.formulas.privileged)
        if not names:
            return selection, f"The oracle cannot be scored. {error}"
        return selection, (
            f"To score the oracle, the holdout needs {', '.join(names)} too, in the same form as "
            "in training and with no gaps."
        )


def _holdout_units(problem: Problem, given: Any, holdout: RowSelection, groups: Any) -> Units:
    """What a holdout's interval is taken over: its groups, if they are new, or else its rows."""
    if groups is not None:
        name = groups if isinstance(groups, str) else "groups"
    else:
        name = next((name for name, count in new_in(problem, holdout).items() if count), "")
    if not name:
        return Units(np.arange(len(holdout.index)))
    given = as_pandas(given)
    # Bambi crosses groupings with a colon.
    columns = [name] if name in given else name.split(":")
    if not all(column in given for column in columns):
        raise LupiError(
            f"The rows come in groups, so the holdout needs a column {name!r} with each row's "
            "group. If its rows are independent, give each a label of its own."
        )
    labels = pd.DataFrame({column: np.asarray(given[column])[holdout.index] for column in columns})
    return Units(labels.groupby(columns, sort=False, dropna=False).ngroup().to_numpy())
