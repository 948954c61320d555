"""Draws of one model of a pair, as they are saved."""

import xarray as xr

from pymc_lupi.adapter.traces.building import posterior_dataset
from pymc_lupi.inference.draws import NO_VARIABLE, counted
from pymc_lupi.learners.problem import Problem
from pymc_lupi.learners.side import Side
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.rows import Arrays


def posterior_tree(problem: Problem, side: Side, draws: Arrays, chains: int) -> xr.DataTree:
    """With the names of the containers that the model takes from the always-PI one."""
    draws = {name: values for name, values in draws.items() if name != NO_VARIABLE}
    dataset = posterior_dataset(side.compiled, draws, chains)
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
    return posterior_tree(problem, problem.deployed, deployed, posterior.sizes["chain"])
