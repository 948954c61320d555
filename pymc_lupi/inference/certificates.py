"""All the certificates of one comparison, from each posterior's risk and KL divergence.

``bounds`` has the formulas, and cites Catoni and the paper whose theorems are numbered here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_lupi import bounds
from pymc_lupi.records.certificates import BoundCurves, Certificates


@dataclass(frozen=True)
class Posterior:
    """All that a bound needs to know of a posterior."""

    risk: float
    kl: float


def certify(
    never: Posterior,
    always: Posterior,
    lupi: Posterior | None,
    *,
    n: int,
    lambdas: tuple[float, ...],
    epsilon: float,
    loss: str,
    assumptions: tuple[str, ...],
    reliable: bool,
    unbiased: bool,
) -> Certificates:
    """Give each bound its best of ``lambdas``, with a union bound over them."""
    share = epsilon / len(lambdas)
    posteriors = {"never": never, "always": always} | ({"lupi": lupi} if lupi else {})

    def curve(bound: Callable[..., float], of: Posterior, grid: Sequence[float]) -> tuple:
        return tuple(bound(of.risk, of.kl, n=n, lam=lam, epsilon=share) for lam in grid)

    def curves(grid: Sequence[float]) -> dict[str, tuple[float, ...]]:
        uppers = {
            f"{name}_upper": curve(bounds.upper_certificate, posterior, grid)
            for name, posterior in posteriors.items()
        }
        return uppers | {"never_lower": curve(bounds.lower_certificate, never, grid)}

    tried = curves(lambdas)
    best = {name: (max if name == "never_lower" else min)(tried[name]) for name in tried}
    sufficient = any(
        bounds.separated_by_risk_gap(
            never.risk, never.kl, always.risk, always.kl, n=n, lam=lam, epsilon=share
        )
        for lam in lambdas
    )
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
        separated=reliable and best["always_upper"] < best["never_lower"],
        assumptions=assumptions,
        approximate=not (reliable and unbiased),
        best_lambdas={name: lambdas[tried[name].index(best[name])] for name in best},
        risks={name: posterior.risk for name, posterior in posteriors.items()},
        kls={name: posterior.kl for name, posterior in posteriors.items()},
        theorem_2=best["always_upper"] < best["never_upper"],
        theorem_3_sufficient=reliable and sufficient,
        corollary_1=best["lupi_upper"] < best["never_upper"] if lupi else None,
        corollary_2=reliable and best["lupi_upper"] < best["never_lower"] if lupi else None,
        curves=BoundCurves(
            lambdas=grid,
            never_upper=drawn["never_upper"],
            never_lower=drawn["never_lower"],
            always_upper=drawn["always_upper"],
            lupi_upper=drawn.get("lupi_upper"),
        ),
    )
