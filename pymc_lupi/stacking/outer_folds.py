"""Score a stack by outer folds that repeat every choice, its members' shares included.

A stack that is trained on some folds takes its out-of-fold predictions from members trained on
those folds less one. So each member is fitted once for each subset of the folds, and the same fits
serve every outer fold, every stack, and the learning curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_lupi.assessment.scores import Scores
from pymc_lupi.execution.workers import Workers
from pymc_lupi.stacking.members import Member, Trained
from pymc_lupi.stacking.noise import Noise
from pymc_lupi.stacking.stack import Blend, Scored, Stack, best_variant
from pymc_lupi.tables.dataset import (
    EVERYTHING,
    STACK_FOLDS,
    Dataset,
    RepeatedFolds,
    Subset,
    subsets,
)

CURVE = (STACK_FOLDS - 3, STACK_FOLDS - 2, STACK_FOLDS - 1)
"""The numbers of folds that train the stacks of a learning curve."""


@dataclass(frozen=True, eq=False)
class Fits:
    """One member, trained on all the rows, and what it predicts when trained on fewer."""

    name: str
    prior_weight: float
    final: Trained
    held_out: dict[Subset, np.ndarray]


def needed(splits: int, *, assess: bool, curve: bool) -> list[Subset]:
    """The subsets for the final stack's shares, for its gain, and for its learning curve."""
    sizes = (STACK_FOLDS - 1, STACK_FOLDS - 2) if assess else (STACK_FOLDS - 1,)
    found = [s for size in sizes for repeat in range(splits) for s in subsets(repeat, size)]
    smaller = [s for size in (CURVE[0] - 1, *CURVE) for s in subsets(0, size) if curve]
    return list(dict.fromkeys([*found, *smaller]))


def fit_members(
    members: Sequence[Member], chosen: Sequence[Subset], workers: Workers, label: str
) -> list[Fits]:
    """Each member on all the rows, and on each subset."""
    finals, *rest = workers.map(partial(_fit, members), [EVERYTHING, *chosen], label=label)
    return [
        Fits(
            member.name,
            member.prior_weight,
            finals[k],
            {s: fits[k] for s, fits in zip(chosen, rest, strict=True)},
        )
        for k, member in enumerate(members)
    ]


def _fit(members: Sequence[Member], subset: Subset) -> list[Trained] | list[np.ndarray]:
    fits = [member.fit(subset) for member in members]
    return fits if subset == EVERYTHING else [fit.held_out for fit in fits]


@dataclass(frozen=True, eq=False)
class Contest:
    """Some members' fits, and the shares that are expected of them."""

    data: Dataset
    splits: RepeatedFolds
    """Of the labelled rows."""
    fits: Sequence[Fits]
    prior: np.ndarray
    weights: np.ndarray
    """How many rows each labelled row stands for."""

    def stack(self) -> Stack:
        """The stack of all the rows, whose shares come from every deal."""
        whole = [replace(EVERYTHING, repeat=repeat) for repeat in range(len(self.splits))]
        variants, blend = self._blend(whole)
        return self._shipped(variants, blend)

    def unchecked_stack(self) -> Stack:
        """The stack at its prior shares, for labelled rows that cannot judge it."""
        finals, noise = [fits.final for fits in self.fits], None
        if not self.data.classes:
            dispersion = float(self.prior @ [final.dispersion for final in finals])
            counted, columns = self.data.kind == "count", self.data.x.shape[1] + len(finals)
            noise = Noise.stated(dispersion if counted else None, columns)
        return self._shipped([0] * len(finals), Blend(self.prior, noise))

    def _shipped(self, variants: Sequence[int], blend: Blend) -> Stack:
        forms = (fits.final.form(k) for fits, k in zip(self.fits, variants, strict=True))
        return Stack([form.hiding_rows(self.data.x[: self.data.n]) for form in forms], blend)

    def scores(self, size: int = STACK_FOLDS - 1, splits: int | None = None) -> Scores:
        """Each row's mean log score and error, by the stacks of that many other folds."""
        x, y = self.data.x[: self.data.n], self.data.y
        total, count, parts_of_first = np.zeros((2, len(y))), np.zeros(len(y)), []
        for subset in (
            s for repeat in range(splits or len(self.splits)) for s in subsets(repeat, size)
        ):
            variants, blend = self._blend([subset])
            chosen = zip(self.fits, variants, strict=True)
            parts = np.array([fits.held_out[subset][variant] for fits, variant in chosen])
            held = ~self.splits.mask(subset)
            found = blend.score(parts, x[held], y[held])
            total[:, held] += np.array([found.values, found.errors])
            count += held
            parts_of_first += [(np.flatnonzero(held), found)] * (subset.repeat == 0)
        # One prediction of each row, since an average over the deals would be a better model.
        places, blocks = zip(*parts_of_first, strict=True)
        first = Scores.joined([*blocks]).taken(np.unique(np.concatenate(places), True)[1])
        return replace(first, values=total[0] / count, errors=total[1] / count, refitted=len(y))

    def _blend(self, trains: Sequence[Subset]) -> tuple[list[int], Blend]:
        places, inner = [], []
        for subset in trains:
            folds = self.splits.folds[subset.repeat]
            for fold in sorted(subset.folds):
                places.append(np.flatnonzero(folds == fold))
                rest = subset.without(fold)
                inner.append((rest, folds[~self.splits.mask(rest)] == fold))
        index, kind = np.concatenate(places), self.data.kind
        rows = Scored(self.data.x[index], self.data.y[index], self.weights[index] / len(trains))
        joined = [
            np.concatenate([fits.held_out[rest][:, own] for rest, own in inner], axis=1)
            for fits in self.fits
        ]
        variants = [best_variant(kind, each, rows) for each in joined]
        parts = np.array([each[v] for each, v in zip(joined, variants, strict=True)])
        return variants, Blend.fit(kind, parts, rows, self.prior)
