"""PAC-Bayes certificates for the fitted posteriors of a user's own models.

Theorem 1 and Lemma 2 bound the true risk of any posterior by its risk on the rows and its KL
divergence from the prior, which is ⟨log likelihood⟩ − log Z. So a Bayes fit is certified under any
bounded loss. ``bounds`` has the formulas, and cites Catoni and the paper that numbers them.

The bounds hold for the draws themselves, so Monte Carlo error does not weaken them, provided that
the risk and the KL come from the same draws. Rows that shape the loss's window, the prior or a map
are set aside: the posteriors keep them, and no bound scores them.

A map that was learned from the rows may raise the KL divergence. Its bound is about a stand-in: a
Gaussian that is fitted to the deployed draws, and pays its own KL from the baseline's prior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from pymc_lupi import bounds
from pymc_lupi.assessment.criterion import UncertifiedError
from pymc_lupi.assessment.scoring import BothDraws, Scorer
from pymc_lupi.comparison.deployment.contraction import ERRORS, is_continuous
from pymc_lupi.comparison.model_losses import ModelLosses
from pymc_lupi.comparison.problem import BothFits, Problem, Side, posterior_tree
from pymc_lupi.comparison.request import Request
from pymc_lupi.comparison.transfer import Transfer
from pymc_lupi.execution.memory import fitting
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.losses import Loss, WindowCrps, only_certifies
from pymc_lupi.reporting.formats import count, rounded_up
from pymc_lupi.results.certificates import BoundCurves, Certificates, Snapshot
from pymc_lupi.results.comparison import SIDES
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Mask
from pymc_lupi.smc.draws import Draws, affordable, blocks, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import WARM_UP
from pymc_lupi.wrapping.fitting import sample_compiled
from pymc_lupi.wrapping.predictive import Predictive

_NEVER, _ALWAYS = 0, 1
_STEPS = 1024
_HELD_SD = 0.02
_ASSUMPTIONS = (
    "The priors, the loss and λ were chosen without these data. So was the deployment map, unless "
    "the bound is said to allow for its being learned.",
    "The rows are independent draws from one population, and the way in which their privileged "
    "information arises does not depend on what is fitted to them.",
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
class RiskAndKl:
    """All that a bound needs to know of a posterior."""

    risk: float
    kl: float
    spread: np.ndarray | None = None
    """The losses' shares on an even grid from 0 to 1, which sharpen the bounds."""

    def upper(self, n: int, lam: float, epsilon: float) -> float:
        """Theorem 1."""
        risk = self.risk if self.spread is None else float(self.spread @ _catoni(lam / n))
        return bounds.upper_certificate(risk, self.kl, n=n, lam=lam, epsilon=epsilon)

    def lower(self, n: int, lam: float, epsilon: float) -> float:
        """Lemma 2, which is Theorem 1 for one minus the loss."""
        spread = None if self.spread is None else self.spread[::-1]
        return 1 - RiskAndKl(1 - self.risk, self.kl, spread).upper(n, lam, epsilon)


def _catoni(rate: float) -> np.ndarray:
    """Catoni's Φ on the grid of losses. The mean of Φ(loss) may stand for the risk in Theorem 1.

    The product of (1 − γ·loss) / (1 − γ·risk) has mean 1, with γ = 1 − exp(−rate). Theorem 1 goes
    on to use Φ(loss) ≤ loss, which gives most away where losses are small.
    """
    grid = np.linspace(0, 1, _STEPS + 1)
    with np.errstate(divide="ignore"):
        return -np.logaddexp(np.log1p(-grid), np.log(grid) - rate) / rate


def _on_grid(losses: np.ndarray) -> np.ndarray:
    """Share each loss between its two neighbours on the grid, which can only loosen a bound."""
    places = losses.ravel() * _STEPS
    below = places.astype(np.intp)
    above = np.bincount(below, places - below, _STEPS + 1)
    return np.bincount(below, minlength=_STEPS + 1) - above + np.roll(above, 1)


