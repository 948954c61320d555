"""Find, for each of the oracle's draws, the baseline's parameters that predict most like it.

They maximise Σᵢ E[log p(yᵢ | θ)] + ε log π(θ), where each yᵢ follows the oracle's prediction. The
expectation is a sum over a few *imagined* outcomes a row, and all the draws climb together.

A variable that can change no prediction which the others could not, such as the scale of some
varying effects, has no best value: it would run to 0, or up as far as its prior allows. Such
variables are *held* where the baseline's own posterior puts them.

References
----------
Goutis and Robert (1998), "Model choice in generalised linear models: a Bayesian approach via
Kullback-Leibler projections".
Piironen, Paasiniemi and Vehtari (2020), "Projective inference in high-dimensional problems".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from scipy import linalg

from pymc_lupi.execution.options import Options
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.record import Arrays, Mask, joined
from pymc_lupi.smc.draws import affordable, count_draws, counted, take
from pymc_lupi.solvers.linear_kernel import spread_of
from pymc_lupi.wrapping.fitting import sample_compiled
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.predictive import SEPARATE, TERM
from pymc_lupi.wrapping.rows.predictor import ModelPredictor
from pymc_lupi.wrapping.rows.terms import RowTerms

EPSILON = 0.01
_SIMULATED = 4
_ROUGH = Options(draws=100, tolerance=1.0)
_STEP, _REDUNDANT = 1e-5, 1e-7
_SETTLED, _MOST_STEPS = 1e-6, 60

type Objective = Callable[[np.ndarray, np.ndarray, np.ndarray], list[np.ndarray]]
"""From positions, their places in the batch and their ε, to the fit, the prior and the gradient."""


@dataclass(frozen=True, eq=False)
class RowBatch:
    """As many rows as the models hold: what each model's containers have, and which rows count."""

    never: Arrays
    always: Arrays
    counts: Mask


@dataclass(frozen=True, eq=False)
class Reference:
    """Where the baseline lies, given some rows. It has seen no PI."""

    start: np.ndarray
    free: np.ndarray
    """The columns that are not held."""
    information: np.ndarray
    curvature: np.ndarray
    """Fisher's information, and the prior's curvature, in those columns."""

    @classmethod
    def of(cls, terms: RowTerms, train: Mask, others: Sequence[Arrays]) -> "Reference":
        """``others`` has the containers of further rows, which add to the information alone."""
        never, rng = terms.predictor, np.random.default_rng(0)
        compiled = never.compiled
        run = sample_compiled(
            terms.fitted_on(train, {}), _ROUGH, 0, Workers.inline(), draws_only=True
        )
        draws = run.positions[run.resample(400, rng)]
        # The median of several modes lies in none of them, and the draw nearest to it does.
        median, scale = np.median(draws, axis=0), spread_of(draws)
        start = draws[(((draws - median) / scale) ** 2).sum(axis=1).argmin()]
        steps = np.diag(_STEP * scale * [not x for x in _discrete(compiled)])
        points = start + np.vstack([np.zeros(len(start)), steps])
        values, unit = compiled.to_values(points), _STEP * scale[:, None]
        repeats, information = affordable(2e4, never.size, 1, 16), np.zeros(steps.shape)
        for data, rows in [({}, train), *((each, slice(None)) for each in others)]:
            at_start = take(values, np.zeros(repeats, int))
            for y in never.evaluate([SEPARATE], at_start, data, rng)[SEPARATE]:
                terms_of_y = never.evaluate([TERM], values, data | {never.target.name: y}, rng)[
                    TERM
                ]
                scores = np.nan_to_num(
                    (terms_of_y[1:] - terms_of_y[0])[:, rows], posinf=0, neginf=0
                )
                information += (scores / unit) @ (scores / unit).T / repeats
        free = _needed_columns(compiled, information)
        pulls = compiled.weighted_term(never.target.name, {})(
            points,
            np.repeat(y[None], len(points), axis=0),
            np.zeros((len(points), never.size)),
            1.0,
        )[2]
        bend = np.nan_to_num((pulls[0] - pulls[1:]) / unit)[np.ix_(free, free)]
        sizes, axes = np.linalg.eigh((bend + bend.T) / 2)
        start = np.where(np.isin(range(len(start)), free), start, median)
        return cls(start, free, information[np.ix_(free, free)], axes * np.abs(sizes) @ axes.T)


