"""Draws of one model of a pair, as they are saved."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from pymc_lupi.adapter.rows.outcome import direct_inputs
from pymc_lupi.adapter.rows.schema import baked_rows
from pymc_lupi.adapter.traces.building import posterior_dataset
from pymc_lupi.inference.draws import NO_VARIABLE, counted
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.side import Side
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.rows import Arrays


def posterior_tree(
    problem: Problem, side: Side, draws: Arrays, chains: int, wanted: Sequence[Any] = ()
) -> xr.DataTree:
    """With the names of the containers that the model takes from the always-PI one."""
    draws = {name: values for name, values in draws.items() if name != NO_VARIABLE}
    carried = {name: problem.always.predictor.data[name] for name in problem.pair.carried}
    dataset = posterior_dataset(side.compiled, draws, chains, wanted, carried)
    if problem.pair.carried:
        dataset.attrs["carried"] = ", ".join(problem.pair.carried)
    return xr.DataTree.from_dict({"posterior": dataset})


def deployed_tree(problem: Problem, always: FitRecord) -> xr.DataTree | None:
    """T of the always-PI trace, draw for draw."""
    if problem.deployment is None:
        return None
    posterior = always.trace["posterior"]
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    values = {
        variable.name: posterior[variable.name].to_numpy().reshape(count, *variable.shape)
        for variable in problem.always.compiled.variables
    }
    deployed = problem.deployment.deployed_draws(counted(values, count))
    wanted = _without_pi(problem, deployed)
    return posterior_tree(problem, problem.deployed, deployed, posterior.sizes["chain"], wanted)


def _without_pi(problem: Problem, draws: Arrays) -> list[Any]:
    """The deployed model's Deterministics that need no PI, and no variable that was not kept."""
    model = problem.deployed.compiled.model
    if problem.deployed is problem.never:
        return list(model.deterministics)
    hidden = {*problem.privileged, *problem.differing}
    hidden |= {variable.name for variable in model.free_RVs if variable.name not in draws}

    def reads_pi(variable: Any) -> bool:
        inputs = direct_inputs(model, [variable])
        return bool(baked_rows(inputs, problem.n or 1) or hidden & {each.name for each in inputs})

    return [each for each in model.deterministics if not reads_pi(each)]
