"""Deployment by a map: the baseline predicts, with T of each of the oracle's draws."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_lupi.assessment.left_out import CrossFitted
from pymc_lupi.comparison.deployment.contraction import ContractionEstimator, Ends
from pymc_lupi.comparison.deployment.map_contraction import Projection, function_contraction
from pymc_lupi.comparison.deployment.mapping import (
    CopyMap,
    DrawMap,
    NoMapError,
    build_map,
    prior_mismatch,
)
from pymc_lupi.results.comparison import DeploymentRecord, MapKind
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import Predictive
from pymc_lupi.wrapping.rows.groups import GroupIndex
from pymc_lupi.wrapping.rows.outcome import baked_rows, data_names
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, needs_containers


@dataclass(frozen=True)
class Shipped:
    """The baseline, which predicts from draws that have already been mapped."""

    model: ModelPredictor

    @property
    def known(self) -> list[ModelPredictor]:
        """The models whose containers new rows may fill."""
        return [self.model]

    @property
    def shipped(self) -> ModelPredictor:
        """What reads new rows from the deployed draws."""
        return self.model

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that they may."""
        needed = self.model.row_inputs(names)
        if needed is None:
            raise needs_containers(feature, "baseline", self.model)
        return needed, []


@dataclass(frozen=True)
class MapDeployment(Shipped):
    """A :class:`~pymc_lupi.assessment.scoring.Deployment` into the baseline."""

    draw_map: DrawMap
    carried: tuple[str, ...]
    unseen: tuple[GroupIndex, ...] = ()
    """The indices whose groups are scored as new ones. Left as it is, a group's effect would come
    from the oracle's prior, which may know the group's PI."""
    averages = False

    @classmethod
    def build(
        cls,
        deploy: object,
        never: ModelPredictor,
        always: ModelPredictor,
        privileged: tuple[str, ...],
        carried: tuple[str, ...],
    ) -> "MapDeployment":
        """The map that ``deploy`` declares. Raises ``NoMapError`` if none can be inferred."""
        draw_map = build_map(deploy, never.compiled, always)
        if never.schema.latents:
            sources = [*always.schema.latents, *draw_map.deterministics]
            if isinstance(draw_map.function, CopyMap):
                sources = [draw_map.function.sources[name] for name in never.schema.latents]
            refuse_leaks(sources, never, always, privileged)
        return cls(never.with_data({n: always.data[n] for n in carried}), draw_map, carried)

    @property
    def learned(self) -> bool:
        """Whether T was learned from the training rows."""
        return hasattr(self.draw_map.function, "refit")

    @property
    def fixed(self) -> bool:
        """Whether T is a function of the draw alone."""
        return not (self.learned or self.carried)

    def deploy(self, always: ModelPredictor, train: Mask) -> Predictive:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        function: Any = self.draw_map.function
        if self.learned:
            function = function.refit(always.data, train)
        model = self.model.with_data({name: always.data[name] for name in self.carried})
        draw_map = replace(self.draw_map, function=function, always=always)
        return MappedPredictor(model, draw_map, self.unseen)

    def out_of_sample(
        self, always: ModelPredictor, units: Units, rng: np.random.Generator
    ) -> Predictive:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        if self.learned:
            return CrossFitted.of(partial(self.deploy, always), units, rng)
        return self.deploy(always, np.ones(always.size, dtype=bool))

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The draws that are shipped, which are of the baseline's variables."""
        return self.draw_map(values)

    baseline_draws = deployed_draws

    def contraction(self, estimator: ContractionEstimator) -> tuple[DeploymentRecord, Ends | None]:
        """What kind of map T is, and its κ_T if that can be estimated.

        A learned T is taken as it stands after learning from every row.
        """
        draw_map = self.draw_map
        projection = None if self.learned else Projection.of(draw_map, estimator)
        mismatch = () if self.learned else prior_mismatch(draw_map, estimator.rng)
        if projection is None:
            record = DeploymentRecord("function", (), mismatch, self.learned)
            return record, function_contraction(draw_map, estimator)
        kind: MapKind = "projection" if projection.dropped else "identity"
        record = DeploymentRecord(kind, projection.dropped, mismatch)
        return record, projection.contraction(estimator, self.model.size)


@dataclass(frozen=True)
class MappedPredictor:
    """The baseline at T of each draw."""

    predictor: ModelPredictor
    draw_map: Callable[[Arrays], Arrays]
    unseen: tuple[GroupIndex, ...]

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`~pymc_lupi.wrapping.predictive.Predictive`."""
        values = self.draw_map(values)
        if selection.new is None:
            for index in self.unseen:
                values = index.redrawn(values, {}, rng)
        return self.predictor.read(names, values, selection, rng)


def refuse_leaks(
    names: Sequence[str], never: ModelPredictor, always: ModelPredictor, privileged: Collection[str]
) -> None:
    """Raise if the prior, or the formula, of one of those variables of the oracle reads rows of PI.

    Weights can take a row out of a likelihood, but not out of these. An array that is baked into
    the oracle alone counts as PI.
    """
    if not names:
        return
    baseline = never.compiled.model
    everything = ancestors([*baseline.basic_RVs, *baseline.potentials])
    ordinary = [*baked_rows(everything, always.size), *never.row_data.values()]
    model = always.compiled.model
    for name in names:
        inputs = list(ancestors([model[name]], blockers=model.observed_RVs))
        containers = set(data_names(model, inputs)).intersection(privileged, always.row_data)
        varying = [array for array in baked_rows(inputs, always.size) if (array != array[0]).any()]
        if containers or not all(is_one_of(array, ordinary) for array in varying):
            raise NoMapError(
                f"Nothing can be deployed: {name!r} has an entry for each row that is built from "
                "that row's PI, so the deployed model would still read it. Put the PI in the "
                "likelihood, for example as an observed variable that depends on it."
            )


def is_one_of(array: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    """Whether one of the others has the same values, whatever axes broadcasting has added."""
    return any(np.array_equal(array.squeeze(), other.squeeze()) for other in others)
