"""Refuse, before any sampling, a model that has no evidence.

An evidence exists only if the prior is a proper density and the likelihood is a density of the
data. Some faults show in the graph, such as a flat prior or a minibatch. The others are found by
evaluating the model at a few draws from its prior, with a fixed seed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import resolve_shapes
from pytensor.graph.traversal import ancestors, apply_ancestors
from pytensor.scalar import Cast
from pytensor.tensor.special import LogSumExp

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import quoted
from pymc_lupi.smc.bridge import Bridge
from pymc_lupi.smc.tempering import draw_limit, temper_inside
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.formulas import is_bambi
from pymc_lupi.wrapping.formulas.translation import translate
from pymc_lupi.wrapping.graphs.program import Program
from pymc_lupi.wrapping.graphs.rebuilding import operation
from pymc_lupi.wrapping.model.density import ModelTarget, Variable
from pymc_lupi.wrapping.model.distribution import family_of, has_islands
from pymc_lupi.wrapping.model.graph import FreeGraph, ModelGraph

NEGLIGIBLE_ATOMS = 0.02
OFF_SIMPLEX = 0.05
"""Shares that were rounded to two places still add up to within this of 1."""
NARROW = 0.75
"""A normal density with a larger standard deviation sums to 1 over the whole numbers."""

_SIMPLEX = (pm.Dirichlet.rv_type, pm.StickBreakingWeights.rv_type)
_FLAT = (pm.Flat.rv_type, pm.HalfFlat.rv_type)
_IMPROPER = (
    "has an improper prior, so the model has no evidence. "
    "Give it a proper prior, such as a wide {}, or name the Potential that is its prior in "
    "prior_potentials."
)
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
    for name in prior_potentials:
        if name not in potentials:
            raise LupiError(
                f"prior_potentials= names {name!r}, which is not a Potential of this model. "
                f"Its Potentials are: {', '.join(potentials) or 'none'}."
            )
    for name in (*model.named_vars, *model.dim_lengths):
        if "/" in name:
            raise LupiError(f"A trace cannot hold a name with a slash, so rename {name!r}.")
    tilted = set(ancestors([model[name] for name in prior_potentials]))
    for variable in (*model.basic_RVs, *model.potentials):
        nodes = list(apply_ancestors([variable], blockers=set(model.basic_RVs) - {variable}))
        if variable in model.observed_RVs:
            nodes += apply_ancestors([model.rvs_to_values[variable]])
        ops = [getattr(node.op, "core_op", node.op) for node in nodes]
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


def check_densities(target: ModelTarget, data_names: Mapping[Any, str]) -> None:
    """Refuse a model that has no rows, or whose density is nowhere above zero."""
    if target.weights and not any(each.size for each in target.weights.values()):
        names = quoted(target.weights)
        raise LupiError(f"{names} has no rows, so there are no data. Pass at least one row.")
    rng = np.random.default_rng(0)
    spent = 0
    count = 16
    possible = dict.fromkeys(target.weights, np.zeros((), bool))
    while spent < draw_limit(target) / 4:
        positions = target.draw(count, rng)
        drawn = np.isfinite(positions).all(axis=1)
        allowed = drawn
        for name, term in target.pointwise(positions).items():
            finite = np.isfinite(term)
            allowed = allowed & finite.reshape(count, -1).all(axis=1)
            possible[name] = possible[name] | finite.any(axis=0)
        if allowed.any():
            return
        for name, rows in possible.items():
            if drawn.any() and not rows.all():
                _check_inputs(target, name, data_names)
        if not spent and np.isfinite(np.sum(target.log_density(target.initial[None]))):
            return
        spent += count
        count = min(4 * count, max(16, int(2e7 / target.cost)))
    if not drawn.any():
        _refuse_prior(target, positions)
    with np.errstate(all="ignore"):
        if temper_inside(Bridge(target, None), count=256, rng=rng):
            return
    _refuse_data(possible, spent)


def _check_inputs(target: ModelTarget, term: str, data_names: Mapping[Any, str]) -> None:
    """Blame a value that is not a number, if a term that always fails reads one."""
    for root in ancestors([target.graph.terms[term]]):
        value = target.array(root)
        if value is None or value.ndim == 0 or value.dtype.kind != "f":
            continue
        bad = ~np.isfinite(value)
        if np.isnan(value).any() or 0 < bad.sum() < bad.size / 2:
            source = (
                repr(data_names[root]) if root in data_names else f"An array that {term!r} reads"
            )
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
        f"None of {draws:,} draws from the prior makes all of {quoted(possible)} "
        "possible at once. Soften the hard limits, or move the prior to where they hold."
    )


def check_priors(target: ModelTarget) -> None:
    """Refuse a prior with mass where there is no volume, which no sampler of densities finds."""
    for each, variable in zip(target.graph.free, target.variables, strict=True):
        if variable.discrete:
            continue
        if each.law.surface and math.prod(variable.position_shape) >= math.prod(variable.shape) > 0:
            raise LupiError(
                f"The prior of {variable.name!r} is a density on a surface, such as a simplex, "
                "and has no transform onto that surface, so it cannot be integrated. Give the "
                "variable its distribution's default transform."
            )
        if each.law.spike or _atom_share(target, each, variable) > NEGLIGIBLE_ATOMS:
            raise LupiError(
                f"The prior of {variable.name!r} puts some of its probability on single values, "
                "as a censored, hurdle or spike-and-slab law does, and a continuous variable's "
                "density cannot hold that. Compute the value from other variables: a Bernoulli "
                "times the slab, or pm.math.clip of the uncensored variable."
            )


def check_observations(model: pm.Model, target: ModelTarget) -> None:
    """Refuse a likelihood that is known not to be a density of its data."""
    terms = target.pointwise(target.example)
    for name, law in target.graph.observed_laws.items():
        data = target.inputs[target.graph.observed[name]]
        op, _ = family_of(model[name])
        if law.short:
            raise LupiError(
                f"PyMC leaves a constant out of the density of {name!r}, which can be restored "
                "only for a plain pm.CAR, or one row of a pm.ICAR. Write it as a pm.MvNormal."
            )
        if _was_truncated(model.rvs_to_values[model[name]], data, target):
            raise LupiError(
                f"{name!r} has a distribution of whole numbers, but its data are not all whole, "
                "and PyMC would cut off their fractions. Round them, or use a continuous family."
            )
        if law.normalised:
            repeated = terms[name].size * _event_size(model[name], target) > data.size
        else:  # A density of one's own may have several terms for each value.
            repeated = terms[name].size == data.size**2 > 1
        # A single number may stand for many equal ones, as in observed=0.
        if repeated and data.ndim:
            raise LupiError(
                f"The {data.shape} values of {name!r} are broadcast against parameters of another "
                "shape, so each is counted many times. Give the data and the parameters the same "
                "shape."
            )
        if type(op) in _SIMPLEX and np.any(np.abs(data.sum(axis=-1) - 1) > OFF_SIMPLEX):
            raise LupiError(
                f"The shares of {name!r} do not add up to 1, so they have no density. Divide each "
                "row by its sum."
            )
        if _is_on_a_pole(name, data, target):
            raise LupiError(
                f"Some values of {name!r} are exactly 0 or 1, where its density is infinite for a "
                "part of the prior, so the evidence is infinite. Model those values as censored, "
                "or with a hurdle."
            )
        derived = law.normalised or isinstance(op, internals.MixtureRV)
        if derived and law.atoms and data.dtype.kind == "f" and _adds_density_to_mass(name, target):
            raise LupiError(
                f"Some values of {name!r} lie on its mixture's point mass or censoring point, "
                "where PyMC adds another component's density to that probability. Use a hurdle "
                "distribution, censor the whole mixture, or write a pm.CustomDist that gives those "
                "values the probability alone."
            )


def _event_size(rv: pt.TensorVariable, target: ModelTarget) -> int:
    """How many values one entry of an observed variable's log density is about."""
    op, graph = rv.owner_op, target.graph
    # These may give a density for each value, whatever they declare.
    loose = internals.CustomSymbolicDistRV | internals.PartialObservedRV
    if isinstance(op, loose) or not getattr(op, "ndim_supp", 0):
        return 1
    size = graph.on_values(resolve_shapes([rv.shape[-op.ndim_supp :].prod()]))
    program = target.bound(Program(graph.values, size))
    return int(program(1, target.values(target.example))[0][0])


