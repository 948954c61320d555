"""The progressive certificate of a user's own models, refitted with later rows' weights at zero.

A group with no weight has its effects from their population, so this certifies a new group.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_lupi.comparing.model_losses import ModelLosses
from pymc_lupi.comparing.progressive import Schedule
from pymc_lupi.comparing.scoring import Contender, Scorer
from pymc_lupi.inference.draws import Draws, affordable
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.rough import RoughLearner
from pymc_lupi.learners.shipping import posterior_tree
from pymc_lupi.losses import Loss
from pymc_lupi.records.certificates import Certificates, Snapshot
from pymc_lupi.records.rows import Arrays

_NEW_GROUP = (
    "The models treat all groups alike, and a new group is predicted with its effects drawn from "
    "their population."
)
_FIXED = "The priors and the deployment map were chosen without these data."


def certify_by_refits(
    problem: Problem, loss: Loss, scorer: Scorer, draws: tuple[Draws, Draws], epsilon: float
) -> Certificates:
    """``draws`` are the never-PI and the always-PI posterior's, which no snapshot reads."""
    rows, rng = scorer.plan.rows, scorer.rng("certificates")
    deployment: Any = scorer.deployment
    schedule = Schedule.of(rows.units, scorer.seed)
    losses = ModelLosses.settle(problem, loss, schedule.warm_up, schedule.scored)
    cells = 3e5 if deployment and deployment.averages else 3e6
    count = affordable(cells, problem.n or 1, 128, 1000)
    jobs = [
        (Contender(RoughLearner(**vars(learner)), rows, own, None), block.train)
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
        assumptions=(_FIXED, *[_NEW_GROUP] * rows.units.grouped),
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
    draws = {name: np.concatenate([each[name] for each in shipped]) for name in shipped[0]}
    return [Snapshot(1.0, None, False, posterior_tree(problem, problem.deployed, draws, 1))]
