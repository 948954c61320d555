"""The surrogate's members that can bend, as the baseline's can, so that its gain survives theirs.

One kind is a regressor of the target on x and ẑ. The other *imputes*: a teacher learns the target
from x, ẑ and z, and labels some rows that have no target. A student then learns those labels from x
and ẑ. That averages the teacher over the z that really go with each x, whatever their law.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    SAMPLE_ROWS,
    SurrogateStage,
)
from pymc_lupi.solvers.regression import SWITCHABLE, fit_ridge
from pymc_lupi.stacking.forms import Form, Known
from pymc_lupi.stacking.members import (
    Adapter,
    Examples,
    Member,
    Regressor,
    Smoothing,
    Trained,
    flexible,
)
from pymc_lupi.tables.dataset import Dataset, Subset

_TUNING = 200
"""A teacher reads z and a student its labels. Neither meets much noise, so few rows tune them."""


def flexible_members(
    data: Dataset, stage: SurrogateStage, users: Sequence[Regressor], seed: int
) -> list[Member]:
    """ẑ comes from trees, so more trees on it would add time and little else."""
    rows, smooth = Examples.of(data), [r for r in flexible(data, seed) if isinstance(r, Smoothing)]
    members: list[Member] = [_OnExpected(each, rows, stage) for each in (*smooth, *users)]
    # Imputing takes more rows than are labelled, and a fair sample of them.
    if data.n <= SAMPLE_ROWS / 2 <= data.n_unlabelled and not stage.one_cohort:
        members += [_Imputed(replace(each, tuning=_TUNING), rows, stage) for each in smooth]
    return members


@dataclass(frozen=True, eq=False)
class _OnExpected(Adapter):
    """The regression of the target on the features and ẑ."""

    rows: Examples
    stage: SurrogateStage
    title = "{} with the surrogate"

    def fit(self, subset: Subset) -> Trained:
        stage, train = self.stage, self.stage.splits.mask(subset)
        inputs, first = stage.inputs(subset), stage.estimate(subset)
        given = Form("identity", first.shifted(inputs.offset), None, first.trees)
        rows = replace(self.rows, x=np.c_[stage.x, inputs.expected, inputs.z]).take(train)
        rows = _without_z(self._examples(rows, subset, given), len(given.weights))
        new = np.c_[stage.x, first.columns @ given.weights.T][~train]
        trained = self.regressor.fit(rows, new)
        return replace(trained, form=lambda k: replace(trained.form(k), given=given))

    def _examples(self, labelled: Examples, subset: Subset, given: Form) -> Examples:
        """The rows to learn from, with x, ẑ and z. ``given`` makes ẑ."""
        return labelled


@dataclass(frozen=True, eq=False)
class _Imputed(_OnExpected):
    """The same regression, of the labels that the regressor, as a teacher, gives to other rows."""

    known: Known = field(default_factory=dict)
    title = "imputation"

    def _examples(self, labelled: Examples, subset: Subset, given: Form) -> Examples:
        x, z, splits = self.stage.sample
        expected = given.columns(x, self.known) @ given.weights.T
        # The labelled rows' z may have drifted from the others'.
        surprise = np.ma.masked_invalid(z - expected)[splits.mask(subset)].anom(axis=0).filled(0)
        x = np.c_[x, expected, expected][splits.mask(subset)]
        x[:, -z.shape[1] :] += surprise
        said = self.regressor.fit(labelled, x).held_out[0].T
        labels = said[-len(labelled.outcomes) :] if labelled.family == "binary" else said[:1]
        return Examples(labelled.family, x, labels, np.ones(len(x)))


def _without_z(rows: Examples, width: int) -> Examples:
    """What z − ẑ explains of a number is noise to a function of x, so that goes too."""
    x, z = np.hsplit(rows.x, [-width])
    if rows.family != "number":
        return replace(rows, x=x)
    features, expected = np.hsplit(x, [-width])
    blocks = [(features, SWITCHABLE), (expected, EXPECTED_SCALES), (z, OWN_SCALES)]
    slopes = fit_ridge("number", blocks, rows.outcomes[0], rows.row_weights).mean[-width:]
    return replace(rows, x=x, outcomes=rows.outcomes - (z - expected) @ slopes)
