"""Pilot runs that choose the way to draw latent variables, and fit the hyperparameters' law."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.inference.importance import effective_size, log_sum_exp, normalise, resample
from pymc_lupi.sampler.bridge import Particles
from pymc_lupi.sampler.job import Job
from pymc_lupi.sampler.latent.detection import Structure
from pymc_lupi.sampler.latent.drawing import Annealing, ways
from pymc_lupi.sampler.latent.peaks import Anchor
from pymc_lupi.sampler.latent.weighing import Weigher
from pymc_lupi.sampler.newton import mixture_of
from pymc_lupi.sampler.reference import Reference
from pymc_lupi.sampler.reference_fit import fit_reference
from pymc_lupi.sampler.settings import SETTINGS
from pymc_lupi.sampler.target import Space
from pymc_lupi.sampler.tempering import next_step

_PAIRS = 32


@dataclass(frozen=True)
class Tuned:
    """A law for the hyperparameters, with what its pilot showed."""

    reference: Reference
    ess: float
    cost: float
    """Of one particle, in array elements."""
    unresolved: float
    """The share of its draws whose latent variables were lost in rounding."""


def choose_way(job: Job, structure: Structure, anchors: tuple[Anchor, ...]) -> Weigher | None:
    """The cheapest way whose weights vary little between two draws for the same hyperparameters."""
    peak, rng, best = anchors[0].peak, job.rng, (SETTINGS.usable_latent_variance, None)
    hyper = peak.position + rng.standard_normal((_PAIRS, len(peak.position))) @ peak.factor.T
    weigher, single = Weigher(structure, anchors, Annealing(np.zeros(0))), 0.0
    laws = weigher.approximate(hyper)
    # A Gaussian that fits the peak may reach places that the posterior does not.
    laws = laws[laws.log_marginal >= min(peak.height - hyper.shape[1] - 8, laws.log_marginal.max())]
    for way in ways(structure.split, structure.layout, anchors[0].central, rng):
        stages = way.stages if isinstance(way, Annealing) else None
        if way.evaluations * SETTINGS.fewest_particles > job.left / 2:
            break
        if stages and stages > 1 and single / stages > 2 * SETTINGS.latent_variance:
            continue
        trial = replace(weigher, way=way)
        batches = structure.batches(len(laws), 1 if stages else way.evaluations)
        first, second = (
            np.concatenate([trial.draw(laws[each], rng).log_marginal for each in batches])
            for _ in range(2)
        )
        variance = np.nan_to_num(np.square(first - second), nan=100).clip(max=100).mean() / 2
        single = variance if stages == 1 else single
        if variance < best[0]:
            best = variance, trial  # type: ignore[assignment]
        if variance < SETTINGS.latent_variance:
            break
    return best[1]


def fit_hyperparameters(job: Job, weigher: Weigher, known: NDArray | None) -> Tuned:
    """Refit the law on all the weighted draws so far while that helps.

    It starts from the peaks' Gaussians, and from ``known`` posterior draws if there are any.
    """
    size, rng = weigher.structure.split.hyper.size, job.rng
    space, count = Space.continuous_only(size), SETTINGS.fewest_particles // 4
    first = reference = mixture_of(space, [each.peak for each in weigher.anchors])
    tried: list[tuple[Reference, NDArray, NDArray]] = []
    best, fitted, stalls, limit = None, None, 0, job.bridge.evaluations + job.left / 2
    for refit in range(SETTINGS.most_latent_refits):
        before, hyper = job.bridge.evaluations, reference.draw(count, rng)
        drawn = weigher.weigh(hyper, rng)
        evaluations = (job.bridge.evaluations - before) / count
        cost = evaluations * job.bridge.target.cost + 10 * weigher.structure.layout.cells
        ess = float(effective_size(drawn.log_marginal - reference.log_density(hyper))) / count
        stalls += bool(best and refit > 2 and ess < 1.2 * best.ess)
        # The first pilot is too small to show a heavy tail.
        if not best or refit == 1 or ess > 0.7 * best.ess:
            best = Tuned(reference, ess, cost, 1 - drawn.resolved.mean())
        tried.append((reference, hyper, drawn.log_marginal))
        most = int(min(SETTINGS.latent_pilot.at(cost), 512 * size))
        enough = ess > SETTINGS.good_latent_ess and (count >= most or (ess > 0.8 and refit))
        count = max(count, min(4 * count, most), 8 * size)
        if enough or not (ess and size) or stalls > 1:
            break
        if job.bridge.evaluations + count * evaluations > limit:
            break
        draws = _pooled(tried, rng)
        if known is not None and not refit:
            known = known[:: 1 + len(known) // count]
            draws = _particles(known, weigher.weigh(known, rng).log_marginal).without_impossible()
        if len(draws) < 2 * SETTINGS.fewest_draws:
            break
        if ess > 0.8 and not refit:
            continue
        fitted = fit_reference(space, draws, rng, start=fitted)
        reference = fitted.blend(first.components, SETTINGS.defensive_share)
    assert best is not None
    return best


def _pooled(tried: list[tuple[Reference, NDArray, NDArray]], rng: np.random.Generator) -> Particles:
    """Equally weighted draws, by weights that are flattened until enough of them count."""
    hyper, log_marginal = (np.concatenate([each[at] for each in tried]) for at in (1, 2))
    parts = [law.log_density(hyper) + np.log(len(own)) for law, own, _ in tried]
    log_weights = np.nan_to_num(log_marginal - log_sum_exp(np.array(parts), axis=0), nan=-np.inf)
    log_weights[~np.isfinite(log_marginal)] = -np.inf
    wanted = min(0.3, (32 + 8 * hyper.shape[1]) / len(hyper))
    log_weights *= next_step(log_weights, 1.0, wanted)
    count = int(np.clip(3 / np.square(normalise(log_weights)).sum(), 256, 4096))
    # Copies must be neighbours, but the pilots' draws must not be.
    order = rng.permutation(len(hyper))
    chosen = order[resample(log_weights[order], count, rng)]
    return _particles(hyper[chosen], log_marginal[chosen])


def _particles(hyper: NDArray, log_marginal: NDArray) -> Particles:
    return Particles(hyper, np.zeros(len(hyper)), log_marginal, log_marginal)
