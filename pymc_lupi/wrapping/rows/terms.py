"""Which entries of a model's likelihood belong to which row, so that rows can be left out.

Leaving out a row must leave out all that the likelihood says about it, such as a second observed
variable for its privileged information. A term as long as the rows is taken to be in their order,
unless its features show another. A term of another length is matched through the index that picks
its rows, through PyMC's mask of missing values, or failing those by the values of its features.
"""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_lupi.results.record import Arrays
from pymc_lupi.tables.dataset import sum_by
from pymc_lupi.tables.fingerprints import (
    OTHER_ROW,
    are_correlated,
    match_rows,
    may_share_rows,
    share_values,
)
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.rows.outcome import baked_rows, term_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, row_sums

type Tables = tuple[np.ndarray, np.ndarray]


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
    matches, tangled = {}, []
    for name in compiled.terms:
        if name in predictor.schema.terms:
            matches[name] = reordered_entries(predictor, name)
        elif (observed := _observed_rows(predictor, name)) is not None:
            matches[name] = observed, True
        elif name == predictor.target.name or name in privileged or _reads_rows(predictor, name):
            match = match_entries(predictor, name) if name in compiled.observed else None
            if match:
                matches[name] = match
            else:
                tangled.append(name)
    rows = {name: entries for name, (entries, _) in matches.items()}
    guessed = tuple(name for name, (_, sure) in matches.items() if not sure)
    return RowTerms(predictor, rows, tuple(tangled), guessed)


def _reads_rows(predictor: ModelPredictor, name: str) -> bool:
    baked = baked_rows(term_inputs(predictor.compiled.model, name), predictor.size)
    return bool(baked or set(predictor.term_data(name)) & set(predictor.schema.touching))


def _observed_rows(predictor: ModelPredictor, name: str) -> np.ndarray | None:
    """The rows of the entries that PyMC's imputation keeps in ``<variable>_observed``."""
    compiled = predictor.compiled
    values = predictor.probe(1)
    whole = name.removesuffix(internals.OBSERVED)
    gaps = whole + internals.UNOBSERVED
    if gaps not in values or whole not in compiled.model.named_vars:
        return None
    join = compiled.function([compiled.model[whole]])
    zeros, ones = (join(values | {gaps: np.full_like(values[gaps], x)})[0][0] for x in (0, 1))
    observed = zeros == ones
    if observed.shape[:1] == (predictor.size,) and compiled.terms[name] == (observed.sum(),):
        return np.nonzero(observed)[0]
    return None


def match_entries(predictor: ModelPredictor, name: str) -> tuple[np.ndarray, bool] | None:
    """Each entry's row, and whether that is sure. None if the term has no features to go by."""
    target, count = predictor.target.name, predictor.size
    shape = predictor.compiled.terms[name]
    if not shape or target not in predictor.schema.terms:
        return None
    length = shape[0]
    entries = _selection(predictor, target, length, count)
    if entries is not None:
        rows = np.full(length, OTHER_ROW)
        rows[entries] = np.arange(count)
        return rows, True
    chosen = _selection(predictor, name, count, length)
    if chosen is not None:
        return chosen, True
    theirs = _features(predictor, name, length)
    if not theirs or _features(predictor, name, count):
        return None
    return _by_features(predictor, _pairs(_features(predictor, target, count), theirs), length)


def reordered_entries(predictor: ModelPredictor, name: str) -> tuple[np.ndarray, bool]:
    """The same for a term as long as the rows, which is in order unless the features disagree."""
    in_order = np.arange(predictor.size)
    ours, theirs = (_features(predictor, x, predictor.size) for x in (predictor.target.name, name))
    if not (ours and theirs) or any(np.array_equal(a, b) for a in ours for b in theirs):
        return in_order, True
    # The other pairs are different features of the same rows, whose values agree only by chance.
    pairs = [pair for pair in _pairs(ours, theirs) if may_share_rows(*pair)]
    rows, sure = _by_features(predictor, pairs, predictor.size)
    unmatched = (rows == OTHER_ROW) & ~np.isin(in_order, rows)
    rows = np.where(unmatched, in_order, rows)
    if sure and not np.array_equal(rows, in_order):
        return rows, True
    tables = np.hstack(ours), np.hstack(theirs)
    doubtful = share_values(*tables) or (pairs and not sure)
    return in_order, not doubtful or are_correlated(*tables)


def _pairs(ours: list[np.ndarray], theirs: list[np.ndarray]) -> list[Tables]:
    """The tables that may hold the same features."""
    pairs = [(a, b) for a in ours for b in theirs if a.shape[1] == b.shape[1]]
    # Columns of separate containers tell rows apart only together.
    if ours and sum(a.shape[1] for a in ours) == sum(b.shape[1] for b in theirs):
        pairs.append((np.hstack(ours), np.hstack(theirs)))
    return pairs


def _by_features(
    predictor: ModelPredictor, pairs: list[Tables], length: int
) -> tuple[np.ndarray, bool]:
    # If the rows' own PI has a variable, another one is most likely of other rows.
    beside = set(predictor.schema.terms) & set(predictor.compiled.observed)
    others = bool(beside - {predictor.target.name})
    matches = [match_rows(*pair, others=others) for pair in pairs]
    return max(
        matches,
        # Failing a sure match, one pair that is in doubt leaves the term in doubt.
        key=lambda match: (match[1] * (match[0] >= 0).sum(), not match[1]),
        default=(np.full(length, OTHER_ROW), False),
    )


def _selection(predictor: ModelPredictor, term: str, source: int, size: int) -> np.ndarray | None:
    """The distinct entries that the term picks, as in ``x[labelled]``, out of ``source``."""
    compiled = predictor.compiled
    values = predictor.probe(1)
    for each in term_inputs(compiled.model, term):
        if isinstance(each.owner_op, Subtensor | AdvancedSubtensor) and each.ndim:
            op, whole, *indices = each.owner_op_and_inputs
            places = pt.shape_padright(pt.arange(whole.shape[0]), whole.ndim - 1)
            picked = op(pt.broadcast_to(places, whole.shape), *indices)
            length, found = compiled.function([whole.shape[0], picked])(values)
            if length[0] == source and found.shape[1] == size:
                found = found[0].reshape(size, -1)
                if (found == found[:, :1]).all() and len(np.unique(found)) == size:
                    return found[:, 0].astype(int)
    return None


def _features(predictor: ModelPredictor, term: str, length: int) -> list[np.ndarray]:
    """The containers and baked arrays of that length that the term reads, as tables."""
    compiled, tables = predictor.compiled, []
    for array in map(compiled.array, term_inputs(compiled.model, term)):
        if array is not None and array.shape[:1] == (length,) and (array != array[0]).any():
            # Single precision, so that values that were computed in two ways are equal.
            table = array.reshape(length, -1).astype(np.float32)
            tables.append(np.where(np.isfinite(table), table, 0).astype(float))
    return tables
