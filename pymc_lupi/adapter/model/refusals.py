"""Refuse, before any sampling, a model that has no evidence."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorConstant

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.formulas.recognition import is_bambi
from pymc_lupi.adapter.formulas.translation import translate
from pymc_lupi.adapter.model.density import ModelTarget
from pymc_lupi.adapter.model.families import family_of
from pymc_lupi.adapter.model.graph import ModelGraph, own_graph
from pymc_lupi.adapter.model.layout import Variable
from pymc_lupi.adapter.model.spatial import has_islands
from pymc_lupi.errors import LupiError
from pymc_lupi.graphs.program import Program
from pymc_lupi.sampler.bridge import Bridge
from pymc_lupi.sampler.prior import draw_limit, temper_inside

_IMPROPER = (
    "has an improper prior, so the model has no evidence. "
    "Give it a proper prior, such as a wide {}, or name the Potential that is its prior in "
    "prior_potentials."
)
_FLAT = (pm.Flat.rv_type, pm.HalfFlat.rv_type)
_FAULTS = {
    pm.Flat.rv_type: _IMPROPER.format("pm.Normal"),
    pm.HalfFlat.rv_type: _IMPROPER.format("pm.HalfNormal"),
    internals.MinibatchOp: (
        "uses a pm.Minibatch, which makes the likelihood random. "
        "Pass the whole data, and leave out total_size."
    ),
    internals.MinibatchRandomVariable: (
        "sets total_size, which rescales the likelihood so that it is not a density of the data. "
        "Pass the whole data, and leave out total_size."
    ),
    pm.Simulator.rv_type: (
        "is a pm.Simulator, which has no likelihood, so the model has no evidence. "
        "Write its likelihood, for example with pm.CustomDist."
    ),
}


@contextmanager
def building() -> Iterator[None]:
    """Turn any failure to build a model's density into a refusal."""
    try:
        yield
    except LupiError:
        raise
    except Exception as error:  # The user's code and other packages' run here.
        reason = str(error).strip().split("\n")[0]
        raise LupiError(
            f"The model's log density cannot be built ({type(error).__name__}: {reason}). "
            "Check that model.logp() works, that every variable belongs to this model, and that "
            "the packages that made the model suit this version of PyMC."
        ) from error


def as_model(model: Any) -> pm.Model:
    """The argument if it is a PyMC model, or a Bambi model's translation."""
    if is_bambi(model):
        return translate(model)
    if isinstance(model, pm.Model) or hasattr(model, "rvs_to_values"):
        return model
    hint = "Pass the object that `with pm.Model() as model:` made."
    if callable(model):
        hint = "If this function builds the model, call it and pass the result."
    raise LupiError(
        f"Expected a PyMC model or a Bambi model, but got {type(model).__name__}. {hint}"
    )


def check_structure(model: pm.Model, prior_potentials: Sequence[str]) -> None:
    """Refuse what the graph alone shows."""
    potentials = [each.name for each in model.potentials]
    if unknown := [name for name in prior_potentials if name not in potentials]:
        raise LupiError(
            f"prior_potentials= names {unknown[0]!r}, which is not a Potential of this model. "
            f"Its Potentials are: {', '.join(potentials) or 'none'}."
        )
    if slashed := [name for name in (*model.named_vars, *model.dim_lengths) if "/" in name]:
        raise LupiError(f"A trace cannot hold a name with a slash, so rename {slashed[0]!r}.")
    tilted = set(ancestors([model[name] for name in prior_potentials]))
    for variable in (*model.basic_RVs, *model.potentials):
        graph = own_graph(model, variable)
        if variable in model.observed_RVs:
            graph += ancestors([model.rvs_to_values[variable]])
        ops = [getattr(x.owner.op, "core_op", x.owner.op) for x in graph if x.owner]
        if variable in tilted:  # A Potential may make it proper; integrating the prior will tell.
            ops = [op for op in ops if not isinstance(op, _FLAT)]
        elif variable in model.basic_RVs and has_islands(*family_of(variable)):
            raise LupiError(
                f"{variable.name!r} is a pm.ICAR on a graph that is not connected, so its density "
                "is improper and the model has no evidence. Give each part an ICAR of its own."
            )
        for kind, fault in _FAULTS.items():
            if any(isinstance(op, kind) for op in ops):
                raise LupiError(f"{variable.name!r} {fault}")
    if not model.observed_RVs and set(potentials) <= set(prior_potentials):
        names = ", ".join(repr(rv.name) for rv in model.free_RVs) or "none"
        raise LupiError(
            f"The model has no data to have evidence of: no variable is observed (it has {names}). "
            "Add observed= to the variable that holds the data."
        )


