"""κ_T of a map between the two models' draws, found in one of three ways.

1. A :class:`Projection` only copies entries. Its chart is the model's own coordinates, and
   π*(v | w) is usually the dropped variables' own prior, so its estimate may enter a certificate.
2. A :class:`Rescaling` is a map that says how to undo itself, which gives its chart.
3. Any other function is a black box, for which two estimates fail in different ways. The chart of
   its tangent is right when the sets that it merges are flat. Gaussian fits to the draws and to
   their images are right when those are near normal. Unless the sets are flat, the two must agree.

``contraction`` explains what a chart is, and estimates κ_T in one.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pymc as pm
from scipy import special

from pymc_lupi.comparison.deployment.contraction import (
    MOST_COLUMNS,
    ArrayFunction,
    ContractionEstimator,
    Ends,
    Shear,
    columns_of,
    is_continuous,
    null_space,
    variable_shapes,
)
from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap, parents_of
from pymc_lupi.results.record import Arrays, Estimate
from pymc_lupi.smc.draws import affordable
from pymc_lupi.solvers.linear_kernel import spread_of
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import fresh_copy
from pymc_lupi.wrapping.rows.outcome import term_inputs

_TRIAL_DRAWS = 400
_SOLVING_ROWS = 2500
"""Finding a rescaling's factor costs about as much as the likelihood of this many rows."""

_DRAWS = 8000
_STEP = 1e-4
_POINTS = 16
# A black box's two estimates may differ by this many nats, or by this share.
_AGREE, _AGREE_SHARE = 1.0, 0.2
_BLOCKS = 8
_KNOTS = np.linspace(-2.5, 2.5, 9)


