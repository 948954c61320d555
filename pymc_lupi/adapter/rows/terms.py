"""Which entries of a model's likelihood belong to which row, so that rows can be left out."""

from dataclasses import dataclass

import numpy as np

from pymc_lupi.adapter import internals
from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.adapter.rows.other_rows import match_entries, reordered_entries
from pymc_lupi.adapter.rows.outcome import term_inputs
from pymc_lupi.adapter.rows.predictor import ModelPredictor, row_sums
from pymc_lupi.adapter.rows.schema import baked_rows
from pymc_lupi.inference.row_matching import OTHER_ROW
from pymc_lupi.inference.units import sum_by
from pymc_lupi.records.rows import Arrays


@dataclass(frozen=True)
class RowTerms:
    """For each term, the row that each entry of its first axis is about."""

    predictor: ModelPredictor
    rows: dict[str, np.ndarray]
    tangled: tuple[str, ...]
    """The terms that hold rows' data but cannot be split by row."""
    guessed: tuple[str, ...] = ()
    """The terms whose features do not say for sure which entries are of other rows."""

    @property
    def with_other_rows(self) -> list[str]:
        """The terms that have entries of rows with no target, which are never left out."""
        return [name for name, rows in self.rows.items() if OTHER_ROW in rows]

    def log_likelihood(self, values: Arrays, changes: Arrays) -> np.ndarray:
        """All of each row's terms, as (draws, rows)."""
        predictor = self.predictor
        parts = []
        for chunk in predictor.chunks(values):
            terms = predictor.compiled.pointwise(chunk, changes)
            by_row = []
            for name, rows in self.rows.items():
                ours = rows != OTHER_ROW if OTHER_ROW in rows else slice(None)
                by_row.append(sum_by(rows[ours], row_sums(terms[name])[:, ours], predictor.size))
            parts.append(np.sum(by_row, axis=0))
        return np.concatenate(parts)

    def fitted_on(self, train: np.ndarray, changes: Arrays) -> CompiledModel:
        """The model with the other rows' weights at zero, so that λ/N stays as it is."""
        compiled = self.predictor.compiled
        if changes:
            compiled = compiled.with_data(changes)
        if train.all():
            return compiled
        return compiled.with_weights(
            {name: np.where(r == OTHER_ROW, 1.0, train[r]) for name, r in self.rows.items()}
        )


def split_by_row(predictor: ModelPredictor, privileged: tuple[str, ...]) -> RowTerms:
    """Match every term with the rows. A term that reads no row is left in, like a prior."""
    compiled = predictor.compiled
    rows, tangled, guessed = {}, [], []
    for name in compiled.terms:
        if name in predictor.schema.terms:
            rows[name], sure = reordered_entries(predictor, name)
            guessed += [] if sure else [name]
        elif (observed := _observed_rows(predictor, name)) is not None:
            rows[name] = observed
        elif name == predictor.target.name or name in privileged or _reads_rows(predictor, name):
            if name in compiled.observed and (match := match_entries(predictor, name)):
                rows[name] = match[0]
                guessed += [] if match[1] else [name]
            else:
                tangled.append(name)
    return RowTerms(predictor, rows, tuple(tangled), tuple(guessed))


def _reads_rows(predictor: ModelPredictor, name: str) -> bool:
    baked = baked_rows(term_inputs(predictor.compiled.model, name), predictor.size)
    return bool(baked or set(predictor.term_data(name)) & set(predictor.schema.touching))


def _observed_rows(predictor: ModelPredictor, name: str) -> np.ndarray | None:
    """The rows of the entries that PyMC's imputation keeps in ``<variable>_observed``."""
    model, whole = predictor.compiled.model, name.removesuffix(internals.OBSERVED)
    values, gaps = predictor.probe(1), whole + internals.UNOBSERVED
    if gaps not in values or whole not in model.named_vars:
        return None
    marked = [values | {gaps: np.full_like(values[gaps], mark)} for mark in (0, 1)]
    join = predictor.compiled.function([model[whole]])
    observed = join(marked[0])[0][0] == join(marked[1])[0][0]
    if observed.shape[:1] != (predictor.size,) or predictor.compiled.terms[name] != (
        observed.sum(),
    ):
        return None
    return np.nonzero(observed)[0]
