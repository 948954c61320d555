"""What a training reports of a surrogate: its evidences, and any gap between the two cohorts."""

import numpy as np

from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    SurrogateModel,
    SurrogateStage,
)
from pymc_lupi.methods.trainable import DRIFT
from pymc_lupi.reporting.formats import count
from pymc_lupi.results.names import quoted
from pymc_lupi.results.table import TableRecord
from pymc_lupi.solvers.regression import (
    SWITCHABLE,
    ColumnBlock,
    fit_ridge,
)
from pymc_lupi.stacking.fitting import Findings
from pymc_lupi.tables.dataset import EVERYTHING, Dataset

_UNCHECKED = "No labelled row has the surrogate, so a gap between the two sets of rows cannot show."
_TRUSTED = (
    "The labelled rows were taken to be chosen by the privileged values and the features "
    "alone. They cannot judge the members, so only those that correct for this are stacked."
)


def findings(data: Dataset, stage: SurrogateStage, table: TableRecord) -> Findings:
    """The evidences are the pair's, whose ẑ has seen no labelled row."""
    names, others = quoted(each.name for each in table.privileged), data.n_unlabelled
    containers = SurrogateModel.of(stage)[1]
    own = [(containers["x_star"], OWN_SCALES)]
    hat = [(containers["x_star_hat"], EXPECTED_SCALES)] if others else []

    def log_z(blocks: list[ColumnBlock]) -> float:
        return fit_ridge(data.family, [(stage.x, SWITCHABLE), *blocks], data.outcomes[0]).log_z

    delta_z = transfer = None
    if data.classes <= 2:  # Classes are fitted against the rest, which is no one likelihood.
        never = log_z([])
        delta_z = log_z(own + hat) - never
        if others and not stage.one_cohort:
            transfer = log_z(hat) - never
    if not others:
        note = (
            f"Every row with {names} has a target too. A surrogate gains little until it is known "
            "on rows that have none, so add any such rows, with the target left empty."
        )
        return Findings(delta_z, transfer, (note,))
    note = (
        f"The surrogate method learned to predict {names} from the features, with "
        f"{count(others, 'row')} that have no target."
    )
    # In time, the cohorts' gap cannot be told from the wandering of ẑ.
    if stage.one_cohort or data.time is not None:
        return Findings(delta_z, transfer, (note, _TRUSTED) if data.unrepresented else (note,))
    if np.isnan(stage.z).all():
        return Findings(delta_z, transfer, (note, _UNCHECKED))
    gap, clear = _gap(data, stage, containers["x_star_hat"], table)
    if clear:
        return Findings(delta_z, transfer, (note,), (gap,))
    return Findings(delta_z, transfer, (note, gap))


def _gap(
    data: Dataset, stage: SurrogateStage, expected: np.ndarray, table: TableRecord
) -> tuple[str, bool]:
    """A sentence on the column in which the two cohorts differ most, and whether that is clear."""
    miss = np.ma.masked_invalid(stage.z - expected)
    others = stage.unlabelled(EVERYTHING)[:, 0, 0]
    gap, spread = miss.mean(axis=0).filled(0), miss.std(axis=0).filled(1).clip(1e-9)
    totals = data.units.total((miss - gap).filled(0).T)
    rows = miss.count(axis=0).clip(1)
    own = (totals**2).sum(axis=1) / rows
    theirs = np.maximum(own, stage.residual_variance(EVERYTHING, labelled=False))
    error = np.sqrt(own / rows + theirs / others.clip(1e-9) + 1e-12)
    worst = int(np.argmax(np.abs(gap) / error))
    labels = [*(label for column in table.privileged for label in column.labels), "the event"]
    name = labels[worst] if len(stage.components) == len(gap) else "the privileged information"
    size = gap[worst] / spread[worst]
    sentence = (
        f"Given the features, {name!r} is {abs(size):.2f} ± {error[worst] / spread[worst]:.2f} "
        f"standard deviations {'higher' if size > 0 else 'lower'} in the labelled rows than in the "
        "unlabelled"
    )
    if abs(gap[worst]) < 3.5 * error[worst] or abs(size) < 0.1:
        return f"{sentence}, which is no clear gap.", False
    return f"{sentence}. {DRIFT}", True
