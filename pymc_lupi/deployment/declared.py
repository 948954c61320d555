"""The deployed model: what predicts the target from always-PI draws, without the PI."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_lupi.adapter.rows.outcome import TERM, term_inputs
from pymc_lupi.adapter.rows.predictor import (
    ModelPredictor,
    Predictive,
    RowSelection,
    needs_containers,
)
from pymc_lupi.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.deployment.leaks import built_from_pi
from pymc_lupi.deployment.mapping import CopyMap, DrawMap, NoMapError, build_map
from pymc_lupi.deployment.marginalization import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.units import Units
from pymc_lupi.records.rows import Arrays


@dataclass(frozen=True)
class MappedPredictor:
    """The never-PI model at T of each draw."""

    predictor: ModelPredictor
    draw_map: DrawMap

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`~pymc_lupi.adapter.rows.predictor.Predictive`."""
        return self.predictor.read(names, self.draw_map(values), selection, rng)


@dataclass(frozen=True)
class CrossFitted:
    """Reads each fold of the training rows with the predictor that was learned without it."""

    folds: list[tuple[np.ndarray, Predictive]]

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`~pymc_lupi.adapter.rows.predictor.Predictive`."""
        found: Arrays = {}
        for held_out, predictor in self.folds:
            if (inside := held_out[selection.index]).any():
                rows = RowSelection(selection.index[inside])
                for name, part in predictor.read(names, values, rows, rng, precise=precise).items():
                    if name not in found:
                        found[name] = np.empty((len(part), len(inside), *part.shape[2:]))
                    found[name][:, inside] = part
        return found


@dataclass(frozen=True)
class Shipped:
    """The never-PI model, which predicts from draws that have already been mapped."""

    model: ModelPredictor

    @property
    def known(self) -> list[ModelPredictor]:
        """The models whose containers new rows may fill."""
        return [self.model]

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, from the deployed draws."""
        return self.model.read(names, values, selection, np.random.default_rng(seed))

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that they may."""
        needed = self.model.row_inputs(names)
        if needed is None:
            raise needs_containers(feature, "never-PI")
        return needed, []


@dataclass(frozen=True)
class MapDeployment(Shipped):
    """Deployment by a map of the draws into the never-PI model."""

    draw_map: DrawMap
    carried: tuple[str, ...]

    @property
    def learned(self) -> bool:
        """Whether T was learned from the training rows."""
        return hasattr(self.draw_map.function, "refit")

    def with_data(self, changes: Arrays) -> "MapDeployment":
        """The deployment of the always-PI model with other values in its containers."""
        always = self.draw_map.always.with_data(changes)
        model = self.model.with_data({name: always.data[name] for name in self.carried})
        return replace(self, model=model, draw_map=replace(self.draw_map, always=always))

    def trained_on(self, train: np.ndarray) -> MappedPredictor:
        """The predictor, with whatever it learns taken from the masked rows."""
        draw_map = self.draw_map
        if self.learned:
            function: Any = draw_map.function
            draw_map = replace(draw_map, function=function.refit(draw_map.always.data, train))
        return MappedPredictor(self.model, draw_map)

    def out_of_sample(self, units: Units, rng: np.random.Generator) -> Predictive:
        """A predictor for the training rows that has learned nothing from the row that it reads."""
        if self.learned:
            return _cross_fitted(self.trained_on, units, rng)
        return MappedPredictor(self.model, self.draw_map)

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The draws that are shipped."""
        return self.draw_map(values)


