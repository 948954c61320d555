"""The latent route from start to end. It gives way to the general one wherever it does not fit."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc.job import Job
from pymc_lupi.smc.latent.detection import Structure
from pymc_lupi.smc.latent.modes import (
    Anchor,
    Marginal,
    OtherModes,
    climb_from,
    find_rivals,
    has_rising_tail,
)
from pymc_lupi.smc.latent.tuning import choose_way, fit_hyperparameters, measure
from pymc_lupi.smc.measuring import Pool, add_replicates
from pymc_lupi.smc.modes import Climber
from pymc_lupi.smc.planning import Plan
from pymc_lupi.smc.settings import SETTINGS


def measure_by_structure(
    job: Job,
    climber: Climber,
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
    anchors = _anchors(job, climber, structure, hyper, nearby)
    if not anchors or has_rising_tail(structure, anchors[0]):
        return None
    rivals = [
        find_rivals(structure, x.central, _astray(job, structure, x, latent), rng) for x in anchors
    ]
    seen += filter(None, rivals[:1])
    # A wide lattice covers one variable's other modes. Nothing here covers those of several.
    if any(rivals) and (structure.layout.band or len(rivals) > 1 or rivals[0].narrow):
        return None
    if (weigher := choose_way(job, structure, anchors, rivals[0])) is None:
        return None
    per_draw = 2 * structure.layout.probes + weigher.way.evaluations + 3
    job.foresee(2 * SETTINGS.fewest_particles * per_draw)
    tuned = fit_hyperparameters(job, weigher, hyper)
    if tuned.ess < SETTINGS.usable_latent_ess or tuned.unresolved > SETTINGS.most_unresolved:
        return None
    plan = Plan(job.bridge.starting_at(tuned.reference), cost=tuned.cost, latent=split.latent.size)
    task = partial(measure, weigher, tuned.reference, plan.size)
    pool = add_replicates(job, Pool(plan), task, job.left, SETTINGS.most_blocks)
    if hyper is None:
        return pool
    hyper, margin = (_few(hyper, 256), SETTINGS.lost_mode) if nearby else (_few(hyper, 128), 0.1)
    log_ratio = weigher.weigh(hyper, rng).log_marginal - tuned.reference.log_density(hyper)
    outweigh = log_ratio > pool.column("log_ratio").max() + margin
    return replace(pool, unreached=float(outweigh.mean()))


def _anchors(
    job: Job, climber: Climber, structure: Structure, known: NDArray | None, nearby: bool
) -> tuple[Anchor, ...]:
    """The peaks that matter, heaviest first. None at all if there may be others."""
    found: list[Anchor] = []
    if not structure.split.hyper.size or (nearby and known is not None):
        start = np.empty(0) if known is None else np.median(known, axis=0)
        return tuple(filter(None, [climb_from(structure, start, found)]))
    visits, cost = list[Anchor](), job.bridge.target.cost * (structure.layout.probes + 2)
    for _ in range(SETTINGS.most_searches):
        starts = _starts(job, climber, structure, known, cost)
        for at, start in enumerate(starts):
            if job.left < job.budget / 2 or (at > len(starts) / 2 + 2 and not found):
                break
            if anchor := climb_from(structure, start, found):
                visits.append(anchor)
                found += [] if anchor in found else [anchor]
        if not (found and len(starts)):
            break
        found.sort(key=lambda each: -each.peak.log_mass)
        least = found[0].peak.log_mass + np.log(SETTINGS.negligible_mode) - 3
        heavy = [each for each in found if each.peak.log_mass > least]
        # Where a peak was found only once, the next climb may well find another.
        if all(visits.count(each) > 1 for each in heavy):
            return tuple(heavy)
    return ()


def _starts(
    job: Job, climber: Climber, structure: Structure, known: NDArray | None, cost: float
) -> NDArray:
    """Prior draws, the best and others; the ends of the general search; and known draws."""
    target, split, rng = job.bridge.target, structure.split, job.rng
    count = int(SETTINGS.latent_climbs.at(cost * split.hyper.size**1.5))
    drawn = split.part(target.draw(4 * count, rng))[0]
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    peaks = climber.find(target, max(2 * count, 12))
    if climber.unsure:
        return drawn[:0]
    heights = Marginal(structure).heights(drawn) if len(drawn) else np.empty(0)
    best, others = np.split(np.argsort(-heights)[: np.isfinite(heights).sum()], [count // 2])
    groups = [] if known is None else [known[rng.choice(len(known), count)]]
    # A vague prior's draws may all be absurd.
    groups.append(structure.hyper + rng.standard_normal((2, split.hyper.size)) / 2)
    groups += [drawn[best], split.part(peaks.positions[: count // 2])[0]]
    return np.concatenate([*groups, drawn[rng.permutation(others)[: count // 2]]])


def _astray(job: Job, structure: Structure, anchor: Anchor, known: NDArray | None) -> NDArray:
    """Latent values from which another mode would be reached, if there is one."""
    central, rng = anchor.central, job.rng
    noise = rng.standard_normal((1, 6, structure.layout.size)) * np.geomspace(2, 12, 6)[:, None]
    drawn = structure.split.part(job.bridge.target.draw(4, rng))[1]
    starts = [central.at(noise)[1], drawn, -central.mode, 0 * central.mode]
    starts += [] if known is None else [known[rng.choice(len(known), 16)]]
    return np.nan_to_num(np.concatenate(starts), posinf=0.0, neginf=0.0)


def _few(draws: NDArray, most: int) -> NDArray:
    return draws[:: 1 + (len(draws) - 1) // most]
