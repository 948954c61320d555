"""What a map keeps of the always-PI variables, and whether the two priors agree through it."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pymc as pm
from scipy import stats

from pymc_lupi.comparison.deployment.conditional_prior import (
    contraction_in,
    estimate_ends,
    integrated_prior,
)
from pymc_lupi.comparison.deployment.contraction import Ends, Shear, spread_of
from pymc_lupi.comparison.deployment.mapping import CopyMap, DrawMap
from pymc_lupi.execution.memory import fitting
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import Draws, affordable, count_draws
from pymc_lupi.smc.job import Run
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import fresh_copy
from pymc_lupi.wrapping.rows.outcome import term_inputs

_FALSE_ALARM = 1e-5


@dataclass(frozen=True)
class Projection:
    """A map that only copies entries. ``dropped`` masks each variable's flattened entries."""

    always: CompiledModel
    dropped: dict[str, np.ndarray]

    @cached_property
    def entangled(self) -> set[str]:
        """The dropped variables that the kept entries' prior depends on.

        For the others, their own prior terms are their part of π*(v | w).
        """
        model = self.always.model
        whole = {name for name, entries in self.dropped.items() if entries.all()}
        found = {n for n in set(self.dropped) - whole if not _is_elementwise(model[n])}
        waiting = [each.name for each in self.always.variables if each.name not in whole]
        while waiting:
            parents = _parents(self.always, waiting.pop()) & set(self.dropped) - found
            found |= parents
            waiting += parents
        return found

    def columns(self, names: Collection[str]) -> np.ndarray | None:
        """The dropped columns of those variables; None if they cannot be integrated over."""
        model, mask = self.always.model, np.zeros(self.always.dim, dtype=bool)
        gone = {model[name] for name in names}
        for name in self.always.unnormalised:
            if gone & {model[name], *term_inputs(model, name)}:
                return None
        for variable in self.always.variables:
            if variable.name not in names:
                continue
            entries, own = self.dropped[variable.name], model[variable.name]
            # A multivariate transform mixes the entries, so that no column is one entry's alone.
            mixed = not _is_elementwise(own) and model.rvs_to_transforms.get(own) is not None
            block = mask[variable.columns]
            if variable.discrete or (not entries.all() and (mixed or block.size != entries.size)):
                return None
            block[:] = entries.all() or entries
        return mask

    def contraction(
        self, run: Run, draws: Draws, rows: int, rng: np.random.Generator
    ) -> Ends | None:
        """Estimates of κ_T from below and from above, or None if it cannot be estimated."""
        dropped, entangled = self.columns(self.dropped), self.columns(self.entangled)
        if dropped is None or entangled is None:
            return None
        free = {name: mask for name, mask in self.dropped.items() if name not in self.entangled}
        everything = {each.name: np.ones(1, dtype=bool) for each in self.always.variables}
        others = everything | {name: ~mask for name, mask in free.items()}

        def prior(positions: np.ndarray) -> np.ndarray | None:
            own = self._log_prior(free, positions)
            if not self.entangled:
                return np.stack([own, own])
            chart, log_prior = Shear.projection(entangled), partial(self._log_prior, others)
            rest = integrated_prior(chart, self.always, log_prior, positions, rng)
            return None if rest is None else own + rest

        chart = Shear.projection(dropped)
        if self.entangled:
            return contraction_in(chart, self.always, run, draws, rows, rng, prior)
        count = affordable(6e6, rows, 1000, 4000)
        ends = estimate_ends(chart, self.always, prior, run, draws, count, rng)
        return ends and replace(ends, sure=True)

    def _log_prior(self, masks: dict[str, np.ndarray], positions: np.ndarray) -> np.ndarray:
        """The masked entries' own prior terms, in unconstrained space."""
        terms, total = self.always.log_prior_terms(positions), np.zeros(len(positions))
        for name, entries in masks.items():
            if entries.all():
                total += terms[name]
            elif entries.any():
                by_entry = self._entry_priors[name](self.always.to_values(positions))[0]
                total += by_entry.reshape(len(positions), -1)[:, entries].sum(axis=1)
        return total

    @cached_property
    def _entry_priors(self) -> dict[str, Callable]:
        model, functions = self.always.model, {}
        for name in set(self.dropped) - self.entangled:
            if self.dropped[name].all():
                continue
            variable = model[name]
            logp = pm.logp(fresh_copy(variable), variable, warn_rvs=False)
            if (transform := model.rvs_to_transforms.get(variable)) is not None:
                free = transform.forward(variable, *variable.owner.inputs)
                logp = logp + transform.log_jac_det(free, *variable.owner.inputs)
            functions[name] = self.always.function([logp])
        return functions


def _is_elementwise(variable: Any) -> bool:
    return getattr(variable.owner.op, "ndim_supp", None) == 0


@np.errstate(all="ignore")
def find_projection(draw_map: DrawMap, draws: Draws, rng: np.random.Generator) -> Projection | None:
    """The map as a projection, if on prior and posterior draws it only copies entries."""
    compiled = draw_map.always.compiled
    prior = compiled.to_values(compiled.target.draw(200, rng))
    values = {name: np.concatenate([prior[name], draws.values[name][:1000]]) for name in prior}
    if isinstance(draw_map.function, CopyMap):
        if draw_map.deterministics:
            return None
        starts = np.cumsum([0, *(array[0].size for array in values.values())])
        values = {
            name: np.arange(start, start + array[0].size, dtype=float).reshape(1, *array.shape[1:])
            for (name, array), start in zip(values.items(), starts, strict=False)
        }
    inputs = {name: _entries(array) for name, array in values.items()}
    everything = [entry for entries in inputs.values() for entry in entries]
    mapped = draw_map(values)
    kept = {entry for each in draw_map.never.variables for entry in _entries(mapped[each.name])}
    if len(set(everything)) < len(everything) or not kept <= set(everything):
        return None
    masks = {name: np.array([e not in kept for e in entries]) for name, entries in inputs.items()}
    dropped = {name: mask for name, mask in masks.items() if mask.any()}
    return Projection(compiled, dropped)