@dataclass(frozen=True)
class Projection:
    """A map that only copies entries."""

    always: CompiledModel
    masks: Arrays
    """For each free variable, which of its flattened entries are dropped."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, draw_map: DrawMap, estimator: ContractionEstimator) -> "Projection | None":
        """The map as a projection, if on prior and posterior draws it only copies entries."""
        always = estimator.always
        prior = always.to_values(always.target.draw(200, estimator.rng))
        posterior = estimator.draws.values
        values = {name: np.concatenate([prior[name], posterior[name][:1000]]) for name in prior}
        if isinstance(draw_map.function, CopyMap):
            if draw_map.deterministics:
                return None
            # It is known to copy, so one draw that numbers the entries shows where each goes.
            numbers = itertools.count()
            values = {
                name: np.fromiter(numbers, float, math.prod(shape)).reshape(1, *shape)
                for name, shape in variable_shapes(always).items()
            }
        inputs = {name: _entries(array) for name, array in values.items()}
        everything = list(itertools.chain(*inputs.values()))
        mapped = draw_map(values)
        kept = {entry for each in draw_map.never.variables for entry in _entries(mapped[each.name])}
        if len(set(everything)) < len(everything) or not kept.issubset(everything):
            return None
        masks = {
            name: np.array([each not in kept for each in inputs[name]], bool) for name in inputs
        }
        return cls(always, masks)

    @cached_property
    def dropped(self) -> tuple[str, ...]:
        """The variables that are dropped, wholly or in part."""
        return tuple(name for name, mask in self.masks.items() if mask.any())

    @cached_property
    def entangled(self) -> set[str]:
        """The dropped variables that the kept entries' prior depends on.

        For the others, their own prior terms are their part of π*(v | w).
        """
        waiting = [name for name, mask in self.masks.items() if not mask.all()]
        partly_dropped = set(waiting).intersection(self.dropped)
        found = {name for name in partly_dropped if not _is_elementwise(self.always.model[name])}
        while waiting:
            parents = parents_of(self.always, waiting.pop()).intersection(self.dropped) - found
            found |= parents
            waiting += parents
        return found

    def contraction(self, estimator: ContractionEstimator, rows: int) -> Ends | None:
        """Estimates of κ_T from below and from above, or None if it cannot be estimated."""
        if not (self.dropped and self._can_integrate()):
            return None
        chart = self._chart(self.dropped)
        free = self.masks | {name: np.zeros_like(self.masks[name]) for name in self.entangled}
        free_prior = partial(self._log_prior, free)
        if not self.entangled:
            ends = estimator.given_prior(chart, free_prior, affordable(6e6, rows, 1000, 4000))
            return ends and replace(ends, sure=True)
        other_prior = partial(self._log_prior, {name: ~mask for name, mask in free.items()})

        def prior(positions: np.ndarray) -> np.ndarray | None:
            rest = estimator.integrated_prior(self._chart(self.entangled), other_prior, positions)
            return None if rest is None else free_prior(positions) + rest

        return estimator.estimate(chart, rows, prior)

    def _can_integrate(self) -> bool:
        """Whether the dropped entries are continuous columns whose prior's density is known."""
        model = self.always.model
        gone = {model[name] for name in self.dropped}
        for name in self.always.unnormalised:
            if gone & {model[name], *term_inputs(model, name)}:
                return False
        for variable in self.always.variables:
            mask = self.masks[variable.name]
            own = model[variable.name]
            # A multivariate transform mixes the entries, so that no column is one entry's alone.
            mixed = not _is_elementwise(own) and model.rvs_to_transforms.get(own) is not None
            inseparable = mixed or math.prod(variable.position_shape) != mask.size
            if mask.any() and (variable.discrete or (inseparable and not mask.all())):
                return False
        return True

    def _chart(self, names: Collection[str]) -> Shear:
        """The chart that drops the masked entries of those variables."""
        dropped = np.zeros(self.always.dim, dtype=bool)
        for name in names:
            dropped[self.always.columns(name)] = self.masks[name].all() or self.masks[name]
        return Shear.projection(dropped)

    def _log_prior(self, masks: Arrays, positions: np.ndarray) -> np.ndarray:
        """The masked entries' own prior terms, in unconstrained space."""
        terms = self.always.log_prior_terms(positions)
        total = np.zeros(len(positions))
        for name, mask in masks.items():
            if mask.all():
                total += terms[name]
            elif mask.any():
                [by_entry] = self._entry_priors[name](self.always.to_values(positions))
                total += by_entry.reshape(len(positions), -1)[:, mask].sum(axis=1)
        return total

    @cached_property
    def _entry_priors(self) -> dict[str, Callable]:
        """The log prior of each entry, for the variables that are dropped in part."""
        functions = {}
        for name in set(self.dropped) - self.entangled:
            if self.masks[name].all():
                continue
            variable = self.always.model[name]
            logp = pm.logp(fresh_copy(variable), variable, warn_rvs=False)
            transform = self.always.model.rvs_to_transforms.get(variable)
            if transform is not None:
                free = transform.forward(variable, *variable.owner.inputs)
                logp += transform.log_jac_det(free, *variable.owner.inputs)
            functions[name] = self.always.function([logp])
        return functions


def _is_elementwise(variable: Any) -> bool:
    return getattr(variable.owner.op, "ndim_supp", None) == 0


def _entries(array: np.ndarray) -> list[bytes]:
    """Each entry's draws, in a form that can be looked up."""
    return [entry.tobytes() for entry in array.reshape(len(array), -1).T.astype(float)]


def function_contraction(draw_map: DrawMap, estimator: ContractionEstimator) -> Ends | None:
    """κ_T of a map that is no projection; None if the estimates cannot be made or disagree."""
    chart = Rescaling.of(draw_map, estimator.draws.positions[:_TRIAL_DRAWS])
    if chart:
        return estimator.estimate(chart, draw_map.always.size + _SOLVING_ROWS)
    return black_box_contraction(
        draw_map, draw_map.never, draw_map.always.size, estimator, draw_map.mixes_draws
    )


def black_box_contraction(
    mapped: Callable[[Arrays], Arrays],
    never: CompiledModel,
    rows: int,
    estimator: ContractionEstimator,
    mixes_draws: Callable[[], bool] = bool,
) -> Ends | None:
    """The same for a function of which nothing is known, so that the result is approximate."""
    if not all(is_continuous(x) and 0 < x.dim <= MOST_COLUMNS for x in (estimator.always, never)):
        return None

    def image(positions: np.ndarray) -> np.ndarray:
        return never.to_positions(mapped(estimator.always.to_values(positions)))

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            ends = None if mixes_draws() else _black_box(image, rows, estimator)
    except Exception:  # The function has only promised to work on the posterior's draws.
        return None
    return ends and replace(ends, approximate=True)


