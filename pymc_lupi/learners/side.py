"""One model of a pair, with the bounded loss by which it is certified."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel, compile_model
from pymc_lupi.adapter.rows.bounded_loss import (
    BoundedLoss,
    in_unit_range,
    loss_tensor,
    prepare_loss,
)
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.adapter.rows.risk import declared_risk
from pymc_lupi.adapter.rows.terms import RowTerms, split_by_row
from pymc_lupi.errors import LupiError
from pymc_lupi.graphs.rebuilding import as_tensor
from pymc_lupi.inference.draws import affordable, counted, take
from pymc_lupi.inference.predictive import RISK, Predictive
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.pair import Pair
from pymc_lupi.losses import Loss, only_certifies, resolve_loss, zero_one
from pymc_lupi.records.rows import Arrays, RowSelection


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

    def gibbs_losses(
        self, predictor: Predictive, values: Arrays, rng: np.random.Generator
    ) -> np.ndarray:
        """Each draw's bounded loss on each training row."""
        rows, precise = self.predictor.training, self.loss is not None
        return self.losses(
            predictor.read(self.loss_inputs, values, rows, rng, precise=precise), rows
        )


def risk_lambda(predictors: list[ModelPredictor], given: float | None) -> float | None:
    """The λ that the two Risks share, if the target is a Risk."""
    target = predictors[0].target
    risks = [r.target.losses is not None for r in predictors]
    if not any(risks):
        return None
    if not all(risks):
        raise LupiError(
            f"{target.name!r} is a Risk in only one model, so the evidences are not comparable. "
            'Use a Risk in both, or a likelihood in both with posterior="gibbs".'
        )
    declared = [declared_risk(r.compiled.model[target.name]) for r in predictors]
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


def choose_loss(pair: Pair, predictors: list[ModelPredictor]) -> Loss | None:
    """The loss that a gain or a posterior may use: the user's, or zero-one for classes."""
    targets = [predictor.target for predictor in predictors]
    observed = all(r.target.name in r.compiled.observed for r in predictors)
    if pair.loss is not None:
        if not all(target.outcome and target.rows and target.parameters for target in targets):
            raise LupiError(
                f"loss= needs a target with a distribution and rows, but {targets[0].name!r} is a "
                "Potential or a single value. Declare the loss in the models with lupi.Risk."
            )
        if not only_certifies(loss := resolve_loss(pair.loss)):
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


def build_side(
    predictor: ModelPredictor,
    given: Any,
    loss: Loss | None,
    gibbs_lam: float | None,
    privileged: tuple[str, ...],
    backend: str | None,
) -> Side:
    """One model with its loss, which replaces its likelihood if there is a ``gibbs_lam``."""
    target, rng = predictor.target, np.random.default_rng(0)
    plain, probe, prepared = predictor, predictor.probe(), None
    if loss is not None:
        sample = predictor.read(tuple(target.parameters), probe, predictor.training, rng)
        prepared = prepare_loss(loss, sample, predictor.outcomes(predictor.training))
        if gibbs_lam is not None:
            predictor = _gibbs(predictor, loss, prepared, gibbs_lam, backend)
    fit = given if isinstance(given, Fitted) and gibbs_lam is None else None
    side = Side(predictor, plain, split_by_row(predictor, privileged), prepared, fit)
    if prepared or target.losses is not None:
        side.gibbs_losses(predictor, probe, rng)
        _check_range_on_prior(side, rng)
    return side


def _check_range_on_prior(side: Side, rng: np.random.Generator) -> None:
    """The bounds need the loss in [0, 1] wherever the prior goes, not only near the posterior."""
    compiled, rows = side.compiled, side.predictor.training
    count = affordable(1e6, side.predictor.size, 16, 500)
    values = counted(compiled.to_values(compiled.target.draw(count, rng)), count)
    outputs = side.predictor.read(side.loss_inputs, values, rows, rng)
    finite = np.all([np.isfinite(a).reshape(count, -1).all(axis=1) for a in outputs.values()], 0)
    if finite.any():
        side.losses(take(outputs, finite), rows)


def _gibbs(
    predictor: ModelPredictor, loss: Loss, prepared: BoundedLoss, lam: float, backend: str | None
) -> ModelPredictor:
    """The model with −(λ/N)·loss in place of its target's log likelihood."""
    compiled, target = predictor.compiled, predictor.target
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
