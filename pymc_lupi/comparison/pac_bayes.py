"""PAC-Bayes certificates for the fitted posteriors of a user's own models.

``bounds`` has the formulas, and cites Catoni and the paper whose theorems are numbered here.

They hold for the draws themselves, so Monte Carlo error does not weaken them. Rows that shape the
loss's window, the prior or a map are set aside: the posteriors keep them, and no bound scores
them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from pymc_lupi import bounds
from pymc_lupi.assessment.criterion import Criterion, UncertifiedError
from pymc_lupi.assessment.scoring import Scorer
from pymc_lupi.bounds import lambda_grid, paired_gibbs_bound, upper_certificate
from pymc_lupi.comparison.deployment.contraction import ERRORS
from pymc_lupi.comparison.model_losses import ModelLosses
from pymc_lupi.comparison.problem import Problem, Side, posterior_tree
from pymc_lupi.comparison.request import Request
from pymc_lupi.comparison.transfer import Transfer
from pymc_lupi.execution.memory import fitting
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.losses import Loss, WindowCrps, only_certifies
from pymc_lupi.reporting.formats import count, rounded_up
from pymc_lupi.results.certificates import BoundCurves, Certificates, Snapshot
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Mask
from pymc_lupi.smc.draws import Draws, affordable, blocks, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import WARM_UP
from pymc_lupi.wrapping.fitting import sample_compiled
from pymc_lupi.wrapping.predictive import Predictive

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


_ASSUMPTIONS: tuple[str, ...] = (
    "The priors, the loss, λ and the deployment map were chosen without these data.",
    "The rows are independent draws from one population, and how the privileged information "
    "arises does not depend on the learner.",
)
_STAND_IN = (
    "The deployment map was learned from these rows, so the deployed model's bound is about a "
    "stand-in: the baseline's model, with a Gaussian fitted to the deployed draws."
)
_OTHER_MAP = (
    "The deployment map was learned from these rows, so the deployed model's bound is about the "
    "same posterior with the map learned from the {} that no bound scores."
)


@dataclass(frozen=True)
class _Scored:
    """A posterior's risk and KL, and the first draws' own, from which a gain is bounded."""

    whole: RiskAndKl
    losses: np.ndarray
    log_ratios: np.ndarray


@dataclass(frozen=True)
class PacBayes:
    """``fits`` and ``draws`` are the never-PI and the always-PI model's."""

    problem: Problem
    loss: Loss
    fits: tuple[FitRecord, FitRecord]
    draws: tuple[Draws, Draws]
    scorer: Scorer
    request: Request
    options: Options

    def certify(self, transfer: Transfer | None) -> Certificates:
        """Raises ``UncertifiedError`` if a fit or the rows contradict an assumption."""
        self._check_divergences()
        problem, deployment, rng = (
            self.problem,
            self.problem.deployment,
            self.scorer.rng("certificates"),
        )
        learned = deployment is not None and deployment.learned
        stand_in = self._stand_in() if learned else None
        relearned = learned and not stand_in
        aside = self._aside(needed=relearned)
        n, priors = int(np.count_nonzero(~aside)), self._priors(aside)
        losses = ModelLosses.settle(problem, self.loss, aside, n)
        sides = problem.never, problem.always

        def scored(k: int, side: Side, predictor: Predictive, draws: Draws) -> _Scored:
            """``k`` says whose prior it is. The risk and the KL must come from the same draws."""
            fit = self.fits[k]
            log_ratios = draws.log_likelihood - fit.log_z.value
            log_ratios = log_ratios + ERRORS * fit.log_z.mcse * (not fit.unbiased)
            if priors:
                given = sides[k].terms.fitted_on(aside, {}).log_density(draws.positions)[1]
                log_ratios = log_ratios - given + _log_z(priors[k], fit)
            return self._scored(losses, side, predictor, draws, ~aside, log_ratios, rng)

        never, always = (scored(k, s, s.predictor, self.draws[k]) for k, s in enumerate(sides))
        lupi = None
        if stand_in:
            carried = {name: problem.always.predictor.data[name] for name in problem.pair.carried}
            lupi = scored(0, problem.never, problem.never.predictor.with_data(carried), stand_in)
        elif deployment:
            draws = self.draws[1]
            if deployment.averages:
                draws = draws.head(affordable(3e5, problem.n or 1, 64, 1000))
            predictor = deployment.deploy(problem.always.predictor, aside | (not relearned))
            lupi = scored(1, problem.deployed, predictor, draws)
        # κ_T is shed against the user's prior, and not against one that the rows have shaped.
        shed = transfer.shed if transfer and lupi and not (priors or learned) else 0.0
        found = self._bounds(never, always, lupi, n, shed, priors, losses.criterion)
        subject = _OTHER_MAP.format(count(int(aside.sum()), "row")) * relearned
        found = replace(
            losses.criterion.vetted(found),
            assumptions=(*found.assumptions, *losses.criterion.assumptions),
            scale=losses.criterion.scale,
            window=losses.criterion.window,
            scored=n,
            subject=_STAND_IN if stand_in else subject,
            **losses.description(self.scorer.plan.rows.units),
        )
        if stand_in:
            tree = posterior_tree(problem, problem.never, stand_in.values, 1)
            return replace(found, snapshots=(Snapshot(1.0, None, False, tree),))
        margin = transfer and transfer.margin
        if problem.gibbs_lam and found.corollary_1 and margin and not aside.any():
            # For Gibbs endpoints the two bounds can tie, and noise must not break the tie.
            return replace(found, corollary_1=margin.value > ERRORS * margin.mcse)
        return found

    def _scored(
        self,
        losses: ModelLosses,
        side: Side,
        predictor: Predictive,
        draws: Draws,
        rows: Mask,
        log_ratios: np.ndarray,
        rng: np.random.Generator,
    ) -> _Scored:
        """Every draw on every one of the rows, a block of draws at a time."""
        # Only Monte Carlo noise is clipped here, which can only loosen a bound.
        kl, n = max(float(log_ratios.mean()), 0.0), int(np.count_nonzero(rows))
        # Three models' first losses are kept, and two of them are then compared.
        head = min(affordable(1e6, n, 64, 1000), fitting(n, 5))
        parts, risks, first = blocks(len(draws), len(rows), self.problem.width), [], []
        sharp = only_certifies(self.loss)
        for part in self.scorer.workers.steps(parts, "Certifying"):
            found = losses.by_draw(side, predictor, take(draws.values, part), rows, rng)
            found = losses.criterion.capped(found)
            risks.append(
                RiskAndKl.with_spread(found, kl) if sharp else RiskAndKl(float(found.mean()), kl)
            )
            first.append(found[: max(head - part.start, 0)].copy())
        whole = RiskAndKl.pooled(risks, [part.stop - part.start for part in parts])
        return _Scored(whole, np.concatenate(first), log_ratios[:head])

    def _bounds(
        self,
        never: _Scored,
        always: _Scored,
        lupi: _Scored | None,
        n: int,
        shed: float,
        priors: list[Run],
        criterion: Criterion,
    ) -> Certificates:
        problem, epsilon = self.problem, float(self.request.epsilon)
        given = problem.gibbs_lam or problem.pair.lam
        lambdas = (float(given) * (n / (problem.n or 1)),) if given else lambda_grid(n)
        assumptions, deployed = _ASSUMPTIONS, lupi.whole if lupi else None
        if priors:
            assumptions += (
                f"Each prior is the posterior of {count((problem.n or 1) - n, 'row')} that no "
                "bound scores. Its evidence is an estimate, taken three errors too high, which "
                "makes the bounds approximate.",
            )
        if deployed and shed:
            assumptions += (_without_contraction(deployed, n, lambdas, epsilon, criterion),)
            deployed = replace(deployed, kl=max(deployed.kl - shed, 0.0))
        reliable = all(fit.reliable for fit in self.fits) and not any(r.doubts for r in priors)
        found = certify(
            never.whole,
            always.whole,
            deployed,
            n=n,
            lambdas=lambdas,
            epsilon=epsilon,
            loss=self.loss.name,
            assumptions=assumptions,
            reliable=reliable,
            unbiased=all(fit.unbiased for fit in self.fits) and not (shed or priors),
            excess=criterion.excess,
        )
        # A poor run of the baseline would pass for a gain.
        gains = [
            _gain(never, rival, epsilon) - criterion.excess if rival and reliable else None
            for rival in (lupi, always)
        ]
        return replace(found, gain_lower=gains[0], oracle_gain_lower=gains[1])

    def _check_divergences(self) -> None:
        for role, fit, sample in zip(("never", "always"), self.fits, self.draws, strict=True):
            kl = sample.mean(sample.log_likelihood).minus(fit.log_z)
            if kl.is_below(0):
                raise UncertifiedError(
                    f"The {role}-PI posterior's KL divergence from its prior comes out as "
                    f"{kl.value:.2f}, but cannot be negative. So its evidence is wrong, and no "
                    "certificate holds. Check that each prior's density integrates to 1."
                )

    def _aside(self, *, needed: bool) -> Mask:
        """Chosen by the seed alone."""
        n, loss = self.problem.n or 1, self.loss
        needed = needed or (isinstance(loss, WindowCrps) and not loss.window)
        share = self.request.prior_split or WARM_UP * needed
        size = min(max(round(share * n), 1), n - 1) if share else 0
        return self.scorer.rng("set aside").permutation(n) < size

    def _priors(self, aside: Mask) -> list[Run]:
        """The runs whose posteriors are data-dependent priors, if those were asked for."""
        scorer, problem = self.scorer, self.problem
        return [
            sample_compiled(
                side.terms.fitted_on(aside, {}),
                self.options,
                child_seed(scorer.seed, "prior split", role),
                scorer.workers,
                label=f"{role}-PI prior",
            )
            for role, side in (("Never", problem.never), ("Always", problem.always))
            if self.request.prior_split
        ]

    def _stand_in(self) -> Draws | None:
        """Draws of a Gaussian q, whose "likelihood" is q over the prior, times the evidence."""
        deployment, compiled = self.problem.deployment, self.problem.never.compiled
        values = deployment and deployment.baseline_draws(self.draws[1].values)
        if not values or not compiled.dim or any(each.discrete for each in compiled.variables):
            return None
        with np.errstate(all="ignore"):
            mapped = compiled.to_positions(values)
        if not np.isfinite(mapped).all():
            return None
        covariance = np.atleast_2d(np.cov(mapped.T))
        covariance += np.diag(np.diag(covariance) * compiled.dim / len(mapped) + 1e-12)
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        q = stats.multivariate_normal(mapped.mean(axis=0), root)
        positions = q.rvs(len(mapped), self.scorer.rng("stand-in")).reshape(mapped.shape)
        fit, log_prior = self.fits[0], compiled.log_density(positions)[0]
        if not np.isfinite(log_prior).all():
            return None
        log_prior = log_prior - (fit.log_prior_mass.value if fit.log_prior_mass else 0.0)
        log_likelihood = q.logpdf(positions) - log_prior + fit.log_z.value
        return Draws(positions, compiled.to_values(positions), log_likelihood, math.inf)