def _discrete(compiled: CompiledModel) -> list[bool]:
    return [each.discrete for each in compiled.variables for _ in range(compiled.dim)[each.columns]]


def _needed_columns(compiled: CompiledModel, information: np.ndarray) -> np.ndarray:
    """Those of the variables that add to what the larger ones can do."""

    def order(name: str) -> tuple[int, bool]:
        bounded = compiled.model.rvs_to_transforms[compiled.model[name]] is not None
        return -len(range(compiled.dim)[compiled.columns(name)]), bounded

    root = np.sqrt(information.diagonal() + 1e-300)
    unexplained, free = information / np.outer(root, root), []
    for name in sorted((each.name for each in compiled.variables), key=order):
        own = compiled.columns(name)
        if unexplained.diagonal()[own].max(initial=0) > _REDUNDANT:
            free += range(compiled.dim)[own]
            inverse = linalg.pinvh(unexplained[own, own], atol=_REDUNDANT**1.5)
            unexplained = unexplained - unexplained[:, own] @ inverse @ unexplained[own]
    return np.array(free, int)


@dataclass(frozen=True, eq=False)
class Projector:
    """T, as it is learned from some rows."""

    baseline: ModelPredictor
    always: ModelPredictor
    reference: Reference
    batches: Sequence[RowBatch]
    _last: list[Arrays] = field(default_factory=list)
    """The draws that were mapped last, and their images. Each block of rows asks for them."""

    def __call__(self, values: Arrays) -> Arrays:
        """The baseline's variables at each draw."""
        if not (self._last and self._last[0] is values):
            rng, count = np.random.default_rng(0), count_draws(values)
            step = affordable(2e5, self.always.size * len(self.batches), 1, count)
            parts = [
                self._mapped(take(values, slice(k, k + step)), rng) for k in range(0, count, step)
            ]
            self._last[:] = values, counted(joined(parts), count)
        return self._last[1]

    def _mapped(self, values: Arrays, rng: np.random.Generator) -> Arrays:
        compiled, reference, count = self.baseline.compiled, self.reference, count_draws(values)
        imagined = [self._imagined(values, batch, rng) for batch in self.batches]
        functions = [
            compiled.weighted_term(self.baseline.target.name, b.never) for b in self.batches
        ]
        repeats = imagined[0][0].shape[1]
        total = repeats * len(functions)

        def objective(
            positions: np.ndarray, own: np.ndarray, shares: np.ndarray
        ) -> list[np.ndarray]:
            each = positions.repeat(repeats, axis=0)
            found = [
                function(
                    each, np.concatenate(y[own]), np.vstack(w[own]), shares.repeat(repeats) / total
                )
                for function, (y, w, _) in zip(functions, imagined, strict=True)
            ]
            fit, prior, slope = (
                sum(parts).reshape(len(own), repeats, -1).sum(axis=1)
                for parts in zip(*found, strict=True)
            )
            return [fit[:, 0], prior[:, 0] / total, slope[:, reference.free]]

        best = sum(ideal for _, _, ideal in imagined)
        rows = sum(batch.counts.sum() for batch in self.batches)

        def share(fit: np.ndarray, own: np.ndarray) -> np.ndarray:
            """A learned prior must shrink what is only the PI's luck, by its share of the noise."""
            lost = -np.expm1(-2 * np.maximum(best[own] - fit, 0) / rows)
            return np.maximum(lost * (len(reference.free) < compiled.dim), EPSILON)

        return compiled.to_values(_climb(objective, share, reference, count))

    def _imagined(
        self, values: Arrays, batch: RowBatch, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Outcomes and their weights, as (draws, outcomes, rows); and the oracle's fit to them."""
        name, count = self.always.target.name, count_draws(values)
        y, weights = _outcomes(self.always, values, batch.always, rng, _is_normal(self.baseline))
        repeats, flat = y.shape[1], {name: np.concatenate(y)}
        start = self.baseline.compiled.to_values(self.reference.start[None])
        ours = take(start, np.zeros(count * repeats, int)) | flat
        # The oracle may allow what the baseline cannot, such as a negative length.
        possible = np.isfinite(self.baseline.evaluate([TERM], ours, batch.never, rng)[TERM])
        theirs = take(values, np.arange(count).repeat(repeats)) | flat
        own = self.always.evaluate([TERM], theirs, batch.always, rng)[TERM]
        counted_ = (possible & np.isfinite(own) & batch.counts).reshape(y.shape[:3])
        weights = np.where(counted_, weights, 0.0)
        y[~counted_] = self.baseline.data[name][np.nonzero(~counted_)[2]]
        return y, weights, (weights * np.where(counted_, own.reshape(weights.shape), 0)).sum((1, 2))


def _is_normal(model: ModelPredictor) -> bool:
    return isinstance(getattr(model.target.separate, "owner_op", None), pm.Normal.rv_type)


def _outcomes(
    always: ModelPredictor, values: Arrays, data: Arrays, rng: np.random.Generator, quadratic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Every class; or quadrature, of which two nodes do for a ``quadratic``; or else simulation."""
    one_a_row, count = always.data[always.target.name].ndim == 1, count_draws(values)
    if one_a_row and always.target.categorical:
        p = always.evaluate(["p"], values, data, rng)["p"]
        weights = np.stack([1 - p, p], axis=1) if p.ndim == 2 else p.swapaxes(1, 2)
        return np.indices(weights.shape)[1], weights
    if one_a_row and _is_normal(always):
        found = always.evaluate(["mu", "sigma"], values, data, rng)
        nodes, weights = np.polynomial.hermite_e.hermegauss(2 if quadratic else 5)
        y = found["mu"][:, None] + found["sigma"][:, None] * nodes[:, None]
        return y, weights[:, None] / weights.sum()
    again = take(values, np.arange(count).repeat(_SIMULATED))
    y = always.evaluate([SEPARATE], again, data, rng)[SEPARATE]
    return y.reshape(count, _SIMULATED, *y.shape[1:]), np.array(1 / _SIMULATED)


def _climb(
    objective: Objective,
    share: Callable[[np.ndarray, np.ndarray], np.ndarray],
    reference: Reference,
    count: int,
) -> np.ndarray:
    """Newton's steps under the reference's curvature, with Barzilai and Borwein's lengths."""
    positions, own, free = np.tile(reference.start, (count, 1)), np.arange(count), reference.free
    shares = np.full(count, EPSILON)
    for _ in range(1 + 2 * (len(free) < len(reference.start))):
        curvature = reference.information + np.median(shares) * reference.curvature
        unit = np.sqrt(np.outer(*[curvature.diagonal() + 1e-300] * 2))
        inverse = linalg.pinvh(curvature / unit, atol=1e-10) / unit
        fit, prior, slope = objective(positions, own, shares)
        lengths, active = np.ones(count), own
        for _ in range(_MOST_STEPS):
            steps = np.nan_to_num(slope[active]) @ inverse
            promised = np.vecdot(steps, slope[active])
            going = lengths[active] * promised > _SETTLED
            active, steps, promised = active[going], steps[going], promised[going]
            if not active.size:
                break
            tried = positions[active]
            tried[:, free] += lengths[active, None] * steps
            found = objective(tried, active, shares[active])
            rose = found[0] - fit[active] + shares[active] * (found[1] - prior[active]) > 0
            bend = 1 - np.vecdot(steps, found[2]) / promised
            lengths[active] /= np.where(rose, np.nan_to_num(bend, nan=1).clip(0.25, 4), 4)
            for kept, new in zip((positions, fit, prior, slope), (tried, *found), strict=True):
                kept[active[rose]] = new[rose]
        before, shares = shares, share(fit, own)
        if np.allclose(before, shares, rtol=0.1):
            break
    return positions
