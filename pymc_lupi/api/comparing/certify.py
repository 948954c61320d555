"""Certificates for the fitted posteriors."""

from dataclasses import replace

import numpy as np

from pymc_lupi.adapter.deployment import KernelDeployment
from pymc_lupi.adapter.readout import Predictor
from pymc_lupi.api.comparing.draws import Draws, affordable
from pymc_lupi.api.comparing.problem import Problem
from pymc_lupi.api.comparing.side import Side
from pymc_lupi.api.comparing.transfer import Transfer
from pymc_lupi.bounds import lambda_grid
from pymc_lupi.inference.certificates import Posterior, certify
from pymc_lupi.inference.contraction import ERRORS
from pymc_lupi.records.certificates import Certificates
from pymc_lupi.records.fit import FitRecord

_ASSUMPTIONS: tuple[str, ...] = (
    "The priors, the loss, λ and the deployment map were chosen without these data.",
    "The rows are independent draws from one population, and how the privileged information "
    "arises does not depend on the learner.",
)


def why_uncertified(problem: Problem, grouped: bool) -> str | None:
    """Why there can be no certificates, if there cannot."""
    if grouped:
        return "The rows come in groups, so they are not independent and no certificate holds."
    if problem.pair.uncertified:
        return problem.pair.uncertified
    if problem.pair.first_stage:
        return (
            "The first stage was fitted on these rows, which voids the certificates. Fit it on a "
            "separate split."
        )
    if problem.loss is None:
        if problem.never.readout.target.outcome and problem.always.readout.target.outcome:
            return (
                "Certificates need a loss in [0, 1]. Add one, such as "
                "loss=lupi.losses.clipped_squared(scale=...) or --loss clipped_squared:SCALE, "
                "with a scale chosen beforehand."
            )
        return "Certificates need a loss in [0, 1]. Declare one in both models with lupi.Risk."
    for side in (problem.never, problem.always):
        if problem.target in side.terms.tangled:
            return f"The rows of {problem.target!r} are not independent, so no certificate holds."
    return None


def build_certificates(
    problem: Problem,
    fits: tuple[FitRecord, FitRecord],
    draws: tuple[Draws, Draws],
    transfer: Transfer | None,
    epsilon: float,
    rng: np.random.Generator,
) -> Certificates:
    """Bounds that hold for the draws themselves, so Monte Carlo error does not weaken them."""
    never, always = (
        _posterior(side, side.readout, sample, fit, rng)
        for side, sample, fit in zip((problem.never, problem.always), draws, fits, strict=True)
    )
    n, deployment, lupi = problem.n or 1, problem.deployment, None
    assumptions = _ASSUMPTIONS
    if deployment and deployment.learned:
        assumptions += (
            "The deployment map was learned from these rows, so the deployed model has no bound. "
            "Learn it on a separate split to get one.",
        )
    elif deployment and transfer:
        sample = draws[1]
        if isinstance(deployment, KernelDeployment):
            sample = sample.head(affordable(3e5, n, 64, 1000))
        predictor = deployment.trained_on(np.ones(n, dtype=bool))
        lupi = _posterior(problem.deployed, predictor, sample, fits[1], rng)
        lupi = replace(lupi, kl=max(lupi.kl - transfer.kappa_t.lower, 0.0))
    given = problem.gibbs_lam or problem.pair.lam
    certificates = certify(
        never,
        always,
        lupi,
        n=n,
        lambdas=(float(given),) if given else lambda_grid(n),
        epsilon=float(epsilon),
        loss=str(problem.loss),
        assumptions=assumptions,
        reliable=all(fit.reliable for fit in fits),
        unbiased=all(fit.unbiased for fit in fits),
    )
    margin = transfer and transfer.margin
    if problem.gibbs_lam and certificates.corollary_1 and margin:
        # For Gibbs endpoints the two bounds can tie, and Monte Carlo noise must not break the tie.
        return replace(certificates, corollary_1=margin.value > ERRORS * margin.mcse)
    return certificates


def _posterior(
    side: Side, predictor: Predictor, draws: Draws, fit: FitRecord, rng: np.random.Generator
) -> Posterior:
    """The risk and the KL must come from the same draws, with that run's own evidence."""
    log_z = fit.log_z.value - (0 if fit.unbiased else ERRORS * fit.log_z.mcse)
    risk = side.gibbs_losses(predictor, draws.values, rng).mean()
    return Posterior(float(risk), max(float(draws.log_likelihood.mean() - log_z), 0.0))