def _was_truncated(observation: pt.TensorVariable, data: NDArray, target: ModelTarget) -> bool:
    """Whether PyMC made whole numbers of a container's fractions."""
    if data.dtype.kind == "f" or not isinstance(operation(observation), Cast):
        return False
    return not np.array_equal(target.inputs.get(observation.owner.inputs[0], data), data)


def _is_on_a_pole(name: str, data: NDArray, target: ModelTarget) -> bool:
    """Whether the density is +∞ at the ends alone. Rounding would make it so elsewhere too."""
    ends = np.isin(data, (0, 1))
    if data.dtype.kind != "f" or not ends.any() or ends.all():
        return False
    term = target.pointwise(target.draw(64, np.random.default_rng(0)))[name]
    if term.shape[1:] != data.shape:
        return False
    poles = np.isposinf(term[:, ends]).any(axis=1) & np.isfinite(term[:, ~ends]).all(axis=1)
    return bool(poles.mean() > NEGLIGIBLE_ATOMS)


def _atom_share(target: ModelTarget, each: FreeGraph, variable: Variable) -> float:
    """The share of draws that repeat a value exactly, when their parents are the same."""
    if not each.law.atoms or variable.name in target.undrawable:
        return 0.0
    graph = target.graph
    rng = np.random.default_rng(0)
    parents = target.draw(8, rng)
    parents = parents[np.isfinite(np.delete(parents, variable.columns, axis=1)).all(axis=1)]
    redraw = target.bound(Program(graph.values, [graph.redraw(each)]))
    shares = []
    for row in parents:
        values = [x.repeat(512, axis=0) for x in target.values(row[None])]
        draws = redraw(512, values, rng)[0].reshape(512, -1)
        # A constant is a stand-in for draws, which some write beside a density of their own.
        if np.any(draws != draws[0]) or each.law.normalised:
            shares.append(_repeated(draws).any(axis=1).mean())
    return float(np.mean(shares or 0))


