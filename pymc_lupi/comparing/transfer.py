"""How much of the potential survives deployment: D_T, κ_T and the margin."""

from dataclasses import dataclass

import numpy as np

from pymc_lupi.adapter.rows.outcome import TERM
from pymc_lupi.adapter.rows.predictor import count_draws, take
from pymc_lupi.deployment.declared import Deployment, KernelDeployment, MapDeployment
from pymc_lupi.deployment.projection import Projection, as_projection, prior_mismatch
from pymc_lupi.inference.contraction import (
    ERRORS,
    ConditionalProposal,
    bracketed,
    conditional_log_densities,
)
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.draws import Draws, affordable
from pymc_lupi.learners.problem import Problem
from pymc_lupi.records.comparison import Contraction, DeploymentRecord, MapKind
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.rows import Arrays
from pymc_lupi.sampler.run import Run

# Proposals for each draw, and the share of the draws to use, until the two ends agree.
_EFFORTS = ((8, 1.0), (48, 0.5), (256, 0.25))
_CLOSE_ENOUGH = 0.1
_KERNEL_BLOCKS = 16
# Up to this share of impossible draws is put down to rounding, as in a probit's far tail.
_UNDERFLOW_SHARE = 0.05


@dataclass(frozen=True)
class Transfer:
    """The transfer part of a comparison."""

    deployment: DeploymentRecord
    d_t: Estimate | None
    kappa_t: Contraction
    margin: Estimate | None
    consistent: bool
    """Whether κ_T passed the checks of its range and of the margin."""
    warnings: tuple[str, ...]


def deployed_log_likelihood(
    problem: Problem, deployment: Deployment, values: Arrays, units: Units, rng: np.random.Generator
) -> np.ndarray:
    """−λ·r∘T at the first draws: as many as the kind of map makes affordable."""
    model = deployment.model
    if isinstance(deployment, KernelDeployment) and problem.gibbs_lam:
        predictor = deployment.out_of_sample(units, rng)
        count = min(affordable(3e5, model.size, 64, 1000), count_draws(values))
        # Each block has its own draws of the PI, so that their error averages out too.
        blocks = np.array_split(np.arange(count), min(count, _KERNEL_BLOCKS))
        losses = [problem.deployed.gibbs_losses(predictor, take(values, b), rng) for b in blocks]
        return -problem.gibbs_lam * np.concatenate(losses).mean(axis=1)
    if isinstance(deployment, KernelDeployment):
        count = affordable(8e6, model.size * deployment.marginalization.draws, 16, 1000)
    elif deployment.learned:
        count = affordable(1e6, model.size, 200, 4000)
    else:
        return model.log_likelihood(deployment.draw_map(values))
    predictor, first = deployment.out_of_sample(units, rng), take(values, slice(count))
    return predictor.read([TERM], first, model.training, rng, precise=True)[TERM].sum(axis=1)


def measure_transfer(
    problem: Problem,
    deployment: Deployment,
    fits: tuple[FitRecord, FitRecord],
    run: Run,
    units: Units,
    rng: np.random.Generator,
) -> Transfer:
    """``fits`` are the never-PI and the always-PI fit, and ``run`` is the latter's."""
    never, always = fits
    count = affordable(2e7, problem.n or 1, 2000, 16000)
    draws = Draws.of(problem.always.compiled, run, count, rng)
    deployed = deployed_log_likelihood(problem, deployment, draws.values, units, rng)
    possible = np.isfinite(deployed)
    rise = draws.log_likelihood[: len(deployed)] - deployed
    cost = draws.mean(rise[possible] if possible.mean() >= 1 - _UNDERFLOW_SHARE else rise)
    if isinstance(deployment, KernelDeployment):
        cost = cost.minus(Estimate(0.0, float(np.linalg.norm(list(deployment.noise.values())))))
    record, projection = describe_map(problem, deployment, draws, rng)
    # ΔZ − λD_T. With the right prior, adding κ_T gives −KL(ρ_LUPI ‖ ρ_never).
    rest = always.log_z.minus(never.log_z).minus(cost)
    fixed = isinstance(deployment, MapDeployment) and not (deployment.learned or deployment.carried)
    pushed = fixed and not (record.prior_mismatch or never.log_prior_mass or always.log_prior_mass)
    ceiling = always.kl.value + ERRORS * always.kl.mcse
    if record.kind == "identity":
        kappa = Contraction(0.0, 0.0, 0.0, 0.0)
    elif projection and (ends := _contraction_ends(projection, run, draws, problem.n or 1, rng)):
        kappa = bracketed(ceiling, ends)
    elif pushed and never.reliable and always.reliable and possible.all() and rest.value < 0:
        # With no estimate for it to check, the identity can narrow the bracket.
        kappa = bracketed(min(ceiling, ERRORS * rest.mcse - rest.value))
    else:
        kappa = bracketed(ceiling)
    # The least that κ_T and the margin can be, where they have no value.
    least = Estimate(kappa.lower if kappa.value is None else kappa.value, kappa.mcse or 0.0)
    margin = rest.minus(least.scaled(-1))
    faults = _faults(least, always.kl, margin if pushed else None)
    d_t = cost.scaled(1 / problem.lam) if problem.lam else None
    warnings = (*_warnings(record, 1 - possible.mean()), *faults)
    return Transfer(
        record, d_t, kappa, None if kappa.value is None else margin, not faults, warnings
    )


