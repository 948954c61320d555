"""Find what was learned from the training rows outside the posterior.

Weights take a row out of the likelihood and nothing else, and a certificate pays for the posterior
and nothing else. Each check returns a sentence with the cause and the way out, or None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap
from pymc_lupi.comparison.problem import Problem, Side
from pymc_lupi.smc.draws import take
from pymc_lupi.tables import fingerprints
from pymc_lupi.tables.fingerprints import among, as_columns
from pymc_lupi.wrapping.internals import UNOBSERVED
from pymc_lupi.wrapping.rows import dependence
from pymc_lupi.wrapping.rows.dependence import RowArray
from pymc_lupi.wrapping.rows.predictor import ModelPredictor

_VOID = "so no certificate holds, and leaving a row out does not hide it"
_HOLDOUT = "To measure the gain as it is, pass holdout=."


@dataclass(frozen=True)
class Audit:
    """The checks of one pair."""

    problem: Problem

    @cached_property
    def unscorable(self) -> str | None:
        """Why not even a holdout is unseen."""
        for side in (self.problem.never, self.problem.deployed):
            target = side.predictor.target
            own = [
                a
                for a in _predictors(side.predictor)
                if (a.name in (target.outcome, target.alias) if a.name else self._is_outcome(a))
            ]
            if own and not self._mixes_outcomes(side):
                return (
                    f"The prediction of {target.name!r} reads the outcome itself, in "
                    f"{_listed(own)}, so no score or certificate means anything. Take it out."
                )
        if self.problem.deployment and self.problem.deployment.averages:
            arrays = dependence.likelihood_arrays(
                self.problem.always.predictor, [self.problem.target]
            )
            if any(a.name is None and not self._is_ordinary(a) for a in arrays):
                return (
                    "The always-PI model has an array baked in that the never-PI model lacks, and "
                    "the kernel does not replace it, so the deployed model may still read PI. Put "
                    "it in a pm.Data, and name the PI in privileged=."
                )
        return None

    @cached_property
    def learned_model(self) -> str | None:
        """Why a row cannot be left out of one of the models."""
        for role, side in self._sides:
            for name, arrays in self._priors(side).items():
                # A row's own latent value may have a prior that depends on that row's inputs.
                if not _is_per_row(side.predictor, name) or any(map(self._is_outcome, arrays)):
                    return (
                        f"In the {role} model, the prior of {name!r} is computed from the training "
                        f"rows ({_listed(arrays)}), {_VOID}. Fix it beforehand, or compute it from "
                        f"other rows and pass the numbers. {_HOLDOUT} A mean or a spread that is "
                        "passed as a number costs only the certificates."
                    )
            if self._mixes_outcomes(side):
                return (
                    f"In the {role} model, a row's likelihood is computed from other rows' "
                    f"outcomes or PI, {_VOID}. Make what is fitted there a free variable, or "
                    "compute it from other rows and pass the numbers."
                )
        return None

    @cached_property
    def learned_map(self) -> str | None:
        """Why a row cannot be left out of the deployed model."""
        for name, arrays in self._mapped.items():
            if not self._copied_by_row(name) or any(map(self._is_outcome, arrays)):
                return (
                    f"The deployment map reads {name!r}, which is computed from the training rows "
                    f"({_listed(arrays)}), {_VOID}. Write the map as a function with a method "
                    f"refit(rows, train), as lupi.Pair describes. {_HOLDOUT}"
                )
        if self._draw_map and self._draw_map.mixes_draws():
            return (
                "The deployment map mixes the draws, as a posterior mean does, and so learns from "
                "every row: no certificate holds, and no row can be left out. Map each draw on "
                f"its own. {_HOLDOUT}"
            )
        return None

    @cached_property
    def mixing_loss(self) -> str | None:
        """Why the loss is not one of each row alone."""
        side = self.problem.never
        if side.loss is None:
            return None
        predictor, loss, rng = side.predictor, side.loss, np.random.default_rng(0)
        outputs = predictor.read(loss.needs, predictor.probe(), predictor.training, rng)
        y = predictor.outcomes(predictor.training)

        def losses(orders: Sequence[np.ndarray]) -> np.ndarray:
            return loss({name: a[:, orders[0]] for name, a in outputs.items()}, y[orders[0]])

        if not dependence.mixes_rows(losses, predictor.size, 1, shuffle=False):
            return None
        return (
            f"The loss {loss.name} of a row depends on the other rows, so no certificate holds. "
            "Replace what it computes from them, such as a spread, by a number chosen beforehand."
        )

    @cached_property
    def uncertified(self) -> str | None:
        """Why no certificate holds. Past the first three causes, the gain is hardly affected."""
        reason = self.unscorable or self.learned_model or self.learned_map or self.mixing_loss
        for role, side in self._sides:
            reason = reason or self._learned_prior(role, side) or self._learned_inputs(role, side)
        if not reason and self._mapped:
            return (
                f"The deployment map reads {next(iter(self._mapped))!r}, which is computed from "
                "the training rows, so no certificate holds. Map the free variables alone."
            )
        return reason

    @cached_property
    def copies(self) -> np.ndarray | None:
        """One label for each set of identical rows, if many rows are copies."""
        return fingerprints.label_copies(self._everything)

    def _learned_prior(self, role: str, side: Side) -> str | None:
        for name, arrays in self._priors(side).items():
            if not name.endswith(UNOBSERVED):
                return (
                    f"In the {role} model, the prior of {name!r} reads the training rows "
                    f"({_listed(arrays)}), so no certificate holds. Give it a fixed prior."
                )
        numbers = dependence.prior_numbers(side.predictor)
        scaled = (
            name
            for name in numbers
            if fingerprints.holds_a_statistic(numbers[name], self._outcomes, self._everything)
        )
        if first := next(scaled, None):
            return (
                f"In the {role} model, the prior of {first!r} is scaled from these rows, as "
                "Bambi's default priors are, so no certificate holds. Fix its numbers beforehand."
            )
        return None

    def _learned_inputs(self, role: str, side: Side) -> str | None:
        predictor, target = side.predictor, self.problem.target
        arrays = dependence.likelihood_arrays(predictor, [target])
        for array in arrays:
            what = f"{_listed([array])} in the {role} model"
            if fingerprints.is_pairwise(array.values):
                return (
                    f"The features come from the training rows: {what} has an entry for each pair "
                    "of them. So no certificate holds. Use features that were fixed beforehand."
                )
            if any(map(fingerprints.is_standardised, self._columns([array]).T)):
                return fingerprints.standardised_on_these_rows(what)
        if dependence.reads_other_rows(
            predictor, [target], predictor.probe(), [arrays], shuffle=False
        ):
            return (
                f"In the {role} model, a row's prediction depends on the other rows, as it does "
                "when a column is centred inside the model, so no certificate holds. Use numbers "
                "chosen beforehand."
            )
        return None

    def _mixes_outcomes(self, side: Side) -> bool:
        """Whether a row's terms hold a fit to other rows' outcomes or PI."""
        predictor = side.predictor
        terms = predictor.schema.terms
        arrays = dependence.likelihood_arrays(predictor)
        outcomes = [a for a in arrays if self._is_outcome(a)]
        groups = [outcomes, [a for a in arrays if a not in outcomes and not self._is_ordinary(a)]]
        if predictor.target.outcome is None:
            # Nothing in a Risk or a Potential says for sure which vector is the outcome.
            groups += [[a] for a in arrays if a.values.ndim == 1 and a not in groups[1]]
        # A Gaussian process mixes its rows' inputs too, but only through its latent values.
        values = {
            name: 0 * value if _is_per_row(predictor, name) and value.min() < 0 else value
            for name, value in take(predictor.probe(), slice(1)).items()
        }
        return bool(terms) and dependence.reads_other_rows(
            predictor, terms, values, groups, shuffle=True
        )

    def _priors(self, side: Side) -> dict[str, list[RowArray]]:
        return self._of_these_rows(dependence.prior_arrays(side.predictor))

    @cached_property
    def _mapped(self) -> dict[str, list[RowArray]]:
        """The Deterministics that the map reads, with the training rows that each reads."""
        if (draw_map := self._draw_map) is None:
            return {}
        always = draw_map.always
        return self._of_these_rows(
            {
                name: dependence.output_arrays(always, [always.compiled.model[name]])
                for name in draw_map.deterministics
            }
        )

    def _copied_by_row(self, source: str) -> bool:
        function, never = self._draw_map and self._draw_map.function, self.problem.never.predictor
        return isinstance(function, CopyMap) and all(
            _is_per_row(never, name)
            for name in function.sources
            if function.sources[name] == source
        )

    def _of_these_rows(self, read: dict[str, list[RowArray]]) -> dict[str, list[RowArray]]:
        """Without the baked arrays that only happen to be as long as the rows."""
        kept = {
            name: [a for a in arrays if a.name or self._is_of_these_rows(a)]
            for name, arrays in read.items()
        }
        return {name: arrays for name, arrays in kept.items() if arrays}

    def _is_of_these_rows(self, array: RowArray) -> bool:
        # Only data have gaps.
        gaps = not np.isfinite(array.values).all()
        return gaps or bool(among(self._columns([array]), self._everything).any())

    def _is_outcome(self, array: RowArray) -> bool:
        return bool(among(self._columns([array]), self._outcomes).any())

    def _is_ordinary(self, array: RowArray) -> bool:
        if array.name:
            return array.name not in (*self.problem.privileged, *self.problem.differing)
        baseline = dependence.likelihood_arrays(self.problem.never.predictor)
        if any(np.array_equal(array.values, other.values) for other in baseline):
            return True
        return bool(among(self._columns([array]), self._columns(baseline)).all())

    @property
    def _draw_map(self) -> DrawMap | None:
        return self.problem.deployment.draw_map if self.problem.deployment else None

    @property
    def _sides(self) -> tuple[tuple[str, Side], ...]:
        return ("never-PI", self.problem.never), ("always-PI", self.problem.always)

    @cached_property
    def _outcomes(self) -> np.ndarray:
        """The outcomes. In a Risk or a Potential, any vector may be one if it is no predictor."""
        never = self.problem.never.predictor
        if never.target.outcome is None:
            predictors = {a.root for a in _predictors(never)}
            read = dependence.likelihood_arrays(never, [never.target.name])
            return self._columns(
                [a for a in read if a.values.ndim == 1 and a.root not in predictors]
            )
        known = [a for name, a in never.row_data.items() if name == never.target.outcome]
        return as_columns(known, never.size)

    @cached_property
    def _everything(self) -> np.ndarray:
        """Every column that either likelihood reads."""
        predictors = [side.predictor for _, side in self._sides]
        return self._columns([a for each in predictors for a in dependence.likelihood_arrays(each)])

    def _columns(self, arrays: Sequence[RowArray]) -> np.ndarray:
        return as_columns([array.values for array in arrays], self.problem.n or 1)


def _predictors(predictor: ModelPredictor) -> list[RowArray]:
    """What the prediction reads. A count's number of trials may be its outcomes' sum."""
    parameters = predictor.target.parameters
    return dependence.output_arrays(
        predictor, [parameters[n] for n in ("p", "mean") if n in parameters][:1]
    )


def _is_per_row(predictor: ModelPredictor, name: str) -> bool:
    return name.endswith(UNOBSERVED) or name in predictor.schema.latents


def _listed(arrays: Sequence[RowArray]) -> str:
    return " and ".join(dict.fromkeys(repr(a.name) if a.name else "an array" for a in arrays))
