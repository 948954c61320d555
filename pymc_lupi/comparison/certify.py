"""Which certificate a comparison gets, and the progressive one of a user's own models.

A group with no weight has its effects from their population, so this certifies a new group.
"""

from dataclasses import dataclass, replace
from typing import Any

from pymc_lupi.assessment.criterion import UncertifiedError
from pymc_lupi.assessment.progressive import Schedule
from pymc_lupi.assessment.scoring import BothDraws, Contender, Scorer
from pymc_lupi.comparison.audit import Audit, leaked_group_pi, observed_by_group
from pymc_lupi.comparison.learners import RoughSideModel
from pymc_lupi.comparison.model_losses import ModelLosses, certificate_loss
from pymc_lupi.comparison.pac_bayes import PacBayes
from pymc_lupi.comparison.problem import BothFits, Problem, posterior_tree
from pymc_lupi.comparison.request import Request
from pymc_lupi.comparison.transfer import Transfer
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.options import Options
from pymc_lupi.losses import Loss
from pymc_lupi.results.certificates import Certificates, Snapshot
from pymc_lupi.results.record import Arrays, joined
from pymc_lupi.smc.draws import affordable
from pymc_lupi.tables.dataset import FEWEST_UNITS, Units

_NEW_GROUP = (
    "The models treat all groups alike, and a new group is predicted with its effects drawn from "
    "their population."
)
_FIXED = "The priors and the deployment map were chosen without these data."


def certify_by_refits(
    problem: Problem, loss: Loss, scorer: Scorer, draws: BothDraws, epsilon: float
) -> Certificates:
    """``draws`` are the baseline's and the oracle's, which no snapshot reads."""
    rows, rng = scorer.plan.rows, scorer.rng("certificates")
    deployment: Any = scorer.deployment
    schedule = Schedule.of(rows.units, scorer.seed)
    losses = ModelLosses.settle(problem, loss, schedule.warm_up, schedule.scored)
    cells = 3e5 if deployment and deployment.averages else 3e6
    count = affordable(cells, problem.n or 1, 128, 1000)
    jobs = [
        (Contender(RoughSideModel(**vars(learner)), rows, own, None), block.train)
        for block in schedule.blocks
        for learner, own in zip((scorer.never, scorer.always), draws, strict=True)
    ]
    fits = replace(scorer, draws=count).refit(jobs, "Certifying", nearby=False)[0]
    found, shipped = [], []
    snapshots = list(zip(schedule.blocks, fits[::2], fits[1::2], strict=True))
    for block, never, always in scorer.workers.steps(snapshots, "Scoring the snapshots"):
        models = {
            "never": (problem.never, never.learner.predictor, never.draws),
            "always": (problem.always, always.learner.predictor, always.draws),
        }
        if deployment:
            deployed = deployment.deploy(always.learner.predictor, block.train)
            models["lupi"] = problem.deployed, deployed, always.draws
            values = always.draws.head(round(block.weight * count) or 1).values
            shipped.append(
                deployment.deployed_draws(values)
                if deployment.averages
                else deployed.draw_map(values)
            )
        found.append({
            role: losses.by_row(side, predictor, fit.values, block.scored, rng)
            for role, (side, predictor, fit) in models.items()
        })  # fmt: skip
    description = losses.description(rows.units)
    return schedule.certificates(
        losses.criterion,
        found,
        epsilon,
        assumptions=(_FIXED, _NEW_GROUP) if rows.units.grouped else (_FIXED,),
        snapshots=_pooled(problem, shipped),
        subject=schedule.describe("the deployed model", convex=description["convex"]),
        **description,
    )


def _pooled(problem: Problem, shipped: list[Arrays]) -> list[Snapshot]:
    """The snapshots' draws as one posterior, if the draws are all that differs between them."""
    deployment = problem.deployment
    if (
        deployment is None
        or problem.pair.first_stage
        or (deployment.averages and deployment.learned)
    ):
        return []
    trace = posterior_tree(problem, problem.deployed, joined(shipped), 1)
    return [Snapshot(1.0, None, False, trace)]


