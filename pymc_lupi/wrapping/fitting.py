"""From a compiled model to a fit.

The sampler integrates the likelihood against the prior as it is written. If that prior does not
integrate to 1, its own integral is measured too and divided out. The fit is then checked for mass
that no run can count, and its particles become a trace.
"""

import hashlib
import logging
import pickle
import warnings
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pymc_lupi.execution.local import run_packed, start_process
from pymc_lupi.execution.options import Options, child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.evidence import FitRecord
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.smc.evidence import estimate_evidence
from pymc_lupi.smc.job import Effort, Host, Run
from pymc_lupi.wrapping.fitted import Fitted, LiveFit
from pymc_lupi.wrapping.formulas import backend_warning
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.density import Workload
from pymc_lupi.wrapping.model.limits import posterior_doubts
from pymc_lupi.wrapping.prior_mass import prior_mass
from pymc_lupi.wrapping.traces import build_trace, trace_positions

CHAINS = 4
TIME_LIMIT = 600
"""In seconds. That sampler hangs on some models, so it runs in a process that can be ended."""


def fit_compiled(
    compiled: CompiledModel,
    options: Options,
    seed: int,
    workers: Workers,
    *,
    trace: Any = None,
    start: NDArray | None = None,
    label: str = "",
    cross_check: bool = False,
) -> Fitted:
    """Sample, divide by the prior's integral where that is not 1, and build the trace."""
    given = None if trace is None else trace_positions(compiled, trace)
    prior = prior_mass(compiled, options, child_seed(seed, "prior"), workers.count)
    run = sample_compiled(compiled, options, seed, workers, start=start, trace=given, label=label)
    mass = prior.log_mass or Estimate(0.0, 0.0)
    log_z = run.log_z.minus(mass)
    rng = np.random.default_rng(child_seed(seed, "limits"))
    doubts = [*posterior_doubts(compiled.target, run, rng), *run.doubts, *prior.doubts]
    warnings = [*run.warnings, *prior.warnings]
    centred = backend_warning(compiled.model)
    if centred:
        warnings.append(centred)
    kl = run.mean(run.log_likelihood, log_z=-1.0).minus(mass.scaled(-1.0))
    if kl.is_below(0) and not compiled.target.graph.gaps:
        doubts.append(
            f"The posterior's KL divergence from the prior comes out as {kl.value:.2f}, but cannot "
            "be negative, so the evidence is too high. Check that each prior integrates to 1."
        )
    rng = np.random.default_rng(child_seed(seed, "trace"))
    tree, trimmed = build_trace(compiled, run, log_z, options.draws, options.chains, rng)
    peer, problems = pymc_evidence(compiled, mass, seed) if cross_check else (None, [])
    record = FitRecord(
        log_z=log_z,
        reliable=not doubts,
        warnings=(*doubts, *warnings, *trimmed, *problems),
        unbiased=run.unbiased and not prior.measured,
        log_prior_mass=prior.log_mass,
        mean_log_likelihood=run.mean(run.log_likelihood),
        kl=kl,
        parameters=compiled.dim,
        observed={name: digest(values) for name, values in compiled.observed.items()},
        health=run.health,
        cross_check=peer,
        provenance=Provenance(
            seed, asdict(options) | {"backend": run.backend}, installed_versions()
        ),
        trace=tree,
        point_masses=compiled.point_masses,
    )
    return Fitted(record, LiveFit(compiled, run))


def evidence_alone(task: tuple[CompiledModel, Options, int]) -> tuple[Estimate, bool]:
    """A model's log evidence at those options and that seed, and whether it is reliable."""
    compiled, options, seed = task
    record = fit_compiled(compiled, replace(options, draws=10), seed, Workers.inline()).record
    return record.log_z, record.reliable


def sample_compiled(
    compiled: CompiledModel,
    options: Options,
    seed: int,
    workers: Workers,
    *,
    start: NDArray | None = None,
    trace: NDArray | None = None,
    label: str = "",
    draws_only: bool = False,
) -> Run:
    """The sampler's own result, with the prior as it is written."""

    def mapper(function: Any, items: Any, stage: str) -> list[Any]:
        return workers.map(function, items, f"{label}: {stage.lower()}" if label else stage)

    effort = Effort(
        options.tolerance,
        options.draws * options.chains,
        options.chains,
        options.budget,
        draws_only,
    )
    workload = Workload(listener=workers.count)
    target = compiled.target.for_one_fit(workload)
    host = Host(mapper, workload.expect)
    run = estimate_evidence(target, effort, seed, host, trace=trace, start=start)
    return replace(run, backend=target.backend)


def digest(values: NDArray) -> str:
    """The same for the same numbers in any order, shape or type."""
    ordered = np.sort(values.astype(float), axis=None) + 0.0  # Adding 0 turns −0 into 0.
    return hashlib.sha256(ordered.tobytes()).hexdigest()[:16]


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
