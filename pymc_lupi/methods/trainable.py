"""A method that ``train`` can use: it has a fast fit besides its pair of PyMC models."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.methods.base import Method
from pymc_lupi.methods.registry import all_methods, method_named
from pymc_lupi.stacking.fitting import StackMethod
from pymc_lupi.tables.dataset import Dataset

WEAK, STRONG = 0.2, 2.0
"""The prior odds against the baseline of a method that seldom gains, and one that mostly does."""
DRIFT = (
    "That gap was treated as drift, so predictions are for rows like the labelled ones. If the "
    "privileged values decided which rows got a target, pass labelled='by_privileged'."
)


class Trainable(Method, StackMethod):
    """Only ``pair`` and ``script`` may import PyMC."""

    def why_not(self, data: Dataset, *, asked: bool) -> str | None:
        """What its tags, or its own ``obstacle``, have against these rows."""
        if data.kind not in self.tags.kinds:
            return f"it takes a target of the kind {' or '.join(self.tags.kinds)}, not {data.kind}"
        if not self.tags.gaps and np.isnan(data.x_star).any():
            return "it needs privileged values on every row"
        if data.unrepresented and not self.tags.unlabelled:
            return "it cannot correct for the rows that got no target"
        return self.obstacle(data, asked=asked)

    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        """The PI is shuffled among the labelled rows, and among the others."""
        return data.shuffled(rng, data.is_labelled)

    @abstractmethod
    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        """Why it cannot use this PI, or would not unless ``asked``."""


def with_blanks(rows: Dataset) -> np.ndarray:
    """A builder's ``y``, which is None where a row has no target."""
    return np.array([*rows.y.tolist(), *[None] * rows.n_unlabelled], dtype=object)


def trainable(names: Sequence[object] | None) -> list[Trainable]:
    """The methods of ``train`` with these names, or all of them."""
    known = [method for method in all_methods() if isinstance(method, Trainable)]
    asked = known if names is None else [method_named(str(name)) for name in names]
    unfit = [method.name for method in asked if method not in known]
    if unfit:
        raise LupiError(
            f"The method {unfit[0]} needs SMC, so it is for from_table and compare. Here, use "
            f"{', '.join(method.name for method in known)}."
        )
    return [method for method in known if method in asked]


def choose(data: Dataset, names: Sequence[object] | None) -> tuple[list[Trainable], list[str]]:
    """The named methods, or all that suit the table, and why the others do not."""
    chosen, notes = [], [] if names is None or len(names) else ["No method was asked for."]
    for method in trainable(names):
        reason = method.why_not(data, asked=names is not None)
        if reason and names is not None:
            raise LupiError(f"The method {method.name} cannot be used: {reason}.")
        if not reason:
            chosen.append(method)
        elif data.kind in method.tags.kinds:
            notes.append(f"The method {method.name} was not used: {reason}.")
    return chosen, notes
