"""Check a pair and compile each side, so that bad input fails before any sampling.

A :class:`Pair` holds what the user said. A :class:`Problem` adds all that follows from it: the
target, the PI, the loss, λ and the deployment map. For a Gibbs posterior, each model's likelihood
is replaced here by exp(−λr), so that the rest of a comparison treats both kinds alike.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_lupi.bounds import check_lambda
from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.by_map import MapDeployment
from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
from pymc_lupi.comparison.deployment.mapping import NoMapError, UnmatchedError
from pymc_lupi.comparison.formulas import Formulas, with_formulas
from pymc_lupi.comparison.pair import Marginalization, Pair, named_privileged
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import potential_names
from pymc_lupi.losses import Loss, only_certifies, resolve_loss, zero_one
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import Arrays, RowSelection
from pymc_lupi.smc.draws import NO_VARIABLE, affordable, counted, take
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.graphs.rebuilding import as_tensor
from pymc_lupi.wrapping.model.compiled import CompiledModel, compile_among, compile_model
from pymc_lupi.wrapping.predictive import RISK, Predictive
from pymc_lupi.wrapping.rows.outcome import (
    baked_rows,
    check_same_rows,
    describe_outcome,
    direct_inputs,
    find_target,
)
from pymc_lupi.wrapping.rows.predictor import ModelPredictor
from pymc_lupi.wrapping.rows.risk import (
    BoundedLoss,
    declared_risk,
    in_unit_range,
    loss_tensor,
    prepare_loss,
)
from pymc_lupi.wrapping.rows.terms import RowTerms, split_by_row
from pymc_lupi.wrapping.same_data import check_same_masses
from pymc_lupi.wrapping.traces import posterior_dataset

type ModelDeployment = MapDeployment | KernelDeployment | ProjectionDeployment
type BothFits = tuple[FitRecord, FitRecord]
"""The baseline's and the oracle's."""


@dataclass(frozen=True)
class Side:
    """One model of the pair."""

    predictor: ModelPredictor
    plain: ModelPredictor
    """The model with its own density, which the loss replaces in a Gibbs ``predictor``."""
    terms: RowTerms
    loss: BoundedLoss | None
    fit: Fitted | None
    """The user's fit, if it is of this posterior."""

    @property
    def compiled(self) -> CompiledModel:
        """The model whose posterior is compared."""
        return self.predictor.compiled

    @property
    def loss_inputs(self) -> tuple[str, ...]:
        """The outputs from which the bounded loss is computed."""
        return self.loss.needs if self.loss else (RISK,)

    def outcomes(self, selection: RowSelection) -> np.ndarray:
        """The target's values in those rows."""
        return self.predictor.outcomes(selection)

    def losses(self, outputs: Arrays, selection: RowSelection) -> np.ndarray:
        """The bounded loss, as (draws, rows)."""
        if self.loss:
            return self.loss(outputs, self.outcomes(selection))
        return in_unit_range(outputs[RISK], f"Risk {self.predictor.target.name!r}")

    def read_losses(
        self, predictor: Predictive, values: Arrays, rows: RowSelection, rng: np.random.Generator
    ) -> np.ndarray:
        """Each draw's bounded loss on each of the rows. A loss needs a precise prediction."""
        outputs = predictor.read(self.loss_inputs, values, rows, rng, precise=self.loss is not None)
        return self.losses(outputs, rows)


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
    """Row-wise containers of both models whose values in the oracle differ, and so may hold PI."""
    deployment: ModelDeployment | None
    no_map: str | None
    warnings: tuple[str, ...]

    @property
    def sides(self) -> tuple[Side, Side]:
        """The baseline's and the oracle's side."""
        return self.never, self.always

    @property
    def hidden(self) -> tuple[str, ...]:
        """Everything that holds PI, or may."""
        return self.privileged + self.differing

    @property
    def carried(self) -> Arrays:
        """The containers that the deployed model takes from the oracle."""
        return {name: self.always.predictor.data[name] for name in self.pair.carried}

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
        """The variables that only the oracle observes."""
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
    return with_formulas(replace(pair, **given))


