"""Other modes of the latent variables than the one that their Gaussian sits on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pymc_lupi.sampler.latent.conditional import Gaussians, approximate
from pymc_lupi.sampler.latent.detection import Structure
from pymc_lupi.sampler.latent.sparsity import Layout
from pymc_lupi.sampler.latent.split import Split

_NEGLIGIBLE = 0.003
_STEPS = 25 * np.sinh(np.arange(60) / 25)
"""In widths: one at a time near the mode, and out to 130."""
_NARROWER = np.log(5)
"""A log ratio of widths beyond which a lattice that suits one mode would not suit the other."""


@dataclass(frozen=True)
class Rivals:
    """For each latent variable, its farthest other mode. Where it has none, that is ``main``."""

    split: Split
    main: NDArray
    other: NDArray
    share: NDArray
    """A guess at the other mode's part of the variable's mass."""
    narrow: bool
    owners: sparse.csr_array
    """For each group, the summands of the density that read it."""

    def __bool__(self) -> bool:
        return bool(self.share.sum() > _NEGLIGIBLE)

    def missed_by(self, draws: NDArray) -> float:
        """The mass of the modes, ``main`` or other, that these posterior draws hardly visit."""
        latent = self.split.part(draws)[1]
        visits = np.mean(np.abs(latent - self.other) < np.abs(latent - self.main), axis=0)
        shares, visits = np.r_[self.share, 1 - self.share], np.r_[visits, 1 - visits]
        return float(-np.expm1(-np.sum((shares - visits)[visits < shares / 5])))


def find_rivals(
    structure: Structure, central: Gaussians, starts: NDArray, rng: np.random.Generator
) -> Rivals:
    """Scan each variable if they are independent, and climb from these latent values."""
    split, layout, main = structure.split, structure.layout, central.mode[0]
    other, share, narrow = main.copy(), np.zeros(len(main)), False
    owners = _owners(split, layout, central, rng)
    if not layout.band:
        distance, share[: len(layout.groups)] = _scan(structure, central, owners)
        other[: len(distance)] += distance * central.width[0, : len(distance)]
    for batch in structure.batches(len(starts)):
        hyper = central.hyper.repeat(len(starts[batch]), axis=0)
        ends = approximate(split, layout, hyper, starts[batch], None, tolerance=1e-4, steps=40)
        for end in (ends[at : at + 1] for at in np.flatnonzero(np.isfinite(ends.height))):
            apart = (np.abs(end.mode - main) > np.minimum(central.width, 3 * end.width))[0]
            if not apart.any():
                continue
            shares = _shares(structure, central, end, apart, owners)
            apart &= shares > _NEGLIGIBLE / 30
            narrow |= bool(np.any(np.abs(np.log(end.width / central.width))[0, apart] > _NARROWER))
            farther = apart & (np.abs(end.mode[0] - main) > 0.99 * np.abs(other - main))
            other[farther], share[farther] = end.mode[0, farther], np.fmax(share, shares)[farther]
    return Rivals(split, main, other, share, narrow, owners)


def _owners(
    split: Split, layout: Layout, central: Gaussians, rng: np.random.Generator
) -> sparse.csr_array:
    """Move the groups whose number has each binary digit, and see which summands respond.

    If a summand responds to the other groups too, they cannot be told apart, and none owns any.
    """
    count = int(layout.groups.max()) + 1
    digits = 1 << np.arange(count.bit_length())
    moved = np.zeros((2 * len(digits) + 1, layout.size), bool)
    has_digit = (layout.groups + 1 & digits[:, None]) > 0
    moved[:-1, : len(layout.groups)] = np.vstack([has_digit, ~has_digit])
    terms = split.summands(*central.at((0.3 + moved * rng.uniform(0.5, 1, layout.size))[None]))
    own, other = np.split(np.abs(terms[:-1] - terms[-1]) > 1e-11 * (1 + np.abs(terms[-1])), 2)
    owner = digits @ own * (not np.any(own & other))
    owned = np.flatnonzero((owner > 0) & (owner <= count))
    return sparse.csr_array((np.ones(len(owned)), (owner[owned] - 1, owned)), (count, len(owner)))


def _shares(
    structure: Structure,
    central: Gaussians,
    end: Gaussians,
    apart: NDArray,
    owners: sparse.csr_array,
) -> NDArray:
    """For each variable, the part of its mass that lies where a climb ended, if that is a mode."""
    split, groups, shares = structure.split, structure.layout.groups, np.zeros(len(apart))
    if groups.max() == 0 or not owners.nnz or apart[len(groups) :].any():
        # A rival that differs in many places stands for as many rivals that differ in one.
        gain = (end.log_marginal - central.log_marginal)[0] / apart.sum()
        return shares + end.settled * special.expit(gain)
    terms = split.summands(end.hyper.repeat(2, axis=0), np.vstack([end.mode, central.mode]))
    widening = np.log(end.width / central.width)[0, : len(groups)]
    gain = owners @ (terms[0] - terms[1]) + np.bincount(groups, widening)
    slope = (split.evaluate(end.hyper, end.mode).gradient * end.width)[0, : len(groups)]
    level = np.bincount(groups, slope**2) < 1e-3
    shares[: len(groups)] = (level * np.nan_to_num(special.expit(gain)))[groups]
    return shares


def _scan(
    structure: Structure, central: Gaussians, owners: sparse.csr_array
) -> tuple[NDArray, NDArray]:
    """For each variable, the mass beyond a valley, and how far off most of that lies."""
    split, layout = structure.split, structure.layout
    inner = np.arange(layout.size) < len(layout.groups)
    sides = []
    for sign in (-1, 1):
        noise = (sign * _STEPS[:, None] * inner)[None]
        points = (central.at(noise[:, each]) for each in structure.batches(len(_STEPS)))
        heights = np.concatenate([split.by_group(owners, *each) for each in points])
        heights = np.nan_to_num(heights - heights[0], nan=-np.inf).clip(max=50)
        rising = np.diff(heights, axis=0, prepend=np.inf) > 0
        masses = np.exp(heights) * np.gradient(_STEPS)[:, None] / np.sqrt(2 * np.pi)
        sides.append(masses * rising.cumsum(axis=0).astype(bool))
    masses, places = np.concatenate(sides), np.concatenate([-_STEPS, _STEPS])
    total = masses.sum(axis=0)
    notable = total > _NEGLIGIBLE / 30
    return places[masses.argmax(axis=0)] * notable, total / (1 + total) * notable
