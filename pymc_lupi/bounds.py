"""PAC-Bayes bounds, as functions of numbers.

Theorems and equations are numbered as in the first reference.

Every bound is about the Gibbs risk (draw a predictor, then score it) under a loss in [0, 1]. It
needs independent rows, and a prior, loss and λ chosen without them. ``risk`` is the posterior
mean of the empirical risk, and ``kl`` is the posterior's KL divergence from the prior. To choose
λ from a grid of G values, pass ``epsilon / G``.

A function that takes a log evidence needs the posterior to be Gibbs for the same loss and λ. A
marginal likelihood does not qualify: use the forms with ``kl`` for a Bayes posterior.

.. rubric:: References

- "Quantifying the Value of Privileged Information Using a PAC-Bayesian Approach".
- Catoni (2007), "PAC-Bayesian supervised classification: the thermodynamics of statistical
  learning", for Theorem 1.
- Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting", for
  :func:`paired_lower_bound`.

Examples
--------
>>> from pymc_lupi import bounds
>>> round(bounds.upper_certificate(0.1, 5.0, n=1000, lam=500, epsilon=0.025), 3)
0.145
"""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.errors import LupiError

__all__ = [
    "always_is_tighter",
    "averaged_predictor_risk",
    "catoni_inverse",
    "deployment_is_tighter",
    "deployment_margin",
    "gibbs_certificate",
    "gibbs_risk",
    "lambda_grid",
    "lower_certificate",
    "paired_lower_bound",
    "separated",
    "separated_by_evidence",
    "separated_by_risk_gap",
    "upper_certificate",
]

_BETS = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95])
# Past this, exp overflows; the bound is far outside [0, 1] long before.
_LARGEST_EXPONENT = 700.0


def catoni_inverse(value: float, *, rate: float) -> float:
    """Φ⁻¹, the inverse of Catoni's function, at ``rate`` = λ/N."""
    return math.expm1(min(-rate * value, _LARGEST_EXPONENT)) / math.expm1(-rate)


def upper_certificate(risk: float, kl: float, *, n: int, lam: float, epsilon: float) -> float:
    """Theorem 1: the true Gibbs risk is at most this, with probability ``1 - epsilon``."""
    _check(n, lam, epsilon)
    return _clip(catoni_inverse(risk + (kl - math.log(epsilon)) / lam, rate=lam / n))


def lower_certificate(risk: float, kl: float, *, n: int, lam: float, epsilon: float) -> float:
    """Lemma 2: the true Gibbs risk is at least this, with probability ``1 - epsilon``."""
    return 1 - upper_certificate(1 - risk, kl, n=n, lam=lam, epsilon=epsilon)


def gibbs_certificate(log_z: float, *, n: int, lam: float, epsilon: float) -> float:
    """Lemma 1: the least upper certificate of any posterior, which the Gibbs posterior attains."""
    return upper_certificate(0.0, -log_z, n=n, lam=lam, epsilon=epsilon)


def always_is_tighter(delta_r: float, delta_kl: float, *, lam: float) -> bool:
    """Theorem 2: whether the oracle's upper certificate is the lower one, so that ΔZ > 0."""
    check_lambda(lam)
    return bool(delta_r > delta_kl / lam)


def deployment_margin(delta_z: float, kappa_t: float, d_t: float, *, lam: float) -> float:
    """ΔZ + κ_T − λD_T, which is −KL(ρ_LUPI ‖ ρ_never) when the baseline's prior is T#π*."""
    check_lambda(lam)
    return delta_z + kappa_t - lam * d_t


def deployment_is_tighter(delta_z: float, d_t: float, *, lam: float, kappa_t: float = 0.0) -> bool:
    """Corollary 1: whether the deployed upper certificate is below the baseline's.

    Without ``kappa_t`` this is the sufficient form (18).
    """
    return bool(deployment_margin(delta_z, kappa_t, d_t, lam=lam) > 0)


def separated(
    never_risk: float,
    never_kl: float,
    risk: float,
    kl: float,
    *,
    n: int,
    lam: float,
    epsilon: float,
) -> bool:
    """Theorem 3, exact (20): whether a posterior's upper certificate is below the baseline's lower.

    ``risk`` and ``kl`` are the oracle's. Those of the deployed posterior give Corollary 2.
    """
    _check(n, lam, epsilon)
    rate = lam / n
    eta = -math.log(epsilon)
    a = risk + (kl + eta) / lam
    b = 1 - never_risk + (never_kl + eta) / lam
    return bool(math.expm1(-rate * a) + math.expm1(-rate * b) > math.expm1(-rate))


def separated_by_risk_gap(
    never_risk: float,
    never_kl: float,
    risk: float,
    kl: float,
    *,
    n: int,
    lam: float,
    epsilon: float,
) -> bool:
    """Theorem 3, sufficient (22). The arguments are those of :func:`separated`."""
    _check(n, lam, epsilon)
    cost = (kl + never_kl - 2 * math.log(epsilon)) / lam
    return bool(never_risk - risk > _curvature(lam / n) + cost)