def certify(
    never: RiskAndKl,
    always: RiskAndKl,
    lupi: RiskAndKl | None,
    *,
    n: int,
    lambdas: tuple[float, ...],
    epsilon: float,
    reliable: bool,
    unbiased: bool,
    excess: float = 0.0,
    **description: Any,
) -> Certificates:
    """Give each bound its best of ``lambdas``, with a union bound over them.

    The true risk may exceed that of a capped loss by ``excess``. Each theorem is decided by the two
    bounds that it compares, since the paper's equivalent conditions are for one λ and no excess.
    """
    share = epsilon / len(lambdas)
    posteriors = {"never": never, "always": always}
    if lupi:
        posteriors["lupi"] = lupi

    def curves(grid: Sequence[float]) -> dict[str, Any]:
        uppers = {
            f"{name}_upper": tuple(min(each.upper(n, lam, share) + excess, 1.0) for lam in grid)
            for name, each in posteriors.items()
        }
        return uppers | {"never_lower": tuple(never.lower(n, lam, share) for lam in grid)}

    tried = curves(lambdas)
    best = {name: min(curve) for name, curve in tried.items()}
    best["never_lower"] = max(tried["never_lower"])
    separated = reliable and best["always_upper"] < best["never_lower"]
    sufficient = any(
        bounds.separated_by_risk_gap(
            never.risk, never.kl, always.risk + excess, always.kl, n=n, lam=lam, epsilon=share
        )
        for lam in lambdas
    )
    grid = tuple(sorted({*lambdas, *(n * 2.0 ** np.arange(-6, 5.1, 0.25)).tolist()}))
    no_map: dict[str, Any] = {"lupi_upper": None}
    return Certificates(
        lambdas=lambdas,
        epsilon=epsilon,
        approximate=not (reliable and unbiased),
        best_lambdas={name: lambdas[tried[name].index(best[name])] for name in best},
        risks={name: each.risk for name, each in posteriors.items()},
        kls={name: each.kl for name, each in posteriors.items()},
        theorem_2=best["always_upper"] < best["never_upper"],
        separated=separated,
        theorem_3_sufficient=reliable and sufficient and (separated or not excess),
        corollary_1=best["lupi_upper"] < best["never_upper"] if lupi else None,
        corollary_2=(reliable and best["lupi_upper"] < best["never_lower"]) if lupi else None,
        curves=BoundCurves(grid, **no_map | curves(grid)),
        **no_map | best,
        **description,
    )


@dataclass(frozen=True)
class _Scored:
    """A posterior's risk and KL, and the first draws' own, from which a gain is bounded."""

    whole: RiskAndKl
    losses: np.ndarray
    log_ratios: np.ndarray