@dataclass(frozen=True)
class Certifier:
    """The route to a comparison's certificates, chosen before anything is fitted."""

    problem: Problem
    request: Request
    loss: Loss | None = None
    refits: bool = False
    reason: str | None = None
    """Why there can be none."""

    @classmethod
    def checked(cls, audit: Audit, units: Units, request: Request) -> "Certifier":
        """Raise for a loss or a ``prior_split`` that cannot be used."""
        problem = audit.problem
        refits = units.grouped or problem.pair.first_stage is not None
        if request.prior_split:
            _check_prior_split(problem, progressive=refits or request.progression is not None)
        if request.brief or not request.certify:
            return cls(problem, request, reason="They were skipped, as certify=False asks.")
        if request.progression:
            return cls(problem, request)
        loss = certificate_loss(problem)
        return cls(problem, request, loss, refits, _why_not(audit, loss, units, refits=refits))

    @property
    def identity(self) -> str:
        """The loss with its settings, which a checkpoint must match."""
        return repr(self.request.progression.loss if self.request.progression else self.loss)

    def run(
        self,
        fits: BothFits,
        draws: BothDraws,
        transfer: Transfer | None,
        scorer: Scorer,
        options: Options,
    ) -> tuple[Certificates | None, str | None]:
        """The certificates, or why there are none."""
        problem, loss, request = self.problem, self.loss, self.request
        if self.reason:
            return None, self.reason
        try:
            if request.progression:
                shared = request.epsilon, scorer.seed, scorer.workers
                return request.progression.certify(scorer.plan.rows.units, *shared), None
            assert loss is not None
            if self.refits:
                return certify_by_refits(problem, loss, scorer, draws, request.epsilon), None
            route = PacBayes(problem, loss, fits, draws, scorer, request, options)
            return route.certify(transfer), None
        except UncertifiedError as error:
            return None, str(error)


def _check_prior_split(problem: Problem, *, progressive: bool) -> None:
    if progressive:
        raise LupiError(
            "prior_split= is for the PAC-Bayes certificate. A table, groups and a first stage get "
            "the progressive one, which has no prior to tune. Leave prior_split= out."
        )
    tangled = _tangled(problem)
    if tangled:
        raise LupiError(
            f"prior_split= fits the models to some of the rows, but {tangled!r} has no entry for "
            "each row. Give it one, or leave prior_split= out."
        )


def _tangled(problem: Problem) -> str | None:
    names = (name for side in problem.sides for name in side.terms.tangled + side.terms.guessed)
    return next(names, None)


def _why_not(audit: Audit, loss: Loss | None, units: Units, *, refits: bool) -> str | None:
    problem = audit.problem
    if problem.pair.uncertified:
        return problem.pair.uncertified
    if loss is None:
        if problem.never.predictor.target.outcome and problem.always.predictor.target.outcome:
            return (
                f"Certificates need a loss in [0, 1], and the default cannot score "
                f"{problem.target!r}. Add one, such as loss='clipped_squared:SCALE', with a "
                "scale chosen beforehand."
            )
        return "Certificates need a loss in [0, 1]. Declare one in both models with lupi.Risk."
    for side in problem.sides:
        if problem.target in side.terms.tangled:
            return f"The rows of {problem.target!r} are not independent, so no certificate holds."
        gaps = side.compiled.target.programs.graph.gaps
        if gaps and not refits:
            return (
                f"PyMC gives {gaps[0]!r} no prior of its own, so the KL divergence lacks a term "
                "and no certificate holds. Observe each column of that variable on its own."
            )
    tangled = _tangled(problem)
    if refits and tangled:
        return (
            f"A certificate here comes from fits to some of the rows, but {tangled!r} has no entry "
            "for each row. Give it one."
        )
    if refits and units.count < FEWEST_UNITS:
        return (
            f"{units.count} {units.kind}s are too few for a certificate; it takes {FEWEST_UNITS}."
        )
    return audit.uncertified or observed_by_group(problem, units) or leaked_group_pi(problem, units)
