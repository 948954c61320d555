"""κ_T = ⟨log ρ(v | w) − log π*(v | w)⟩, for a map that drops v in some coordinates (w, v)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.inference.charts import Chart
from pymc_lupi.inference.conditional_prior import conditional_log_priors
from pymc_lupi.inference.contraction import ConditionalProposal, Ends, conditional_log_densities
from pymc_lupi.inference.draws import Draws, affordable
from pymc_lupi.inference.memory import fitting
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.sampler.run import Run

type ConditionalPrior = Callable[[np.ndarray], np.ndarray | None]
"""From points to two estimates of log π*(v | w): on average too high, and too low."""

MOST_COLUMNS = 300
"""Past this many parameters, the proposals cannot be fitted from a run's particles."""
_MOST_DROPPED = 100
# Proposals for each draw, and the share of the draws to use, until the two ends agree.
_EFFORTS = ((8, 1.0), (48, 0.5), (256, 0.25))
_CLOSE_ENOUGH = 0.1


def contraction_in(
    chart: Chart,
    always: CompiledModel,
    run: Run,
    draws: Draws,
    rows: int,
    rng: np.random.Generator,
    prior: ConditionalPrior | None = None,
) -> Ends | None:
    """κ_T where the prior must be integrated over v; None if that cannot be done well."""
    if not chart.dropped.any():
        return Ends(Estimate(0.0, 0.0), Estimate(0.0, 0.0))
    # A Potential that is part of the prior is not among the variables' own terms.
    tilted = set(always.unnormalised) - {variable.name for variable in always.variables}
    if tilted or always.dim > MOST_COLUMNS or chart.dropped.sum() > _MOST_DROPPED:
        return None

    def log_prior(positions: np.ndarray) -> np.ndarray:
        return np.sum(list(always.log_prior_terms(positions).values()), axis=0)

    prior = prior or partial(integrated_prior, chart, always, log_prior, rng=rng)
    count = affordable(1.2e6, rows, 400, 1500)
    try:
        with np.errstate(all="ignore"):
            return estimate_ends(chart, always, prior, run, draws, count, rng)
    except np.linalg.LinAlgError:  # A proposal collapsed.
        return None


def integrated_prior(
    chart: Chart,
    always: CompiledModel,
    log_prior: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """A :data:`ConditionalPrior` from the log prior of positions."""
    start = chart.points(always.target.draw(max(1000, 30 * always.dim), rng))
    if np.isfinite(start).all(axis=1).mean() < 0.5:
        return None
    return conditional_log_priors(_charted(chart, log_prior), points, chart.dropped, start, rng)


def estimate_ends(
    chart: Chart,
    always: CompiledModel,
    prior: ConditionalPrior,
    run: Run,
    draws: Draws,
    count: int,
    rng: np.random.Generator,
) -> Ends | None:
    """κ_T from below and from above, at ``count`` draws."""
    # One replicate in four shapes the proposal, and the others are scored with it.
    weights, shaping = np.exp(run.log_weights), run.replicate % 4 == 0
    if not 0 < weights[shaping].sum() < weights.sum():
        return None
    most = max(4000, min(100 * always.dim, fitting(always.dim, 2)))
    few = np.flatnonzero(shaping)[:: math.ceil(shaping.sum() / most)]
    proposal = ConditionalProposal.fit(
        chart.points(run.positions[few]), weights[few], chart.dropped
    )
    weights[shaping] = 0
    draws = replace(draws, ess=draws.ess * weights.sum())
    scored = chart.points(run.positions[rng.choice(len(weights), count, p=weights / weights.sum())])
    if (conditional := prior(scored)) is None:
        return None
    log_joint = _charted(chart, lambda at: np.add(*always.log_density(at)))
    for proposals, share in _EFFORTS:
        used = int(share * count)
        posterior = conditional_log_densities(log_joint, scored[:used], proposal, proposals, rng)
        low, high = map(draws.mean, posterior - conditional[:, :used])
        if np.mean(posterior[1] - posterior[0]) < _CLOSE_ENOUGH:
            break
    return Ends(low, high)


def _charted(
    chart: Chart, log_density: Callable[[np.ndarray], np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    def of_points(points: np.ndarray) -> np.ndarray:
        positions, log_jacobian = chart.positions(points)
        return log_density(positions) + log_jacobian

    return of_points
