"""All the certificates of one comparison, from each posterior's risk and KL divergence.

``bounds`` has the formulas, and cites Catoni and the paper whose theorems are numbered here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi import bounds
from pymc_lupi.records.certificates import BoundCurves, Certificates

_STEPS = 1024


@dataclass(frozen=True)
class RiskAndKl:
    """All that a bound needs to know of a posterior."""

    risk: float
    kl: float
    spread: np.ndarray | None = None
    """The losses' shares on an even grid from 0 to 1, which sharpen the bounds."""

    @classmethod
    def with_spread(cls, losses: np.ndarray, kl: float) -> "RiskAndKl":
        """Each loss is shared between its neighbours on the grid, which can only loosen a bound."""
        places = losses.ravel() * _STEPS
        below = places.astype(np.intp)
        above = np.bincount(below, places - below, _STEPS + 1)
        counts = np.bincount(below, minlength=_STEPS + 1) - above + np.roll(above, 1)
        return cls(float(losses.mean()), kl, counts / losses.size)

    @classmethod
    def pooled(cls, parts: Sequence["RiskAndKl"], draws: Sequence[int]) -> "RiskAndKl":
        """Of one posterior, from blocks of that many of its draws on the same rows."""
        risk = float(np.average([part.risk for part in parts], weights=draws))
        spreads = [part.spread for part in parts if part.spread is not None]
        return cls(risk, parts[0].kl, np.average(spreads, 0, draws) if spreads else None)

    def effective_risk(self, rate: float, *, upper: bool) -> float:
        """The mean of Catoni's Φ(loss), which may stand for the risk in Theorem 1 and Lemma 2.

        The product of (1 − γ·loss) / (1 − γ·risk) has mean 1, with γ = 1 − exp(−rate). Theorem 1
        goes on to use Φ(loss) ≤ loss, which gives most away where losses are small.
        """
        if self.spread is None:
            return self.risk
        grid = np.linspace(0, 1, _STEPS + 1)
        with np.errstate(divide="ignore"):
            phi = -np.logaddexp(np.log1p(-grid), np.log(grid) - rate) / rate
        return float(self.spread @ phi if upper else 1 - self.spread @ phi[::-1])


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
    direct = len(lambdas) > 1 or excess > 0 or never.spread is not None
    posteriors = {"never": never, "always": always} | ({"lupi": lupi} if lupi else {})

    def upper(risk: float, kl: float, **settings: Any) -> float:
        return min(bounds.upper_certificate(risk, kl, **settings) + excess, 1.0)

    def curve(bound: Callable[..., float], of: RiskAndKl, grid: Sequence[float]) -> tuple:
        risks = (of.effective_risk(lam / n, upper=bound is upper) for lam in grid)
        return tuple(
            bound(risk, of.kl, n=n, lam=lam, epsilon=share)
            for risk, lam in zip(risks, grid, strict=True)
        )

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
