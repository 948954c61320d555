"""The frozen sampler of the latent route, and the pilot runs that tune it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.bridge import Particles
from pymc_lupi.smc.importance import effective_size, log_sum_exp, normalise, resample
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.latent.conditional import Gaussians, approximate
from pymc_lupi.smc.latent.detection import Structure
from pymc_lupi.smc.latent.drawing import Annealing, Quadrature, Way, ways
from pymc_lupi.smc.latent.modes import Anchor, OtherModes
from pymc_lupi.smc.measuring import Block
from pymc_lupi.smc.modes import mixture_of
from pymc_lupi.smc.reference import Reference
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.settings import SETTINGS
from pymc_lupi.smc.target import Space
from pymc_lupi.smc.tempering import next_step

_TRUSTED = 4.0
"""Standard deviations from an anchor within which its latent mode is taken to move linearly."""


@dataclass(frozen=True)
class Weighed:
    """Joint positions, each with an unbiased estimate of its hyperparameters' marginal density."""

    positions: NDArray
    log_marginal: NDArray
    log_prior: NDArray
    log_likelihood: NDArray
    sharpness: NDArray


@dataclass(frozen=True)
class Weigher:
    """Draws the latent variables for any hyperparameters."""

    structure: Structure
    anchors: tuple[Anchor, ...]
    way: Way

    def approximate(self, hyper: NDArray) -> Gaussians:
        """The conditional laws, found from the nearest anchor's and only as well as is needed."""
        distances = np.array([each.peak.distance(hyper) for each in self.anchors])
        layout, nearest = self.structure.layout, distances.argmin(axis=0)
        start, width = np.empty((2, len(hyper), layout.size))
        for at, each in enumerate(self.anchors):
            own = nearest == at
            share = np.fmin(1, (_TRUSTED + np.sqrt(hyper.shape[1])) / distances[at, own, None])
            start[own] = each.central.mode + share * (hyper[own] - each.peak.position) @ each.drift
            width[own] = each.central.width
        tolerance = 0.02 * layout.size
        split = self.structure.split
        return approximate(split, layout, hyper, start, width, tolerance=tolerance, steps=10)

    def weigh(self, hyper: NDArray, rng: np.random.Generator) -> Weighed:
        """One draw for each row."""
        copies = self.way.evaluations if isinstance(self.way, Quadrature) else 1
        batches = self.structure.batches(len(hyper), copies)
        parts = [vars(self.draw(self.approximate(hyper[x]), rng)).values() for x in batches]
        return Weighed(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def draw(self, gaussians: Gaussians, rng: np.random.Generator) -> Weighed:
        """One draw for each approximation."""
        split, sharpness = self.structure.split, gaussians.sharpness
        latent, log_factor = self.way.draw(split, gaussians, rng)
        positions = split.join(gaussians.hyper, latent)
        split.bridge.tally.evaluations += len(positions)
        prior, likelihood = split.bridge.target.log_density(positions)
        estimate = prior + likelihood + log_factor
        estimate = np.where(np.isfinite(estimate) & (sharpness < 1), estimate, -np.inf)
        return Weighed(positions, estimate, prior, likelihood, sharpness)


@np.errstate(all="ignore")
def measure(
    weigher: Weigher, reference: Reference, size: int, seed: np.random.SeedSequence
) -> Block:
    """One block of independent replicates, each of ``size`` particles."""
    rng, structure = np.random.default_rng(seed), weigher.structure.with_own_tally()
    hyper = reference.draw(SETTINGS.block_size * size, rng)
    drawn = replace(weigher, structure=structure).weigh(hyper, rng)
    log_ratio = drawn.log_marginal - reference.log_density(hyper)
    log_ratio[~np.isfinite(log_ratio)] = -np.inf
    return Block(
        positions=drawn.positions,
        log_weights=log_ratio - np.log(size),
        log_prior=drawn.log_prior,
        log_likelihood=drawn.log_likelihood,
        log_ratio=log_ratio,
        nan_count=int((np.isnan(drawn.log_likelihood) & np.isfinite(drawn.log_prior)).sum()),
        evaluations=structure.split.bridge.evaluations,
    )


_PAIRS = 32


@dataclass(frozen=True)
class Tuned:
    """A law for the hyperparameters, with what its pilot showed."""

    reference: Reference
    ess: float
    cost: float
    """Of one particle, in array elements."""
    unresolved: float
    """The share of the posterior whose latent variables are nearly lost in rounding."""


def choose_way(
    job: Job, structure: Structure, anchors: tuple[Anchor, ...], rivals: OtherModes
) -> Weigher | None:
    """The cheapest way whose weights vary little between two draws for the same hyperparameters.

    A heavy tail hardly shows in that, so a cheap model takes the best lattice that it can afford.
    """
    peak, rng, best = anchors[0].peak, job.rng, (SETTINGS.usable_latent_variance, None)
    hyper = peak.position + rng.standard_normal((_PAIRS, len(peak.position))) @ peak.factor.T
    weigher, single = Weigher(structure, anchors, Annealing(np.zeros(0))), 0.0
    laws = weigher.approximate(hyper)
    # A Gaussian that fits the peak may reach places that the posterior does not.
    laws = laws[laws.log_marginal >= min(peak.height - hyper.shape[1] - 8, laws.log_marginal.max())]
    for way in ways(structure.layout, anchors[0].central, rivals, rng):
        stages = way.stages if isinstance(way, Annealing) else None
        if way.evaluations * SETTINGS.fewest_particles > job.left / 2:
            break
        if best[0] < SETTINGS.latent_variance:
            if way.evaluations > SETTINGS.spare_nodes.at(job.bridge.target.cost):
                break
            if stages:
                continue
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
        if variance < SETTINGS.exact_latent_variance:
            break
    return best[1]


def fit_hyperparameters(job: Job, weigher: Weigher, known: NDArray | None) -> Tuned:
    """Refit the law on all the weighted draws so far while that helps.

    It starts from the peaks' Gaussians. If those fit badly, the posterior may have a thin arm, so
    the next pilots are of a flattened one. With many hyperparameters those would find nothing, and
    the first refit is on ``known`` posterior draws, if there are any.
    """
    size, rng = weigher.structure.split.hyper.size, job.rng
    space, count = Space.continuous_only(size), SETTINGS.fewest_particles // 4
    reference = mixture_of(space, [each.peak for each in weigher.anchors])
    pilots, fitted, limit = _Pilots(), None, job.bridge.evaluations + job.left / 2
    scouts, refits = 0 if job.effort.draws_only or size > 12 else SETTINGS.latent_scouts, 0
    for pilot in range(SETTINGS.most_latent_pilots):
        before, hyper = job.bridge.evaluations, reference.draw(count, rng)
        drawn = weigher.weigh(hyper, rng)
        evaluations = (job.bridge.evaluations - before) / count
        cost = evaluations * job.bridge.target.cost + 10 * weigher.structure.layout.cells
        pilots.add(reference, hyper, drawn.log_marginal)
        ess, most = pilots.efficiencies(), int(min(SETTINGS.latent_pilot.at(cost), 512 * size))
        full, count = count >= most, max(count, min(4 * count, most), 8 * size)
        if not (ess.max() and size) or job.bridge.evaluations + count * evaluations > limit:
            break
        if not refits and ess.max() > SETTINGS.close_latent_ess:
            if pilot or full:
                break
            continue  # The first pilot is too small to show a heavy tail.
        good = ess.max() > (SETTINGS.good_latent_ess if full else SETTINGS.close_latent_ess)
        stalled = refits > scouts + 3 and ess[-2:].max() < 1.2 * ess[:-2].max()
        if (good and (refits > scouts or not scouts)) or stalled:
            break
        draws = pilots.resampled(0.4 if refits < scouts else 1.0, rng)
        if known is not None and not (refits or scouts):
            known = known[:: 1 + len(known) // count]
            draws = _particles(known, weigher.weigh(known, rng).log_marginal).without_impossible()
        if len(draws) < 2 * SETTINGS.fewest_draws:
            break
        earlier = pilots.laws[0].components + (fitted.components if fitted else ())
        fitted, refits = fit_reference(space, draws, rng, start=fitted), refits + 1
        reference = fitted.blend(earlier, SETTINGS.latent_defensive_share)
    log_weights = drawn.log_marginal - pilots.laws[-1].log_density(hyper)
    unresolved = normalise(np.nan_to_num(log_weights, nan=-np.inf)) @ (drawn.sharpness > 1e-3)
    return Tuned(pilots.laws[ess.argmax()], float(ess.max()), cost, float(unresolved))


class _Pilots:
    """All the pilots' draws, weighted as draws from the mixture of their laws."""

    def __init__(self) -> None:
        self.laws: list[Reference] = []
        self._hyper: list[NDArray] = []
        self._log_marginal: list[NDArray] = []

    def add(self, law: Reference, hyper: NDArray, log_marginal: NDArray) -> None:
        self.laws.append(law)
        self._hyper.append(hyper)
        self._log_marginal.append(log_marginal)
        usable = np.isfinite(np.concatenate(self._log_marginal))
        self.hyper = np.concatenate(self._hyper)[usable]
        self.log_marginal = np.concatenate(self._log_marginal)[usable]
        self.log_laws = np.array([each.log_density(self.hyper) for each in self.laws])
        log_counts = np.log([[len(each)] for each in self._hyper])
        self.log_weights = self.log_marginal - log_sum_exp(self.log_laws + log_counts, axis=0)

    def efficiencies(self) -> NDArray:
        """Each law's ESS as a share. Its own draws would not show where it has a hole."""
        if not len(self.hyper):
            return np.zeros(len(self.laws))
        squares = log_sum_exp(self.log_weights + self.log_marginal - self.log_laws)
        return np.exp(2 * log_sum_exp(self.log_weights) - squares)

    def resampled(self, power: float, rng: np.random.Generator) -> Particles:
        """Draws from a power of the density, by weights flattened until enough of them count."""
        wanted = min(0.3, (32 + 8 * self.hyper.shape[1]) / len(self.hyper))
        log_weights = self.log_weights + (power - 1) * self.log_marginal
        log_weights *= next_step(log_weights, 1.0, wanted)
        count = int(np.clip(3 * effective_size(log_weights), 256, 4096))
        # Copies must be neighbours, but the pilots' draws must not be.
        order = rng.permutation(len(log_weights))
        chosen = order[resample(log_weights[order], count, rng)]
        return _particles(self.hyper[chosen], power * self.log_marginal[chosen])


def _particles(hyper: NDArray, log_marginal: NDArray) -> Particles:
    return Particles(hyper, np.zeros(len(hyper)), log_marginal, log_marginal)