def _entries(array: np.ndarray) -> list[bytes]:
    return [entry.tobytes() for entry in array.reshape(len(array), -1).T.astype(float)]


def prior_mismatch(draw_map: DrawMap, rng: np.random.Generator) -> tuple[str, ...]:
    """The never-PI variables whose prior is not the always-PI prior pushed through T."""
    never, always = draw_map.never, draw_map.always.compiled
    if not (never.dim and always.dim):
        return ()
    least = int(np.clip(fitting(always.dim + never.dim, 4), 200, 2_000))
    count = int(np.clip(400_000 // never.dim, least, 20_000))
    with np.errstate(all="ignore"):
        # Direct draws even of a tilted prior: those by MCMC are slow, and too alike for the test.
        source = always.to_values(always.target.draw(count, rng))
        pushed, own = draw_map(source), never.to_values(never.target.draw(count, rng))
        unequal = _unequal_densities(draw_map, source, pushed)
    entries = sum(array[0].size for array in own.values())
    limit = stats.kstwobign.isf(_FALSE_ALARM / max(entries, 1)) * math.sqrt(2 / count)
    return tuple(n for n in own if n in unequal or _distance(own[n], pushed[n]) > limit)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The largest Kolmogorov-Smirnov distance of any entry."""
    ours, theirs = (np.sort(a.reshape(len(a), -1).T, axis=1) for a in (first, second))
    gaps = [
        np.abs(np.searchsorted(a, a, side) - np.searchsorted(b, a, side)).max()
        for a, b in zip(ours, theirs, strict=True)
        for side in ("left", "right")
    ]
    return max(gaps, default=0) / len(first)


def _unequal_densities(draw_map: DrawMap, source: Arrays, pushed: Arrays) -> set[str]:
    """A far sharper test, for variables that are copied whole along with all their parents."""
    never, always = draw_map.never, draw_map.always.compiled
    head = slice(min(64, count_draws(source)))
    source, pushed = ({n: a[head] for n, a in draws.items()} for draws in (source, pushed))
    origin = {n: m for n in pushed for m in source if np.array_equal(pushed[n], source[m])}
    ours, theirs = never.to_positions(pushed), always.to_positions(source)
    our_terms, their_terms = never.log_prior_terms(ours), always.log_prior_terms(theirs)
    unequal = set()
    for name, other in origin.items():
        parents = {origin.get(parent) for parent in _parents(never, name)}
        here, there = ours[:, never.columns(name)], theirs[:, always.columns(other)]
        comparable = here.shape == there.shape and np.allclose(here, there, equal_nan=True)
        if comparable and parents == _parents(always, other):
            gaps = our_terms[name] - their_terms[other]
            if np.any(np.abs(gaps[np.isfinite(gaps)]) > 1e-6):
                unequal.add(name)
    return unequal


def _parents(compiled: CompiledModel, name: str) -> set[str]:
    inputs = set(term_inputs(compiled.model, name))
    return {variable.name for variable in compiled.model.free_RVs if variable in inputs}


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
        rescaler, always = draw_map.function, draw_map.always.compiled
        shapes = {variable.name: variable.shape for variable in draw_map.never.variables}
        if not isinstance(rescaler, Rescaler):
            return None
        values, scaled = always.to_values(positions), rescaler.scaled_variables(shapes)
        if any(n not in values or values[n].shape[1:] != shape for n, shape in shapes.items()):
            return None
        dropped, stretched = np.zeros(always.dim, dtype=bool), 0
        for variable in always.variables:
            dropped[variable.columns] = variable.name not in shapes
            if variable.discrete and variable.name not in shapes:
                return None
            if variable.name in scaled:
                own = values[variable.name].reshape(len(positions), -1)
                columns = positions[:, variable.columns]
                if np.array_equal(own, columns):
                    stretched += own.shape[1]
                elif own.shape != columns.shape or not np.allclose(own, np.exp(columns)):
                    return None
        chart = cls(draw_map, rescaler, dropped, scaled, stretched)
        miss = np.abs(chart.positions(chart.points(positions))[0] - positions)
        return chart if (miss < 0.01 * spread_of(positions)).all(axis=1).mean() > 0.99 else None

    def points(self, positions: np.ndarray) -> np.ndarray:
        """See :class:`~pymc_lupi.comparison.deployment.contraction.Chart`."""
        always = self.draw_map.always.compiled
        values = always.to_values(positions)
        return always.to_positions(values | self.draw_map(values))

    def positions(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See :class:`~pymc_lupi.comparison.deployment.contraction.Chart`."""
        always = self.draw_map.always.compiled
        values = always.to_values(points)
        factor, elasticity = self.rescaler.undo_scaling(values)
        values |= {name: (values[name].T * factor).T for name in self.scaled}
        return always.to_positions(values), self.stretched * np.log(factor) + np.log(elasticity)
