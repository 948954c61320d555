"""Evaluate a model with different data at each draw, in one batched call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.model.inputs import replace_inputs
from pymc_lupi.graphs.program import Program
from pymc_lupi.graphs.rebuilding import rebuild


class VaryingData:
    """Outputs as a function of the free variables and of the named data, both with draws first.

    An output is a tensor written on the model's variables, or the name of a likelihood term.
    ``given`` names tensors inside the outputs whose values are passed in as if they were data.
    """

    def __init__(
        self,
        compiled: CompiledModel,
        outputs: Sequence[Any],
        data: Sequence[str],
        given: Mapping[str, Any],
    ):
        self._compiled, self._data = compiled, (*data, *given)
        self._graph = graph = compiled.target.programs.graph
        roots = [graph.observed.get(name, compiled.model[name]) for name in data]
        cuts = {tensor: tensor.type() for tensor in given.values()}
        tensors = [
            graph.terms[output]
            if isinstance(output, str)
            else graph.on_values(rebuild([output], cuts))[0]
            for output in outputs
        ]
        self._program = Program([*graph.values, *roots, *cuts.values()], tensors)

    def __call__(
        self,
        varying: Mapping[str, np.ndarray],
        fixed: Mapping[str, np.ndarray],
        rng: np.random.Generator,
    ) -> list[np.ndarray]:
        """A free variable that the outputs do not read may be missing from ``varying``."""
        compiled, count = self._compiled, len(next(iter(varying.values()))) if varying else 1
        arrays = [
            varying[each.name] if each.name in varying else np.zeros((count, *each.shape))
            for each in compiled.variables
        ]
        arrays += [varying[name] for name in self._data]
        inputs = replace_inputs(compiled.model, self._graph, compiled.target.inputs, fixed)
        return self._program.bind(inputs)(count, arrays, rng)
