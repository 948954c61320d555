"""Certificates for the fitted posteriors."""

from dataclasses import replace

import numpy as np

from pymc_lupi.bounds import lambda_grid, upper_certificate
from pymc_lupi.comparing.audit import Audit
from pymc_lupi.comparing.transfer import Transfer
from pymc_lupi.formats import rounded_up
from pymc_lupi.inference.certificates import RiskAndKl, certify
from pymc_lupi.inference.contraction import ERRORS
from pymc_lupi.inference.draws import Draws, affordable
from pymc_lupi.inference.predictive import Predictive
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.side import Side
from pymc_lupi.records.certificates import Certificates
from pymc_lupi.records.fit import FitRecord

_ASSUMPTIONS: tuple[str, ...] = (
    "The priors, the loss, λ and the deployment map were chosen without these data.",
    "The rows are independent draws from one population, and how the privileged information "
    "arises does not depend on the learner.",
)


def why_uncertified(audit: Audit, grouped: bool) -> str | None:
    """Why there can be no certificates, if there cannot."""
    problem = audit.problem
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
        if problem.never.predictor.target.outcome and problem.always.predictor.target.outcome:
            return (
                "Certificates need a loss in [0, 1]. Add one, such as "
                "loss=lupi.losses.clipped_squared(scale=...) or --loss clipped_squared:SCALE, "
                "with a scale chosen beforehand."
            )
        return "Certificates need a loss in [0, 1]. Declare one in both models with lupi.Risk."
    for side in (problem.never, problem.always):
        if problem.target in side.terms.tangled:
            return f"The rows of {problem.target!r} are not independent, so no certificate holds."
        if gaps := side.compiled.target.programs.graph.gaps:
            return (
                f"PyMC gives {gaps[0]!r} no prior of its own, so the KL divergence lacks a term "
                "and no certificate holds. Observe each column of that variable on its own."
            )
    return audit.uncertified


def impossible_divergence(
    fits: tuple[FitRecord, FitRecord], draws: tuple[Draws, Draws]
) -> str | None:
    """Why the fits cannot be certified, if a KL divergence is below zero by more than its error."""
    for role, fit, sample in zip(("never", "always"), fits, draws, strict=True):
        kl = sample.mean(sample.log_likelihood).minus(fit.log_z)
        if kl.is_below(0):
            return (
                f"The {role}-PI posterior's KL divergence from its prior comes out as "
                f"{kl.value:.2f}, but cannot be negative. So its evidence is wrong, and no "
                "certificate holds. Check that each prior's density integrates to 1."
            )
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
        _posterior(side, side.predictor, sample, fit, rng)
        for side, sample, fit in zip((problem.never, problem.always), draws, fits, strict=True)
    )
    n, deployment, lupi = problem.n or 1, problem.deployment, None
    given = problem.gibbs_lam or problem.pair.lam
    lambdas = (float(given),) if given else lambda_grid(n)
    assumptions, shed = _ASSUMPTIONS, 0.0
    if deployment and deployment.learned:
        assumptions += (
            "The deployment map was learned from these rows, so the deployed model has no bound. "
            "Learn it on a separate split to get one.",
        )
    elif deployment and transfer:
        sample = draws[1]
        if deployment.averages:
            sample = sample.head(affordable(3e5, n, 64, 1000))
        predictor = deployment.deploy(problem.always.predictor, np.ones(n, dtype=bool))
        lupi = _posterior(problem.deployed, predictor, sample, fits[1], rng)
        if shed := transfer.kappa_t.lower if transfer.consistent else 0.0:
            assumptions += (_without_contraction(lupi, n, lambdas, epsilon),)
            lupi = replace(lupi, kl=max(lupi.kl - shed, 0.0))
    certificates = certify(
        never,
        always,
        lupi,
        n=n,
        lambdas=lambdas,
        epsilon=float(epsilon),
        loss=str(problem.loss),
        assumptions=assumptions,
        reliable=all(fit.reliable for fit in fits),
        unbiased=all(fit.unbiased for fit in fits) and not shed,
    )
    margin = transfer and transfer.margin
    if problem.gibbs_lam and certificates.corollary_1 and margin:
        # For Gibbs endpoints the two bounds can tie, and Monte Carlo noise must not break the tie.
        return replace(certificates, corollary_1=margin.value > ERRORS * margin.mcse)
    return certificates


def _without_contraction(
    lupi: RiskAndKl, n: int, lambdas: tuple[float, ...], epsilon: float
) -> str:
    share = epsilon / len(lambdas)
    upper = min(upper_certificate(lupi.risk, lupi.kl, n=n, lam=x, epsilon=share) for x in lambdas)
    return (
        "κ_T is no less than the lower end of its Monte Carlo estimate, which makes the deployed "
        f"model's bound approximate. Without it, that bound is {rounded_up(upper)}. The other "
        "bounds do not use it."
    )


def _posterior(
    side: Side, predictor: Predictive, draws: Draws, fit: FitRecord, rng: np.random.Generator
) -> RiskAndKl:
    """The risk and the KL must come from the same draws, with that run's own evidence."""
    log_z = fit.log_z.value - (0 if fit.unbiased else ERRORS * fit.log_z.mcse)
    risk = float(side.gibbs_losses(predictor, draws.values, rng).mean())
    # Only Monte Carlo noise is clipped here, which can only loosen a bound.
    return RiskAndKl(risk, max(float(draws.log_likelihood.mean() - log_z), 0.0))
