"""Match a term of another length with the target's rows. Entries that match none are other rows."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pymc_lupi.adapter.rows.outcome import term_inputs
from pymc_lupi.adapter.rows.predictor import ModelPredictor

OTHER_ROW = -1
_DISTINCT = 0.9


def match_entries(predictor: ModelPredictor, name: str) -> tuple[np.ndarray, bool] | None:
    """Each entry's row, and whether that is sure. None if the term has no features to go by."""
    target, count = predictor.target.name, predictor.size
    shape = predictor.compiled.terms[name]
    if not shape or target not in predictor.schema.terms:
        return None
    length = shape[0]
    if (chosen := _selection(predictor, target, length, count)) is not None:
        rows = np.full(length, OTHER_ROW)
        rows[chosen] = np.arange(count)
        return rows, True
    if (chosen := _selection(predictor, name, count, length)) is not None:
        return chosen, True
    ours, theirs = _features(predictor, target, count), _features(predictor, name, length)
    if not theirs or _features(predictor, name, count):
        return None
    pairs = [(a, b) for a in ours for b in theirs if a.shape[1] == b.shape[1]]
    # Columns of separate containers tell rows apart only together.
    if sum(a.shape[1] for a in ours) == sum(b.shape[1] for b in theirs):
        pairs.append((np.hstack(ours), np.hstack(theirs)))
    matches = [_by_value(*pair) for pair in pairs]
    return max(
        matches,
        key=lambda match: (match[1] and (match[0] >= 0).any(), (match[0] >= 0).sum(), match[1]),
        default=(np.full(length, OTHER_ROW), False),
    )


def _selection(predictor: ModelPredictor, term: str, source: int, size: int) -> np.ndarray | None:
    """The distinct entries that the term picks, as in ``x[labelled]``, out of ``source``."""
    compiled, values = predictor.compiled, predictor.probe(1)
    for node in (each.owner for each in term_inputs(compiled.model, term) if each.owner):
        if isinstance(node.op, Subtensor | AdvancedSubtensor) and node.outputs[0].ndim:
            whole = node.inputs[0]
            places = pt.shape_padright(pt.arange(whole.shape[0]), whole.ndim - 1)
            picked = node.op(pt.broadcast_to(places, whole.shape), *node.inputs[1:])
            length, found = compiled.function([whole.shape[0], picked])(values)
            if length[0] == source and found.shape[1] == size:
                found = found[0].reshape(size, -1)
                if (found == found[:, :1]).all() and len(np.unique(found)) == size:
                    return found[:, 0].astype(int)
    return None


def _features(predictor: ModelPredictor, term: str, length: int) -> list[np.ndarray]:
    model, data = predictor.compiled.model, predictor.compiled.data
    arrays: list[Any] = [
        each.data if isinstance(each, Constant) else data.get(each.name)
        for each in term_inputs(model, term)
        if isinstance(each, Constant) or each in model.data_vars
    ]
    arrays = [a for a in arrays if isinstance(a, np.ndarray) and a.shape[:1] == (length,)]
    return [a.reshape(length, -1).astype(np.float32) for a in arrays if (a != a[0]).any()]


def _by_value(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, bool]:
    """The k-th entry with some features goes to the k-th row with them."""
    count, rows = len(ours), np.full(len(theirs), OTHER_ROW)
    for block in (slice(count), slice(-count, None)):
        if np.array_equal(theirs[block], ours):
            rows[block] = np.arange(count)
            return rows, True
    keys = np.unique(np.vstack([ours, theirs]), axis=0, return_inverse=True)[1]
    row_keys, entry_keys = (
        pd.MultiIndex.from_arrays([part, pd.Series(part).groupby(part).cumcount()])
        for part in (keys[:count], keys[count:])
    )
    return row_keys.get_indexer(entry_keys), len(np.unique(keys[:count])) >= _DISTINCT * count
