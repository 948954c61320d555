"""Find per-row variables that would carry a row's own PI into the deployed model."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_lupi.adapter.rows.outcome import data_names
from pymc_lupi.adapter.rows.predictor import ModelPredictor
from pymc_lupi.adapter.rows.schema import baked_rows
from pymc_lupi.deployment.mapping import NoMapError


def refuse_leaks(
    names: Sequence[str], never: ModelPredictor, always: ModelPredictor, privileged: Collection[str]
) -> None:
    """Raise if the prior, or the formula, of one of those always-PI variables reads rows of PI.

    Weights can take a row out of a likelihood, but not out of these. An array that is baked into
    the always-PI model alone counts as PI.
    """
    if not names:
        return
    baseline, model, rows = never.compiled.model, always.compiled.model, always.size
    everything = ancestors([*baseline.basic_RVs, *baseline.potentials])
    ordinary = [*baked_rows(everything, rows), *never.row_data.values()]

    def is_pi(array: np.ndarray) -> bool:
        varies = not np.all(array == array[:1])
        return varies and not any(np.array_equal(array.squeeze(), a.squeeze()) for a in ordinary)

    def reads_pi(name: str) -> bool:
        inputs = list(ancestors([model[name]], blockers=model.observed_RVs))
        containers = set(data_names(model, inputs)) & set(privileged) & set(always.row_data)
        return bool(containers) or any(map(is_pi, baked_rows(inputs, rows)))

    if leaking := next(filter(reads_pi, names), None):
        raise NoMapError(
            f"Nothing can be deployed: {leaking!r} has an entry for each row that is built from "
            "that row's PI, so the deployed model would still read it. Put the PI in the "
            "likelihood, for example as an observed variable that depends on it."
        )