def build_problem(pair: Pair, backend: str | None, fits: int | None = 1) -> Problem:
    """Infer the target, the PI, the loss and the map, and compile both models for ``fits``."""
    if pair.posterior not in ("bayes", "gibbs"):
        raise LupiError(f'posterior must be "bayes" or "gibbs", not {pair.posterior!r}.')
    if pair.lam is not None:
        check_lambda(pair.lam)
    models = [model_of(pair.never, "never"), model_of(pair.always, "always")]
    tilts = potential_names(pair.prior_potentials)
    unknown = _only(tilts or (), [each.name for model in models for each in model.potentials])
    if unknown:
        raise LupiError(
            f"prior_potentials= names {list(unknown)}, but no model has that Potential."
        )
    ours, theirs = (_compiled(side, backend, tilts, fits) for side in (pair.never, pair.always))
    name = find_target(ours, theirs, pair.target)
    check_same_rows(ours, theirs, name)
    refuse_unshared(ours.terms, theirs.terms)
    if pair.posterior == "bayes":
        check_same_masses({"never": ours.point_masses[name], "always": theirs.point_masses[name]})
    predictors = [
        ModelPredictor(compiled, describe_outcome(compiled, name, pair.predictive))
        for compiled in (ours, theirs)
    ]
    n = predictors[0].target.rows or predictors[1].target.rows
    risk_lam = _risk_lambda(predictors, pair.lam)
    loss = None if risk_lam else _choose_loss(pair, predictors)
    gibbs_lam = risk_lam
    if loss and pair.posterior == "gibbs":
        gibbs_lam = float(pair.lam or n or 1)
    privileged = _privileged(pair, *predictors)
    never, always = (
        _build_side(predictor, given, loss, gibbs_lam, privileged, backend)
        for predictor, given in zip(predictors, (pair.never, pair.always), strict=True)
    )
    differing = _differing(never.predictor, always.predictor, pair.carried)
    deployment: ModelDeployment | None = None
    no_map = None
    try:
        deployment = _deployment(pair, never, always, privileged + differing)
    except NoMapError as error:
        if isinstance(pair.deploy, str):
            raise
        no_map = str(error)
    warnings = [*pair.warnings, *(pair.table.warnings if pair.table else ())]
    if risk_lam and pair.loss is not None:
        warnings.append("loss= was not used, because the models declare their own Risk.")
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
        warnings=tuple(warnings),
    )


