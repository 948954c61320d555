"""A first look at ΔZ and D_T, by importance sampling from the priors.

The evidence is the prior's mean of the likelihood, so prior draws that are weighted by their
likelihood estimate it without any sampler. That works only while the posterior is close to the
prior, which the weights' effective size shows.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import Problem, build_problem
from pymc_lupi.comparison.transfer import deployed_log_likelihood
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, Seed, child_seed, resolve_seed
from pymc_lupi.results.comparison import SIDES, FirstLookRecord
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.smc.draws import Draws, affordable, counted
from pymc_lupi.smc.importance import effective_size, normalise
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.limits import posterior_doubts
from pymc_lupi.wrapping.prior_mass import sample_prior

# With this many effective draws the error of log Z is about 0.1, the most that a fit may have.
_LEAST_ESS = 100

_NOT_PROJECTED = (
    "No deployment map could be inferred. For D_T, pass deploy='project', which fits the baseline "
    "several times."
)


def look_from_priors(
    pair: Pair, draws: int, backend: str | None, random_seed: Seed
) -> FirstLookRecord:
    """Weight each prior's draws by their likelihood."""
    options = Options(draws=draws, backend=backend)
    seed = resolve_seed(random_seed)
    rng = np.random.default_rng(seed)
    problem = build_problem(pair, options.backend)
    never, never_ess = _weigh(problem.never.compiled, "never", options, seed, rng)
    always, always_ess = _weigh(problem.always.compiled, "always", options, seed, rng)
    warnings = list(problem.warnings)
    if isinstance(problem.deployment, ProjectionDeployment) and pair.deploy is None:
        problem = replace(problem, deployment=None, no_map=_NOT_PROJECTED)
    if problem.no_map:
        warnings.append(problem.no_map)
    warnings += [*never.doubts, *always.doubts, *never.warnings, *always.warnings]
    if problem.observed_privileged:
        warnings.append("The oracle observes the PI, so the sign of ΔZ means nothing.")
    return FirstLookRecord(
        n=problem.n,
        lam=problem.lam,
        draws=draws,
        delta_z=always.log_z.minus(never.log_z),
        d_t=_deployment_gap(problem, always, always_ess, rng),
        never_ess=never_ess,
        always_ess=always_ess,
        reliable=not (never.doubts or always.doubts),
        warnings=tuple(warnings),
        provenance=Provenance(seed, {"draws": draws}, installed_versions()),
    )


def _weigh(
    compiled: CompiledModel, role: str, options: Options, seed: int, rng: np.random.Generator
) -> tuple[Run, float]:
    """The posterior, and the effective size of its weights."""
    prior = sample_prior(compiled, options, child_seed(seed, role), rng)
    possible = np.isfinite(prior.log_prior) & np.isfinite(prior.log_likelihood)
    if not possible.any():
        raise LupiError(
            f"The data are impossible at every draw of the {SIDES[role]}'s prior. Run lupi.compare."
        )
    log_weights = np.where(possible, prior.log_weights + prior.log_likelihood, -np.inf)
    log_z = float(logsumexp(log_weights))
    posterior = replace(prior, log_weights=log_weights - log_z)
    error = np.linalg.norm(normalise(log_weights) - np.exp(prior.log_weights))
    ess = min(float(effective_size(log_weights)), options.draws)
    if ess < _LEAST_ESS:
        found = [
            f"Only {ess:.0f} of the prior's {options.draws} draws count, so these "
            "numbers can be far off and their errors are too small. Run lupi.compare."
        ]
    else:
        found = posterior_doubts(compiled.target, posterior, np.random.default_rng(seed))
    whose = f"{SIDES[role].title()}: "
    posterior = replace(
        posterior,
        log_z=Estimate(log_z, math.hypot(error, prior.log_z.mcse)),
        doubts=tuple(whose + doubt for doubt in (*found, *prior.doubts)),
        warnings=tuple(whose + warning for warning in prior.warnings),
    )
    return posterior, ess


def _deployment_gap(
    problem: Problem, always: Run, ess: float, rng: np.random.Generator
) -> Estimate | None:
    if not (problem.deployment and problem.n and problem.lam):
        return None
    count = affordable(1e7, problem.n, 1000, 8000)
    index = rng.choice(len(always.positions), count, p=normalise(always.log_weights))
    positions = always.positions[index]
    values = counted(problem.always.compiled.to_values(positions), count)
    draws = Draws(positions, values, always.log_likelihood[index], ess)
    units = Units(np.arange(problem.n))
    deployed, _ = deployed_log_likelihood(problem, problem.deployment, values, units, rng)
    return draws.mean(draws.log_likelihood[: len(deployed)] - deployed).scaled(1 / problem.lam)
