"""Read a model's data, and bind its programs to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_lupi.adapter.model.density import ModelTarget
from pymc_lupi.adapter.model.graph import ModelGraph
from pymc_lupi.adapter.model.layout import Variable, consecutive, join
from pymc_lupi.adapter.model.programs import ModelPrograms
from pymc_lupi.errors import LupiError
from pymc_lupi.graphs.program import BoundProgram, Program

NEGLIGIBLE_LEAK = 0.002
"""A share of the prior that may be lost to parameters that are out of range."""

type Inputs = Mapping[Any, Any]
"""A value for each root of the graphs."""


def read_inputs(model: pm.Model, graph: ModelGraph) -> Inputs:
    """A copy of every shared variable and observation as it is now."""
    outputs = [*model.named_vars.values(), *model.dim_lengths.values(), *graph.observations]
    roots = ancestors([*outputs, *graph.terms.values(), *(v.log_density for v in graph.free)])
    inputs = {
        root: root.get_value()
        for root in roots
        if isinstance(root, SharedVariable) and not isinstance(root.type, RandomType)
    }
    return inputs | _observations(graph, inputs)


def replace_inputs(
    model: pm.Model, graph: ModelGraph, inputs: Inputs, values: Mapping[str, ArrayLike]
) -> Inputs:
    """The inputs with new values for containers or observed variables, as ``set_data`` would."""
    containers = {each.name: each for each in model.data_vars if each in inputs}
    changed = {}
    for name, value in values.items():
        root = graph.observed.get(name, containers.get(name))
        if root is None:
            known = ", ".join([*containers, *graph.observed])
            raise LupiError(f"The model has no data called {name!r}. It has: {known}.")
        changed[root] = array = _as_type(name, value, root)
        dims = model.named_vars_to_dims.get(name) or ()
        for dim, length in zip(dims, array.shape, strict=False):
            if dim is not None and model.dim_lengths[dim] in inputs:
                changed[model.dim_lengths[dim]] = np.asarray(length, model.dim_lengths[dim].dtype)
    result = {**inputs, **changed}
    sources = zip(graph.observed.values(), graph.observations, strict=True)
    stale = [root for root, source in sources if not changed.keys().isdisjoint(ancestors([source]))]
    if stale:
        fresh = _observations(graph, result)
        result |= {root: fresh[root] for root in stale if root not in changed}
    return result


def bind_target(model: pm.Model, programs: ModelPrograms, inputs: Inputs) -> ModelTarget:
    """Lay out the variables for these data, with every row at full weight."""
    try:
        undrawable, leaking = _undrawable(programs, inputs)
        draws = programs.draws(undrawable).bind(inputs)(16, [], np.random.default_rng(0))
        best = np.isfinite(join(16, draws)).sum(axis=1).argmax()
        draws = [np.nan_to_num(each[best, None], posinf=1, neginf=-1) for each in draws]
        values = programs.to_values.bind(inputs)(1, draws)
        terms = programs.pointwise.bind(inputs)(1, values)
    except Exception as error:  # The user's own code runs here, and may raise anything.
        reason = str(error).strip().split("\n")[0]
        raise LupiError(
            f"The model cannot be evaluated on its data ({type(error).__name__}: {reason}). "
            "Check the shapes of the data and the priors' parameters; model.debug() may help."
        ) from error
    columns = consecutive([each.shape[1:] for each in draws])
    variables = tuple(
        Variable(
            name=each.rv.name,
            shape=value.shape[1:],
            dims=model.named_vars_to_dims.get(each.rv.name),
            discrete=not each.position.dtype.startswith("float"),
            columns=place,
            position_shape=draw.shape[1:],
        )
        for each, value, draw, place in zip(
            programs.graph.free, values, draws, columns, strict=True
        )
    )
    roots = programs.weights.values()
    weights = {root: np.ones(term.shape[1:2]) for root, term in zip(roots, terms, strict=True)}
    inputs = {**inputs, **weights}
    return ModelTarget(programs, variables, inputs, undrawable, leaking, join(1, draws))


def _observations(graph: ModelGraph, inputs: Inputs) -> dict[Any, NDArray]:
    values = Program([], graph.observations).bind(inputs)(1, [])
    return {root: x[0, ...] for root, x in zip(graph.observed.values(), values, strict=True)}


def _as_type(name: str, value: ArrayLike, root: Any) -> NDArray:
    try:
        original = np.asarray(value)
        with np.errstate(invalid="ignore"):
            array = original.astype(root.dtype)
    except (TypeError, ValueError) as error:
        raise LupiError(f"The new values of {name!r} are not numbers: {error}.") from error
    if array.ndim != root.ndim:
        raise LupiError(f"{name!r} needs {root.ndim} axes, but its new value has {array.ndim}.")
    if array.dtype.kind != "f" and not np.array_equal(array, original):
        raise LupiError(f"{name!r} holds whole numbers, but its new values are not all whole.")
    return array


def _undrawable(programs: ModelPrograms, inputs: Inputs) -> tuple[frozenset[str], frozenset[str]]:
    """The variables that cannot always be drawn, and those whose parents are the reason."""

    def drawable(program: Program) -> bool:
        try:
            program.bind(inputs)(1, [], np.random.default_rng(0))
        except Exception as error:
            return not isinstance(error, NotImplementedError | AttributeError)
        return True

    def leaks(trial: BoundProgram) -> bool:
        count = int(np.clip(2e6 / max(trial.footprint([]).total, 1), 64, 4096))
        return bool(trial(count, [], np.random.default_rng(0))[0].mean() > NEGLIGIBLE_LEAK)

    names = leaking = frozenset[str]()
    settled = False
    for at, each in enumerate(programs.graph.free):
        if each.in_range is not None and leaks(programs.range_trial(each, names).bind(inputs)):
            names, leaking, settled = names | {each.rv.name}, leaking | {each.rv.name}, False
        settled = settled or drawable(programs.draws(names))
        if not settled and not drawable(Program([], [programs.draws(names).outputs[at]])):
            names |= {each.rv.name}
    return names, leaking
