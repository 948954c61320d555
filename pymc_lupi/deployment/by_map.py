"""Deployment by a map of the always-PI draws into the never-PI model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.adapter.rows.groups import GroupIndex
from pymc_lupi.adapter.rows.predictor import ModelPredictor, needs_containers
from pymc_lupi.deployment.base import CrossFitted
from pymc_lupi.deployment.black_box import approximate_contraction
from pymc_lupi.deployment.fibres import contraction_in
from pymc_lupi.deployment.leaks import refuse_leaks
from pymc_lupi.deployment.mapping import CopyMap, DrawMap, build_map
from pymc_lupi.deployment.projection import find_projection, prior_mismatch
from pymc_lupi.deployment.rescaling import Rescaling
from pymc_lupi.inference.contraction import Ends
from pymc_lupi.inference.draws import Draws, affordable, blocks, count_draws, take
from pymc_lupi.inference.predictive import TERM, Predictive
from pymc_lupi.inference.units import Units
from pymc_lupi.records.comparison import DeploymentRecord, MapKind
from pymc_lupi.records.rows import Arrays, Mask, RowSelection
from pymc_lupi.sampler.run import Run

_TRIAL_DRAWS = 400
_SOLVING_ROWS = 2500
"""Finding a rescaling's factor costs about as much as the likelihood of this many rows."""


@dataclass(frozen=True)
class MappedPredictor:
    """The never-PI model at T of each draw."""

    predictor: ModelPredictor
    draw_map: DrawMap
    unseen: tuple[GroupIndex, ...] = ()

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
        values = self.draw_map(values)
        for index in self.unseen if selection.new is None else ():
            values = index.redrawn(values, {}, rng)
        return self.predictor.read(names, values, selection, rng)


@dataclass(frozen=True)
class Shipped:
    """The never-PI model, which predicts from draws that have already been mapped."""

    model: ModelPredictor

    @property
    def known(self) -> list[ModelPredictor]:
        """The models whose containers new rows may fill."""
        return [self.model]

    @property
    def shipped(self) -> Predictive:
        """What reads new rows from the deployed draws."""
        return self.model

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, from the deployed draws."""
        return self.model.read(names, values, selection, np.random.default_rng(seed))

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that they may."""
        needed = self.model.row_inputs(names)
        if needed is None:
            raise needs_containers(feature, "never-PI", self.model)
        return needed, []


@dataclass(frozen=True)
class MapDeployment(Shipped):
    """A :class:`~pymc_lupi.deployment.base.Deployment` into the never-PI model."""

    draw_map: DrawMap
    carried: tuple[str, ...]
    unseen: tuple[GroupIndex, ...] = ()
    """The indices whose groups are scored as new ones. Left as it is, a group's effect would come
    from the always-PI prior, which may know the group's PI."""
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
        if by_row := never.schema.latents:
            sources = [*always.schema.latents, *draw_map.deterministics]
            if isinstance(draw_map.function, CopyMap):
                sources = [draw_map.function.sources[name] for name in by_row]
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
        """See :class:`~pymc_lupi.deployment.base.Deployment`."""
        function: Any = self.draw_map.function
        function = function.refit(always.data, train) if self.learned else function
        model = self.model.with_data({name: always.data[name] for name in self.carried})
        draw_map = replace(self.draw_map, function=function, always=always)
        return MappedPredictor(model, draw_map, self.unseen)

    def out_of_sample(
        self, always: ModelPredictor, units: Units, rng: np.random.Generator
    ) -> Predictive:
        """See :class:`~pymc_lupi.deployment.base.Deployment`."""
        if self.learned:
            return CrossFitted.of(partial(self.deploy, always), units, rng)
        return self.deploy(always, np.ones(always.size, dtype=bool))

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The draws that are shipped."""
        return self.draw_map(values)

    def baseline_draws(self, values: Arrays) -> Arrays | None:
        """The never-PI variables that stand for the deployed predictor at each draw."""
        return self.draw_map(values)

    def log_likelihood(
        self, values: Arrays, units: Units, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """−λ·r∘T at an affordable number of the first draws, and the error that they share."""
        if not self.learned:
            return self.model.log_likelihood(self.draw_map(values)), 0.0
        first = take(values, slice(affordable(1e6, self.model.size, 200, 4000)))
        predictor = self.out_of_sample(self.draw_map.always, units, rng)
        sums = [
            predictor.read([TERM], take(first, block), self.model.training, rng)[TERM].sum(axis=1)
            for block in blocks(count_draws(first), self.model.size)
        ]
        return np.concatenate(sums), 0.0

    def contraction(
        self, run: Run, draws: Draws, rng: np.random.Generator
    ) -> tuple[DeploymentRecord, Ends | None]:
        """What kind of map T is, and its κ_T if that can be estimated.

        A learned T is taken as it stands after learning from every row.
        """
        projection = None if self.learned else find_projection(self.draw_map, draws, rng)
        dropped = tuple(projection.dropped) if projection else ()
        kind: MapKind = "function" if not projection else "projection" if dropped else "identity"
        mismatch = () if self.learned else prior_mismatch(self.draw_map, rng)
        record, rows = DeploymentRecord(kind, dropped, mismatch, self.learned), self.model.size
        if projection:
            return record, projection.contraction(run, draws, rows, rng) if dropped else None
        if chart := Rescaling.of(self.draw_map, draws.positions[:_TRIAL_DRAWS]):
            always = self.draw_map.always.compiled
            return record, contraction_in(chart, always, run, draws, rows + _SOLVING_ROWS, rng)
        return record, approximate_contraction(self.draw_map, run, draws, rng)