def _repeated(draws: NDArray) -> NDArray:
    """Which entries occur thrice in their column. In single precision, twice is common."""
    order = np.argsort(draws, axis=0)
    ordered = np.take_along_axis(draws, order, axis=0)
    thrice = ordered[2:] == ordered[:-2]
    repeated = np.zeros(draws.shape, bool)
    np.put_along_axis(repeated, order[2:], thrice, axis=0)
    return repeated


def point_masses(target: ModelTarget, name: str) -> int | None:
    """How many of a variable's values have a probability, and not a density.

    None if that is unknown, and for whole numbers that vary widely: a density is then close to the
    probability of the unit around each value.
    """
    graph = target.graph
    law = graph.observed_laws.get(name)
    if law is None:
        return None
    data = target.inputs[graph.observed[name]]
    if data.dtype.kind != "f":
        return data.size if data.size > 1 and data.std() < NARROW else None
    if not law.normalised:
        return None
    return int(_atoms(target, name, graph.terms[name])[0].any(axis=0).sum()) if law.atoms else 0


def _adds_density_to_mass(name: str, target: ModelTarget) -> bool:
    """Whether a mixture, at any depth, has a value that is an atom of only some components."""
    for each in ancestors([target.graph.terms[name]]):
        if isinstance(each.owner_op, LogSumExp):
            mass, density = _atoms(target, name, each.owner.inputs[0])
            if np.any(mass.any(axis=-1) & density.any(axis=-1)):
                return True
    return False


def _atoms(target: ModelTarget, name: str, logp: pt.TensorVariable) -> tuple[NDArray, NDArray]:
    """Where, at a few prior draws, ``logp`` is a probability of the data, and where a density.

    An atom shows as a jump on both sides of the value.
    """
    root = target.graph.observed[name]
    program = Program(target.graph.values, [logp])
    data = target.inputs[root]
    values = target.values(target.draw(4, np.random.default_rng(0)))

    def shifted(shift: NDArray | float) -> NDArray:
        return program.bind({**target.inputs, root: data + shift})(4, values)[0]

    here = shifted(0.0)
    possible = np.isfinite(here)
    atom = np.zeros(here.shape, bool)
    # A censoring point is met exactly, and a pm.DiracDelta to five digits.
    for step in (4 * np.spacing(np.abs(data) + 1), 1e-4 * np.abs(data) + 1e-7):
        left, right = (_jumps(here, shifted(side), shifted(2 * side)) for side in (-step, step))
        atom |= left & right
    return possible & atom, possible & ~atom


@np.errstate(invalid="ignore")
def _jumps(here: NDArray, near: NDArray, far: NDArray) -> NDArray:
    """Whether the first of two equal steps changes a log density far more than the second."""
    return ~np.isfinite(near) | (np.abs(near - here) > 1e-3 + 10 * np.abs(far - near))
