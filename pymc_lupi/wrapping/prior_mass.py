"""The integral of a prior that is not known to be 1, and what the user must be told of it.

An evidence is defined only for a normalised prior. A Potential, an ordering or a hand-written
density can leave the prior with another integral. That integral is the evidence of the model
without its likelihood, so a second run of the sampler measures it, and the fit is divided by it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options
from pymc_lupi.results.evidence import SamplerHealth
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import Estimate
from pymc_lupi.smc.evidence import estimate_evidence
from pymc_lupi.smc.job import Effort, Run
from pymc_lupi.smc.tempering import draw_prior
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.density import NEGLIGIBLE_LOSS, ModelTarget, Workload
from pymc_lupi.wrapping.model.limits import edge_doubts, is_improper

RUNAWAY = 1e15
"""Draws from a prior that spread wider than this, unchecked, show that it is improper."""
SHIFT = 0.01
"""A change in a parent's distribution function that is too small to mention."""
OUT_OF_RANGE = 0.03
"""A share of the prior with parameters out of range that is too small to mention."""


@dataclass(frozen=True)
class PriorMass:
    """``log_mass`` is None for a prior that is just as PyMC draws it."""

    log_mass: Estimate | None
    measured: bool
    doubts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def prior_mass(
    compiled: CompiledModel,
    options: Options,
    seed: int,
    listener: Callable[[int], None] | None = None,
) -> PriorMass:
    """Measure the prior's integral if need be, or refuse a prior that has none."""
    target, rng = compiled.prior_integral(), np.random.default_rng(seed)
    if target is None:
        known = None if compiled.target.draws_exactly else Estimate(0.0, 0.0)
        return PriorMass(known, False, (), _remarks(compiled, rng))
    target = target.for_one_fit(Workload(listener=listener))
    names = quoted([*sorted(compiled.target.doubtful), *compiled.target.programs.tilts])
    improper = LupiError(
        f"The prior of {names} does not seem to have a finite integral, so the model has no "
        "evidence. Give it a proper prior."
    )
    if target.space.dim and not target.draws_exactly and _runs_away(target, rng):
        raise improper
    run = estimate_evidence(target, Effort(options.tolerance / 4, budget=options.budget), seed)
    if is_improper(target, run, rng):
        raise improper
    doubts, warnings = [*edge_doubts(target, run, rng), *run.doubts], []
    unnormalised = abs(run.log_z.value) > max(4 * run.log_z.mcse, 1e-3)
    if unnormalised:
        warnings.append(
            f"As written, the prior of {names} integrates to exp({run.log_z.value:.3f}), not 1. "
            "The evidence is that of the normalised prior."
        )
    parents = _reweighted_parents(target, run, unnormalised, rng)
    if parents:
        warnings.append(
            f"The integral of the prior of {names} may depend on {quoted(parents)}, which changes "
            "that variable's own prior. The evidence is of the joint density as written, which "
            "pm.sample also draws from. To keep the prior that you declared, write the constant "
            "into the density, for example with pm.Truncated."
        )
    return PriorMass(
        run.log_z,
        True,
        tuple(f"The prior's own integral is in doubt. {doubt}" for doubt in doubts),
        (*warnings, *_remarks(compiled, rng)),
    )


def sample_prior(
    compiled: CompiledModel, options: Options, seed: int, rng: np.random.Generator
) -> Run:
    """Weighted draws from the prior as written: PyMC's if they follow it, or else the sampler's."""
    target, count = compiled.target, options.draws
    gaps = target.programs.graph.gaps
    if gaps:
        raise LupiError(
            f"{gaps[0]!r} holds the missing entries of a vector, and PyMC gives those no prior of "
            "their own to draw from. Run lupi.compare."
        )
    mass = prior_mass(compiled, options, seed)
    if target.draws_exactly:
        positions = target.draw(count, rng)
        log_prior, log_likelihood = target.log_density(positions)
        # Draws that round to a limit are lost, and the sampler's coordinates keep them.
        if np.mean(~np.isfinite(log_prior)) <= NEGLIGIBLE_LOSS:
            health = SamplerHealth("importance", count, count, count, count, None, (), (), None)
            run = Run.equally_weighted(positions, log_prior, log_likelihood, Estimate(0, 0), health)
            return replace(run, warnings=mass.warnings)
    alone = compiled.with_weights(dict.fromkeys(compiled.terms, 0)).target
    run = estimate_evidence(alone, Effort(options.tolerance, count), seed + 1)
    return replace(
        run,
        log_likelihood=target.log_density(run.positions)[1],
        doubts=(*mass.doubts, *edge_doubts(alone, run, rng), *run.doubts),
        warnings=mass.warnings,
    )


