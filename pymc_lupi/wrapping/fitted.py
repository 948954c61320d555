"""A finished fit, as the layers below ``lupi.Fit`` see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pymc_lupi.results.evidence import FitRecord

if TYPE_CHECKING:
    from pymc_lupi.smc.job import Run
    from pymc_lupi.wrapping.model.compiled import CompiledModel


@dataclass(frozen=True)
class LiveFit:
    """What a fit knows until it is saved: its model and its weighted particles."""

    compiled: "CompiledModel"
    run: "Run"


class Fitted:
    """A fit's record, and its live part unless it was loaded."""

    def __init__(self, record: FitRecord, live: LiveFit | None = None) -> None:
        self.record, self.live = record, live
