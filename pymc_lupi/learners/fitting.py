"""From a compiled model to a fit."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_lupi.adapter.formulas.recognition import backend_warning
from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.limits import posterior_doubts
from pymc_lupi.adapter.model.workload import Workload
from pymc_lupi.adapter.traces.building import build_trace
from pymc_lupi.adapter.traces.cross_check import pymc_evidence
from pymc_lupi.adapter.traces.given import trace_positions
from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.fitted import Fitted, LiveFit
from pymc_lupi.learners.options import Options, child_seed
from pymc_lupi.learners.prior_mass import prior_mass
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.provenance import Provenance, installed_versions
from pymc_lupi.sampler.evidence import estimate_evidence
from pymc_lupi.sampler.job import Effort, Host
from pymc_lupi.sampler.run import Run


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
    target, host = compiled.target.for_one_fit(workload), Host(mapper, workload.expect)
    run = estimate_evidence(target, effort, seed, host, trace=trace, start=start)
    return replace(run, backend=target.backend)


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
    warnings = [*run.warnings, *prior.warnings, *filter(None, [backend_warning(compiled.model)])]
    kl = run.mean(run.log_likelihood, log_z=-1.0).minus(mass.scaled(-1.0))
    if kl.is_below(0) and not compiled.target.programs.graph.gaps:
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


def digest(values: NDArray) -> str:
    """The same for the same numbers in any order, shape or type."""
    return hashlib.sha256((np.sort(values.astype(float), axis=None) + 0.0).tobytes()).hexdigest()[
        :16
    ]
