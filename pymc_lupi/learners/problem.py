"""Check a pair and compile it, so that bad input fails before any sampling."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_lupi.adapter.model.compiled import CompiledModel, compile_among
from pymc_lupi.adapter.rows.outcome import check_same_rows, describe_outcome, find_target
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.bounds import check_lambda
from pymc_lupi.deployment.by_kernel import KernelDeployment
from pymc_lupi.deployment.by_map import MapDeployment
from pymc_lupi.deployment.mapping import NoMapError
from pymc_lupi.deployment.marginalization import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.formulas import Formulas, with_formulas
from pymc_lupi.learners.options import potential_names
from pymc_lupi.learners.pair import Pair, named_privileged
from pymc_lupi.learners.same_data import check_same_masses
from pymc_lupi.learners.side import Side, build_side, choose_loss, risk_lambda

type ModelDeployment = MapDeployment | KernelDeployment


@dataclass(frozen=True)
class Problem:
    """A pair that has been checked, with all that was inferred about it."""

    pair: Pair
    never: Side
    always: Side
    target: str
    n: int | None
    gibbs_lam: float | None
    """λ, if the posteriors are Gibbs posteriors."""
    loss: str | None
    """The name of the bounded loss."""
    privileged: tuple[str, ...]
    differing: tuple[str, ...]
    """Row-wise containers of both models whose always-PI values differ, and so may hold PI."""
    deployment: ModelDeployment | None
    no_map: str | None
    warnings: tuple[str, ...]

    @property
    def lam(self) -> float | None:
        """The posteriors' λ."""
        return self.gibbs_lam or (self.n and float(self.n))

    @property
    def deployed(self) -> Side:
        """The side whose model makes the deployed prediction."""
        return self.always if self.deployment and self.deployment.averages else self.never

    @property
    def width(self) -> int:
        """The most numbers that one draw of either model predicts for one row."""
        return max(self.never.predictor.width, self.always.predictor.width)

    @property
    def formulas(self) -> Formulas | None:
        """Those of a pair of Bambi models."""
        return self.pair.encode if isinstance(self.pair.encode, Formulas) else None

    @property
    def observed_privileged(self) -> tuple[str, ...]:
        """The variables that only the always-PI model observes."""
        return _only(self.always.compiled.observed, self.never.compiled.terms)


def as_pair(pair: Any, **given: Any) -> Pair:
    """The pair that the arguments describe; those that are not None overrule the pair's own."""
    given = {name: value for name, value in given.items() if value is not None}
    if pair is None:
        if not {"never", "always"} <= set(given):
            raise LupiError("Give both models, as in compare(never=baseline, always=oracle).")
        return with_formulas(Pair(**given))
    if not (hasattr(pair, "never") and hasattr(pair, "always")):
        raise LupiError(
            f"A pair has .never and .always, but this {type(pair).__name__} does not. Pass two "
            "models by name: compare(never=baseline, always=oracle)."
        )
    if not isinstance(pair, Pair):
        pair = Pair(pair.never, pair.always, getattr(pair, "deploy", None))
    changes = {f.name: given[f.name] for f in fields(Pair) if f.name in given}
    return with_formulas(replace(pair, **changes))


