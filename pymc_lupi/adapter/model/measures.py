"""Refuse a density that is not one over the space in which it is integrated or observed."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import resolve_shapes
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast
from pytensor.tensor.special import LogSumExp

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.model.density import ModelTarget
from pymc_lupi.adapter.model.families import family_of
from pymc_lupi.adapter.model.graph import FreeGraph
from pymc_lupi.adapter.model.layout import Variable
from pymc_lupi.errors import LupiError
from pymc_lupi.graphs.program import Program

NEGLIGIBLE_ATOMS = 0.02
OFF_SIMPLEX = 0.05
"""Shares that were rounded to two places still add up to within this of 1."""
NARROW = 0.75
"""A normal density with a larger standard deviation sums to 1 over the whole numbers."""
_SIMPLEX = (pm.Dirichlet.rv_type, pm.StickBreakingWeights.rv_type)


def check_priors(target: ModelTarget) -> None:
    """Refuse a prior with mass where there is no volume, which no sampler of densities finds."""
    for each, variable in zip(target.programs.graph.free, target.variables, strict=True):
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
    programs, graph = target.programs, target.programs.graph
    values = target.run(programs.to_values, target.example)
    terms = dict(zip(programs.terms, target.bound(programs.pointwise)(1, values), strict=True))
    for name, law in graph.observed_laws.items():
        data, (op, _) = target.inputs[graph.observed[name]], family_of(model[name])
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
            repeated = terms[name].size * _event_size(model[name], target, values) > data.size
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


def _event_size(rv: pt.TensorVariable, target: ModelTarget, values: list[NDArray]) -> int:
    """How many values one entry of an observed variable's log density is about."""
    op, graph = rv.owner.op, target.programs.graph
    # These may give a density for each value, whatever they declare.
    loose = internals.CustomSymbolicDistRV | internals.PartialObservedRV
    if isinstance(op, loose) or not getattr(op, "ndim_supp", 0):
        return 1
    size = graph.on_values(resolve_shapes([rv.shape[-op.ndim_supp :].prod()]))
    return int(target.bound(Program(graph.values, size))(1, values)[0][0])


def _was_truncated(observation: pt.TensorVariable, data: NDArray, target: ModelTarget) -> bool:
    node = observation.owner
    if data.dtype.kind == "f" or not isinstance(getattr(node and node.op, "scalar_op", None), Cast):
        return False
    return not np.array_equal(target.inputs.get(node.inputs[0], data), data)


def _is_on_a_pole(name: str, data: NDArray, target: ModelTarget) -> bool:
    """Whether the density is +∞ at the ends alone. Rounding would make it so elsewhere too."""
    programs, ends = target.programs, np.isin(data, (0, 1))
    if data.dtype.kind != "f" or not ends.any() or ends.all():
        return False
    values = target.run(programs.to_values, target.draw(64, np.random.default_rng(0)))
    term = target.bound(programs.pointwise)(64, values)[list(programs.terms).index(name)]
    if term.shape[1:] != data.shape:
        return False
    poles = np.isposinf(term[:, ends]).any(axis=1) & np.isfinite(term[:, ~ends]).all(axis=1)
    return bool(poles.mean() > NEGLIGIBLE_ATOMS)


def _atom_share(target: ModelTarget, each: FreeGraph, variable: Variable) -> float:
    """The share of draws that repeat a value exactly, when their parents are the same."""
    if not each.law.atoms or variable.name in target.undrawable:
        return 0.0
    programs, rng = target.programs, np.random.default_rng(0)
    parents = target.draw(8, rng)
    parents = parents[np.isfinite(np.delete(parents, variable.columns, axis=1)).all(axis=1)]
    redraw = target.bound(Program(programs.graph.values, [programs.graph.redraw(each)]))
    shares = [0.0]
    for row in parents:
        values = [x.repeat(512, axis=0) for x in target.run(programs.to_values, row[None])]
        draws = redraw(512, values, rng)[0].reshape(512, -1)
        # A constant is a stand-in for draws, which some write beside a density of their own.
        if np.any(draws != draws[0]) or each.law.normalised:
            shares.append(_repeated(draws).any(axis=1).mean())
    return float(np.mean(shares[1:] or shares))


def _repeated(draws: NDArray) -> NDArray:
    """Which entries occur thrice in their column. In single precision, twice is common."""
    order = np.argsort(draws, axis=0)
    ordered = np.take_along_axis(draws, order, axis=0)
    thrice, repeated = ordered[2:] == ordered[:-2], np.zeros(draws.shape, bool)
    np.put_along_axis(repeated, order[2:], thrice, axis=0)
    return repeated


def point_masses(target: ModelTarget, name: str) -> int | None:
    """How many of a variable's values have a probability, and not a density.

    None if that is unknown, and for whole numbers that vary widely: a density is then close to the
    probability of the unit around each value.
    """
    graph = target.programs.graph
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
    for each in ancestors([target.programs.graph.terms[name]]):
        if each.owner and isinstance(each.owner.op, LogSumExp):
            mass, density = _atoms(target, name, each.owner.inputs[0])
            if np.any(mass.any(axis=-1) & density.any(axis=-1)):
                return True
    return False


def _atoms(target: ModelTarget, name: str, logp: pt.TensorVariable) -> tuple[NDArray, NDArray]:
    """Where, at a few prior draws, ``logp`` is a probability of the data, and where a density.

    An atom shows as a jump on both sides of the value.
    """
    graph, root = target.programs.graph, target.programs.graph.observed[name]
    program, data = Program(graph.values, [logp]), target.inputs[root]
    values = target.run(target.programs.to_values, target.draw(4, np.random.default_rng(0)))

    def shifted(shift: NDArray | float) -> NDArray:
        return program.bind({**target.inputs, root: data + shift})(4, values)[0]

    here = shifted(0.0)
    possible, atom = np.isfinite(here), np.zeros(here.shape, bool)
    # A censoring point is met exactly, and a pm.DiracDelta to five digits.
    for step in (4 * np.spacing(np.abs(data) + 1), 1e-4 * np.abs(data) + 1e-7):
        left, right = (_jumps(here, shifted(side), shifted(2 * side)) for side in (-step, step))
        atom |= left & right
    return possible & atom, possible & ~atom


@np.errstate(invalid="ignore")
def _jumps(here: NDArray, near: NDArray, far: NDArray) -> NDArray:
    """Whether the first of two equal steps changes a log density far more than the second."""
    return ~np.isfinite(near) | (np.abs(near - here) > 1e-3 + 10 * np.abs(far - near))