@dataclass(frozen=True)
class PacBayes:
    """``fits`` and ``draws`` are the baseline's and the oracle's."""

    problem: Problem
    loss: Loss
    fits: BothFits
    draws: BothDraws
    scorer: Scorer
    request: Request
    options: Options

    def certify(self, transfer: Transfer | None) -> Certificates:
        """Raises ``UncertifiedError`` if a fit or the rows contradict an assumption."""
        self._check_divergences()
        problem = self.problem
        never, always = (
            self._scored(role, side, side.predictor, self.draws[role])
            for role, side in enumerate(problem.sides)
        )
        # κ_T is shed against the user's prior, and not against one that the rows have shaped.
        shed = transfer.shed if transfer and not (self._priors or self._learned) else 0.0
        found = self._losses.criterion.vetted(self._bounds(never, always, self._deployed(), shed))
        if self._stand_in:
            tree = posterior_tree(problem, problem.never, self._stand_in.values, 1)
            return replace(found, subject=_STAND_IN, snapshots=(Snapshot(1.0, None, False, tree),))
        margin = transfer and transfer.margin
        if problem.gibbs_lam and found.corollary_1 and margin and not self._aside.any():
            # For Gibbs endpoints the two bounds can tie, and noise must not break the tie.
            return replace(found, corollary_1=margin.value > ERRORS * margin.mcse)
        return found

    def _bounds(
        self, never: _Scored, always: _Scored, lupi: _Scored | None, shed: float
    ) -> Certificates:
        """``shed`` nats come off the deployed posterior's KL divergence."""
        priors = self._priors
        criterion = self._losses.criterion
        n = int(np.count_nonzero(~self._aside))
        aside = count(len(self._aside) - n, "row")
        epsilon = float(self.request.epsilon)
        given = self.problem.gibbs_lam or self.problem.pair.lam
        lambdas = (float(given) * (n / len(self._aside)),) if given else bounds.lambda_grid(n)
        assumptions = list(_ASSUMPTIONS)
        if priors:
            assumptions.append(
                f"Each prior is the posterior of {aside} that no bound scores. Its evidence is an "
                "estimate, taken three errors too high, which makes the bounds approximate."
            )
        deployed = lupi.whole if lupi else None
        if deployed and shed:
            upper = min(deployed.upper(n, lam, epsilon / len(lambdas)) for lam in lambdas)
            shown = rounded_up(min(upper + criterion.excess, 1.0), criterion.scale)
            assumptions.append(
                "κ_T is no less than the lower end of its Monte Carlo estimate, which makes the "
                f"deployed model's bound approximate. Without it, that bound is {shown}. The other "
                "bounds do not use it."
            )
            deployed = replace(deployed, kl=max(deployed.kl - shed, 0.0))
        reliable = all(fit.reliable for fit in self.fits) and not any(run.doubts for run in priors)
        # A poor run of the baseline would pass for a gain.
        gain, oracle_gain = (
            _gain(never, rival, epsilon) - criterion.excess if rival and reliable else None
            for rival in (lupi, always)
        )
        return certify(
            never.whole,
            always.whole,
            deployed,
            n=n,
            lambdas=lambdas,
            epsilon=epsilon,
            reliable=reliable,
            unbiased=all(fit.unbiased for fit in self.fits) and not (shed or priors),
            excess=criterion.excess,
            loss=self.loss.name,
            assumptions=(*assumptions, *criterion.assumptions),
            gain_lower=gain,
            oracle_gain_lower=oracle_gain,
            scale=criterion.scale,
            window=criterion.window,
            scored=n,
            subject=_OTHER_MAP.format(aside) if self._learned else "",
            **self._losses.description(self.scorer.plan.rows.units),
        )

    def _check_divergences(self) -> None:
        for role, fit, sample in zip(SIDES.values(), self.fits, self.draws, strict=True):
            kl = sample.mean(sample.log_likelihood).minus(fit.log_z)
            if kl.is_below(0):
                raise UncertifiedError(
                    f"The KL divergence of the {role}'s posterior from its prior comes out as "
                    f"{kl.value:.2f}, but cannot be negative. So its evidence is wrong, and no "
                    "certificate holds. Check that each prior's density integrates to 1."
                )

    def _deployed(self) -> _Scored | None:
        problem = self.problem
        deployment = problem.deployment
        if deployment is None:
            return None
        if self._stand_in:
            predictor = problem.never.predictor.with_data(problem.carried)
            return self._scored(_NEVER, problem.never, predictor, self._stand_in)
        draws = self.draws[_ALWAYS]
        if deployment.averages:
            draws = draws.head(affordable(3e5, len(self._aside), 64, 1000))
        # A map that learns nothing ignores the rows that it is given.
        deployed = deployment.deploy(problem.always.predictor, self._aside)
        return self._scored(_ALWAYS, problem.deployed, deployed, draws)

    def _scored(self, role: int, side: Side, predictor: Predictive, draws: Draws) -> _Scored:
        """Score every draw on every row that is not set aside. ``role`` says whose prior it is."""
        fit = self.fits[role]
        log_ratios = draws.log_likelihood - fit.log_z.value
        if not fit.unbiased:
            log_ratios += ERRORS * fit.log_z.mcse
        if self._priors:
            # The user's prior has the same integral in both evidences.
            log_z = self._priors[role].log_z
            log_ratios += log_z.value + ERRORS * log_z.mcse - _log_prior_mass(fit)
            compiled = self.problem.sides[role].terms.fitted_on(self._aside, {})
            log_ratios -= compiled.log_density(draws.positions)[1]

        rows = np.flatnonzero(~self._aside)
        # Three models' first losses are kept, and two of them are then compared.
        head = min(affordable(1e6, len(rows), 64, 1000), fitting(len(rows), 5))
        first = []
        total = 0.0
        counts = np.zeros(_STEPS + 1) if only_certifies(self.loss) else None
        parts = blocks(len(draws), len(self._aside), self.problem.width)
        for part in self.scorer.workers.steps(parts, "Certifying"):
            found = self._losses.by_draw(side, predictor, take(draws.values, part), rows, self._rng)
            found = self._losses.criterion.capped(found)
            first.append(found[: max(head - part.start, 0)].copy())
            total += float(found.sum())
            if counts is not None:
                counts += _on_grid(found)
        spread = None if counts is None else counts / counts.sum()
        whole = RiskAndKl(total / (len(draws) * len(rows)), _kl(log_ratios), spread)
        return _Scored(whole, np.concatenate(first), log_ratios[:head])

    @property
    def _learned(self) -> bool:
        return self.problem.deployment is not None and self.problem.deployment.learned

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.scorer.rng("certificates")

    @cached_property
    def _losses(self) -> ModelLosses:
        scored = int(np.count_nonzero(~self._aside))
        return ModelLosses.settle(self.problem, self.loss, self._aside, scored)

    @cached_property
    def _aside(self) -> Mask:
        """The rows that no bound scores, which are chosen by the seed alone."""
        n = self.problem.n or 1
        needs_window = isinstance(self.loss, WindowCrps) and not self.loss.window
        share = self.request.prior_split
        if not share and (needs_window or (self._learned and not self._stand_in)):
            share = WARM_UP
        size = min(max(round(share * n), 1), n - 1) if share else 0
        return self.scorer.rng("set aside").permutation(n) < size

    @cached_property
    def _priors(self) -> list[Run]:
        """The runs whose posteriors are data-dependent priors, if those were asked for."""
        if not self.request.prior_split:
            return []
        return [
            sample_compiled(
                side.terms.fitted_on(self._aside, {}),
                self.options,
                child_seed(self.scorer.seed, "prior split", role),
                self.scorer.workers,
                label=f"Prior of the {SIDES[role.lower()]}",
            )
            for role, side in zip(("Never", "Always"), self.problem.sides, strict=True)
        ]

    @cached_property
    def _stand_in(self) -> Draws | None:
        """Draws of a Gaussian q, whose "likelihood" is q over the prior, times the evidence."""
        deployment = self.problem.deployment
        if deployment is None or not deployment.learned:
            return None
        compiled = self.problem.never.compiled
        values = deployment.baseline_draws(self.draws[_ALWAYS].values)
        if not (values and compiled.dim and is_continuous(compiled)):
            return None
        with np.errstate(all="ignore"):
            mapped = compiled.to_positions(values)
        if not np.isfinite(mapped).all():
            return None
        covariance = np.atleast_2d(np.cov(mapped.T))
        # A variable that the map holds fixed would have an infinite divergence.
        least = np.where(np.ptp(mapped, axis=0) < 1e-12, _HELD_SD**2, 1e-12)
        covariance += np.diag(covariance.diagonal() * compiled.dim / len(mapped) + least)
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        q = stats.multivariate_normal(mapped.mean(axis=0), root)
        positions = q.rvs(len(mapped), self.scorer.rng("stand-in")).reshape(mapped.shape)
        fit = self.fits[_NEVER]
        log_prior = compiled.log_density(positions)[0] - _log_prior_mass(fit)
        if not np.isfinite(log_prior).all():
            return None
        log_likelihood = q.logpdf(positions) - log_prior + fit.log_z.value
        return Draws(positions, compiled.to_values(positions), log_likelihood, math.inf)


def _log_prior_mass(fit: FitRecord) -> float:
    return fit.log_prior_mass.value if fit.log_prior_mass else 0.0


def _kl(log_ratios: np.ndarray) -> float:
    """Only Monte Carlo noise is clipped here, which can only loosen a bound."""
    return max(float(log_ratios.mean()), 0.0)


def _gain(never: _Scored, rival: _Scored, epsilon: float) -> float:
    """Pairs of draws are draws of the two posteriors' product, whose KL is the sum."""
    both = slice(min(len(never.losses), len(rival.losses)))
    kl = _kl(never.log_ratios[both]) + _kl(rival.log_ratios[both])
    return bounds.paired_gibbs_bound(never.losses[both] - rival.losses[both], kl, epsilon=epsilon)
