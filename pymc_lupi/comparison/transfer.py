"""How much of the potential ΔZ survives deployment: D_T, κ_T and the margin.

The deployment gap D_T = ⟨r∘T − r*⟩ (15) is how much worse the oracle's draws fit the training
rows once T has taken their PI away. The contraction κ_T (16) is the KL divergence that T sheds.
Corollary 1 says that the deployed bound beats the baseline's exactly when the margin
ΔZ + κ_T − λD_T is positive.

If the baseline's prior is the oracle's prior pushed through T, the margin equals
−KL(ρ_LUPI ‖ ρ_never), so it cannot be positive. We estimate κ_T without that identity, which
leaves it as a check on the fits and on the estimate.
"""

import math
from dataclasses import dataclass

import numpy as np

from pymc_lupi.bounds import deployment_margin
from pymc_lupi.comparison.deployment.by_kernel import KernelDeployment
from pymc_lupi.comparison.deployment.by_projection import ProjectionDeployment
from pymc_lupi.comparison.deployment.contraction import ERRORS, ContractionEstimator, bracketed
from pymc_lupi.comparison.learners import resample_run
from pymc_lupi.comparison.problem import BothFits, ModelDeployment, Problem
from pymc_lupi.results.comparison import Contraction, DeploymentRecord
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import Arrays, Estimate
from pymc_lupi.smc.draws import affordable, blocks, count_draws, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.predictive import NOISE, TERM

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
    shed: float
    """The nats that a certificate may take off the oracle's KL divergence."""


def measure_transfer(
    problem: Problem,
    deployment: ModelDeployment,
    fits: BothFits,
    run: Run,
    units: Units,
    rng: np.random.Generator,
) -> Transfer:
    """``fits`` are the baseline's and the oracle's fit, and ``run`` is the latter's."""
    never, always = fits
    count = affordable(2e7, problem.n or 1, 2000, 16000)
    compiled = problem.always.compiled
    draws = resample_run(compiled, run, count, rng)
    deployed, error = deployed_log_likelihood(problem, deployment, draws.values, units, rng)
    possible = np.isfinite(deployed)
    drop = draws.log_likelihood[: len(deployed)] - deployed
    if possible.mean() >= 1 - _UNDERFLOW_SHARE:
        drop = drop[possible]
    cost = draws.mean(drop).minus(Estimate(0.0, error))  # λD_T
    delta_z = always.log_z.minus(never.log_z)
    rest = delta_z.minus(cost)  # The margin without κ_T.

    record, ends = deployment.contraction(ContractionEstimator(compiled, run, draws, rng))
    differ = record.prior_mismatch or never.log_prior_mass or always.log_prior_mass
    pushed = deployment.fixed and not differ
    ceiling = always.kl.value + ERRORS * always.kl.mcse
    kappa = bracketed(ceiling, ends)
    sure = ends and ends.sure
    identity_holds = pushed and never.reliable and always.reliable and possible.all()
    if record.kind == "identity":
        kappa = Contraction(0.0, 0.0, 0.0, 0.0)
    elif kappa.value is None and not sure and identity_holds and rest.value < 0:
        # With no estimate for it to check, the identity can narrow the bracket.
        kappa = bracketed(min(ceiling, ERRORS * rest.mcse - rest.value))

    # The least that κ_T and the margin can be, where they have no value.
    least = Estimate(kappa.lower if kappa.value is None else kappa.value, kappa.mcse or 0.0)
    lam = problem.lam or 1.0
    d_t = cost.scaled(1 / lam)
    value = deployment_margin(delta_z.value, least.value, d_t.value, lam=lam)
    margin = Estimate(value, math.hypot(rest.mcse, least.mcse))
    faults = []
    if least.is_below(0) or always.kl.minus(least).is_below(0):
        kappa = bracketed(ceiling)
        faults.append(
            f"κ_T is {least.value:.2f}, but in theory it lies between 0 and the oracle's KL "
            f"divergence, {always.kl.value:.2f}. Only that bracket is given: lower tolerance=."
        )
    if pushed and margin.scaled(-1).is_below(0):
        faults.append(
            f"The deployment margin reaches {value:.2f}, but in theory it cannot be "
            "positive, so it is withheld. Either the priors differ in a way that was not detected, "
            "or a fit is off: compare the priors, and rerun with a smaller tolerance."
        )
    return Transfer(
        deployment=record,
        d_t=d_t if problem.lam else None,
        kappa_t=kappa,
        margin=None if kappa.value is None or faults else margin,
        consistent=not faults,
        warnings=(*_warnings(record, 1 - possible.mean()), *faults),
        shed=kappa.lower if sure and not faults else 0.0,
    )


def deployed_log_likelihood(
    problem: Problem,
    deployment: ModelDeployment,
    values: Arrays,
    units: Units,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """−λ·r∘T at an affordable number of the first draws, and the error that they share."""
    model = deployment.model
    rows = model.training
    if not (deployment.averages or deployment.learned):
        return model.log_likelihood(deployment.deployed_draws(values)), 0.0
    predictor = deployment.out_of_sample(problem.always.predictor, units, rng)
    if not isinstance(deployment, KernelDeployment):
        most = deployment.draws // 3 if isinstance(deployment, ProjectionDeployment) else 4000
        count = min(affordable(1e6, model.size, 200, 4000), most, count_draws(values))
        parts = (take(values, block) for block in blocks(count, model.size))
        sums = [predictor.read([TERM], part, rows, rng)[TERM].sum(axis=1) for part in parts]
        if len(model.compiled.terms) == 1:
            return np.concatenate(sums), 0.0
        # What else the baseline observes is not predicted, so no row is left out of it.
        mapped = deployment.deployed_draws(take(values, slice(count)))
        own = model.read([TERM], mapped, rows, rng)[TERM].sum(axis=1)
        return np.concatenate(sums) + model.log_likelihood(mapped) - own, 0.0
    if problem.gibbs_lam:
        count = min(affordable(3e5, model.size, 64, 1000), count_draws(values))
        # Each block has its own draws of the PI, so that their error averages out too.
        losses = [
            problem.always.read_losses(predictor, take(values, block), rows, rng)
            for block in np.array_split(range(count), min(count, _KERNEL_BLOCKS))
        ]
        return -problem.gibbs_lam * np.concatenate(losses).mean(axis=1), 0.0
    count = affordable(8e6, model.size * deployment.marginalization.draws, 16, 1000)
    found = predictor.read([TERM], take(values, slice(count)), rows, rng, precise=True)
    return found[TERM].sum(axis=1), float(np.linalg.norm(found[NOISE]))


def _warnings(record: DeploymentRecord, impossible: float) -> list[str]:
    warnings = []
    if record.prior_mismatch:
        warnings.append(
            f"The baseline's prior of {quoted(record.prior_mismatch)} is not the oracle's prior "
            "pushed through the map, so ΔZ and the gain also reflect the priors, and the margin "
            "can be positive. Use the same prior in both models to measure the PI alone."
        )
    if impossible > _UNDERFLOW_SHARE:
        warnings.append(
            f"{impossible:.0%} of the deployed draws make the training rows impossible, so D_T is "
            "infinite. Check that the map stays within the baseline's range."
        )
    elif impossible:
        warnings.append(
            f"D_T is a lower limit: it leaves out the {impossible:.2%} of deployed draws at which "
            "a row's likelihood is zero or rounds to zero. A likelihood written on the log scale "
            "(logit_p=, not p=) does not round."
        )
    return warnings