def separated_by_evidence(
    never_log_z: float,
    always_log_z: float,
    never_risk: float,
    *,
    n: int,
    lam: float,
    epsilon: float,
) -> bool:
    """Theorem 3, sufficient (23): the same as (22), for Gibbs endpoints only."""
    _check(n, lam, epsilon)
    threshold = lam * (_curvature(lam / n) - 2 * never_risk) - 2 * math.log(epsilon)
    return bool(never_log_z + always_log_z > threshold)


def lambda_grid(n: int) -> tuple[float, ...]:
    """The eight values N·2^k, k = −4…3, from which a Bayes posterior's bounds choose λ."""
    return tuple(n * 2.0**k for k in range(-4, 4))


def gibbs_risk(losses: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The mean loss of a predictor drawn from the posterior.

    ``losses`` has one row per predictor and one column per outcome. ``weights`` are the
    predictors' posterior masses, equal by default.
    """
    return float(np.mean(_posterior_mean(losses, weights)))


def averaged_predictor_risk(
    predictions: ArrayLike,
    loss: Callable[[np.ndarray], ArrayLike],
    weights: ArrayLike | None = None,
) -> float:
    """The mean loss of the posterior's average prediction.

    A certificate bounds it only if the loss is convex in the prediction. ``predictions`` has one
    row per predictor, and ``loss`` scores one such row.
    """
    return float(np.mean(np.asarray(loss(_posterior_mean(predictions, weights)))))


def paired_lower_bound(differences: ArrayLike, *, delta: float) -> float:
    """The true mean of independent differences in [−1, 1] is at least this, but for chance δ."""
    values = np.asarray(differences, dtype=float).ravel()
    if not values.size or not np.all(np.abs(values) <= 1):
        raise LupiError("The paired bound needs at least one difference, and all in [-1, 1].")
    if not 0 < delta < 1:
        raise LupiError(f"delta is an error rate: it must be between 0 and 1, not {delta!r}.")
    return paired_gibbs_bound(values[None], 0.0, epsilon=delta)


def paired_gibbs_bound(differences: np.ndarray, kl: float, *, epsilon: float) -> float:
    """The same for a posterior's mean, from (draws, rows) differences and its KL divergence.

    For each draw, the product of (1 + γd) / (1 + γ E d) over the rows has mean 1. Changing the
    measure from the prior to the posterior costs the KL, as it does in Theorem 1.
    """
    growth = np.array([np.log1p(bet * differences).mean() for bet in _BETS])
    price = (kl + math.log(_BETS.size / epsilon)) / differences.shape[1]
    return max(float(np.max(np.expm1(growth - price) / _BETS)), -1.0)


def progressive_bound(losses: np.ndarray, *, epsilon: float, variance: float) -> float:
    """The mean true risk of predictors that each saw only the rows before the one they scored.

    The product of (1 − γ·loss) / (1 − γ·risk) is a martingale, and log(1 − γ·risk) is concave.
    For a loss of 0 or 1 this is Theorem 1 with no KL, and for any other it is tighter.
    ``variance`` is the losses', guessed without the data. It sets γ, and cannot void the bound.
    """
    check_epsilon(epsilon)
    price = -math.log(epsilon) / len(losses)
    bet = min(-math.expm1(-math.sqrt(2 * price / variance)), _BETS[-1])
    return _clip(-math.expm1(float(np.log1p(-bet * losses).mean()) - price) / bet)


def check_lambda(lam: float) -> None:
    """Refuse a λ that is not a positive number."""
    if not (isinstance(lam, Real) and 0 < float(lam) < math.inf):
        raise LupiError(f"lam (λ) must be a positive number, not {lam!r}. Try the number of rows.")


def check_epsilon(epsilon: float) -> None:
    """Refuse an ε outside (0, 1/2)."""
    if not (isinstance(epsilon, Real) and 0 < float(epsilon) < 0.5):
        raise LupiError(
            f"epsilon (ε) is the error rate of one bound: it must be above 0 and below 0.5, not "
            f"{epsilon!r}. The default is 0.025."
        )


def _check(n: int, lam: float, epsilon: float) -> None:
    if not n >= 1:
        raise LupiError(f"n is the number of rows: it must be at least 1, not {n!r}.")
    check_lambda(lam)
    check_epsilon(epsilon)


def _posterior_mean(values: ArrayLike, weights: ArrayLike | None) -> np.ndarray:
    masses = None if weights is None else np.asarray(weights)
    return np.average(np.asarray(values), axis=0, weights=masses)


def _curvature(rate: float) -> float:
    """The constant C of (22)."""
    return 1 + math.expm1(-rate) / rate


def _clip(bound: float) -> float:
    # A bound that could not be computed says nothing.
    return 1.0 if math.isnan(bound) else min(max(float(bound), 0.0), 1.0)
