"""Whether a row, or a group, that is left out is really unseen.

Weights take a row out of the likelihood and nothing else, and a certificate pays for the posterior
and nothing else. So anything else that was learned from the training rows voids them: a prior, a
map, a centred column or a loss. :class:`Audit` finds those by reading the models' graphs, and by
replacing some rows to see whether the others' terms change.

A group brings one more danger: data with an entry for each group have no row to be weighted out.
The functions below look for those, and say which new rows the results speak of.

Each check returns a sentence with the cause and the way out, or None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_lupi.comparison.deployment.by_map import is_one_of
from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
from pymc_lupi.comparison.deployment.contraction import variable_shapes
from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap, same_arrays
from pymc_lupi.comparison.problem import Problem
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import RowSelection
from pymc_lupi.smc.draws import take
from pymc_lupi.tables import fingerprints
from pymc_lupi.tables.dataset import FEWEST_UNITS, Units
from pymc_lupi.tables.fingerprints import among, as_columns
from pymc_lupi.wrapping.internals import UNOBSERVED
from pymc_lupi.wrapping.rows import dependence
from pymc_lupi.wrapping.rows.dependence import RowArray, arrays_behind, likelihood_arrays
from pymc_lupi.wrapping.rows.groups import NEW_GROUP, GroupIndex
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
        problem = self.problem
        for model in (problem.never.predictor, problem.deployed.predictor):
            target = model.target
            own = [
                a
                for a in _predictors(model)
                if (a.name in (target.outcome, target.alias) if a.name else self._is_outcome(a))
            ]
            if own and not self._mixes_outcomes(model):
                return (
                    f"The prediction of {target.name!r} reads the outcome itself, in "
                    f"{_listed(own)}, so no score or certificate means anything. Take it out."
                )
        if problem.deployed is problem.always:
            arrays = likelihood_arrays(problem.always.predictor, [problem.target])
            if any(a.name is None and not self._is_ordinary(a) for a in arrays):
                return (
                    "The oracle has an array baked in that the baseline lacks, and "
                    "the kernel does not replace it, so the deployed model may still read PI. Put "
                    "it in a pm.Data, and name the PI in privileged=."
                )
        return None

    @cached_property
    def learned_model(self) -> str | None:
        """Why a row cannot be left out of one of the models."""
        for role, model in self._models.items():
            for name, arrays in self._priors(model).items():
                # A row's own latent value may have a prior that depends on that row's inputs.
                if not _is_per_row(model, name) or any(map(self._is_outcome, arrays)):
                    return (
                        f"In the {role}, the prior of {name!r} is computed from the training "
                        f"rows ({_listed(arrays)}), {_VOID}. Fix it beforehand, or compute it from "
                        f"other rows and pass the numbers. {_HOLDOUT} A mean or a spread that is "
                        "passed as a number costs only the certificates."
                    )
            if self._mixes_outcomes(model):
                return (
                    f"In the {role}, a row's likelihood is computed from other rows' "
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
        loss = self.problem.never.loss
        if loss is None:
            return None
        model = self.problem.never.predictor
        outputs = model.read(loss.needs, model.probe(), model.training, np.random.default_rng(0))
        y = model.outcomes(model.training)

        def losses(orders: Sequence[np.ndarray]) -> np.ndarray:
            [order] = orders
            return loss({name: a[:, order] for name, a in outputs.items()}, y[order])

        if not dependence.mixes_rows(losses, model.size, 1, shuffle=False):
            return None
        return (
            f"The loss {loss.name} of a row depends on the other rows, so no certificate holds. "
            "Replace what it computes from them, such as a spread, by a number chosen beforehand."
        )

    @cached_property
    def uncertified(self) -> str | None:
        """Why no certificate holds. Past the first three causes, the gain is hardly affected."""
        reason = self.unscorable or self.learned_model or self.learned_map or self.mixing_loss
        for role, model in self._models.items():
            reason = reason or self._learned_prior(role, model) or self._learned_inputs(role, model)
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

    def _learned_prior(self, role: str, model: ModelPredictor) -> str | None:
        for name, arrays in self._priors(model).items():
            if not name.endswith(UNOBSERVED):
                return (
                    f"In the {role}, the prior of {name!r} reads the training rows "
                    f"({_listed(arrays)}), so no certificate holds. Give it a fixed prior."
                )
        for name, numbers in dependence.prior_numbers(model).items():
            if fingerprints.holds_a_statistic(numbers, self._outcomes, self._everything):
                return (
                    f"In the {role}, the prior of {name!r} is scaled from these rows, as "
                    "Bambi's default priors are, so no certificate holds. Fix its numbers "
                    "beforehand."
                )
        return None

    def _learned_inputs(self, role: str, model: ModelPredictor) -> str | None:
        terms = [self.problem.target]
        arrays = likelihood_arrays(model, terms)
        for array in arrays:
            what = f"{_listed([array])} in the {role}"
            if fingerprints.is_pairwise(array.values):
                return (
                    f"The features come from the training rows: {what} has an entry for each pair "
                    "of them. So no certificate holds. Use features that were fixed beforehand."
                )
            if any(map(fingerprints.is_standardised, self._columns([array]).T)):
                return fingerprints.standardised_on_these_rows(what)
        if dependence.reads_other_rows(model, terms, model.probe(), [arrays], shuffle=False):
            return (
                f"In the {role}, a row's prediction depends on the other rows, as it does "
                "when a column is centred inside the model, so no certificate holds. Use numbers "
                "chosen beforehand."
            )
        return None

    def _mixes_outcomes(self, model: ModelPredictor) -> bool:
        """Whether a row's terms hold a fit to other rows' outcomes or PI."""
        terms = model.schema.terms
        if not terms:
            return False
        arrays = likelihood_arrays(model)
        outcomes = list(filter(self._is_outcome, arrays))
        privileged = [a for a in arrays if a not in outcomes and not self._is_ordinary(a)]
        groups = [outcomes, privileged]
        if model.target.outcome is None:
            # Nothing in a Risk or a Potential says for sure which vector is the outcome.
            groups += [[a] for a in arrays if a.values.ndim == 1 and a not in privileged]
        # A Gaussian process mixes its rows' inputs too, but only through its latent values.
        values = {
            name: 0 * value if _is_per_row(model, name) and value.min() < 0 else value
            for name, value in take(model.probe(), slice(1)).items()
        }
        return dependence.reads_other_rows(model, terms, values, groups, shuffle=True)

    def _priors(self, model: ModelPredictor) -> dict[str, list[RowArray]]:
        return self._of_these_rows(dependence.prior_arrays(model))

    @cached_property
    def _mapped(self) -> dict[str, list[RowArray]]:
        """The Deterministics that the map reads, with the training rows that each reads."""
        model = self.problem.always.predictor
        names = self._draw_map.deterministics if self._draw_map else ()
        read = {n: dependence.output_arrays(model, [model.compiled.model[n]]) for n in names}
        return self._of_these_rows(read)

    def _copied_by_row(self, source: str) -> bool:
        """Whether the map only copies it, into variables that have an entry for each row."""
        function = self._draw_map and self._draw_map.function
        return isinstance(function, CopyMap) and all(
            _is_per_row(self.problem.never.predictor, name)
            for name, origin in function.sources.items()
            if origin == source
        )

    def _of_these_rows(self, read: dict[str, list[RowArray]]) -> dict[str, list[RowArray]]:
        """Without the baked arrays that only happen to be as long as the rows."""
        kept = {name: list(filter(self._is_of_these_rows, arrays)) for name, arrays in read.items()}
        return {name: arrays for name, arrays in kept.items() if arrays}

    def _is_of_these_rows(self, array: RowArray) -> bool | np.bool:
        # Only data have names or gaps.
        if array.name or not np.isfinite(array.values).all():
            return True
        return among(self._columns([array]), self._everything).any()

    def _is_outcome(self, array: RowArray) -> bool | np.bool:
        return among(self._columns([array]), self._outcomes).any()

    def _is_ordinary(self, array: RowArray) -> bool | np.bool:
        if array.name:
            return array.name not in self.problem.hidden
        baseline = likelihood_arrays(self.problem.never.predictor)
        if any(np.array_equal(array.values, other.values) for other in baseline):
            return True
        return among(self._columns([array]), self._columns(baseline)).all()

    @property
    def _draw_map(self) -> DrawMap | None:
        return self.problem.deployment.draw_map if self.problem.deployment else None

    @property
    def _models(self) -> dict[str, ModelPredictor]:
        return {
            "baseline": self.problem.never.predictor,
            "oracle": self.problem.always.predictor,
        }

    @cached_property
    def _outcomes(self) -> np.ndarray:
        """The outcomes. In a Risk or a Potential, any vector may be one if it is no predictor."""
        never = self.problem.never.predictor
        if never.target.outcome is None:
            predictors = {a.root for a in _predictors(never)}
            read = likelihood_arrays(never, [never.target.name])
            return self._columns(
                [a for a in read if a.values.ndim == 1 and a.root not in predictors]
            )
        known = [a for name, a in never.row_data.items() if name == never.target.outcome]
        return as_columns(known, never.size)

    @cached_property
    def _everything(self) -> np.ndarray:
        """Every column that either likelihood reads."""
        return self._columns(
            [a for model in self._models.values() for a in likelihood_arrays(model)]
        )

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


def leaked_group_pi(problem: Problem, units: Units) -> str | None:
    """Why the deployed model would know the PI of a group that is left out, if it would."""
    projected = isinstance(problem.deployment, ProjectionDeployment)  # From the other groups.
    if problem.deployment is None or projected or not units.grouped:
        return None
    never = problem.never.predictor
    always = problem.always.predictor
    names = [problem.target]
    if problem.deployment.draw_map:
        redrawn = {name for index in left_out_whole(problem, units) for name in index.effects}
        kept = [name for name in variable_shapes(never.compiled) if name not in redrawn]
        names = _read_by(problem.deployment.draw_map, kept)
    ordinary = [array for _, array in arrays_behind(never, list(never.compiled.terms))]
    for name in names:
        for container, array in arrays_behind(always, [name]):
            if _is_by_group(array, always, units) and not is_one_of(array, ordinary):
                source = repr(container) if container else "an array"
                return (
                    f"The deployed model takes {name!r} from the oracle, where it is "
                    f"computed from {source}, which has each group's PI. So it would still know "
                    "the PI of a group that is left out. Give the PI a term of its own in the "
                    "mean, beside group effects that do not depend on it."
                )
    return None


def _read_by(draw_map: DrawMap, kept: list[str]) -> list[str]:
    """The oracle's variables on which those of the baseline depend."""
    if isinstance(draw_map.function, CopyMap):
        return [draw_map.function.sources[name] for name in kept]
    probe = draw_map.always.probe()
    expected = draw_map(probe)
    free = [
        name
        for name in variable_shapes(draw_map.always.compiled)
        if not same_arrays(draw_map(probe | {name: probe[name][::-1]}), expected, kept)
    ]
    return [*free, *draw_map.deterministics]


