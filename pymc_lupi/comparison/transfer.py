"""How much of the potential survives deployment: D_T, κ_T and the margin."""

import math
from dataclasses import dataclass

import numpy as np

from pymc_lupi.bounds import deployment_margin
from pymc_lupi.comparison.deployment.contraction import ERRORS, bracketed
from pymc_lupi.comparison.learners import resample_run
from pymc_lupi.comparison.problem import ModelDeployment, Problem
from pymc_lupi.results.comparison import Contraction, DeploymentRecord
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Arrays, Estimate
from pymc_lupi.smc.draws import affordable, count_draws, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import Units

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
    shed: float = 0.0
    """The nats that a certificate may take off the always-PI KL divergence."""


def deployed_log_likelihood(
    problem: Problem, values: Arrays, units: Units, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """−λ·r∘T at the first draws, and the Monte Carlo error that they share."""
    deployment, always = problem.deployment, problem.always
    assert deployment is not None
    if not (deployment.averages and problem.gibbs_lam):
        return deployment.log_likelihood(values, units, rng)
    # The prediction is averaged before the loss is applied.
    predictor = deployment.out_of_sample(always.predictor, units, rng)
    count = min(affordable(3e5, always.predictor.size, 64, 1000), count_draws(values))
    # Each block has its own draws of the PI, so that their error averages out too.
    blocks = np.array_split(np.arange(count), min(count, _KERNEL_BLOCKS))
    losses = [always.gibbs_losses(predictor, take(values, b), rng) for b in blocks]
    return -problem.gibbs_lam * np.concatenate(losses).mean(axis=1), 0.0


def measure_transfer(
    problem: Problem,
    deployment: ModelDeployment,
    fits: tuple[FitRecord, FitRecord],
    run: Run,
    units: Units,
    rng: np.random.Generator,
) -> Transfer:
    """``fits`` are the never-PI and the always-PI fit, and ``run`` is the latter's."""
    never, always = fits
    count = affordable(2e7, problem.n or 1, 2000, 16000)
    draws = resample_run(problem.always.compiled, run, count, rng)
    deployed, error = deployed_log_likelihood(problem, draws.values, units, rng)
    possible = np.isfinite(deployed)
    drop = draws.log_likelihood[: len(deployed)] - deployed
    cost = draws.mean(drop[possible] if possible.mean() >= 1 - _UNDERFLOW_SHARE else drop)
    cost = cost.minus(Estimate(0.0, error))
    record, ends = deployment.contraction(run, draws, rng)
    # ΔZ − λD_T. With the right prior, adding κ_T gives −KL(ρ_LUPI ‖ ρ_never).
    delta_z = always.log_z.minus(never.log_z)
    rest = delta_z.minus(cost)
    differ = record.prior_mismatch or never.log_prior_mass or always.log_prior_mass
    pushed = deployment.fixed and not differ
    ceiling = always.kl.value + ERRORS * always.kl.mcse
    kappa = bracketed(ceiling, ends)
    sure = bool(ends and ends.sure)
    checked = pushed and never.reliable and always.reliable and possible.all()
    if record.kind == "identity":
        kappa = Contraction(0.0, 0.0, 0.0, 0.0)
    elif kappa.value is None and not sure and checked and rest.value < 0:
        # With no estimate for it to check, the identity can narrow the bracket.
        kappa = bracketed(min(ceiling, ERRORS * rest.mcse - rest.value))
    # The least that κ_T and the margin can be, where they have no value.
    least = Estimate(kappa.lower if kappa.value is None else kappa.value, kappa.mcse or 0.0)
    lam = problem.lam or 1.0
    d_t = cost.scaled(1 / lam)
    value = deployment_margin(delta_z.value, least.value, d_t.value, lam=lam)
    margin = Estimate(value, math.hypot(rest.mcse, least.mcse))
    faults = _faults(least, always.kl, margin if pushed else None)
    warnings = (*_warnings(record, 1 - possible.mean()), *faults)
    known = None if kappa.value is None or faults else margin
    if _faults(least, always.kl, None):
        kappa = bracketed(ceiling)
    shed = kappa.lower if sure and not faults else 0.0
    return Transfer(record, d_t if problem.lam else None, kappa, known, not faults, warnings, shed)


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
            f"divergence, {kl.value:.2f}. Only that bracket is given: lower tolerance=."
        )
    if margin is not None and margin.scaled(-1).is_below(0):
        warnings.append(
            f"The deployment margin reaches {margin.value:.2f}, but in theory it cannot be "
            "positive, so it is withheld. Either the priors differ in a way that was not detected, "
            "or a fit is off: compare the priors, and rerun with a smaller tolerance."
        )
    return warnings
