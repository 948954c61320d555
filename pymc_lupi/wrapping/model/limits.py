"""Check that the posterior ends before the arithmetic, or the density, does.

The sampler can only count mass at positions that floating point can tell apart. So a fit is doubted
if its data's rounding moves the evidence, if its likelihood changes with the draws' last bits, if
the mass along a tail does not fall, or if many draws sit at a limit of their variable.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pymc.distributions.transforms import Ordered

from pymc_lupi.execution.memory import fitting
from pymc_lupi.smc import settings
from pymc_lupi.smc.divergence import RESOLUTION, diverging_column
from pymc_lupi.smc.job import Run
from pymc_lupi.wrapping.model.density import LARGEST_SHAPE, ModelTarget

AT_THE_EDGE = 0.015
"""A share of the posterior at an edge, beyond which as much again may be lost."""
FAR = 20
"""A transformed value that may be near the end of its density. A concentration's is at 25."""
ROUNDED_DATA = 0.02
"""The nats by which the data's own rounding may move an evidence."""

_INFINITE = (
    "The evidence may be infinite: {}. That happens when a scale can shrink to 0 on tied values or "
    "an exact fit. Keep the scale away from 0, for example with an inverse gamma prior, or model "
    "the rounding of the data."
)


@np.errstate(all="ignore")
def posterior_doubts(target: ModelTarget, run: Run, rng: np.random.Generator) -> list[str]:
    """Why there may be mass, perhaps infinite, that no run can count."""
    error = _rounding_error(target, run)
    if error > ROUNDED_DATA:
        return [
            f"The model holds its data in single precision, whose rounding moves the evidence by "
            f"about {error:.2g} nats. Centre the data, or build the model with floatX=float64."
        ]
    columns = target.space.sharpening
    if columns.size and _rests_on_rounding(target, run.draws(128, rng), rng):
        return [_INFINITE.format("the likelihood is so sharp that rounding errors decide it")]
    # These routes have followed the tails, and this search would cost more than they did.
    allowed = settings.MOST_RAY_WORK * (10 if columns.size and _may_have_ties(target) else 1)
    costly = target.cost * max(target.space.dim, 10) > allowed
    followed = run.health.latent > settings.CHECKED_COLUMNS
    followed |= costly and run.health.route in ("climbing", "latent")
    name = None if followed else _diverging(target, run, columns, rng)
    if name:
        return [_INFINITE.format(f"the posterior does not die out as {name!r} goes to its limit")]
    return edge_doubts(target, run, rng) or _shape_doubts(target, run, rng)


@np.errstate(all="ignore")
def is_improper(prior: ModelTarget, run: Run, rng: np.random.Generator) -> bool:
    """Whether a prior whose integral was measured has a tail that does not die out."""
    tilts = [prior.programs.graph.terms[x] for x in (*prior.programs.tilts, *prior.programs.terms)]
    columns = prior.columns_of({*prior.doubtful, *prior.programs.graph.parents(tilts)})
    return bool(_diverging(prior, run, columns, rng))


def _diverging(
    target: ModelTarget, run: Run, columns: NDArray, rng: np.random.Generator
) -> str | None:
    """The name of a variable along which the mass does not fall, if one is found."""
    column = diverging_column(target, run, columns, rng, ties=_may_have_ties(target))
    if column is None:
        return None
    return next(each.name for each in target.variables if column < each.columns.stop)


def _may_have_ties(target: ModelTarget) -> bool:
    """Whether two observed values are equal, as far as can be told."""
    observed = target.programs.graph.observed
    values = [target.inputs[observed[x]] if x in observed else None for x in target.programs.terms]
    return any(each is None or np.unique(each).size < each.size for each in values)


def _rounding_error(target: ModelTarget, run: Run) -> float:
    """The standard deviation that rounding to single precision gives the log likelihood."""
    variance = 0.0
    for root, data in target.inputs.items():
        if not isinstance(data, np.ndarray) or data.dtype != np.float32:
            continue
        draws = run.draws(16, np.random.default_rng(0))
        # Both steps leave any censoring point, so its jump is not taken for a slope.
        near, far = (
            replace(target, inputs={**target.inputs, root: data + steps * np.spacing(data)})
            for steps in (1, 2)
        )
        changes = (far.summands(draws) - near.summands(draws)).mean(axis=0)
        variance += np.sum(changes[np.isfinite(changes)] ** 2) / 12
    return float(np.sqrt(variance))


def _shape_doubts(target: ModelTarget, run: Run, rng: np.random.Generator) -> list[str]:
    """Lower the limit on shapes, and see whether the draws notice."""
    limit = target.programs.largest_shape
    if limit not in target.programs.density("numpy").fixed:
        return []
    stricter = replace(target, inputs={**target.inputs, limit: np.asarray(LARGEST_SHAPE / 100)})
    draws = run.draws(int(settings.COSTLY_PILOT.at(10 * target.cost)), rng)
    prior, likelihood = stricter.run(target.programs.density("numpy"), draws)
    if np.mean(~np.isfinite(prior + likelihood)) <= AT_THE_EDGE:
        return []
    return [
        "The posterior reaches a concentration, shape or degrees of freedom so large that rounding "
        "decides PyMC's density, and the evidence lacks what lies beyond. Give it a prior that "
        "keeps it below a billion."
    ]


def _rests_on_rounding(target: ModelTarget, draws: NDArray, rng: np.random.Generator) -> bool:
    """Whether a change in the last few bits of the draws changes their likelihood."""
    nudged, free = draws.copy(), target.space.continuous
    nudged[:, free] *= 1 + 2 * RESOLUTION * rng.choice([-1, 1], (len(draws), free.size))
    before, after = np.split(target.log_density(np.concatenate([draws, nudged]))[1], 2)
    return bool(np.mean(~(np.abs(after - before) < 0.5)) > 0.05)


@np.errstate(all="ignore")
def edge_doubts(target: ModelTarget, run: Run, rng: np.random.Generator) -> list[str]:
    """Spread each variable's draws a little, and see whether they fall off an edge."""
    draws = run.draws(np.clip(fitting(target.space.dim, 4), 200, 1000), rng)
    doubts, centre = [], np.median(draws, axis=0)
    for each, variable in zip(target.programs.graph.free, target.variables, strict=True):
        own = draws[:, variable.columns]
        censored = each.law.atoms and each.law.normalised and not variable.discrete
        # The first entry of an ordered vector is not transformed.
        squeezed = each.transform is not None and not isinstance(each.transform, Ordered)
        near = np.full(own.shape, censored) | (squeezed & (np.abs(own) > FAR))
        if near.any(axis=1).mean() <= AT_THE_EDGE:
            continue
        spread = draws.copy()
        origin = centre[variable.columns] if censored else 0
        spread[:, variable.columns] += 0.1 * near * (own - origin)
        if np.mean(~np.isfinite(np.add(*target.log_density(spread)))) <= AT_THE_EDGE:
            continue
        if censored:
            doubts.append(
                f"The mass of {variable.name!r} reaches a value at which its prior is "
                "censored, and the evidence lacks the probability of that value. Clip an "
                "uncensored variable with pm.math.clip instead."
            )
        else:
            doubts.append(
                f"The mass of {variable.name!r} reaches values that round to its limit, so "
                "the evidence lacks what lies beyond, and may be infinite. Give it a prior "
                "that keeps it from that limit."
            )
    return doubts
