"""PyMC's own SMC evidence, for comparison."""

import logging
import pickle
import warnings
from functools import partial

import cloudpickle
import numpy as np
import pymc as pm

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.execution.local import start_process
from pymc_lupi.execution.tasks import run_packed
from pymc_lupi.records.estimate import Estimate

CHAINS = 4
TIME_LIMIT = 600
"""In seconds. That sampler hangs on some models, so it runs in a process that can be ended."""


def pymc_evidence(
    compiled: CompiledModel, log_prior_mass: Estimate, seed: int
) -> tuple[Estimate | None, list[str]]:
    """The mean of its chains' log evidences, or the reason why there is none."""
    process = start_process()
    try:
        task = cloudpickle.dumps(partial(sample_smc_chains, compiled.model, chains=CHAINS))
        job = process.submit(run_packed, task, pickle.dumps(seed))
        chains = pickle.loads(job.result(TIME_LIMIT))
    except TimeoutError:
        return None, [f"The cross-check was stopped: pm.sample_smc took over {TIME_LIMIT} seconds."]
    except Exception as error:
        return None, [f"The cross-check failed: pm.sample_smc raised {error!r}."]
    finally:
        process.shutdown(kill_workers=True)
    estimate = Estimate(float(np.mean(chains)), float(np.std(chains, ddof=1) / np.sqrt(CHAINS)))
    programs = compiled.target.programs
    notes = [
        f"The cross-check uses PyMC's density of {name!r}, which lacks a constant."
        for name in programs.graph.completed
    ]
    # PyMC counts every Potential as likelihood.
    return estimate.minus(log_prior_mass) if programs.tilts else estimate, notes


def sample_smc_chains(model: pm.Model, seed: int, chains: int | None = None) -> list[float]:
    """Each chain's log evidence from ``pm.sample_smc`` on one core."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        trace = pm.sample_smc(
            model=model,
            chains=chains,
            cores=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
        )
    # One entry per stage, of which only the last is a number; the rows may be ragged.
    stages = trace["sample_stats"]["log_marginal_likelihood"].values
    entries = np.hstack([np.asarray(each, float).ravel() for each in stages.ravel()])
    return entries[np.isfinite(entries)].tolist()
