"""Deployment by predictive projection, which needs no name that the two models share.

T reads the training rows' features and PI, so it is a learned map: it is learned again without each
fold, or a row's own PI would reach its score.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.assessment.left_out import CrossFitted
from pymc_lupi.comparison.deployment.by_map import MappedPredictor, Shipped
from pymc_lupi.comparison.deployment.contraction import ContractionEstimator, Ends
from pymc_lupi.comparison.deployment.map_contraction import black_box_contraction
from pymc_lupi.comparison.deployment.mapping import NoMapError
from pymc_lupi.comparison.deployment.projecting import Projector, Reference, RowBatch, is_simulated
from pymc_lupi.results.comparison import DeploymentRecord
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.smc.draws import FEWEST_DRAWS, affordable
from pymc_lupi.tables.dataset import Units
from pymc_lupi.tables.fingerprints import OTHER_ROW
from pymc_lupi.wrapping.internals import UNOBSERVED
from pymc_lupi.wrapping.predictive import TERM, Predictive
from pymc_lupi.wrapping.rows.groups import GroupIndex
from pymc_lupi.wrapping.rows.predictor import ModelPredictor
from pymc_lupi.wrapping.rows.terms import RowTerms

_MOST_COLUMNS, _MOST_CELLS = 2000, 5e7
_MOST_DRAWS = 1500
_MOST_FOR_CONTRACTION = 20
"""Estimating κ_T maps thousands of prior draws, which are slow to settle."""


@dataclass(frozen=True)
class ProjectionDeployment(Shipped):
    """A :class:`~pymc_lupi.assessment.scoring.Deployment` into the baseline."""

    never: RowTerms
    always: RowTerms
    """Both are of the models with their own densities, even if the posteriors are Gibbs ones."""
    privileged: tuple[str, ...]
    unseen: tuple[GroupIndex, ...] = ()
    """As in a deployment by a map."""
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)
    averages = fixed = False
    learned = True
    draw_map = None

    @classmethod
    def build(
        cls, model: ModelPredictor, never: RowTerms, always: RowTerms, privileged: tuple[str, ...]
    ) -> "ProjectionDeployment":
        """Raises ``NoMapError`` if the oracle cannot be projected on this baseline."""
        compiled, name = never.predictor.compiled, model.target.name
        discrete = [x.name for x in compiled.variables if x.discrete and UNOBSERVED not in x.name]
        laws = (side.predictor.target.separate for side in (never, always))
        reason = None
        if name not in compiled.observed or any(law is None for law in laws):
            reason = f"{name!r} is no observed variable whose rows can be simulated"
        elif never.tangled or name not in never.rows.keys() & always.rows.keys():
            reason = "a row cannot be left out of the likelihood"
        elif discrete or not (compiled.dim and compiled.target.differentiable):
            reason = f"the baseline has no gradient{f' in {discrete[0]!r}' if discrete else ''}"
        elif compiled.dim > min(_MOST_COLUMNS, _MOST_CELLS / model.size):
            reason = f"the baseline's {compiled.dim:,} parameters are too many"
        if reason:
            raise NoMapError(f"The oracle cannot be projected, since {reason}.")
        return cls(model, never, always, privileged)

    @property
    def draws(self) -> int:
        """How many to score with. Each takes a regression in each fold."""
        return affordable(1.5e7, round(self.model.compiled.target.cost), FEWEST_DRAWS, _MOST_DRAWS)

    def deploy(self, always: ModelPredictor, train: Mask) -> Predictive:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        return MappedPredictor(self.model, self._projector(always.changes, train), self.unseen)

    def out_of_sample(
        self, always: ModelPredictor, units: Units, rng: np.random.Generator
    ) -> Predictive:
        """The folds are always the same ones, so that the baseline is fitted once for each."""
        return CrossFitted.of(partial(self.deploy, always), units, np.random.default_rng(0))

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The draws that are shipped, which are of the baseline's variables."""
        return self._projector({}, np.ones(self.model.size, bool))(values)

    baseline_draws = deployed_draws

    def contraction(self, estimator: ContractionEstimator) -> tuple[DeploymentRecord, Ends | None]:
        """The κ_T of T as it stands after learning from every row, if that can be estimated."""
        ends, size = None, self.model.size
        cheap = estimator.always.dim <= _MOST_FOR_CONTRACTION and self.draws == _MOST_DRAWS
        reference = self._projector({}, np.ones(size, bool)).reference
        if cheap and not (reference.leans_on_prior or is_simulated(self.always.predictor)):
            ends = black_box_contraction(self.deployed_draws, self.model.compiled, size, estimator)
        reveals = reference.holds or reference.singles_out
        return DeploymentRecord("predictive_projection", (), (), True, reveals), ends

    def _projector(self, changes: Arrays, train: Mask) -> Projector:
        """``changes`` has the placebo's PI, if any."""
        always = self.always.predictor.with_data(changes)
        others = [*self._other_rows(always)]
        if train.tobytes() not in self.memo:
            reference = Reference.of(self.never, train, [batch.never for batch in others])
            self.memo[train.tobytes()] = reference
        batches = [RowBatch({}, {}, train), *others]
        return Projector(self.never.predictor, always, self.memo[train.tobytes()], batches)

    def _other_rows(self, always: ModelPredictor) -> Iterator[RowBatch]:
        """The rows that have PI and no target, if both models can be made to read them."""
        never, size = self.never.predictor, always.size
        for term in self.always.with_other_rows:
            theirs = self._counterparts(always, term)
            needed = [
                name for name in never.row_inputs([TERM]) or [""] if name != never.target.name
            ]
            ours = {
                name: theirs[other]
                for name in needed
                for other in theirs
                if name and np.array_equal(never.data[name], always.data[other])
            }
            if not theirs or len(ours) < len(needed):
                continue
            count = len(next(iter(theirs.values())))
            order = np.random.default_rng(0).permutation(count)
            for start in range(0, count, size)[: affordable(2000, size, 2, 20)]:
                slots = np.resize(order[start : start + size], size)
                each = ({name: a[slots] for name, a in side.items()} for side in (ours, theirs))
                yield RowBatch(next(each), next(each), np.arange(size) < count - start)

    def _counterparts(self, always: ModelPredictor, term: str) -> Arrays:
        """What each of the target's containers would hold for the other rows; empty if unclear."""
        entries = self.always.rows[term]
        other = entries == OTHER_ROW
        read = {name: always.data[name] for name in always.term_data(term)}
        arrays = {name: a for name, a in read.items() if a.shape[:1] == entries.shape}
        found = {}
        for name in always.row_inputs([TERM]) or ():
            own = always.data[name]
            if name == always.target.name:
                continue
            if other.all():  # With no row in common, only their shapes and roles can pair them.
                hidden = name in self.privileged
                alike = [
                    a
                    for n, a in arrays.items()
                    if a.shape[1:] == own.shape[1:] and hidden == (n == term)
                ]
            else:
                offered = [*arrays.values(), np.arange(len(entries))]
                alike = [a for a in offered if np.array_equal(a[~other], own[entries[~other]])][:1]
            if len(alike) != 1:
                return {}
            found[name] = alike[0][other]
        return found