def _deployment(pair: Pair, never: Side, always: Side, hidden: tuple[str, ...]) -> ModelDeployment:
    """The one that ``deploy`` names. By default it copies by name if it can, and else projects."""

    def projection() -> ProjectionDeployment:
        if pair.first_stage or pair.carried:
            raise NoMapError("The oracle cannot be projected, since it has a first stage.")
        plain = [split_by_row(side.plain, hidden) for side in (never, always)]
        return ProjectionDeployment.build(never.predictor, plain[0], plain[1], hidden)

    sides = never.predictor, always.predictor, hidden
    if isinstance(pair.deploy, Marginalization):
        return KernelDeployment.build(pair.deploy, *sides)
    if pair.deploy == "project":
        return projection()
    try:
        return MapDeployment.build(pair.deploy, *sides, pair.carried)
    except UnmatchedError as unmatched:
        try:
            return projection()
        except NoMapError as error:
            raise NoMapError(f"{unmatched} {error}") from None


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
    extra = _only(never, always)
    if extra:
        raise LupiError(
            f"Only the baseline observes {quoted(extra)}, so the evidences are of "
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
    named = named_privileged(pair)
    if named is None:
        outcome = (always.target.alias, always.target.outcome)
        return _only(always.compiled.data, {*ours, *outcome}) + observed
    staged = pair.first_stage.privileged if pair.first_stage else {}
    unknown = _only(named, {*always.data, *staged})
    if unknown:
        raise LupiError(
            f"privileged names {list(unknown)}, but the oracle's containers are "
            f'{list(always.compiled.data)}. Wrap the PI: pm.Data("{unknown[0]}", values).'
        )
    read = {name for term in never.compiled.terms for name in never.term_data(term)}
    for name in set(named) & read:
        if np.array_equal(never.data[name], always.data[name]):
            raise LupiError(
                f"{name!r} is named as privileged, but the baseline reads it too. Take it "
                "out of that model, or out of privileged."
            )
    return named + _only(observed, named)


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


def _risk_lambda(predictors: list[ModelPredictor], given: float | None) -> float | None:
    """The λ that the two Risks share, if the target is a Risk."""
    target = predictors[0].target
    risks = [each.target.losses is not None for each in predictors]
    if not any(risks):
        return None
    if not all(risks):
        raise LupiError(
            f"{target.name!r} is a Risk in only one model, so the evidences are not comparable. "
            'Use a Risk in both, or a likelihood in both with posterior="gibbs".'
        )
    declared = [declared_risk(each.compiled.model[target.name]) for each in predictors]
    never, always = (risk.lam or float(target.rows or 1) for risk in declared if risk)
    if never != always:
        raise LupiError(
            f"The two Risks named {target.name!r} have different λ ({never:g} and {always:g}). "
            "Give them the same lam."
        )
    if given is not None and given != never:
        raise LupiError(
            f"lam={given:g} differs from the λ of Risk {target.name!r}, {never:g}. Set it in "
            "lupi.Risk(..., lam=...) alone."
        )
    return never


def _choose_loss(pair: Pair, predictors: list[ModelPredictor]) -> Loss | None:
    """The loss that a gain or a posterior may use: the user's, or zero-one for classes."""
    targets = [predictor.target for predictor in predictors]
    observed = all(each.target.name in each.compiled.observed for each in predictors)
    if pair.loss is not None:
        if not all(target.outcome and target.rows and target.parameters for target in targets):
            raise LupiError(
                f"loss= needs a target with a distribution and rows, but {targets[0].name!r} is a "
                "Potential or a single value. Declare the loss in the models with lupi.Risk."
            )
        loss = resolve_loss(pair.loss)
        if not only_certifies(loss):
            return loss
        if pair.posterior == "gibbs":
            raise LupiError(
                f'The loss {loss.name} is for certificates alone, and posterior="gibbs" needs one '
                "in [0, 1], such as loss='clipped_squared:SCALE'."
            )
    if observed and all(target.categorical and target.rows for target in targets):
        return zero_one()
    if pair.posterior == "gibbs":
        raise LupiError(
            "posterior=\"gibbs\" needs a loss in [0, 1], such as loss='clipped_squared:SCALE'."
        )
    return None


def _build_side(
    plain: ModelPredictor,
    given: Any,
    loss: Loss | None,
    gibbs_lam: float | None,
    privileged: tuple[str, ...],
    backend: str | None,
) -> Side:
    """One model with its loss, which replaces its likelihood if there is a ``gibbs_lam``."""
    predictor = plain
    prepared = prepared_loss(loss, plain) if loss else None
    fit = given if isinstance(given, Fitted) else None
    if loss and prepared and gibbs_lam:
        predictor = _gibbs(plain, loss, prepared, gibbs_lam, backend)
        fit = None
    side = Side(predictor, plain, split_by_row(predictor, privileged), prepared, fit)
    if prepared or plain.target.losses is not None:
        _check_range(side)
    return side


def prepared_loss(loss: Loss, predictor: ModelPredictor) -> BoundedLoss:
    """The loss, made ready for the model's parameters."""
    rows = predictor.training
    names = tuple(predictor.target.parameters)
    sample = predictor.read(names, predictor.probe(), rows, np.random.default_rng(0))
    return prepare_loss(loss, sample, predictor.outcomes(rows))


def _check_range(side: Side) -> None:
    """The bounds need the loss in [0, 1] wherever the prior goes, not only near the posterior."""
    predictor = side.predictor
    rows = predictor.training
    rng = np.random.default_rng(0)
    side.read_losses(predictor, predictor.probe(), rows, rng)
    count = affordable(1e6, predictor.size, 16, 500)
    values = counted(side.compiled.to_values(side.compiled.target.draw(count, rng)), count)
    outputs = predictor.read(side.loss_inputs, values, rows, rng)
    finite = np.all([np.isfinite(a).reshape(count, -1).all(axis=1) for a in outputs.values()], 0)
    if finite.any():
        side.losses(take(outputs, finite), rows)


def _gibbs(
    predictor: ModelPredictor, loss: Loss, prepared: BoundedLoss, lam: float, backend: str | None
) -> ModelPredictor:
    """The model with −(λ/N)·loss in place of its target's log likelihood."""
    compiled = predictor.compiled
    target = predictor.target
    model = compiled.model
    losses = loss_tensor(loss, prepared, target.parameters, as_tensor(model[str(target.outcome)]))
    gibbs = compile_model(
        model,
        backend=backend,
        prior_potentials=tuple(p.name for p in model.potentials if p.name not in compiled.terms),
        likelihood={target.name: -lam / predictor.size * losses},
        fits=compiled.target.fits,
    )
    return ModelPredictor(gibbs.with_data(compiled.data), target)


def posterior_tree(
    problem: Problem, side: Side, draws: Arrays, chains: int, wanted: Sequence[Any] = ()
) -> xr.DataTree:
    """Draws of one side as a trace, which names the containers that are carried over."""
    draws = {name: values for name, values in draws.items() if name != NO_VARIABLE}
    dataset = posterior_dataset(side.compiled, draws, chains, wanted, problem.carried)
    if problem.pair.carried:
        dataset.attrs["carried"] = ", ".join(problem.pair.carried)
    return xr.DataTree.from_dict({"posterior": dataset})


def deployed_tree(problem: Problem, always: FitRecord) -> xr.DataTree | None:
    """T of the oracle's trace, draw for draw."""
    if problem.deployment is None:
        return None
    posterior = always.trace["posterior"]
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    values = {
        variable.name: posterior[variable.name].to_numpy().reshape(count, *variable.shape)
        for variable in problem.always.compiled.variables
    }
    deployed = problem.deployment.deployed_draws(counted(values, count))
    wanted = _without_pi(problem, deployed)
    return posterior_tree(problem, problem.deployed, deployed, posterior.sizes["chain"], wanted)


def _without_pi(problem: Problem, draws: Arrays) -> list[Any]:
    """The deployed model's Deterministics that need no PI, and no variable that was not kept."""
    model = problem.deployed.compiled.model
    if problem.deployed is problem.never:
        return list(model.deterministics)
    hidden = set(problem.hidden)
    hidden |= {variable.name for variable in model.free_RVs if variable.name not in draws}

    def reads_pi(variable: Any) -> bool:
        inputs = direct_inputs(model, [variable])
        return bool(baked_rows(inputs, problem.n or 1) or hidden & {each.name for each in inputs})

    return [each for each in model.deterministics if not reads_pi(each)]