def _log_z(prior: Run, fit: FitRecord) -> float:
    """The prior's own integral is the same in both evidences."""
    mass = fit.log_prior_mass.value if fit.log_prior_mass else 0.0
    return prior.log_z.value - mass + ERRORS * prior.log_z.mcse


def _gain(never: _Scored, rival: _Scored, epsilon: float) -> float:
    """Pairs of draws are draws of the two posteriors' product, whose KL is the sum."""
    both = slice(min(len(never.losses), len(rival.losses)))
    kl = sum(max(float(each.log_ratios[both].mean()), 0.0) for each in (never, rival))
    return paired_gibbs_bound(never.losses[both] - rival.losses[both], kl, epsilon=epsilon)


def _without_contraction(
    lupi: RiskAndKl, n: int, lambdas: tuple[float, ...], epsilon: float, criterion: Criterion
) -> str:
    share = epsilon / len(lambdas)
    risks = {lam: lupi.effective_risk(lam / n, upper=True) for lam in lambdas}
    upper = min(upper_certificate(risks[x], lupi.kl, n=n, lam=x, epsilon=share) for x in lambdas)
    shown = rounded_up(min(upper + criterion.excess, 1.0), criterion.scale)
    return (
        "κ_T is no less than the lower end of its Monte Carlo estimate, which makes the deployed "
        f"model's bound approximate. Without it, that bound is {shown}. The other "
        "bounds do not use it."
    )
