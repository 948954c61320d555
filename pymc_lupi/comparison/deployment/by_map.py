"""Deployment by a map of the always-PI draws into the never-PI model.

Two estimates fail in different ways. The function's tangent is right when the sets that it merges
are flat, and Gaussian fits are right when the draws and their images are near normal.
"""

import math
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_lupi.assessment.left_out import CrossFitted
from pymc_lupi.comparison.deployment.conditional_prior import MOST_COLUMNS, contraction_in
from pymc_lupi.comparison.deployment.contraction import (
    Ends,
    Shear,
    lost_divergence,
    null_space,
    spread_of,
)
from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap, NoMapError, build_map
from pymc_lupi.comparison.deployment.projection import Rescaling, find_projection, prior_mismatch
from pymc_lupi.results.comparison import DeploymentRecord, MapKind
from pymc_lupi.results.record import Arrays, Estimate, Mask, RowSelection
from pymc_lupi.smc.draws import Draws, affordable, blocks, count_draws, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import TERM, Predictive
from pymc_lupi.wrapping.rows.groups import GroupIndex
from pymc_lupi.wrapping.rows.outcome import baked_rows, data_names
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, needs_containers


def refuse_leaks(
    names: Sequence[str], never: ModelPredictor, always: ModelPredictor, privileged: Collection[str]
) -> None:
    """Raise if the prior, or the formula, of one of those always-PI variables reads rows of PI.

    Weights can take a row out of a likelihood, but not out of these. An array that is baked into
    the always-PI model alone counts as PI.
    """
    if not names:
        return
    baseline, model, rows = never.compiled.model, always.compiled.model, always.size
    everything = ancestors([*baseline.basic_RVs, *baseline.potentials])
    ordinary = [*baked_rows(everything, rows), *never.row_data.values()]

    def is_pi(array: np.ndarray) -> bool:
        varies = not np.all(array == array[:1])
        return varies and not any(np.array_equal(array.squeeze(), a.squeeze()) for a in ordinary)

    def reads_pi(name: str) -> bool:
        inputs = list(ancestors([model[name]], blockers=model.observed_RVs))
        containers = set(data_names(model, inputs)) & set(privileged) & set(always.row_data)
        return bool(containers) or any(map(is_pi, baked_rows(inputs, rows)))

    if leaking := next(filter(reads_pi, names), None):
        raise NoMapError(
            f"Nothing can be deployed: {leaking!r} has an entry for each row that is built from "
            "that row's PI, so the deployed model would still read it. Put the PI in the "
            "likelihood, for example as an observed variable that depends on it."
        )


type Image = Callable[[np.ndarray], np.ndarray]

_DRAWS = 8000
_STEP = 1e-4
_POINTS = 16
# The two estimates may differ by this many nats, or by this share.
_AGREE, _AGREE_SHARE = 1.0, 0.2


def approximate_contraction(
    draw_map: DrawMap, run: Run, draws: Draws, rng: np.random.Generator
) -> Ends | None:
    """κ_T, or None if the estimates cannot be made or disagree."""
    always, never = draw_map.always.compiled, draw_map.never
    discrete = any(variable.discrete for variable in (*always.variables, *never.variables))
    if discrete or not (0 < always.dim <= MOST_COLUMNS and 0 < never.dim <= MOST_COLUMNS):
        return None

    def image(positions: np.ndarray) -> np.ndarray:
        return never.to_positions(draw_map(always.to_values(positions)))

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            found = None if draw_map.mixes_draws() else _estimate(image, draw_map, run, draws, rng)
    except Exception:  # The function has only promised to work on the posterior's draws.
        return None
    return found and replace(found, approximate=True)


def _estimate(
    image: Image, draw_map: DrawMap, run: Run, draws: Draws, rng: np.random.Generator
) -> Ends | None:
    always = draw_map.always.compiled
    posterior, prior = draws.positions[:_DRAWS], always.target.draw(_DRAWS, rng)
    prior = prior[np.isfinite(prior).all(axis=1)]
    noisy = not np.array_equal(image(posterior[:_POINTS]), image(posterior[:_POINTS]))
    tangent = None if noisy else _tangent(image, posterior, prior[:_POINTS])
    if tangent:
        shear, flat = tangent
        ends = contraction_in(shear, always, run, draws, draw_map.always.size, rng)
        if flat or ends is None:
            return ends
        other = ends.middle
    after = image(posterior), image(prior)
    possible = np.isfinite(after[1]).all(axis=1)
    if not (always.target.draws_exactly and possible.mean() > 0.99 and (tangent or noisy)):
        return None
    samples = (posterior, prior[possible]), (after[0], after[1][possible])
    if noisy:
        other = lost_divergence(*samples, straighten=False)
    fitted = lost_divergence(*samples, straighten=True)
    # The jackknife takes the draws for independent, but they were resampled from fewer.
    error = fitted.mcse * math.sqrt(1 + len(posterior) / draws.ess)
    doubt = math.hypot(error, other.mcse, fitted.value - other.value)
    if not doubt <= max(_AGREE, _AGREE_SHARE * fitted.value):
        return None
    value = Estimate(fitted.value, doubt)
    return Ends(value, value)


def _tangent(image: Image, posterior: np.ndarray, prior: np.ndarray) -> tuple[Shear, bool] | None:
    """The shear that the function resembles here, and whether it merges just what that does."""
    scale, near = spread_of(posterior), posterior[:_POINTS]
    images, steps = image(near), _STEP * np.diag(scale)
    unit = spread_of(images)

    def jacobian(point: np.ndarray) -> np.ndarray:
        ahead, behind = np.split(image(np.vstack([point + steps, point - steps])), 2)
        return ((ahead - behind) / (2 * _STEP * unit)).T

    central = jacobian(posterior.mean(axis=0))
    if not np.isfinite(central).all() or (null := null_space(central)) is None:
        return None
    shear = Shear.along(null, scale, np.ones(len(scale)))
    points = shear.points(near)
    points[:, shear.dropped] = prior[:, shear.dropped]
    if not (np.abs(image(shear.positions(points)[0]) - images) < 1e-3 * unit).all():
        return shear, False
    # A function that folds space, such as a square, turns it over somewhere.
    back = np.linalg.pinv(central[:, ~shear.dropped])
    here, far = (
        np.array([np.linalg.slogdet(back @ jacobian(x)[:, ~shear.dropped])[0] for x in where])
        for where in (near, prior)
    )
    return shear, bool((here > 0).all() and not (far < 0).any())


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
        """See :class:`~pymc_lupi.wrapping.rows.predictor.Predictive`."""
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
    """A :class:`~pymc_lupi.assessment.scoring.Deployment` into the never-PI model."""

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
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        function: Any = self.draw_map.function
        function = function.refit(always.data, train) if self.learned else function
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
