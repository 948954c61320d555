"""A comparison in which a fit was loaded from a file, and so has its draws but no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.assessment.left_out import LeftOut, Metric
from pymc_lupi.assessment.scores import Design, Scores, paired_gain
from pymc_lupi.comparison.audit import Audit
from pymc_lupi.comparison.pair import Pair, named_privileged
from pymc_lupi.comparison.pipeline import fit_warnings, potential
from pymc_lupi.comparison.potential import fit_side, not_cross_checked
from pymc_lupi.comparison.problem import build_problem, model_of, refuse_unshared
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, potential_names
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import LOG_SCORE, Gain
from pymc_lupi.results.comparison import SIDES, ComparisonRecord
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Arrays, Provenance, RowSelection, installed_versions
from pymc_lupi.smc.draws import Draws, blocks
from pymc_lupi.tables.dataset import FEWEST_UNITS, Units
from pymc_lupi.tables.grouping import copies_warning
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.model.compiled import CompiledModel, compile_model
from pymc_lupi.wrapping.predictive import TERM
from pymc_lupi.wrapping.same_data import check_same_masses
from pymc_lupi.wrapping.traces import stored_terms, trace_digest

_ROLES = ("never", "always")
_NEED_MODELS = ("holdout", "groups", "placebo", "prior_scales", "learning_curve", "prior_split")
_UNAUDITED = (
    "A loaded fit has no model to inspect, so the oracle's gain assumes that it learned nothing "
    "from the rows outside its posterior, as a prior that is computed from them would."
)


def loaded_role(pair: Pair) -> str | None:
    """The first side that is a fit without its model."""
    sides = {role: getattr(pair, role) for role in _ROLES}
    return next(
        (r for r, side in sides.items() if isinstance(side, Fitted) and not side.live), None
    )


@dataclass(frozen=True)
class SavedPair:
    """A pair with a loaded fit, whose input has been checked."""

    pair: Pair
    request: Request
    options: Options
    compiled: dict[str, CompiledModel]
    """The side that has its model, if one has."""

    @classmethod
    def checked(cls, pair: Pair, request: Request, options: Options) -> "SavedPair":
        """Raise for any argument that needs both models."""
        _refuse_what_needs_models(pair, request)
        compiled = {}
        for role in _ROLES:
            side = getattr(pair, role)
            if not isinstance(side, Fitted):
                compiled[role] = compile_model(
                    model_of(side, role),
                    backend=options.backend,
                    prior_potentials=potential_names(pair.prior_potentials),
                )
            elif side.live:
                compiled[role] = side.live.compiled
        never, always = (compiled.get(role) or getattr(pair, role).record for role in _ROLES)
        ours, theirs = never.point_masses, always.point_masses
        # A file of the first release names only its observed variables.
        refuse_unshared(*((ours, theirs) if ours and theirs else (never.observed, always.observed)))
        for name in ours:
            check_same_masses({"never": ours[name], "always": theirs.get(name)})
        return cls(pair, request, options, compiled)

    @property
    def identity(self) -> tuple:
        """What a checkpoint must match. Only the side with a model has any tasks."""
        models = [
            (role, each.digest, trace_digest(each, getattr(self.request, f"{role}_trace")))
            for role, each in self.compiled.items()
        ]
        return "saved", models, sorted(vars(self.options).items())

    def record(self, role: str, seed: int, workers: Workers) -> FitRecord:
        """That side's fit, which is made now if it is a model."""
        side = getattr(self.pair, role)
        if isinstance(side, Fitted):
            return side.record
        return fit_side(self.compiled[role], role, self.request, self.options, seed, workers).record

    def audit(self, target: str) -> str | None:
        """Why a row cannot be left out of the side that has its model."""
        for role in self.compiled:
            side = getattr(self.pair, role)
            twice = Pair(side, side, target=target, prior_potentials=self.pair.prior_potentials)
            alone = Audit(build_problem(twice, "numpy"))
            reason = alone.unscorable or alone.learned_model
            if reason:
                return reason.replace("In the baseline", f"In the {SIDES[role]}")
            if alone.copies is not None:
                return f"{copies_warning(alone.copies)} Leaving groups out takes both models."
        return None