def other_rows_in_groups(problem: Problem) -> str | None:
    """Why no group can be left out of a model, if it also observes rows with no target."""
    for side in problem.sides:
        for name in side.terms.with_other_rows:
            return (
                f"{name!r} has entries of other rows, and nothing says which groups they are in, "
                "so they cannot be left out with their groups."
            )
    return None


def observed_by_group(problem: Problem, units: Units) -> str | None:
    """Why no group can be left out of a model, if it observes something of each."""
    if not units.grouped:
        return None
    others = other_rows_in_groups(problem)
    if others:
        return f"{others} So no certificate holds."
    for side in problem.sides:
        for name, array in side.compiled.observed.items():
            if name not in side.terms.rows and _is_by_group(array, side.predictor, units):
                return (
                    f"{name!r} seems to hold data of each group, which cannot be left out with "
                    "the group's rows, so no certificate holds. Put it in a pm.Data instead."
                )
    return None


def _is_by_group(array: np.ndarray, model: ModelPredictor, units: Units) -> bool:
    """A model may have places for more groups than the rows fill."""
    long = max(array.shape, default=0) >= units.count
    return long and model.size not in array.shape and np.ptp(array * 1.0) != 0


def left_out_whole(problem: Problem, units: Units) -> tuple[GroupIndex, ...]:
    """The baseline's indices whose groups are new when a unit is left out."""
    indices = problem.never.predictor.indices if units.grouped else []
    return tuple(index for index in indices if index.lies_within(units) and not index.obstacle)


