"""A finished fit, as the layers below ``lupi.Fit`` see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pymc_lupi.records.fit import FitRecord

if TYPE_CHECKING:
    from pymc_lupi.adapter.model.compiled import CompiledModel
    from pymc_lupi.sampler.run import Run


@dataclass(frozen=True)
class LiveFit:
    """What a fit knows until it is saved: its model and its weighted particles."""

    compiled: "CompiledModel"
    run: "Run"


class Fitted:
    """A fit's record, and its live part unless it was loaded."""

    def __init__(self, record: FitRecord, live: LiveFit | None = None) -> None:
        self.record, self.live = record, live
