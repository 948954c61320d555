"""Which certificate a comparison gets, or why it can have none."""

from dataclasses import dataclass

from pymc_lupi.comparing.audit import Audit
from pymc_lupi.comparing.criterion import UncertifiedError
from pymc_lupi.comparing.group_audit import leaked_group_pi, observed_by_group
from pymc_lupi.comparing.holdout import FEWEST_UNITS
from pymc_lupi.comparing.model_losses import certificate_loss
from pymc_lupi.comparing.pac_bayes import PacBayes
from pymc_lupi.comparing.refitted import certify_by_refits
from pymc_lupi.comparing.request import Request
from pymc_lupi.comparing.scoring import Scorer
from pymc_lupi.comparing.transfer import Transfer
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.draws import Draws
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.options import Options
from pymc_lupi.learners.problem import Problem
from pymc_lupi.losses import Loss
from pymc_lupi.records.certificates import Certificates
from pymc_lupi.records.fit import FitRecord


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
        fits: tuple[FitRecord, FitRecord],
        draws: tuple[Draws, Draws],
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
    if tangled := _tangled(problem):
        raise LupiError(
            f"prior_split= fits the models to some of the rows, but {tangled!r} has no entry for "
            "each row. Give it one, or leave prior_split= out."
        )


def _tangled(problem: Problem) -> str | None:
    terms = (problem.never.terms, problem.always.terms)
    return next((name for each in terms for name in (*each.tangled, *each.guessed)), None)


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
    for side in (problem.never, problem.always):
        if problem.target in side.terms.tangled:
            return f"The rows of {problem.target!r} are not independent, so no certificate holds."
        if not refits and (gaps := side.compiled.target.programs.graph.gaps):
            return (
                f"PyMC gives {gaps[0]!r} no prior of its own, so the KL divergence lacks a term "
                "and no certificate holds. Observe each column of that variable on its own."
            )
    if refits and (tangled := _tangled(problem)):
        return (
            f"A certificate here comes from fits to some of the rows, but {tangled!r} has no entry "
            "for each row. Give it one."
        )
    if refits and units.count < FEWEST_UNITS:
        kind = "groups" if units.grouped else "rows"
        return f"{units.count} {kind} are too few for a certificate; it takes {FEWEST_UNITS}."
    return audit.uncertified or observed_by_group(problem, units) or leaked_group_pi(problem, units)
