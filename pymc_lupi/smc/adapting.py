"""Fit a reference to a density by importance weights alone, starting from its peaks.

Each pilot draws from the latest reference, and the next is fitted to all the pilots' weighted
draws. That takes no gradient and no Markov move, so it suits a costly density of few columns, and
one that can only be estimated, as the hyperparameters' marginal density is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.smc import settings
from pymc_lupi.smc.bridge import Particles
from pymc_lupi.smc.importance import effective_size, log_sum_exp, resample
from pymc_lupi.smc.job import Job
from pymc_lupi.smc.newton import Peak, mixture_of
from pymc_lupi.smc.reference import StudentMixture
from pymc_lupi.smc.reference_fit import fit_reference
from pymc_lupi.smc.target import Space
from pymc_lupi.smc.tempering import next_step


@dataclass(frozen=True)
class Adapted:
    """The best reference, with what the pilots showed."""

    reference: StudentMixture
    ess: float
    cost: float
    """Of one particle, in array elements."""
    draws: NDArray
    """Equally weighted, from all the pilots."""


def adapt(
    job: Job, peaks: list[Peak], height: Callable[[NDArray], NDArray], known: NDArray | None = None
) -> Adapted:
    """Refit the reference on all the weighted draws so far while that helps.

    It starts from the peaks' Gaussians. If those fit badly, the posterior may have a thin arm, so
    the next pilots are of a flattened one, until they expose no more. With many columns those would
    find nothing, and the first refit is on ``known`` posterior draws, if there are any.
    """
    size, rng, start = len(peaks[0].position), job.rng, job.bridge.evaluations
    space, count = Space.continuous_only(size), settings.FEWEST_PARTICLES // 4
    reference = mixture_of(space, peaks)
    pilots, fitted = _Pilots(), None
    limit = start + job.left / 2
    scouts = 0 if job.effort.draws_only or size > settings.MANY_SCALES else settings.LATENT_SCOUTS
    refits, best = 0, 0.0
    for pilot in range(settings.MOST_LATENT_PILOTS):
        before, points = job.bridge.evaluations, reference.draw(count, rng)
        pilots.add(reference, points, height(points))
        evaluations = (job.bridge.evaluations - before) / count
        cost, ess = evaluations * job.target.cost, pilots.efficiencies()
        most = int(min(settings.LATENT_PILOT.at(cost), 512 * size))
        full = count >= most
        count = max(count, min(4 * count, most), 8 * size)
        scouts = min(scouts, int(settings.SCOUTING_WORK / (count * cost)))
        if scouts and ess[:-1].max(initial=0) < best * settings.EXPOSED_ESS:
            # This pilot found mass that all the earlier laws lack, and more may lie beyond it.
            refits = min(refits, scouts - 1)
        best = ess.max()
        if not (ess.max() and size) or job.bridge.evaluations + count * evaluations > limit:
            break
        if cost > settings.COSTLY_DRAW and ess.max() > settings.COSTLY_ESS:
            break
        if not refits and ess.max() > settings.CLOSE_LATENT_ESS:
            if pilot or full:
                break
            continue  # The first pilot is too small to show a heavy tail.
        good = ess.max() > (settings.GOOD_LATENT_ESS if full else settings.CLOSE_LATENT_ESS)
        stalled = (
            refits > scouts + 3 and ess[-2:].max() < settings.LEAST_LATENT_GAIN * ess[:-2].max()
        )
        # A covariance from too few draws adds more to the weights' variance than it saves.
        noise = size**2 / (2 * ess.max() * (len(pilots.points) + count))
        if pilot and not scouts and ess.max() > max(np.exp(-noise), settings.FAIR_LATENT_ESS):
            break
        if (good and pilot and (refits > scouts or not scouts)) or stalled:
            break
        draws = pilots.resampled(settings.FLATTENING_POWER if refits < scouts else 1.0, rng)
        if known is not None and not (refits or scouts):
            known = known[:: 1 + len(known) // count]
            draws = _particles(known, height(known)).without_impossible()
        if len(draws) < 2 * settings.FEWEST_DRAWS:
            break
        earlier = pilots.laws[0].blend(fitted, 0.5) if fitted else pilots.laws[0]
        fitted = fit_reference(space, draws, rng, start=fitted)
        refits += 1
        reference = fitted.blend(earlier, settings.LATENT_DEFENSIVE_SHARE)
    chosen = resample(pilots.log_weights, 256, rng) if ess.max() else np.empty(0, int)
    return Adapted(pilots.laws[ess.argmax()], float(ess.max()), cost, pilots.points[chosen])


class _Pilots:
    """All the pilots' draws, weighted as draws from the mixture of their laws."""

    def __init__(self) -> None:
        self.laws: list[StudentMixture] = []
        self._points: list[NDArray] = []
        self._heights: list[NDArray] = []

    def add(self, law: StudentMixture, points: NDArray, heights: NDArray) -> None:
        self.laws.append(law)
        self._points.append(points)
        self._heights.append(heights)
        usable = np.isfinite(np.concatenate(self._heights))
        self.points = np.concatenate(self._points)[usable]
        self.heights = np.concatenate(self._heights)[usable]
        self.log_laws = np.array([each.log_density(self.points) for each in self.laws])
        log_counts = np.log([[len(each)] for each in self._points])
        self.log_weights = self.heights - log_sum_exp(self.log_laws + log_counts, axis=0)

    def efficiencies(self) -> NDArray:
        """Each law's ESS as a share. Its own draws would not show where it has a hole."""
        if not len(self.points):
            return np.zeros(len(self.laws))
        squares = log_sum_exp(self.log_weights + self.heights - self.log_laws)
        return np.exp(2 * log_sum_exp(self.log_weights) - squares)

    def resampled(self, power: float, rng: np.random.Generator) -> Particles:
        """Draws from a power of the density, by weights flattened until enough of them count."""
        wanted = min(0.3, (32 + 8 * self.points.shape[1]) / len(self.points))
        log_weights = self.log_weights + (power - 1) * self.heights
        log_weights *= next_step(log_weights, 1.0, wanted)
        count = int(np.clip(3 * effective_size(log_weights), 256, 4096))
        # Copies must be neighbours, but the pilots' draws must not be.
        order = rng.permutation(len(log_weights))
        chosen = order[resample(log_weights[order], count, rng)]
        return _particles(self.points[chosen], power * self.heights[chosen])


def _particles(points: NDArray, heights: NDArray) -> Particles:
    return Particles(points, np.zeros(len(points)), heights, heights)