def _runs_away(target: ModelTarget, rng: np.random.Generator) -> bool:
    return bool(np.median(np.abs(draw_prior(target, 256, rng)), axis=0).max() > RUNAWAY)


def _reweighted_parents(
    target: ModelTarget, run: Run, unnormalised: bool, rng: np.random.Generator
) -> list[str]:
    """The parents of measured variables, unless the joint density leaves their law as declared."""
    graph, doubtful = target.programs.graph, target.doubtful
    tilts = [graph.terms[name] for name in (*target.programs.tilts, *target.programs.terms)]
    above = {x.rv.name: graph.restricted([x.rv.name]).free for x in graph.free}
    parents = {x.rv.name for name in doubtful for x in above[name] if x.rv.name != name}
    # A Potential is meant to change the law of all that it reads.
    parents -= {x.rv.name for x in graph.restricted(graph.parents(tilts)).free}
    if not parents:
        return []
    declared, weights = target.draw(8192, rng), np.exp(run.log_weights)
    limit = SHIFT + 2.5 * np.sqrt(1 / len(declared) + 1 / run.health.ess)
    found = []
    for each in target.variables:
        if each.name not in parents:
            continue
        if any(x.rv.name in target.misdrawn for x in above[each.name]):
            # Its own law is not known, and only an integral of 1 vouches for the constants.
            if unnormalised:
                found.append(each.name)
            continue
        cuts = np.nanquantile(declared[:, each.columns], [0.1, 0.5, 0.9], axis=0, method="lower")
        own = (declared[:, None, each.columns] <= cuts).mean(axis=0)
        joint = np.tensordot(weights, run.positions[:, None, each.columns] <= cuts, 1)
        if np.abs(joint - own).max(initial=0) > limit:
            found.append(each.name)
    return found


def _remarks(compiled: CompiledModel, rng: np.random.Generator) -> tuple[str, ...]:
    graph = compiled.target.programs.graph
    gaps = [
        f"PyMC counts the density of {name!r} as likelihood. The evidence stands, but the KL "
        "divergence lacks a term, and may be negative."
        for name in graph.gaps
    ]
    completed = [
        f"PyMC's density of {name!r} lacks a constant that depends on {quoted(parents)}. It was "
        "added, so this posterior differs from that of pm.sample."
        for name, constant in graph.completed.items()
        if (parents := graph.parents([constant]))
    ]
    return (*completed, *gaps, *_out_of_range(compiled, rng))


def _out_of_range(compiled: CompiledModel, rng: np.random.Generator) -> list[str]:
    """Warn of a part of the prior on which an observed variable has no distribution."""
    target = compiled.target
    names, program = target.programs.terms_in_range
    if not (names and compiled.dim):
        return []
    count = int(np.clip(4e6 / target.cost, 32, 2048))

    def shares(positions: np.ndarray) -> list[float]:
        finite = np.isfinite(positions).all(axis=1)
        return [float(np.mean(finite & ~valid)) for valid in target.run(program, positions)]

    found = shares(target.draw(count, rng))
    if any(found) and not target.draws_exactly:
        found = shares(compiled.draw_prior(count, rng))
    return [
        f"The parameters of {name!r} are out of range, as a negative scale is, on about "
        f"{share:.0%} of the prior. That part counts as zero likelihood, which lowers the "
        f"evidence by about {-np.log1p(-min(share, 1 - 1 / count)):.2f} nats. Keep the prior "
        "in range."
        for name, share in zip(names, found, strict=True)
        if share > OUT_OF_RANGE
    ]