@dataclass(frozen=True)
class KernelDeployment:
    """Deployment of the always-PI model itself, averaged over a kernel for its PI."""

    model: ModelPredictor
    known: list[ModelPredictor]
    marginalization: Marginalization
    ordinary: Arrays
    hidden: frozenset[str | None]
    """The names of the outcomes, which no kernel is shown."""
    privileged: tuple[str, ...]
    movable: list[str] | None
    noise: dict[int, float]
    """Shared by all its predictors; see ``KernelPredictor.noise``."""

    @property
    def learned(self) -> bool:
        """Whether the kernel was learned from the training rows."""
        return self.marginalization.fit is not None

    def with_data(self, changes: Arrays) -> "KernelDeployment":
        """The deployment of the always-PI model with other values in its containers."""
        return replace(self, model=self.model.with_data(changes))

    def trained_on(self, train: np.ndarray) -> KernelPredictor:
        """The predictor, with its kernel learned from the masked rows."""
        kernel, fit = self.marginalization.kernel, self.marginalization.fit
        if fit is not None:
            rows = self.ordinary | self.model.data
            kernel = fit({name: rows[name] for name in rows if name not in self.hidden}, train)
        if not callable(kernel):
            raise LupiError("marginalize(fit=...) must return a function kernel(rows, rng).")
        return KernelPredictor(
            self.model,
            kernel,
            self.marginalization.draws,
            self.ordinary,
            self.privileged,
            self.movable,
            noise=self.noise,
        )

    def out_of_sample(self, units: Units, rng: np.random.Generator) -> Predictive:
        """A predictor for the training rows that has learned nothing from the row that it reads."""
        whole = self.whole
        if not self.learned:
            return whole
        if hasattr(whole.kernel, "leave_one_out") and not units.grouped:
            return replace(whole, leave_one_out=True)
        return _cross_fitted(self.trained_on, units, rng)

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The always-PI draws, without the latent variables that stand for rows of PI."""
        model = self.model.compiled.model
        read = set(term_inputs(model, self.model.target.name))
        return {
            name: array
            for name, array in values.items()
            if not name.endswith("_unobserved")
            and (model[name] in read or array.shape[1:2] != (self.model.size,))
        }

    @cached_property
    def whole(self) -> KernelPredictor:
        """The predictor, with its kernel learned from all the rows."""
        return self.trained_on(np.ones(self.model.size, dtype=bool))

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, from the deployed draws."""
        return self.whole.forecast(names, values, selection, seed)

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that the kernel may want too."""
        needed = self.model.row_inputs(names)
        if needed is None or self.movable is None:
            raise needs_containers(feature, "always-PI")
        rows = [name for name, a in self.ordinary.items() if a.shape[:1] == (self.model.size,)]
        return [name for name in needed if name not in self.privileged], rows


type Deployment = MapDeployment | KernelDeployment


def _cross_fitted(
    train: Callable[[np.ndarray], Predictive], units: Units, rng: np.random.Generator
) -> CrossFitted:
    return CrossFitted([(held_out, train(~held_out)) for held_out in units.folds(rng)])


def _row_sources(draw_map: DrawMap, never: ModelPredictor) -> list[str]:
    """The always-PI variables from which a never-PI variable with one entry per row may come."""
    rows, function = never.target.rows, draw_map.function
    by_row = [variable.name for variable in never.compiled.variables if rows in variable.shape]
    if isinstance(function, CopyMap):
        return [function.sources[name] for name in by_row]
    latents = [v.name for v in draw_map.always.compiled.variables if rows in v.shape]
    return [*latents, *draw_map.deterministics] if by_row else []


def _refuse_leaks(
    names: list[str], never: ModelPredictor, always: ModelPredictor, privileged: tuple[str, ...]
) -> None:
    if names and (leaking := built_from_pi(names, never, always, privileged)):
        raise NoMapError(
            f"Nothing can be deployed: {leaking[0]!r} has an entry for each row that is built from "
            "that row's PI, so the deployed model would still read it. Put the PI in the "
            "likelihood, for example as an observed variable that depends on it."
        )


def build_deployment(
    deploy: object,
    never: ModelPredictor,
    always: ModelPredictor,
    privileged: tuple[str, ...],
    carried: tuple[str, ...],
) -> Deployment:
    """The deployment that ``deploy`` declares. Raises ``NoMapError`` if none can be inferred."""
    if not isinstance(deploy, Marginalization):
        draw_map = build_map(deploy, never.compiled, always)
        _refuse_leaks(_row_sources(draw_map, never), never, always, privileged)
        return MapDeployment(never, draw_map, carried).with_data({})
    read = tuple(name for name in always.reads([TERM]) if name in privileged)
    if not read:
        raise LupiError(
            "lupi.marginalize replaces the PI that the target reads, but the always-PI model's "
            'target reads none from a container. Wrap it: x_star = pm.Data("x_star", x_star).'
        )
    model = always.compiled.model
    latents = [v.name for v in always.compiled.variables if always.target.rows in v.shape]
    used = set(term_inputs(model, always.target.name))
    _refuse_leaks([name for name in latents if model[name] in used], never, always, privileged)
    hidden = {never.target.outcome, never.target.alias, always.target.outcome, always.target.alias}
    if always.target.losses is not None and always.target.parameters:
        # A Risk's outcomes are among the containers that no prediction reads.
        predictive = {n for r in (never, always) for n in r.reads(list(r.target.parameters))}
        hidden |= set(always.reads([TERM])) - predictive - set(privileged)
    ordinary = {n: a for n, a in always.compiled.data.items() if n not in privileged}
    ordinary = {n: a for n, a in (never.compiled.data | ordinary).items() if n not in hidden}
    movable = always.row_inputs([TERM])
    deployment = KernelDeployment(
        always, [never, always], deploy, ordinary, frozenset(hidden), read, movable, {}
    )
    trial = replace(deployment.whole, draws=1, movable=None, noise={})
    trial.read([TERM], always.probe(), always.training, np.random.default_rng(0), precise=True)
    return deployment