def _way_out(role: str | None) -> str:
    return f"Pass the model as {role}=, with {role}_trace=fit to start from the saved draws."


def _refuse_what_needs_models(pair: Pair, request: Request) -> None:
    role = loaded_role(pair)
    given = {name: getattr(request, name) for name in _NEED_MODELS}
    asked = [name for name, value in given.items() if np.ndim(value) or value]
    asked += [n for n in ("deploy", "loss", "lam") if getattr(pair, n) is not None]
    if pair.posterior != "bayes":
        asked.append("posterior")
    if asked:
        raise LupiError(
            f"{role}= is a fit that was loaded from a file, so it has no model, and {asked[0]}= "
            f"needs one. {_way_out(role)}"
        )


def compare_saved(saved: SavedPair, seed: int, workers: Workers) -> ComparisonRecord:
    """The potential and the oracle's gain, which the two records are enough for."""
    pair, role = saved.pair, loaded_role(saved.pair)
    never, always = (saved.record(each, seed, workers) for each in _ROLES)
    target = _target(never, always, pair.target)
    terms = [_terms(fit, target) for fit in (never, always)]
    n = next((each.shape[1] for each in terms if each is not None), None)
    scorable = {*never.observed, *always.observed} == {target}
    learned = saved.audit(target) if scorable else None
    gain = _oracle_gain(terms) if scorable and not learned else None
    reason = (
        f"The {SIDES[str(role)]} was loaded from a file, which holds no model. {_way_out(role)}"
    )
    absent = dict.fromkeys(["gain", "d_t", "certificates"], reason)
    notes, warnings = list(pair.notes), fit_warnings(never, always)
    if gain:
        notes.append(_UNAUDITED)
    else:
        absent["oracle_gain"] = learned or reason
    if learned:
        warnings.append(learned)
    extra = tuple(name for name in always.observed if name not in never.observed)
    named = named_privileged(pair)
    lacking = "conditional_gap deployment d_t kappa_t margin certificates gain placebo"
    nothing: dict[str, Any] = dict.fromkeys(
        [*lacking.split(), "prior_sensitivity", "learning_curve", "table", "lupi"]
    )
    return ComparisonRecord(
        target=target,
        privileged=tuple(named or extra),
        classes=pair.classes,
        n=n,
        posterior="bayes",
        **potential(never, always, n and float(n)),
        observed_privileged=extra,
        oracle_gain=gain,
        absent=absent,
        notes=tuple(notes),
        warnings=(*warnings, *not_cross_checked(pair, saved.request)),
        provenance=Provenance(seed, vars(saved.options), installed_versions()),
        **nothing,
    )


def _target(never: FitRecord, always: FitRecord, given: str | None) -> str:
    shared = [name for name in never.observed if name in always.observed and given in (None, name)]
    if len(shared) != 1:
        raise LupiError(
            f"The baseline observes {list(never.observed)} and the oracle "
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
    return stored_terms(fit.trace, target)


@dataclass(frozen=True)
class _Stored:
    """A :class:`~pymc_lupi.wrapping.predictive.Predictive` of the rows that were saved."""

    terms: np.ndarray

    def read(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, *_: Any, **__: Any
    ) -> Arrays:
        return {TERM: self.terms[:, selection.index].astype(float)}


def _oracle_gain(terms: list[Any]) -> Gain | None:
    """None if any row would have to be refitted."""
    scores: list[Scores] = []
    for each in terms:
        if each is None or each.shape[1] < FEWEST_UNITS:
            return None
        rows = np.arange(each.shape[1])
        left_out = LeftOut.of(each, rows, Units(rows))
        if left_out.failed.any():
            return None
        stored: Any = _Stored(each)
        draws, parts = Draws(each, {}, each, len(each)), blocks(len(rows), len(each))
        metric, rng = Metric("log", LOG_SCORE, None), np.random.default_rng(0)
        scores.append(metric.score_left_out(stored, stored, draws, left_out, parts, rng))
    return paired_gain(scores[1], scores[0], Design(LOG_SCORE, "loo", Units(rows)))