def build_problem(pair: Pair, backend: str | None, fits: int | None = 1) -> Problem:
    """Infer the target, the PI, the loss and the map, and compile both models for ``fits``."""
    if pair.posterior not in ("bayes", "gibbs"):
        raise LupiError(f'posterior must be "bayes" or "gibbs", not {pair.posterior!r}.')
    if pair.lam is not None:
        check_lambda(pair.lam)
    models = [model_of(pair.never, "never"), model_of(pair.always, "always")]
    tilts = potential_names(pair.prior_potentials)
    if unknown := _only(tilts or (), [p.name for model in models for p in model.potentials]):
        raise LupiError(
            f"prior_potentials= names {list(unknown)}, but no model has that Potential."
        )
    compiled = [_compiled(side, backend, tilts, fits) for side in (pair.never, pair.always)]
    name = find_target(compiled[0], compiled[1], pair.target)
    check_same_rows(compiled[0], compiled[1], name)
    refuse_unshared(compiled[0].terms, compiled[1].terms)
    if pair.posterior == "bayes":
        never_masses, always_masses = (each.point_masses[name] for each in compiled)
        check_same_masses({"never": never_masses, "always": always_masses})
    predictors = [ModelPredictor(c, describe_outcome(c, name, pair.predictive)) for c in compiled]
    n = predictors[0].target.rows or predictors[1].target.rows
    risk_lam = risk_lambda(predictors, pair.lam)
    loss = None if risk_lam else choose_loss(pair, predictors)
    gibbs_lam = risk_lam or (float(pair.lam or n or 1) if pair.posterior == "gibbs" else None)
    privileged = _privileged(pair, predictors[0], predictors[1])
    never, always = (
        build_side(predictor, given, loss, gibbs_lam if loss else None, privileged, backend)
        for predictor, given in zip(predictors, (pair.never, pair.always), strict=True)
    )
    differing = _differing(never.predictor, always.predictor, pair.carried)
    deployment: ModelDeployment | None = None
    no_map, sides = None, (never.predictor, always.predictor, (*privileged, *differing))
    try:
        if isinstance(pair.deploy, Marginalization):
            deployment = KernelDeployment.build(pair.deploy, *sides)
        else:
            deployment = MapDeployment.build(pair.deploy, *sides, pair.carried)
    except NoMapError as error:
        no_map = str(error)
    return Problem(
        pair=pair,
        never=never,
        always=always,
        target=name,
        n=n,
        gibbs_lam=gibbs_lam,
        loss=loss.name if loss else name if risk_lam else None,
        privileged=privileged,
        differing=differing,
        deployment=deployment,
        no_map=no_map,
        warnings=_warnings(pair, risk_lam),
    )


def model_of(given: Any, role: str) -> pm.Model:
    """The model behind one side of a pair."""
    if isinstance(given, Fitted):
        if given.live is None:
            raise LupiError(
                f"{role}= is a fit that was loaded from a file, so it has no model. Pass the "
                f"model, with {role}_trace=fit to start from its draws."
            )
        return given.live.compiled.model
    if not isinstance(given, pm.Model):
        raise LupiError(
            f"{role}= must be a PyMC model or a fit from lupi.evidence, or a Bambi model, not "
            f"{type(given).__name__}."
        )
    return given


def refuse_unshared(never: Iterable[str], always: Iterable[str]) -> None:
    """Refuse a baseline that observes more than the oracle, given their likelihood terms."""
    if extra := _only(never, always):
        raise LupiError(
            f"Only the never-PI model observes {', '.join(extra)}, so the evidences are of "
            "different data. If never= and always= are swapped, swap them back. Otherwise observe "
            "it under that name in both models, or in neither. A Potential that is a prior belongs "
            "in prior_potentials=."
        )


def _compiled(
    given: Any, backend: str | None, tilts: list[str] | None, fits: int | None
) -> CompiledModel:
    if isinstance(given, Fitted) and given.live is not None:
        return given.live.compiled
    return compile_among(given, tilts, backend=backend, fits=fits)


def _only(ours: Any, theirs: Any) -> tuple[str, ...]:
    return tuple(name for name in ours if name not in theirs)


def _privileged(pair: Pair, never: ModelPredictor, always: ModelPredictor) -> tuple[str, ...]:
    ours = {*never.data, *never.compiled.terms}
    observed = _only(always.compiled.observed, ours)
    if (named := named_privileged(pair)) is None:
        outcome = (always.target.alias, always.target.outcome)
        return (*_only(always.compiled.data, {*ours, *outcome}), *observed)
    staged = pair.first_stage.privileged if pair.first_stage else {}
    if unknown := _only(named, {*always.data, *staged}):
        raise LupiError(
            f"privileged names {list(unknown)}, but the always-PI model's containers are "
            f'{list(always.compiled.data)}. Wrap the PI: pm.Data("{unknown[0]}", values).'
        )
    read = {name for term in never.compiled.terms for name in never.term_data(term)}
    for name in set(named) & read:
        if np.array_equal(never.data[name], always.data[name]):
            raise LupiError(
                f"{name!r} is named as privileged, but the never-PI model reads it too. Take it "
                "out of that model, or out of privileged."
            )
    return (*named, *_only(observed, named))


def _differing(
    never: ModelPredictor, always: ModelPredictor, carried: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(
        name
        for name, values in always.row_data.items()
        if name in never.compiled.data
        and name not in (*carried, always.target.alias)
        and not np.array_equal(never.data[name], values)
    )


def _warnings(pair: Pair, risk_lam: float | None) -> tuple[str, ...]:
    warnings = [*pair.warnings, *(pair.table.warnings if pair.table else ())]
    if risk_lam and pair.loss is not None:
        warnings.append("loss= was not used, because the models declare their own Risk.")
    return tuple(warnings)
