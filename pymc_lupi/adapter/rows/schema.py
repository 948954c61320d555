"""Which of a model's arrays have one entry for each row. The rest of the code asks by name."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_lupi.adapter.model.compiled import CompiledModel


@dataclass(frozen=True)
class RowSchema:
    """An axis as long as the rows is taken for theirs, since dims are optional and can differ."""

    data: tuple[str, ...]
    """The containers and observed variables whose first axis is the rows."""
    touching: tuple[str, ...]
    """Those of which any axis is."""
    terms: tuple[str, ...]
    """The likelihood terms whose first axis is the rows."""
    latents: tuple[str, ...]
    """The free variables of which any axis is."""

    @classmethod
    def of(cls, compiled: CompiledModel, rows: int | None) -> "RowSchema":
        """The schema of a model whose target has that many rows."""
        data = compiled.data | compiled.observed
        return cls(
            tuple(name for name in data if data[name].shape[:1] == (rows,)),
            tuple(name for name in data if rows in data[name].shape),
            tuple(name for name, shape in compiled.terms.items() if shape[:1] == (rows,)),
            tuple(variable.name for variable in compiled.variables if rows in variable.shape),
        )


def baked_rows(inputs: Iterable[Any], rows: int) -> list[np.ndarray]:
    """The constant arrays among the inputs that have an axis of ``rows``, with that axis first."""
    arrays = [node.data for node in inputs if isinstance(node, pt.TensorConstant)]
    return [np.moveaxis(a, a.shape.index(rows), 0) for a in arrays if rows in a.shape]