def check_terms(graph: ModelGraph) -> None:
    """Refuse a likelihood that is random."""
    for name, term in graph.terms.items():
        if Program(graph.values, [term]).generators:
            raise LupiError(
                f"{name!r} depends on a random draw that is not one of the model's variables, so "
                "the likelihood is random. Declare that draw as a variable of the model."
            )


def check_densities(target: ModelTarget, data: Mapping[str, NDArray]) -> None:
    """Refuse a model that has no rows, or whose density is nowhere above zero."""
    programs = target.programs
    if programs.terms and not any(target.inputs[root].size for root in programs.weights.values()):
        names = ", ".join(map(repr, programs.terms))
        raise LupiError(f"{names} has no rows, so there are no data. Pass at least one row.")
    rng, spent, count = np.random.default_rng(0), 0, 16
    possible = {name: np.zeros((), bool) for name in programs.terms}
    while spent < draw_limit(target) / 4:
        positions = target.draw(count, rng)
        drawn = np.isfinite(positions).all(axis=1)
        terms = target.bound(programs.pointwise)(count, target.run(programs.to_values, positions))
        finite = [np.isfinite(term) for term in terms]
        if np.all([drawn, *(x.all(axis=tuple(range(1, x.ndim))) for x in finite)], axis=0).any():
            return
        for name, rows in zip(programs.terms, finite, strict=True):
            possible[name] = possible[name] | rows.any(axis=0)
        if drawn.any():
            _check_inputs(target, data, [name for name, rows in possible.items() if not rows.all()])
        spent, count = spent + count, min(4 * count, max(16, int(2e7 / target.cost)))
    if not drawn.any():
        _refuse_prior(target, positions)
    with np.errstate(all="ignore"):
        if temper_inside(Bridge(target, None), count=256, rng=rng):
            return
    _refuse_data(possible, spent)


def _check_inputs(target: ModelTarget, data: Mapping[str, NDArray], failing: list[str]) -> None:
    """Blame a value that is not a number, if a failing term reads one."""
    graph = target.programs.graph
    names = {root: name for name, root in graph.observed.items()}
    for term in failing:
        for root in ancestors([graph.terms[term]]):
            value = root.data if isinstance(root, TensorConstant) else target.inputs.get(root)
            if not isinstance(value, np.ndarray) or value.ndim == 0 or value.dtype.kind != "f":
                continue
            bad = ~np.isfinite(value)
            if np.isnan(value).any() or 0 < bad.sum() < bad.size / 2:
                name = names.get(root, root.name)
                source = repr(name) if name in data else f"An array that {term!r} reads"
                raise LupiError(
                    f"{source} holds NaN or infinity, first at index "
                    f"{np.argwhere(bad)[0].tolist()}, so the likelihood of {term!r} is not a "
                    "number. Remove those rows, or model the missing values."
                )


def _refuse_prior(target: ModelTarget, positions: NDArray) -> None:
    def failures(variable: Variable) -> int:
        return int((~np.isfinite(positions[:, variable.columns])).any(axis=1).sum())

    raise LupiError(
        f"No draw from the prior of {max(target.variables, key=failures).name!r} is a finite "
        "number within its transform's range. Check its parameters for NaN, and its transform."
    )


def _refuse_data(possible: Mapping[str, NDArray], draws: int) -> None:
    for name, rows in possible.items():
        if not rows.all():
            where = f" at index {np.argwhere(~rows)[0].tolist()}" if rows.ndim else ""
            raise LupiError(
                f"The data of {name!r}{where} are impossible: their likelihood was zero or NaN for "
                f"all of {draws:,} draws from the prior. Correct the data, choose a distribution "
                "that allows them, or move the prior to where they are possible."
            )
    raise LupiError(
        f"None of {draws:,} draws from the prior makes all of {', '.join(map(repr, possible))} "
        "possible at once. Soften the hard limits, or move the prior to where they hold."
    )
