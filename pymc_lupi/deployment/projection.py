"""What a map keeps of the always-PI variables, and whether the two priors agree through it."""

import math
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.distribution import fresh_copy
from pymc_lupi.adapter.rows.outcome import term_inputs
from pymc_lupi.deployment.mapping import CopyMap, DrawMap
from pymc_lupi.inference.contraction import ConditionalProposal, conditional_log_densities
from pymc_lupi.inference.draws import Draws, affordable, count_draws
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.rows import Arrays
from pymc_lupi.sampler.run import Run

_FALSE_ALARM = 1e-5
# Proposals for each draw, and the share of the draws to use, until the two ends agree.
_EFFORTS = ((8, 1.0), (48, 0.5), (256, 0.25))
_CLOSE_ENOUGH = 0.1


@dataclass(frozen=True)
class Projection:
    """A map that only copies entries. ``dropped`` masks each variable's flattened entries."""

    always: CompiledModel
    dropped: dict[str, np.ndarray]

    @property
    def columns(self) -> np.ndarray | None:
        """The dropped columns of a position; None unless their own prior terms are π*(v | w)."""
        model, mask = self.always.model, np.zeros(self.always.dim, dtype=bool)
        gone = {model[name] for name in self.dropped}
        for name in self.always.unnormalised:
            if gone & {model[name], *term_inputs(model, name)}:
                return None
        for variable in self.always.variables:
            name = variable.name
            entries = self.dropped.get(name, np.zeros(1, dtype=bool))
            if not entries.all() and gone & set(term_inputs(model, name)):
                return None
            if entries.any() and variable.discrete:
                return None
            block = mask[self.always.columns(name)]
            if entries.all():
                block[:] = True
            elif entries.any():
                if (
                    getattr(model[name].owner.op, "ndim_supp", None) != 0
                    or block.size != entries.size
                ):
                    return None
                block[:] = entries
        return mask

    def contraction(
        self, run: Run, draws: Draws, rows: int, rng: np.random.Generator
    ) -> tuple[Estimate, Estimate] | None:
        """Estimates of κ_T from below and from above, or None if it cannot be estimated."""
        dropped, compiled = self.columns, self.always
        if dropped is None:
            return None
        # One replicate in four shapes the proposal, and the others are scored with it.
        weights, shaping = np.exp(run.log_weights), run.replicate % 4 == 0
        if not 0 < weights[shaping].sum() < weights.sum():
            return None
        proposal = ConditionalProposal.fit(run.positions[shaping], weights[shaping], dropped)
        weights[shaping] = 0
        count = affordable(6e6, rows, 1000, 4000)
        scored = run.positions[rng.choice(len(weights), count, p=weights / weights.sum())]
        for proposals, share in _EFFORTS:
            positions = scored[: int(share * count)]
            posterior = conditional_log_densities(
                lambda at: np.add(*compiled.log_density(at)), positions, proposal, proposals, rng
            )
            low, high = map(draws.mean, posterior - self.log_conditional_prior(positions))
            if high.value - low.value < _CLOSE_ENOUGH:
                break
        return low, high

    def log_conditional_prior(self, positions: np.ndarray) -> np.ndarray:
        """log π*(v | w) of the dropped columns, in unconstrained space."""
        terms, values = self.always.log_prior_terms(positions), self.always.to_values(positions)
        total = np.zeros(len(positions))
        for name, entries in self.dropped.items():
            if entries.all():
                total += terms[name]
            else:
                total += self._entry_priors(name, positions, values)[:, entries].sum(axis=1)
        return total

    def _entry_priors(self, name: str, positions: np.ndarray, values: Arrays) -> np.ndarray:
        model = self.always.model
        variable = model[name]
        logp = pm.logp(fresh_copy(variable), variable, warn_rvs=False)
        if (transform := model.rvs_to_transforms.get(variable)) is not None:
            free = transform.forward(variable, *variable.owner.inputs)
            logp = logp + transform.log_jac_det(free, *variable.owner.inputs)
        return self.always.function([logp])(values)[0].reshape(len(positions), -1)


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
    count = int(np.clip(400_000 // max(never.dim, 1), 2_000, 20_000))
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
