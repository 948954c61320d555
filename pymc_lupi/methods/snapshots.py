"""Run a table's learner on some of its rows. A bound holds however roughly that is done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.stacking.baseline import RIDGE
from pymc_lupi.learners.stacking.stack import Stack
from pymc_lupi.methods.all_rows import sample_of
from pymc_lupi.methods.base import Method
from pymc_lupi.methods.regression import Regression
from pymc_lupi.methods.stacks import Stacks
from pymc_lupi.methods.trainable import Trainable, trainable
from pymc_lupi.records.certificates import Snapshot
from pymc_lupi.records.rows import Arrays
from pymc_lupi.solvers.glm import draw_glm
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.tables.preparation import Prepared

_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Each model after the same rows."""

    never: Snapshot
    lupi: Snapshot
    always: Snapshot | None = None
    filled: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """From x and x* with its gaps, to the PI that the oracle reads."""


type Learner = Callable[[Prepared, int], Snapshots]


def constant(rows: Prepared) -> Snapshots:
    """For rows that are too few, or too alike, for the learner."""
    target = rows.record.target
    stack = Stack.constant(rows.y, len(target.levels), counted=target.kind == "count")
    bare = _stacked(replace(rows, record=replace(rows.record, features=())), stack)
    return Snapshots(bare, bare, bare, lambda x, x_star: x[:, :0])


def by_stacking(names: Sequence[object] | None, rows: Prepared, seed: int) -> Snapshots:
    """``train``'s baseline and recommended stack, with those of the methods that suit the rows."""
    sample, workers = sample_of(rows), Workers.inline()
    stacks = Stacks.begin(sample, seed, workers, assess=False, curve=False, deals=1)
    entries = [
        stacks.enter(method, workers)
        for method in trainable(names)
        if sample.z.size and not method.why_not(sample, asked=names is not None)
    ]
    return Snapshots(_stacked(rows, stacks.stack()), _stacked(rows, stacks.stack(entries)))


def learner_of(method: Method, overruled: dict[str, Any]) -> tuple[Learner, str]:
    """The quickest way to fit a method's pair, and its name. A Gibbs posterior has only one."""
    if isinstance(method, Trainable) and not overruled:
        return partial(_by_closed_forms, method), "its closed forms"
    if isinstance(method, Regression) and method.tags.role == "covariate" and not overruled:
        return partial(_by_laplace, method), "Laplace's method"
    return partial(_by_smc, overruled), "a short SMC run"


def _by_closed_forms(method: Trainable, rows: Prepared, seed: int) -> Snapshots:
    sample, workers = sample_of(rows), Workers.inline()
    if reason := method.why_not(sample, asked=True):
        raise LupiError(reason)
    stacks = Stacks.begin(sample, seed, workers, assess=False, curve=False, deals=1)
    entry = stacks.enter(method, workers)
    own = [fits for fits in stacks.plain if fits.name == (entry.plan.twin or RIDGE)]
    never, lupi = replace(stacks, plain=own).stack(), stacks.stack([entry], alone=True)
    return Snapshots(_stacked(rows, never), _stacked(rows, lupi))


def _by_laplace(method: Regression, rows: Prepared, seed: int) -> Snapshots:
    target, rng, width = rows.record.target, np.random.default_rng(seed), rows.x.shape[1]
    priors = method.priors(rows.record, rows.y if rows.y.any() else rows.y + 1)
    kernel = LinearKernel.fit(
        rows.x, rows.x_star, known=~np.isnan(rows.x_star), prior_sd=priors["prior_sd"]
    )

    def filled(x: np.ndarray, x_star: np.ndarray) -> np.ndarray:
        if method.name == "drop":
            return np.nan_to_num(x_star)
        return kernel.fill(x, x_star, ~np.isnan(x_star))[0]

    design = with_intercept(np.hstack([rows.x, filled(rows.x, rows.x_star)]))
    names = "intercept_prior_sd", "prior_sd", "privileged_prior_sd"
    sd = np.repeat([priors[name] for name in names], [1, width, rows.x_star.shape[1]])
    never, always = (
        draw_glm(target.kind, design[:, :k], rows.y, len(target.levels), sd[:k], _DRAWS, rng)
        for k in (1 + width, len(sd))
    )
    lupi = always[0][:, : 1 + width], always[1]
    if method.name != "drop":
        stretch = 1 + leverage(design[:, : 1 + width], kernel.uncertainty).mean()
        lupi = _marginalised(target.kind, *always, replace(kernel, cov=stretch * kernel.cov), rng)
    return Snapshots(_linear(rows, *never), _linear(rows, *lupi), _linear(rows, *always), filled)


def _marginalised(
    kind: str, weights: np.ndarray, sigma: Any, kernel: LinearKernel, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """A linear model whose draws stand for the average over the kernel."""
    own, privileged = np.split(weights, [len(kernel.coefficients)], axis=1)
    own = own + np.einsum("jk,dk...->dj...", kernel.coefficients, privileged)
    variance = np.einsum("dj...,jk,dk...->d...", privileged, kernel.cov, privileged)
    if kind == "number":
        return own, np.sqrt(sigma**2 + variance)
    if kind == "binary":
        return own / np.sqrt(1 + np.pi * variance[:, None] / 8), None
    # With no closed form, each draw takes one error of the kernel into its intercept.
    errors = rng.normal(size=privileged.shape[:2]) @ np.linalg.cholesky(kernel.cov).T
    own[:, 0] += np.einsum("dj,dj...->d...", errors, privileged)
    return own, sigma


def _by_smc(overruled: dict[str, Any], rows: Prepared, seed: int) -> Snapshots:
    from pymc_lupi.learners.problem import build_problem
    from pymc_lupi.learners.rough import rough_draws
    from pymc_lupi.methods.table_pair import table_pair

    pair = replace(table_pair(rows), **overruled)
    problem = build_problem(pair, "numpy")
    found = [rough_draws(s.compiled, _DRAWS, seed).values for s in (problem.never, problem.always)]
    assert problem.deployment is not None
    rows = replace(rows, record=pair.table)
    never, lupi = _drawn(rows, found[0]), _drawn(rows, problem.deployment.deployed_draws(found[1]))
    return Snapshots(replace(never, deployed=False), lupi)


def _stacked(rows: Prepared, stack: Stack) -> Snapshot:
    return Snapshot(1.0, replace(rows.record, privileged=()), True, stack.to_tree())


def _linear(rows: Prepared, weights: np.ndarray, sigma: np.ndarray | None) -> Snapshot:
    draws = {"intercept": weights[:, 0], "weights": weights[:, 1:]}
    # That method's draws are restored as a plain linear model.
    plain = replace(rows, record=replace(rows.record, method="drop", recipe={}))
    return _drawn(plain, draws if sigma is None else draws | {"sigma": sigma})


def _drawn(rows: Prepared, draws: Arrays) -> Snapshot:
    posterior = {
        name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(a.ndim - 1))), a[None])
        for name, a in draws.items()
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})
    return Snapshot(1.0, replace(rows.record, privileged=()), False, trace)
