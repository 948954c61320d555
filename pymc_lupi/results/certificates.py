"""Bounds on the true risks: PAC-Bayes bounds, or progressive ones."""

from dataclasses import dataclass, field
from typing import Literal

import xarray as xr
from pydantic import ConfigDict, with_config

from pymc_lupi.results.record import JsonRecord
from pymc_lupi.results.table import TableRecord


@dataclass(frozen=True)
class BoundCurves:
    """Each bound against λ. Only the values at ``Certificates.lambdas`` are paid for."""

    lambdas: tuple[float, ...]
    never_upper: tuple[float, ...]
    never_lower: tuple[float, ...]
    always_upper: tuple[float, ...]
    lupi_upper: tuple[float, ...] | None


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Snapshot:
    """One of the models whose average is the certified predictor."""

    weight: float
    table: TableRecord | None
    """The encoding that it learned. Without one, its draws are of the user's own model."""
    stacked: bool
    trace: xr.DataTree = field(compare=False, repr=False)
    """A stack's arrays, or else a ``posterior`` group."""
    deployed: bool = True
    """False for a baseline's, which is scored and not kept."""
    groups: int | None = None
    """How many groups its block has, if the rows are grouped."""


@dataclass(frozen=True)
class Certificates(JsonRecord):
    """Bounds on the true risk under a loss in [0, 1]; each fails with chance ``epsilon``.

    The keys of ``best_lambdas`` are the bounds' names. Those of ``risks`` and ``kls`` are
    ``never``, ``always`` and ``lupi``. What concerns the deployed model is absent without a map,
    and what needs a KL divergence is None under the progressive method.
    """

    loss: str
    lambdas: tuple[float, ...] | None
    """The values of λ that were tried and paid for."""
    epsilon: float
    never_upper: float
    never_lower: float | None
    always_upper: float | None
    lupi_upper: float | None
    separated: bool | None
    """Theorem 3: the oracle's risk is below the baseline's risk, and both fits are reliable."""
    assumptions: tuple[str, ...]
    """Sentences: what must be true for the bounds to hold."""
    approximate: bool
    """Whether a bound rests on a biased or unreliable evidence, or on an estimate of κ_T."""
    best_lambdas: dict[str, float] | None
    risks: dict[str, float]
    """The mean losses on the scored rows."""
    kls: dict[str, float] | None
    theorem_2: bool | None
    """The oracle's upper bound is below the baseline's."""
    theorem_3_sufficient: bool | None
    corollary_1: bool | None
    """The deployed upper bound is below the baseline's."""
    corollary_2: bool | None
    """The deployed upper bound is below the baseline's lower bound."""
    curves: BoundCurves | None
    method: Literal["pac_bayes", "progressive"] = "pac_bayes"
    scale: float = 1.0
    """What turns a bound, a risk or a gain into the loss's own units."""
    trivial: float | None = None
    """The rows' mean loss under the best prediction that ignores the features."""
    gain_lower: float | None = None
    """The baseline's risk less the deployed model's is at least this."""
    oracle_gain_lower: float | None = None
    window: tuple[float, float] | None = None
    """That of the CRPS, in the target's units."""
    unit: Literal["row", "group"] = "row"
    """Whether the risk is that of a new row, or a new group's mean loss."""
    scored: int | None = None
    """How many of those units the bounds rest on."""
    convex: bool = False
    """Whether the loss is convex, so that an upper bound covers the averaged prediction too."""
    subject: str = ""
    """A sentence on what ``lupi_upper`` is about, where that is not the deployed model."""
    snapshots: tuple[Snapshot, ...] = field(default=(), repr=False)
    """That predictor, if a file can hold it."""

    _omitted = ("curves", "snapshots")
    _derived = ("confidence", "envelope", "vacuous")

    @property
    def confidence(self) -> float:
        """The probability with which one bound holds."""
        return 1 - self.epsilon

    @property
    def envelope(self) -> float | None:
        """The least Gibbs envelope, with probability 1 − 2ε, when the risks are separated."""
        if not self.separated or self.never_lower is None or self.always_upper is None:
            return None
        return self.never_lower - self.always_upper

    @property
    def uppers(self) -> dict[str, tuple[str, float]]:
        """Each model that has an upper bound, by the name that users see: its key and the bound."""
        shipped = "Certified" if self.subject else "Deployed"
        models = {
            "Baseline": ("never", self.never_upper),
            shipped: ("lupi", self.lupi_upper),
            "Oracle": ("always", self.always_upper),
        }
        return {name: (key, upper) for name, (key, upper) in models.items() if upper is not None}

    @property
    def vacuous(self) -> tuple[str, ...]:
        """The names of the bounds that say nothing: an upper bound of 1, or a lower one of 0."""
        empty = {"never_upper": 1, "never_lower": 0, "always_upper": 1, "lupi_upper": 1}
        return tuple(name for name, value in empty.items() if getattr(self, name) == value)