def new_in(problem: Problem, holdout: RowSelection) -> dict[str, int]:
    """For each index that the holdout has, how many of its rows are of new groups."""
    names = {index.name: name for name, index in _named_indices(problem)}
    return {
        names[container]: int((codes[holdout.index] == NEW_GROUP).sum())
        for container, codes in (holdout.new or {}).items()
        if container in names
    }


def describe_scope(problem: Problem, units: Units, holdout: RowSelection | None) -> tuple[str, str]:
    """Sentences for the gain and the certificates together, and for the certificates alone."""
    named = {name: index for name, index in _named_indices(problem) if index.count >= FEWEST_UNITS}
    if not named:
        return "", ""
    new = [name for name, index in named.items() if units.grouped and index.lies_within(units)]
    known = [name for name in named if name not in new]
    parts = [f"new groups{_of(new)}"] if new else []
    how = "For new rows of known groups, leave groups= out."
    if known:
        parts.append(f"new rows of the known groups{_of(known)}")
        argument = f'"{known[0]}"' if known[0] else " with each row's group"
        how = f"For new groups, pass groups={argument}."
    scope = f"certificates are for {' and for '.join(parts)}. {how}"
    opening = "The gain and any"
    if holdout is not None:
        opening = "Any"
        most = max(new_in(problem, holdout).values(), default=None)
        if most is not None:
            share = {0: "None", len(holdout.index): "All"}.get(most, f"{most:,}")
            opening = f"{share} of the holdout's rows, which give the gain, are of new groups. Any"
    return f"{opening} {scope}", f"The {scope}"


def _named_indices(problem: Problem) -> list[tuple[str, GroupIndex]]:
    """Both models' indices, under the names that the user knows them by."""
    suffix = "_index" if problem.formulas else ""
    indices = problem.never.predictor.indices + problem.always.predictor.indices
    return [((index.name or "").removesuffix(suffix), index) for index in indices]


def _of(names: list[str]) -> str:
    return f" of {quoted(filter(None, names))}" if any(names) else ""
