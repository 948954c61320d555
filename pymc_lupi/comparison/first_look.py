"""Importance sampling from the priors, for the first look."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.comparison.problem import Problem, build_problem
from pymc_lupi.comparison.transfer import deployed_log_likelihood
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options, child_seed, resolve_seed
from pymc_lupi.results.comparison import FirstLookRecord
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.smc.draws import Draws, affordable, counted
from pymc_lupi.smc.importance import effective_size
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.limits import posterior_doubts
from pymc_lupi.wrapping.prior_mass import sample_prior

# With this many effective draws the error of log Z is about 0.1, the most that a fit may have.
_LEAST_ESS = 100


@dataclass(frozen=True)
class _Weighted:
    positions: np.ndarray
    log_likelihood: np.ndarray
    weights: np.ndarray
    ess: float
    log_z: Estimate
    doubts: list[str]
    warnings: list[str]


def look_from_priors(
    pair: Pair, draws: int, backend: str | None, random_seed: int | np.random.Generator | None
) -> FirstLookRecord:
    """Weight each prior's draws by their likelihood."""
    options, seed = Options(draws=draws, backend=backend), resolve_seed(random_seed)
    problem, rng = build_problem(pair, options.backend), np.random.default_rng(seed)
    never = _weigh(problem.never.compiled, "never", options, seed, rng)
    always = _weigh(problem.always.compiled, "always", options, seed, rng)
    warnings = [*problem.warnings, *([problem.no_map] if problem.no_map else [])]
    warnings += [*never.doubts, *always.doubts, *never.warnings, *always.warnings]
    if problem.observed_privileged:
        warnings.append("The always-PI model observes the PI, so the sign of ΔZ means nothing.")
    return FirstLookRecord(
        n=problem.n,
        lam=problem.lam,
        draws=draws,
        delta_z=always.log_z.minus(never.log_z),
        d_t=_deployment_gap(problem, always, rng),
        never_ess=never.ess,
        always_ess=always.ess,
        reliable=not (never.doubts or always.doubts),
        warnings=tuple(warnings),
        provenance=Provenance(seed, {"draws": draws}, installed_versions()),
    )


def _weigh(
    compiled: CompiledModel, role: str, options: Options, seed: int, rng: np.random.Generator
) -> _Weighted:
    prior = sample_prior(compiled, options, child_seed(seed, role), rng)
    possible = np.isfinite(prior.log_prior) & np.isfinite(prior.log_likelihood)
    if not possible.any():
        raise LupiError(
            f"The data are impossible at every draw of the {role}-PI prior. Run lupi.compare."
        )
    log_weights = np.where(possible, prior.log_weights + prior.log_likelihood, -np.inf)
    weights, ess = softmax(log_weights), min(float(effective_size(log_weights)), options.draws)
    error = math.hypot(np.linalg.norm(weights - np.exp(prior.log_weights)), prior.log_z.mcse)
    log_z = Estimate(float(logsumexp(log_weights)), error)
    if ess < _LEAST_ESS:
        found = [
            f"Only {ess:.0f} of the prior's {options.draws} draws count, so these "
            "numbers can be far off and their errors are too small. Run lupi.compare."
        ]
    else:
        posterior = replace(prior, log_weights=log_weights - log_z.value)
        found = posterior_doubts(compiled.target, posterior, np.random.default_rng(seed))
    doubts, warnings = (
        [f"{role.capitalize()}-PI model: {each}" for each in sentences]
        for sentences in ((*found, *prior.doubts), prior.warnings)
    )
    return _Weighted(prior.positions, prior.log_likelihood, weights, ess, log_z, doubts, warnings)


def _deployment_gap(
    problem: Problem, always: _Weighted, rng: np.random.Generator
) -> Estimate | None:
    if problem.deployment is None or problem.n is None or problem.lam is None:
        return None
    count = affordable(1e7, problem.n, 1000, 8000)
    index = rng.choice(len(always.weights), count, p=always.weights)
    positions = always.positions[index]
    values = counted(problem.always.compiled.to_values(positions), count)
    draws = Draws(positions, values, always.log_likelihood[index], always.ess)
    units = Units(np.arange(problem.n))
    deployed, _ = deployed_log_likelihood(problem, values, units, rng)
    return draws.mean(draws.log_likelihood[: len(deployed)] - deployed).scaled(1 / problem.lam)
