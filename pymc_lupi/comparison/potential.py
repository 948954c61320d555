"""Fit each side of a pair, and check what its potential ΔZ = log Z* − log Z (12) rests on.

If the oracle also observes the PI, the two evidences are of different data. Taking off
the evidence of the PI alone gives a conditional gap that compares like with like. The priors can
flip the sign of ΔZ too, so it can be found again with their widths rescaled.
"""

from dataclasses import dataclass, replace

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import BothFits, Problem, build_problem
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import PriorSensitivity
from pymc_lupi.results.comparison import SIDES
from pymc_lupi.results.record import Estimate
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.fitting import evidence_alone, fit_compiled, sample_compiled
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.prior_width import scale_priors


def fit_side(
    compiled: CompiledModel,
    role: str,
    request: Request,
    options: Options,
    seed: int,
    workers: Workers,
) -> Fitted:
    """``role`` is "never" or "always", and picks the seed, the trace and the label."""
    return fit_compiled(
        compiled,
        options,
        child_seed(seed, role),
        workers,
        trace=getattr(request, f"{role}_trace"),
        label=SIDES[role].title(),
        cross_check=request.cross_check,
    )


def not_cross_checked(pair: Pair, request: Request) -> list[str]:
    """A warning for each finished fit that ``cross_check`` comes too late for."""
    return [
        f"cross_check=True did not check the {SIDES[role]}'s fit, which was already finished. "
        "Ask for it when that fit is made, or pass the model."
        for role, side in (("never", pair.never), ("always", pair.always))
        if request.cross_check and isinstance(side, Fitted) and side.record.cross_check is None
    ]


def conditional_gap(
    problem: Problem,
    fits: BothFits,
    options: Options,
    seed: int,
    workers: Workers,
) -> Estimate | None:
    """ΔZ less the evidence of the observed PI alone, where the PI has one without the target."""
    observed = problem.observed_privileged
    always = problem.always.predictor
    others = [name for name in always.compiled.terms if name not in observed]
    if not observed or any(problem.target in always.term_data(name) for name in observed):
        return None
    alone = always.compiled.with_weights(dict.fromkeys(others, 0))
    run = sample_compiled(alone, options, child_seed(seed, "pi"), workers, label="The PI alone")
    if run.doubts:
        return None
    gap = fits[1].log_z.minus(fits[0].log_z).minus(run.log_z)
    if fits[1].log_prior_mass:
        gap = gap.minus(fits[1].log_prior_mass.scaled(-1))
    return gap


@dataclass(frozen=True)
class Rescaled:
    """Both models with their priors' widths multiplied by ``scale``."""

    scale: float
    problem: Problem
    variables: tuple[str, ...]


def rescale(problem: Problem, scales: tuple[float, ...], backend: str | None) -> list[Rescaled]:
    """The pair at each width other than its own."""
    compiled = [side.compiled for side in problem.sides]
    priors = tuple(p.name for c in compiled for p in c.model.potentials if p.name not in c.terms)
    pairs = []
    for scale in sorted(set(map(float, scales)) - {1.0}):
        (never, ours), (always, theirs) = (scale_priors(c, scale) for c in compiled)
        if not ours and not theirs:
            raise LupiError(
                "prior_scales= found no prior with a fixed width, such as a Normal's sigma. Build "
                "the models with other priors yourself, and compare each pair."
            )
        pair = replace(problem.pair, never=never, always=always, prior_potentials=priors)
        variables = tuple(dict.fromkeys(ours + theirs))
        pairs.append(Rescaled(scale, build_problem(pair, backend), variables))
    return pairs


def prior_sensitivity(
    pairs: list[Rescaled],
    fits: BothFits,
    options: Options,
    seed: int,
    workers: Workers,
) -> PriorSensitivity | None:
    """ΔZ at each width."""
    if not pairs:
        return None
    models = [side.compiled for pair in pairs for side in pair.problem.sides]
    tasks = [(model, options, child_seed(seed, "width", k)) for k, model in enumerate(models)]
    found = workers.map(evidence_alone, tasks, label="Other prior widths")
    found += [(fit.log_z, fit.reliable) for fit in fits]
    tried = [pair.scale for pair in pairs] + [1.0]
    by_scale = sorted(
        (scale, always.minus(never), never_reliable and always_reliable)
        for scale, (never, never_reliable), (always, always_reliable) in zip(
            tried, found[::2], found[1::2], strict=True
        )
    )
    scales, gaps, reliable = zip(*by_scale, strict=True)
    return PriorSensitivity(scales, gaps, reliable, pairs[0].variables)