def describe_map(
    problem: Problem, deployment: Deployment, draws: Draws, rng: np.random.Generator
) -> tuple[DeploymentRecord, Projection | None]:
    """What kind of map T is. A function that only copies entries counts as a projection."""
    if isinstance(deployment, KernelDeployment):
        return DeploymentRecord("marginalization", (), ()), None
    if deployment.learned:
        return DeploymentRecord("function", (), ()), None
    compiled = problem.always.compiled
    prior = compiled.to_values(compiled.target.draw(200, rng))
    both = {name: np.concatenate([prior[name], draws.values[name][:1000]]) for name in prior}
    with np.errstate(all="ignore"):
        projection = as_projection(deployment.draw_map, both)
    dropped = tuple(projection.dropped) if projection else ()
    kind: MapKind = "function" if not projection else "projection" if dropped else "identity"
    return DeploymentRecord(kind, dropped, prior_mismatch(deployment.draw_map, rng)), projection


def _contraction_ends(
    projection: Projection, run: Run, draws: Draws, rows: int, rng: np.random.Generator
) -> tuple[Estimate, Estimate] | None:
    dropped, compiled = projection.columns, projection.always
    if dropped is None:
        return None
    # One replicate in four shapes the proposal, and the others are scored with it.
    weights, shaping = np.exp(run.log_weights), run.replicate % 4 == 0
    if not 0 < weights[shaping].sum() < weights.sum():
        return None
    proposal = ConditionalProposal.fit(run.positions[shaping], weights[shaping], dropped)
    weights[shaping] = 0
    count = affordable(6e6, rows, 1000, 4000)
    scored = run.positions[rng.choice(len(weights), count, p=weights / weights.sum())]
    for proposals, share in _EFFORTS:
        positions = scored[: int(share * count)]
        posterior = conditional_log_densities(
            lambda at: np.add(*compiled.log_density(at)), positions, proposal, proposals, rng
        )
        low, high = map(draws.mean, posterior - projection.log_conditional_prior(positions))
        if high.value - low.value < _CLOSE_ENOUGH:
            break
    return low, high


def _warnings(record: DeploymentRecord, impossible: float) -> list[str]:
    warnings = []
    if record.prior_mismatch:
        warnings.append(
            f"The never-PI prior of {', '.join(record.prior_mismatch)} is not the always-PI prior "
            "pushed through the map, so ΔZ and the gain also reflect the priors, and the margin "
            "can be positive. Use the same prior in both models to measure the PI alone."
        )
    if impossible > _UNDERFLOW_SHARE:
        warnings.append(
            f"{impossible:.0%} of the deployed draws make the training rows impossible, so D_T is "
            "infinite. Check that the map stays within the never-PI model's range."
        )
    elif impossible:
        warnings.append(
            f"D_T is a lower limit: it leaves out the {impossible:.2%} of deployed draws at which "
            "a row's likelihood is zero or rounds to zero. A likelihood written on the log scale "
            "(logit_p=, not p=) does not round."
        )
    return warnings


def _faults(kappa: Estimate, kl: Estimate, margin: Estimate | None) -> list[str]:
    """What contradicts the theory: 0 ≤ κ_T ≤ KL, and a margin that is not positive."""
    warnings = []
    if kappa.is_below(0) or kl.minus(kappa).is_below(0):
        warnings.append(
            f"κ_T is {kappa.value:.2f}, but in theory it lies between 0 and the always-PI KL "
            f"divergence, {kl.value:.2f}. Rerun with a smaller tolerance."
        )
    if margin is not None and margin.scaled(-1).is_below(0):
        warnings.append(
            f"The deployment margin reaches {margin.value:.2f}, but in theory it cannot be "
            "positive. Either the priors differ in a way that was not detected, or a fit is off: "
            "compare the priors, and rerun with a smaller tolerance."
        )
    return warnings
