"""The latent route from start to end. It gives way to the general one wherever it does not fit.

It finds the peaks of the hyperparameters' marginal density, chooses a way to draw the latent
variables, and fits a reference to the hyperparameters on pilot runs. The frozen sampler then draws
hyperparameters from that reference, and latent variables given each. The weight of such a draw is
an unbiased estimate of the marginal density over the reference, so the mean weight is an unbiased
estimate of the evidence (Tran, Scharth, Pitt and Kohn, 2014).

Two things make those weights uneven. One is the noise in drawing the latent variables, which
``choose_way`` measures by drawing them twice for the same hyperparameters. The other is the misfit
of the reference, which ``adapt`` lowers by refitting it to all the pilots' draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import modes, settings
from pymc_lupi.smc.adapting import adapt
from pymc_lupi.smc.bridge import Batch, Reference
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.latent.conditional import Gaussians, approximate, with_template
from pymc_lupi.smc.latent.detection import Structure
from pymc_lupi.smc.latent.drawing import Annealing, Quadrature, Way, ways
from pymc_lupi.smc.latent.modes import (
    Anchor,
    Marginal,
    OtherModes,
    climb_from,
    find_other_modes,
)
from pymc_lupi.smc.measuring import Pool, Replicates, add_replicates
from pymc_lupi.smc.newton import has_rising_tail, heavy_peaks, slabs
from pymc_lupi.smc.planning import FrozenSampler


def measure_by_structure(
    job: Job,
    structure: Structure,
    known: NDArray | None,
    seen: list[OtherModes],
    *,
    nearby: bool = False,
) -> Pool | None:
    """The replicates, or None if the structure does not describe this posterior.

    ``known`` holds posterior draws that were found another way, which the result must cover.
    If they are of a ``nearby`` posterior, they replace the search for peaks instead. Other modes of
    the latent variables are added to ``seen``, for any route that takes over to answer for.
    """
    split, rng = structure.split, job.rng
    hyper, latent = (None, None) if known is None else split.part(_few(known, 512))
    anchors = _anchors(job, structure, hyper, nearby)
    if not anchors:
        return None
    central = anchors[0].central
    far_heights = Marginal(structure, central).far_heights
    wide = slabs(far_heights, anchors[0].peak)
    if wide is None or has_rising_tail(far_heights, anchors[0].peak):
        return None
    if structure.layout.template:
        layout = with_template(split, structure.layout, central.hyper, central.mode, rng)
        structure = (
            replace(structure, layout=layout)
            if layout.probes <= settings.MOST_PROBES
            else structure
        )
    others = [
        find_other_modes(structure, x.central, _astray(job, structure, x, latent), rng)
        for x in anchors
    ]
    if others[0]:
        seen.append(others[0])
    if any(others) and not _lattice_covers(structure, others):
        return None
    weigher = choose_way(job, structure, anchors, others[0])
    if weigher is None:
        return None
    per_draw = 2 * structure.layout.probes + weigher.way.evaluations + 3
    job.foresee(2 * settings.FEWEST_PARTICLES * per_draw)
    unresolved = set[bytes]()  # Hyperparameters whose latent variables are nearly lost in rounding.

    def height(points: NDArray) -> NDArray:
        drawn = weigher.weigh(points, rng)
        unresolved.update(map(bytes, points[drawn.sharpness > 1e-3]))
        return drawn.log_marginal

    tuned = adapt(job, [each.peak for each in anchors] + wide, height, hyper)
    lost = sum(bytes(each) in unresolved for each in tuned.draws)
    if tuned.ess < settings.USABLE_LATENT_ESS or lost > settings.MOST_UNRESOLVED * len(tuned.draws):
        return None
    bridge = job.bridge.starting_at(tuned.reference)
    sampler = FrozenSampler(bridge, cost=tuned.cost, latent=split.latent.size)
    task = partial(measure, weigher, tuned.reference, sampler.size)
    pool = add_replicates(job, Pool(sampler), task, job.left, settings.MOST_BLOCKS)
    if hyper is None:
        return pool
    hyper = _few(hyper, 256 if nearby else 128)
    margin = settings.LOST_MODE if nearby else settings.OUTWEIGHING
    log_ratio = weigher.weigh(hyper, rng).log_marginal - tuned.reference.log_density(hyper)
    outweigh = log_ratio > pool.column("log_ratio").max() + margin
    return replace(pool, unreached=float(outweigh.mean()))


def _lattice_covers(structure: Structure, others: list[OtherModes]) -> bool:
    """Whether one lattice for each variable can span the other modes found at all the peaks."""
    layout, spikes = structure.layout, others[0].spikes
    if layout.band or 2 * layout.border > layout.size:
        return False  # Several variables may share a mode.
    if spikes and others[0]:
        return not layout.border and all(spikes.matches(each.spikes) for each in others)
    return len(others) == 1


def _anchors(
    job: Job, structure: Structure, known: NDArray | None, nearby: bool
) -> tuple[Anchor, ...]:
    """The peaks that matter, heaviest first. None at all if there may be others."""
    found: list[Anchor] = []
    if not structure.split.hyper.size or (nearby and known is not None):
        start = np.empty(0) if known is None else np.median(known, axis=0)
        anchor = climb_from(structure, start, found)
        return (anchor,) if anchor else ()
    visits, allowance, first = list[Anchor](), job.budget / 5, job.bridge.evaluations
    for _ in range(settings.MOST_SEARCHES):
        for at, start in enumerate(_starts(job, structure, known)):
            hopeless = at > settings.LATENT_FALSE_STARTS or job.left < job.budget * 2 / 3
            if job.left < job.budget / 2 or (hopeless and not found):
                break
            before = job.bridge.evaluations
            anchor = climb_from(structure, start, found, allowance)
            job.climbs += 1
            if anchor and not found:
                # A climb that takes far longer than the first has lost its way.
                least = settings.LATENT_CLIMB_WORK / job.target.cost
                allowance = max(1.5 * (job.bridge.evaluations - before), least)
            visits += [anchor] if anchor else []
            found = list(dict.fromkeys(visits))
            spent = (job.bridge.evaluations - first) * job.target.cost
            if at * spent > settings.LATENT_SEARCH_WORK and _heavy(visits):
                for apart in _beyond_valleys(job, structure, _heavy(visits)):
                    anchor = climb_from(structure, apart, list(dict.fromkeys(visits)), allowance)
                    visits += [anchor] if anchor else []
                    job.climbs += 1
                found = list(dict.fromkeys(visits))
                if _heavy(visits):
                    break
        if not found or modes.is_unsure(job):
            break
        if _heavy(visits):
            return _heavy(visits)
    return ()


def _heavy(visits: list[Anchor]) -> tuple[Anchor, ...]:
    """None if one was found only once, since the next climb may then well find another."""
    anchors = {each.peak: each for each in visits}
    heavy = tuple(anchors[peak] for peak in heavy_peaks(list(anchors)))
    return heavy if all(visits.count(each) > 1 for each in heavy) else ()


def _beyond_valleys(job: Job, structure: Structure, anchors: tuple[Anchor, ...]) -> list[NDArray]:
    """Starts in other basins, among prior draws and the peak with one sign changed.

    A few climbs that agree may only have started near each other. This costs less than one more.
    """
    heights, count = Marginal(structure, anchors[0].central).heights, settings.VALLEY_STARTS
    peaks = np.array([each.peak.position for each in anchors])
    mirrored = peaks[0] * (1 - 2 * np.eye(peaks.shape[1]))
    mirrored = mirrored[np.argsort(-heights(mirrored))]
    mirrored = mirrored[anchors[0].peak.distance(mirrored) > 3][:count]
    drawn = structure.split.part(job.target.draw(count, job.rng))[0]
    tops = modes.distinct(heights, np.vstack([peaks, mirrored, drawn[np.isfinite(drawn).all(1)]]))
    return [top for top in tops if all(each.peak.distance(top) > 1 for each in anchors)]


def _starts(job: Job, structure: Structure, known: NDArray | None) -> Iterator[NDArray]:
    """Known draws; ordinary values; prior draws; and last the ends of the general search."""
    target, split, rng = job.target, structure.split, job.rng
    cost = target.cost * (structure.layout.probes + 2) * split.hyper.size**1.5
    count = int(settings.LATENT_CLIMBS.at(cost))
    if known is not None:
        yield from rng.choice(known, count)
    # A vague prior's draws may all be absurd.
    yield from structure.hyper + rng.standard_normal((2, split.hyper.size)) / 2
    drawn = split.part(target.draw(4 * count, rng))[0]
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    heights = Marginal(structure).heights(drawn) if len(drawn) else np.empty(0)
    best, others = np.split(np.argsort(-heights)[: np.isfinite(heights).sum()], [count // 2])
    yield from drawn[best]
    peaks = modes.search(job, target, max(2 * count, 12))
    if not modes.is_unsure(job):
        yield from split.part(peaks.positions[: count // 2])[0]
        yield from drawn[rng.permutation(others)[: count // 2]]


def _astray(job: Job, structure: Structure, anchor: Anchor, known: NDArray | None) -> NDArray:
    """Latent values from which another mode would be reached, if there is one."""
    central, rng = anchor.central, job.rng
    noise = rng.standard_normal((1, 6, structure.layout.size)) * np.geomspace(2, 12, 6)[:, None]
    drawn = structure.split.part(job.target.draw(4, rng))[1]
    starts = [central.at(noise)[1], drawn, -central.mode, 0 * central.mode]
    if known is not None:
        starts.append(rng.choice(known, 16))
    return np.nan_to_num(np.concatenate(starts), posinf=0.0, neginf=0.0)


def _few(draws: NDArray, most: int) -> NDArray:
    """At most so many of the draws, evenly spaced."""
    return draws[:: 1 + (len(draws) - 1) // most]


@dataclass(frozen=True)
class Weighed(Batch):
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
        start = np.empty((len(hyper), layout.size))
        reach = settings.LINEAR_REACH + np.sqrt(hyper.shape[1])
        for at, each in enumerate(self.anchors):
            own = nearest == at
            share = np.fmin(1, reach / distances[at, own, None])
            start[own] = each.central.mode + share * (hyper[own] - each.peak.position) @ each.drift
        tolerance = 0.02 * layout.size
        split, near = self.structure.split, self.anchors[0].central.factors
        return approximate(split, layout, hyper, start, near, tolerance=tolerance, steps=10)

    def weigh(self, hyper: NDArray, rng: np.random.Generator) -> Weighed:
        """One draw for each row."""
        copies = self.way.evaluations if isinstance(self.way, Quadrature) else 1
        batches = self.structure.batches(len(hyper), copies)
        return Weighed.concatenate([self.draw(self.approximate(hyper[x]), rng) for x in batches])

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
) -> Replicates:
    """One block of independent replicates, each of ``size`` particles."""
    rng, structure = np.random.default_rng(seed), weigher.structure.with_own_tally()
    hyper = reference.draw(settings.BLOCK_SIZE * size, rng)
    drawn = replace(weigher, structure=structure).weigh(hyper, rng)
    log_ratio = drawn.log_marginal - reference.log_density(hyper)
    log_ratio[~np.isfinite(log_ratio)] = -np.inf
    return Replicates(
        positions=drawn.positions,
        log_weights=log_ratio - np.log(size),
        log_prior=drawn.log_prior,
        log_likelihood=drawn.log_likelihood,
        log_ratio=log_ratio,
        nan_count=int((np.isnan(drawn.log_likelihood) & np.isfinite(drawn.log_prior)).sum()),
        evaluations=structure.split.bridge.evaluations,
    )


def choose_way(
    job: Job, structure: Structure, anchors: tuple[Anchor, ...], others: OtherModes
) -> Weigher | None:
    """The cheapest way whose weights vary little between two draws for the same hyperparameters.

    A heavy tail hardly shows in that, so a cheap model takes the best lattice that it can afford.
    """
    peak, rng = anchors[0].peak, job.rng
    best, least = None, settings.USABLE_LATENT_VARIANCE
    single = 0.0  # The variance of one plain Gaussian draw.
    hyper = peak.draw(settings.TRIAL_PAIRS, rng)
    weigher = Weigher(structure, anchors, Annealing(np.zeros(0)))
    laws = weigher.approximate(hyper)
    # A Gaussian that fits the peak may reach places that the posterior does not.
    laws = laws[laws.log_marginal >= min(peak.height - hyper.shape[1] - 8, laws.log_marginal.max())]
    base, costly = structure.work / structure.split.cost, structure.work > settings.COSTLY_DRAW
    for way in ways(structure.layout, anchors[0].central, others, rng):
        stages = way.stages if isinstance(way, Annealing) else None
        if (
            way.evaluations * settings.FEWEST_PARTICLES * structure.split.cost
            > job.left * job.target.cost / 2
        ):
            break
        # Even if it halved the variance, its draws would not repay their cost.
        dearer = best and base + way.evaluations > (base + best.way.evaluations) * np.exp(least / 2)
        if costly and dearer and least < settings.COSTLY_LATENT_VARIANCE:
            break
        if least < settings.LATENT_VARIANCE:
            if way.evaluations > settings.SPARE_NODES.at(job.target.cost):
                break
            if stages:
                continue
        if stages and stages > 1 and single / stages > 2 * settings.LATENT_VARIANCE:
            continue
        trial = replace(weigher, way=way)
        batches = structure.batches(len(laws), 1 if stages else way.evaluations)
        first, second = (
            np.concatenate([trial.draw(laws[each], rng).log_marginal for each in batches])
            for _ in range(2)
        )
        variance = np.nan_to_num(np.square(first - second), nan=100).clip(max=100).mean() / 2
        if stages == 1:
            single = variance
        if variance < least:
            best, least = trial, variance
        if variance < settings.EXACT_LATENT_VARIANCE:
            break
    return best