@runtime_checkable
class Rescaler(Protocol):
    """A map that can be undone, given the variables that it drops."""

    def scaled_variables(self, names: Collection[str]) -> list[str]:
        """Those of the variables that it multiplies."""

    def undo_scaling(self, deployed: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The factor t that restores them, and 1 + d log t / d log r when they grow r times."""


@dataclass(frozen=True)
class Rescaling:
    """A :class:`~pymc_lupi.comparison.deployment.contraction.Chart` for a :class:`Rescaler`."""

    always: CompiledModel
    draw_map: DrawMap
    rescaler: Rescaler
    dropped: np.ndarray
    scaled: list[str]
    stretched: int
    """How many columns the factor multiplies. Those on the log scale it only shifts."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, draw_map: DrawMap, positions: np.ndarray) -> "Rescaling | None":
        """The chart, if the map is a rescaler and does undo itself at these positions."""
        rescaler = draw_map.function
        always = draw_map.always.compiled
        kept = variable_shapes(draw_map.never)
        if not (isinstance(rescaler, Rescaler) and kept.items() <= variable_shapes(always).items()):
            return None
        if any(each.discrete and each.name not in kept for each in always.variables):
            return None
        values = always.to_values(positions)
        scaled = rescaler.scaled_variables(kept)
        stretched = 0
        for name in values.keys() & scaled:
            own = values[name].reshape(len(positions), -1)
            columns = positions[:, always.columns(name)]
            if np.array_equal(own, columns):
                stretched += own.shape[1]
            elif own.shape != columns.shape or not np.allclose(own, np.exp(columns)):
                return None
        chart = cls(always, draw_map, rescaler, ~columns_of(always, kept), scaled, stretched)
        miss = np.abs(chart.positions(chart.points(positions))[0] - positions)
        return chart if (miss < 0.01 * spread_of(positions)).all(axis=1).mean() > 0.99 else None

    def points(self, positions: np.ndarray) -> np.ndarray:
        """The deployed variables, beside the dropped ones as they were."""
        values = self.always.to_values(positions)
        return self.always.to_positions(values | self.draw_map(values))

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of ``points``, and the log of its Jacobian."""
        values = self.always.to_values(points)
        factor, elasticity = self.rescaler.undo_scaling(values)
        values |= {name: (values[name].T * factor).T for name in self.scaled}
        log_jacobian = self.stretched * np.log(factor) + np.log(elasticity)
        return self.always.to_positions(values), log_jacobian


def _black_box(image: ArrayFunction, rows: int, estimator: ContractionEstimator) -> Ends | None:
    """κ_T from the function's tangent, or from Gaussian fits if a second estimate agrees."""
    always = estimator.always
    posterior = estimator.draws.positions[:_DRAWS]
    prior = always.target.draw(_DRAWS, estimator.rng)
    prior = prior[np.isfinite(prior).all(axis=1)]
    noisy = not np.array_equal(image(posterior[:_POINTS]), image(posterior[:_POINTS]))
    # A function that adds noise has no tangent. Its second opinion is a plainer Gaussian fit.
    ends = None
    if not noisy:
        shear, flat = _tangent(image, posterior, prior[:_POINTS])
        ends = estimator.estimate(shear, rows) if shear else None
        if flat or ends is None:
            return ends
    posterior_images = image(posterior)
    prior_images = image(prior)
    possible = np.isfinite(prior_images).all(axis=1)
    if not (always.target.draws_exactly and possible.mean() > 0.99):
        return None

    def fitted(*, straighten: bool) -> Estimate:
        # Both terms come from the same draws and the same fit, so most of their errors cancel.
        before = _divergences(posterior, prior[possible], straighten)
        lost = before - _divergences(posterior_images, prior_images[possible], straighten)
        parts = lost[1:]
        jackknifed = _BLOCKS * lost[0] - (_BLOCKS - 1) * parts.mean()
        return Estimate(float(jackknifed), math.sqrt(_BLOCKS - 1) * parts.std())

    kappa = fitted(straighten=True)
    other = ends.middle if ends else fitted(straighten=False)
    # The jackknife takes the draws for independent, but they were resampled from fewer.
    error = kappa.mcse * math.sqrt(1 + len(posterior) / estimator.draws.ess)
    doubt = math.hypot(error, other.mcse, kappa.value - other.value)
    if not doubt <= max(_AGREE, _AGREE_SHARE * kappa.value):
        return None
    kappa = Estimate(kappa.value, doubt)
    return Ends(kappa, kappa)


def _tangent(
    image: ArrayFunction, posterior: np.ndarray, prior: np.ndarray
) -> tuple[Shear | None, bool]:
    """The shear that the function resembles here, and whether it merges just what that does."""
    scale = spread_of(posterior)
    steps = _STEP * np.diag(scale)
    near = posterior[:_POINTS]
    images = image(near)
    unit = spread_of(images)

    def jacobian(point: np.ndarray) -> np.ndarray:
        ahead, behind = np.split(image(np.vstack([point + steps, point - steps])), 2)
        return ((ahead - behind) / (2 * _STEP * unit)).T

    central = jacobian(posterior.mean(axis=0))
    null = null_space(central)
    if null is None:
        return None, False
    shear = Shear.along(null, scale)
    # If the merged sets are flat, even the prior's values of v leave the images as they are.
    points = np.where(shear.dropped, prior, shear.points(near))
    if not (np.abs(image(shear.positions(points)[0]) - images) < 1e-3 * unit).all():
        return shear, False
    # A function that folds space, such as a square, turns it over somewhere.
    back = np.linalg.pinv(central[:, ~shear.dropped])

    def orientation(point: np.ndarray) -> float:
        return np.linalg.slogdet(back @ jacobian(point)[:, ~shear.dropped]).sign

    upright = all(orientation(point) > 0 for point in near)
    return shear, upright and not any(orientation(point) < 0 for point in prior)


def _divergences(posterior: np.ndarray, prior: np.ndarray, straighten: bool) -> np.ndarray:
    """The KL divergence from all the draws, and then from all but each block in turn."""
    found = []
    for block in range(-1, _BLOCKS):
        kept = (draws[np.arange(len(draws)) % _BLOCKS != block] for draws in (posterior, prior))
        found.append(_gaussian_kl(*kept, straighten=straighten))
    return np.array(found)


def _gaussian_kl(posterior: np.ndarray, prior: np.ndarray, *, straighten: bool) -> float:
    """KL(posterior ‖ prior) between Gaussian fits to their draws.

    To ``straighten`` is to make each column normal under the prior first, which changes no KL.
    """
    varies = np.ptp(prior, axis=0) > 0
    if not varies.any():
        return 0.0
    posterior = posterior[:, varies]
    prior = prior[:, varies]
    if straighten:
        knots = np.quantile(prior, special.ndtr(_KNOTS), axis=0)
        posterior = _normal_scores(posterior, knots)
        prior = _normal_scores(prior, knots)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(prior.T)))
    # A map may repeat a column, which adds no dimension.
    real = variances > 1e-10 * variances.max()
    standard = (posterior - prior.mean(axis=0)) / prior.std(axis=0, ddof=1)
    white = standard @ axes[:, real] / np.sqrt(variances[real])
    cov = np.atleast_2d(np.cov(white.T))
    spread = np.trace(cov) - len(cov) - np.linalg.slogdet(cov).logabsdet
    return (spread + (white.mean(axis=0) ** 2).sum()) / 2


def _normal_scores(draws: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Send each column's knots to the normal quantiles, linearly between them and beyond."""
    scores = np.empty_like(draws)
    for column, own in enumerate(knots.T):
        at = np.searchsorted(own[1:-1], draws[:, column])
        slopes = np.diff(_KNOTS) / np.diff(own)
        scores[:, column] = _KNOTS[at] + slopes[at] * (draws[:, column] - own[at])
    return scores
