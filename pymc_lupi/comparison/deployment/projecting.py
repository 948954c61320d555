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
from dataclasses import dataclass, field, replace
from functools import cached_property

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
_ROUGHLY, _GOOD_ENOUGH, _SETTLED, _MOST_STEPS = 0.3, 0.02, 1e-5, 40
"""The nats that a step may still promise. Simulated outcomes are noisier than good enough."""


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
    singles_out: bool
    """Whether a parameter follows one row, or one of many groups of rows."""

    @property
    def holds(self) -> bool:
        """Whether any variable is held."""
        return len(self.free) < len(self.start)

    @cached_property
    def leans_on_prior(self) -> bool:
        """Whether the rows leave a direction to the prior, as they do an empty group's effect."""
        return self.holds or EPSILON * np.vdot(self.inverse(EPSILON), self.curvature) > 0.5

    @cached_property
    def effective_parameters(self) -> float:
        """How many directions the rows decide."""
        return float(np.vdot(self.inverse(EPSILON), self.information))

    def inverse(self, share: float) -> np.ndarray:
        """That of the objective's curvature, when the prior has this weight."""
        return _inverse(self.information + share * self.curvature)

    def errors(self, explained: float, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws of a projection's error, if the PI explains that share of the baseline's noise.

        They are what other luck in the rows' PI, and another peak of the prior, would change.
        """
        share = max(explained, EPSILON)
        covariance = explained * self.information + share**2 * self.curvature
        zero = np.zeros(len(covariance))
        pulls = rng.multivariate_normal(zero, covariance, count, "ignore", method="eigh")
        return pulls @ self.inverse(share)

    def only(self, columns: Sequence[int]) -> "Reference":
        """The same, with every other column held."""
        kept = np.isin(self.free, columns)
        information, curvature = (x[np.ix_(kept, kept)] for x in (self.information, self.curvature))
        return replace(self, free=self.free[kept], information=information, curvature=curvature)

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
        steps = _STEP * scale * np.isin(range(len(start)), compiled.target.space.continuous)
        points, unit = np.vstack([start, start + np.diag(steps)]), _STEP * scale[:, None]
        values, name = compiled.to_values(points), never.target.name
        repeats, parts = affordable(2e4, never.size, 1, 16), []
        for data, rows in [({}, train), *((each, np.ones_like(train)) for each in others)]:
            at_start = take(values, np.zeros(repeats, int))
            outcomes = never.evaluate([SEPARATE], at_start, data, rng)[SEPARATE]
            logs = np.array([
                never.evaluate([TERM], values, data | {name: y}, rng)[TERM][:, rows]
                for y in outcomes
            ])  # fmt: skip
            parts.append(np.nan_to_num((logs[:, 1:] - logs[:, :1]) / unit, posinf=0, neginf=0))
        scores = np.concatenate(parts, axis=2)  # By repeat, column and row.
        information = np.tensordot(scores, scores, axes=((0, 2), (0, 2))) / repeats
        free = _needed_columns(compiled, information)
        observed = np.repeat(never.data[name][None], len(points), axis=0)
        no_rows = np.zeros(observed.shape[:2])
        pulls = compiled.weighted_term(name, {})(points, observed, no_rows, 1.0)[2]
        bend = np.nan_to_num((pulls[0] - pulls[1:]) / unit)[np.ix_(free, free)]
        sizes, axes = np.linalg.eigh((bend + bend.T) / 2)
        median[free] = start[free]
        information, scores = information[np.ix_(free, free)], scores[:, free]
        leverage = (_inverse(information) @ scores * scores).sum(axis=1).mean(axis=0)
        reach = scores.any(axis=0).mean(axis=1)
        # Each coordinate of effects that sum to zero moves every row, whatever their groups are.
        mixed = sum(values[each.name][0].size for each in compiled.variables) > len(start)
        singles_out = bool(mixed or (leverage > 0.9).any() or (reach < 0.25).any())
        curvature = axes * np.abs(sizes) @ axes.T
        return cls(median, free, information, curvature, singles_out)


def _inverse(curvature: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that does not depend on the parameters' units."""
    unit = np.outer(*[np.sqrt(curvature.diagonal() + 1e-300)] * 2)
    return linalg.pinvh(curvature / unit, atol=1e-10) / unit


def _needed_columns(compiled: CompiledModel, information: np.ndarray) -> np.ndarray:
    """Those of the variables that add to what the larger ones can do."""

    def order(name: str) -> tuple[int, bool]:
        bounded = compiled.model.rvs_to_transforms[compiled.model[name]] is not None
        return -len(range(compiled.dim)[compiled.columns(name)]), bounded

    root = np.sqrt(information.diagonal() + 1e-300)
    unexplained, free = information / np.outer(root, root), list[int]()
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

    @np.errstate(all="ignore")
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
        parts = [self._imagined(values, batch, rng) for batch in self.batches]
        reference, compiled, count = self.reference, self.baseline.compiled, count_draws(values)
        positions, shares = np.tile(reference.start, (count, 1)), np.full(count, EPSILON)
        settled = _GOOD_ENOUGH if is_simulated(self.always) else _SETTLED
        learned = reference.leans_on_prior
        fits = _climb(parts, reference, positions, shares, _ROUGHLY if learned else settled)
        if learned:
            # The prior must shrink what is only the luck of the rows' PI. So its weight is the
            # share of the baseline's noise that the oracle explains, allowing for overfitting.
            rows = sum(batch.counts.sum() for batch in self.batches)
            spare = max(rows - reference.effective_parameters, 1)
            lost = np.maximum(sum(part.ideal for part in parts) - fits - _ROUGHLY, 0) / rows
            explained = 1 - 1 / (1 + np.expm1(2 * lost) * rows / spare)
            shares = np.maximum(explained, EPSILON)
            _climb(parts, reference, positions, shares, settled)
            positions[:, reference.free] += reference.errors(np.median(explained), count, rng)
            # A noise level must now pay for effects that had followed their few rows too closely.
            columns = (compiled.columns(each.name) for each in compiled.variables)
            scalars = reference.only([own.start for own in columns if own.stop == own.start + 1])
            if scalars.free.size:
                _climb(parts, scalars, positions, shares, settled)
        return compiled.to_values(positions)

    def _imagined(self, values: Arrays, batch: RowBatch, rng: np.random.Generator) -> "_Imagined":
        baseline, name, count = self.baseline, self.always.target.name, count_draws(values)
        y, weights = _outcomes(self.always, values, batch.always, rng, _is_normal(baseline))
        draws, outcomes = np.arange(count).repeat(y.shape[1]), {name: np.concatenate(y)}
        start = take(baseline.compiled.to_values(self.reference.start[None]), 0 * draws)
        ours, theirs = (
            model.evaluate([TERM], at | outcomes, data, rng)[TERM].reshape(y.shape[:3])
            for model, at, data in [
                (baseline, start, batch.never),
                (self.always, take(values, draws), batch.always),
            ]
        )
        # The oracle may allow what the baseline cannot, such as a negative length.
        used = np.isfinite(ours + theirs) & batch.counts
        y[~used] = baseline.data[name][np.nonzero(~used)[2]]
        ideal = (weights * np.where(used, theirs, 0)).sum(axis=(1, 2))
        return _Imagined(
            y, weights * used, ideal, baseline.compiled.weighted_term(name, batch.never)
        )


@dataclass(frozen=True, eq=False)
class _Imagined:
    """The outcomes of one batch of rows, and their weights, as (draws, outcomes, rows)."""

    y: np.ndarray
    weights: np.ndarray
    ideal: np.ndarray
    """The oracle's own fit to them."""
    term: Callable[..., list[np.ndarray]]

    def __call__(self, positions: np.ndarray, draws: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each of those draws: the fit, the log prior times its share, and their gradient."""
        repeats = self.y.shape[1]
        each, shares = positions.repeat(repeats, axis=0), shares.repeat(repeats) / repeats
        y, weights = (np.concatenate(array[draws]) for array in (self.y, self.weights))
        fit, prior, slope = self.term(each, y, weights, shares)
        return np.c_[fit, shares * prior, slope].reshape(len(draws), repeats, -1).sum(axis=1)


def _is_normal(model: ModelPredictor) -> bool:
    return isinstance(getattr(model.target.separate, "owner_op", None), pm.Normal.rv_type)


def is_simulated(always: ModelPredictor) -> bool:
    """Whether its outcomes are imagined at random, and not by a sum or by quadrature."""
    exact = _is_normal(always) or 0 < always.classes <= _SIMULATED
    return not exact or always.data[always.target.name].ndim > 1


def _outcomes(
    always: ModelPredictor, values: Arrays, data: Arrays, rng: np.random.Generator, quadratic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each class; or quadrature, in two nodes for a ``quadratic``; or else simulation."""
    count, even = count_draws(values), np.array(1 / _SIMULATED)
    if always.target.categorical and always.data[always.target.name].ndim == 1:
        p = always.evaluate(["p"], values, data, rng)["p"]
        p = np.stack([1 - p, p], axis=1) if p.ndim == 2 else p.swapaxes(1, 2)
        if not is_simulated(always):
            return np.indices(p.shape)[1], p
        # PyTensor would draw these in a loop, and not spread evenly.
        levels = (np.arange(_SIMULATED)[:, None] + rng.random((count, 1, p.shape[2]))) * even
        return (p[:, None, :-1].cumsum(axis=2) < levels[:, :, None]).sum(axis=2), even
    if is_simulated(always):
        again = take(values, np.arange(count).repeat(_SIMULATED))
        y = always.evaluate([SEPARATE], again, data, rng)[SEPARATE]
        return y.reshape(count, _SIMULATED, *y.shape[1:]), even
    found = always.evaluate(["mu", "sigma"], values, data, rng)
    nodes, weights = np.polynomial.hermite_e.hermegauss(2 if quadratic else 5)
    y = found["mu"][:, None] + found["sigma"][:, None] * nodes[:, None]
    return y, weights[:, None] / weights.sum()


def _climb(
    parts: Sequence[_Imagined],
    reference: Reference,
    positions: np.ndarray,
    shares: np.ndarray,
    settled: float,
) -> np.ndarray:
    """Move the positions until a step would gain only so many nats, and give their fits.

    The steps are Newton's under the reference's curvature, with Barzilai and Borwein's lengths.
    """

    def evaluate(at: np.ndarray, draws: np.ndarray) -> list[np.ndarray]:
        total = np.sum([part(at, draws, shares[draws] / len(parts)) for part in parts], axis=0)
        return [total[:, 0], total[:, :2].sum(axis=1), total[:, 2 + reference.free]]

    inverse = reference.inverse(float(np.median(shares)))
    active, lengths = np.arange(len(positions)), np.ones(len(positions))
    fits, heights, slopes = evaluate(positions, active)
    for _ in range(_MOST_STEPS):
        steps = slopes[active] @ inverse
        promised = np.vecdot(steps, slopes[active])
        going = lengths[active] * promised > 2 * settled
        active, steps, promised = active[going], steps[going], promised[going]
        if not active.size:
            break
        tried = positions[active]
        tried[:, reference.free] += lengths[active, None] * steps
        found = evaluate(tried, active)
        bend = 1 - np.vecdot(steps, found[2]) / promised
        rose = (found[1] > heights[active]) & np.isfinite(bend)
        lengths[active] /= np.where(rose, bend.clip(0.25, 4), 4)
        for kept, new in zip((positions, fits, heights, slopes), (tried, *found), strict=True):
            kept[active[rose]] = new[rose]
    return fits
