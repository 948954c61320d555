"""All the certificates of one comparison, from each posterior's risk and KL divergence.

``bounds`` has the formulas, and cites Catoni and the paper whose theorems are numbered here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi import bounds
from pymc_lupi.records.certificates import BoundCurves, Certificates


@dataclass(frozen=True)
class RiskAndKl:
    """All that a bound needs to know of a posterior."""

    risk: float
    kl: float


def certify(
    never: RiskAndKl,
    always: RiskAndKl,
    lupi: RiskAndKl | None,
    *,
    n: int,
    lambdas: tuple[float, ...],
    epsilon: float,
    loss: str,
    assumptions: tuple[str, ...],
    reliable: bool,
    unbiased: bool,
    excess: float = 0.0,
) -> Certificates:
    """Give each bound its best of ``lambdas``, with a union bound over them.

    The true risk may exceed that of a capped loss by ``excess``.
    """
    share = epsilon / len(lambdas)
    # The theorems are for one λ and a loss in [0, 1]. Otherwise the bounds are compared directly.
    direct = len(lambdas) > 1 or excess > 0
    posteriors = {"never": never, "always": always} | ({"lupi": lupi} if lupi else {})

    def upper(risk: float, kl: float, **settings: Any) -> float:
        return min(bounds.upper_certificate(risk, kl, **settings) + excess, 1.0)

    def curve(bound: Callable[..., float], of: RiskAndKl, grid: Sequence[float]) -> tuple:
        return tuple(bound(of.risk, of.kl, n=n, lam=lam, epsilon=share) for lam in grid)

    def curves(grid: Sequence[float]) -> dict[str, tuple[float, ...]]:
        uppers = {
            f"{name}_upper": curve(upper, posterior, grid) for name, posterior in posteriors.items()
        }
        return uppers | {"never_lower": curve(bounds.lower_certificate, never, grid)}

    tried = curves(lambdas)
    best = {name: (max if name == "never_lower" else min)(tried[name]) for name in tried}
    sufficient = any(
        bounds.separated_by_risk_gap(
            never.risk, never.kl, always.risk + excess, always.kl, n=n, lam=lam, epsilon=share
        )
        for lam in lambdas
    )

    def tighter(name: str) -> bool:
        """Theorem 2, or Corollary 1 for the deployed posterior. No vacuous bound is tighter."""
        if direct:
            return best[f"{name}_upper"] < best["never_upper"]
        gaps = never.risk - posteriors[name].risk, posteriors[name].kl - never.kl
        return best[f"{name}_upper"] < 1 and bounds.always_is_tighter(*gaps, lam=lambdas[0])

    def separated(name: str) -> bool:
        """Theorem 3, or Corollary 2 for the deployed posterior."""
        if direct:
            return reliable and best[f"{name}_upper"] < best["never_lower"]
        both = never.risk, never.kl, posteriors[name].risk, posteriors[name].kl
        return reliable and bounds.separated(*both, n=n, lam=lambdas[0], epsilon=share)

    grid = tuple(sorted({*lambdas, *(n * 2.0 ** np.arange(-6, 5.1, 0.25)).tolist()}))
    drawn = curves(grid)
    return Certificates(
        loss=loss,
        lambdas=lambdas,
        epsilon=epsilon,
        never_upper=best["never_upper"],
        never_lower=best["never_lower"],
        always_upper=best["always_upper"],
        lupi_upper=best.get("lupi_upper"),
        separated=separated("always"),
        assumptions=assumptions,
        approximate=not (reliable and unbiased),
        best_lambdas={name: lambdas[tried[name].index(best[name])] for name in best},
        risks={name: posterior.risk for name, posterior in posteriors.items()},
        kls={name: posterior.kl for name, posterior in posteriors.items()},
        theorem_2=tighter("always"),
        theorem_3_sufficient=reliable and sufficient and (not excess or separated("always")),
        corollary_1=tighter("lupi") if lupi else None,
        corollary_2=separated("lupi") if lupi else None,
        curves=BoundCurves(
            lambdas=grid,
            never_upper=drawn["never_upper"],
            never_lower=drawn["never_lower"],
            always_upper=drawn["always_upper"],
            lupi_upper=drawn.get("lupi_upper"),
        ),
    )
