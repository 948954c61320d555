"""One model of a pair, with the bounded loss by which it is certified."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.adapter.bounded_loss import BoundedLoss, in_unit_range, loss_tensor, prepare_loss
from pymc_lupi.adapter.graphs.rebuilding import as_tensor
from pymc_lupi.adapter.model import CompiledModel, compile_model
from pymc_lupi.adapter.outcome import RISK
from pymc_lupi.adapter.readout import Arrays, Predictor, Readout, Sheet, counted, take
from pymc_lupi.adapter.risk import declared_risk
from pymc_lupi.adapter.row_terms import RowTerms, split_by_row
from pymc_lupi.api.comparing.draws import affordable
from pymc_lupi.api.fit import Fit
from pymc_lupi.api.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.losses import Loss, resolve_loss, zero_one


@dataclass(frozen=True)
class Side:
    """One model of the pair."""

    readout: Readout
    terms: RowTerms
    loss: BoundedLoss | None
    fit: Fit | None
    """The user's fit, if it is of this posterior."""

    @property
    def compiled(self) -> CompiledModel:
        """The model whose posterior is compared."""
        return self.readout.compiled

    @property
    def loss_inputs(self) -> tuple[str, ...]:
        """The outputs from which the bounded loss is computed."""
        return self.loss.needs if self.loss else (RISK,)

    def losses(self, outputs: Arrays, sheet: Sheet) -> np.ndarray:
        """The bounded loss, as (draws, rows)."""
        if self.loss:
            return self.loss(outputs, self.readout.outcomes(sheet))
        return in_unit_range(outputs[RISK], f"Risk {self.readout.target.name!r}")

    def gibbs_losses(
        self, predictor: Predictor, values: Arrays, rng: np.random.Generator
    ) -> np.ndarray:
        """Each draw's bounded loss on each training row."""
        rows, precise = self.readout.training, self.loss is not None
        return self.losses(
            predictor.read(self.loss_inputs, values, rows, rng, precise=precise), rows
        )


def risk_lambda(readouts: list[Readout], given: float | None) -> float | None:
    """The λ that the two Risks share, if the target is a Risk."""
    target = readouts[0].target
    risks = [r.target.losses is not None for r in readouts]
    if not any(risks):
        return None
    if not all(risks):
        raise LupiError(
            f"{target.name!r} is a Risk in only one model, so the evidences are not comparable. "
            'Use a Risk in both, or a likelihood in both with posterior="gibbs".'
        )
    declared = [declared_risk(r.compiled.model[target.name]) for r in readouts]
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


def choose_loss(pair: Pair, readouts: list[Readout]) -> Loss | None:
    """The user's loss, or zero-one for a categorical target."""
    targets = [readout.target for readout in readouts]
    observed = all(r.target.name in r.compiled.observed for r in readouts)
    if pair.loss is not None:
        if not all(target.outcome and target.rows and target.parameters for target in targets):
            raise LupiError(
                f"loss= needs a target with a distribution and rows, but {targets[0].name!r} is a "
                "Potential or a single value. Declare the loss in the models with lupi.Risk."
            )
        return resolve_loss(pair.loss)
    if observed and all(target.categorical and target.rows for target in targets):
        return zero_one()
    if pair.posterior == "gibbs":
        raise LupiError(
            'posterior="gibbs" needs a loss in [0, 1], such as '
            "loss=lupi.losses.clipped_squared(scale=...)."
        )
    return None


def build_side(
    readout: Readout,
    given: Any,
    loss: Loss | None,
    gibbs_lam: float | None,
    privileged: tuple[str, ...],
    backend: str | None,
) -> Side:
    """One model with its loss, which replaces its likelihood if there is a ``gibbs_lam``."""
    target, rng = readout.target, np.random.default_rng(0)
    probe, prepared = readout.probe(), None
    if loss is not None:
        sample = readout.read(tuple(target.parameters), probe, readout.training, rng)
        prepared = prepare_loss(loss, sample, readout.outcomes(readout.training))
        if gibbs_lam is not None:
            readout = _gibbs(readout, loss, prepared, gibbs_lam, backend)
    fit = given if isinstance(given, Fit) and gibbs_lam is None else None
    side = Side(readout, split_by_row(readout, privileged), prepared, fit)
    if prepared or target.losses is not None:
        side.gibbs_losses(readout, probe, rng)
        _check_range_on_prior(side, rng)
    return side


def _check_range_on_prior(side: Side, rng: np.random.Generator) -> None:
    """The bounds need the loss in [0, 1] wherever the prior goes, not only near the posterior."""
    compiled, rows = side.compiled, side.readout.training
    count = affordable(1e6, side.readout.size, 16, 500)
    values = counted(compiled.to_values(compiled.target.draw(count, rng)), count)
    outputs = side.readout.read(side.loss_inputs, values, rows, rng)
    finite = np.all([np.isfinite(a).reshape(count, -1).all(axis=1) for a in outputs.values()], 0)
    if finite.any():
        side.losses(take(outputs, finite), rows)


def _gibbs(
    readout: Readout, loss: Loss, prepared: BoundedLoss, lam: float, backend: str | None
) -> Readout:
    """The model with −(λ/N)·loss in place of its target's log likelihood."""
    compiled, target = readout.compiled, readout.target
    model = compiled.model
    losses = loss_tensor(loss, prepared, target.parameters, as_tensor(model[str(target.outcome)]))
    gibbs = compile_model(
        model,
        backend=backend,
        prior_potentials=tuple(p.name for p in model.potentials if p.name not in compiled.terms),
        likelihood={target.name: -lam / readout.size * losses},
    )
    return Readout(gibbs.with_data(compiled.data), target)
