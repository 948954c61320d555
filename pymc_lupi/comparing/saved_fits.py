"""A comparison in which a fit was loaded from a file, and so has its draws but no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.adapter.model.compiled import compile_model
from pymc_lupi.comparing.holdout import FEWEST_UNITS
from pymc_lupi.comparing.metric import Metric
from pymc_lupi.comparing.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.inference.draws import Draws
from pymc_lupi.inference.importance import leave_out_weights
from pymc_lupi.inference.predictive import TERM
from pymc_lupi.inference.scores import Design, Scores, influence, paired_gain
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.fitting import fit_compiled
from pymc_lupi.learners.options import Options, child_seed
from pymc_lupi.learners.pair import Pair
from pymc_lupi.learners.problem import model_of
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.gain import LOG_SCORE, Gain
from pymc_lupi.records.provenance import Provenance, installed_versions
from pymc_lupi.records.rows import Arrays, RowSelection

_ROLES = ("never", "always")
_NEED_MODELS = ("holdout", "groups", "placebo", "prior_scales", "learning_curve", "prior_split")


def loaded_role(pair: Pair) -> str | None:
    """The first side that is a fit without its model."""
    sides = {role: getattr(pair, role) for role in _ROLES}
    return next(
        (r for r, side in sides.items() if isinstance(side, Fitted) and not side.live), None
    )


def compare_saved(
    pair: Pair, request: Request, options: Options, seed: int, workers: Workers
) -> ComparisonRecord:
    """The potential and the oracle's gain, which the two records are enough for."""
    role = str(loaded_role(pair))
    way_out = f"Pass the model as {role}=, with {role}_trace=fit to start from the saved draws."
    asked = [n for n in _NEED_MODELS if np.ndim(x := getattr(request, n)) or x]
    asked += [n for n in ("deploy", "loss", "lam") if getattr(pair, n) is not None]
    if asked := asked + ["posterior"] * (pair.posterior != "bayes"):
        raise LupiError(
            f"{role}= is a fit that was loaded from a file, so it has no model, and {asked[0]}= "
            f"needs one. {way_out}"
        )
    never, always = (_record(pair, each, request, options, seed, workers) for each in _ROLES)
    target = _target(never, always, pair.target)
    terms = [_terms(fit, target) for fit in (never, always)]
    n = next((each.shape[1] for each in terms if each is not None), None)
    gain = _oracle_gain(terms) if {*never.observed, *always.observed} == {target} else None
    reason = f"The {role}-PI fit was loaded from a file, which holds no model. {way_out}"
    absent = ["gain", "d_t", "certificates", *["oracle_gain"] * (gain is None)]
    fit_gap = always.mean_log_likelihood.minus(never.mean_log_likelihood)
    extra = tuple(name for name in always.observed if name not in never.observed)
    named = (pair.privileged,) if isinstance(pair.privileged, str) else pair.privileged
    lacking = "conditional_gap deployment d_t kappa_t margin certificates gain placebo"
    nothing: dict[str, Any] = dict.fromkeys(
        [*lacking.split(), "prior_sensitivity", "learning_curve", "table", "lupi"]
    )
    return ComparisonRecord(
        target=target,
        privileged=tuple(named or extra),
        classes=pair.classes,
        n=n,
        lam=n and float(n),
        posterior="bayes",
        never=never,
        always=always,
        delta_z=always.log_z.minus(never.log_z),
        delta_r=fit_gap.scaled(1 / n) if n else None,
        delta_kl=always.kl.minus(never.kl),
        observed_privileged=extra,
        oracle_gain=gain,
        absent=dict.fromkeys(absent, reason),
        notes=pair.notes,
        warnings=(
            *(f"Never-PI model: {warning}" for warning in never.warnings),
            *(f"Always-PI model: {warning}" for warning in always.warnings),
        ),
        provenance=Provenance(seed, vars(options), installed_versions()),
        **nothing,
    )


def _record(
    pair: Pair, role: str, request: Request, options: Options, seed: int, workers: Workers
) -> FitRecord:
    if isinstance(side := getattr(pair, role), Fitted):
        return side.record
    compiled = compile_model(
        model_of(side, role), backend=options.backend, prior_potentials=request.prior_potentials
    )
    trace, label = getattr(request, f"{role}_trace"), f"{role.capitalize()}-PI model"
    return fit_compiled(
        compiled, options, child_seed(seed, role), workers, trace=trace, label=label
    ).record


def _target(never: FitRecord, always: FitRecord, given: str | None) -> str:
    shared = [name for name in never.observed if name in always.observed and given in (None, name)]
    if len(shared) != 1:
        raise LupiError(
            f"The never-PI fit observes {list(never.observed)} and the always-PI one "
            f"{list(always.observed)}. Name one that they share as target=."
        )
    (name,) = shared
    traces = [fit.trace for fit in (never, always) if "observed_data" in fit.trace.children]
    values = [trace["observed_data"][name].to_numpy() for trace in traces]
    if never.observed[name] != always.observed[name] or (
        len(values) == 2 and not np.array_equal(values[0], values[1])
    ):
        raise LupiError(
            f"The two fits observe different values of the target {name!r}. Fit both on the same "
            "rows, in the same order."
        )
    return name


def _terms(fit: FitRecord, target: str) -> np.ndarray | None:
    """As (draws, rows). None for a shared file, and if there is another term to leave out."""
    group = fit.trace.children.get("log_likelihood")
    if group is None or set(group.data_vars) != {target} or group[target].ndim < 3:
        return None
    terms = group[target].to_numpy()
    return terms.reshape(terms.shape[0] * terms.shape[1], terms.shape[2], -1).sum(axis=2)


@dataclass(frozen=True)
class _Stored:
    """A :class:`~pymc_lupi.inference.predictive.Predictive` of the rows that were saved."""

    terms: np.ndarray

    def read(self, names: Sequence[str], *_: Any, precise: bool = False) -> Arrays:
        return {TERM: self.terms}


def _oracle_gain(terms: list[Any]) -> Gain | None:
    """None if any row would have to be refitted."""
    scores: list[Scores] = []
    for each in terms:
        if each is None or each.shape[1] < FEWEST_UNITS:
            return None
        weights, failed = leave_out_weights(each)
        if failed.any():
            return None
        stored: Any = _Stored(each)
        draws, rows = Draws(each, {}, each, len(each)), RowSelection(np.arange(each.shape[1]))
        found, sensitivity = Metric("log", LOG_SCORE, None).score(
            stored, stored, draws, rows, np.random.default_rng(0), weights
        )
        scores.append(Scores(found.values, None, found.noise, influence(sensitivity, each)))
    return paired_gain(scores[1], scores[0], Design(LOG_SCORE, "loo", Units(rows.index)))
