"""One model of a comparison or a training, with what it needs to predict."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import xarray as xr

from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.estimate import SCHEMA
from pymc_lupi.records.gain import Verdict
from pymc_lupi.records.provenance import Provenance
from pymc_lupi.records.rows import Arrays
from pymc_lupi.records.table import TableRecord
from pymc_lupi.records.training import TrainingRecord

Use = Literal["baseline", "deployed", "recommended"]


@dataclass(frozen=True)
class PredictorRecord:
    """Posterior draws or a stack, and what is known of the run that they came from."""

    model: Use
    target: str
    privileged: tuple[str, ...]
    classes: tuple[str | int | float | bool, ...] | None
    n: int | None
    posterior: Literal["bayes", "gibbs"]
    marginalized: bool
    """Whether it is the always-PI model averaged over a kernel, and not the never-PI model."""
    parameters: int
    """The never-PI model's number of free parameters."""
    verdict: Verdict
    provenance: Provenance
    table: TableRecord | None
    trace: xr.DataTree = field(compare=False, repr=False)
    """A ``posterior`` group. The attribute ``withheld`` names what ``share=True`` took from it."""
    stacked: bool = False
    """Whether it came from a training, and ``trace`` holds a stack's arrays and no draws."""

    @classmethod
    def of(cls, record: ComparisonRecord, model: Use) -> "PredictorRecord":
        """That model of a comparison, without any variable that was computed from its rows."""
        averaged = record.deployment is not None and record.deployment.kind == "marginalization"
        marginalized = averaged and model == "deployed"
        source = _posterior((record.always if marginalized else record.never).trace)
        draws = source if model == "baseline" else _posterior(record.lupi)
        marks = {name: source[name].attrs if name in source else {} for name in draws}
        kept = {n: draws[n].assign_attrs(marks[n]) for n in draws if not marks[n].get("private")}
        trace = xr.DataTree.from_dict({"posterior": xr.Dataset(kept, attrs=draws.attrs)})
        if record.lupi is not None and (record.table or marginalized == averaged):
            trace.attrs = dict(record.lupi.attrs)
        return cls(
            model=model,
            marginalized=marginalized,
            parameters=record.never.parameters,
            trace=trace,
            **{name: getattr(record, name) for name in _INHERITED},
        )

    @classmethod
    def of_training(cls, record: TrainingRecord, model: Use) -> "PredictorRecord":
        """That stack of a training, without the sentences that quote its table's cells."""
        return cls(
            model=model,
            target="y",
            privileged=("x_star",),
            classes=record.classes,
            n=record.n,
            posterior="bayes",
            marginalized=False,
            parameters=0,
            verdict=record.verdict,
            provenance=record.provenance,
            table=replace(record.table, left_out_rows=(), notes=(), warnings=()),
            trace=getattr(record, model),
            stacked=True,
        )

    @property
    def reliable(self) -> bool:
        """Whether the run's fits can be trusted."""
        return self.verdict != "unreliable"

    @property
    def caution(self) -> str | None:
        """What its run found against it."""
        if not self.reliable:
            return "The saved run is unreliable, so these predictions are too."
        if self.stacked and self.model == "deployed":
            return "This is one method alone, which can do far worse than the recommended stack."
        if self.model == "baseline" and self.verdict == "deploy_lupi":
            other = "recommended" if self.stacked else "deployed"
            return f"The saved run found this model worse than the {other} one."
        if self.model != "baseline" and self.verdict == "deploy_never":
            return "The saved run found this model worse than the baseline."
        return None

    @property
    def draws(self) -> Arrays:
        """Each variable, with its chains joined."""
        variables = _posterior(self.trace).data_vars
        return {str(n): a.to_numpy().reshape(-1, *a.shape[2:]) for n, a in variables.items()}

    def to_dict(self) -> dict[str, Any]:
        """The predictor as JSON, without its draws."""
        return {
            "kind": "predictor",
            "schema": SCHEMA,
            "model": self.model,
            "target": self.table.target.name if self.table else self.target,
            "n": self.n,
            "verdict": self.verdict,
            "table": self.table and self.table.to_dict(),
            "provenance": self.provenance.to_dict(),
        }


_INHERITED = ("target", "privileged", "classes", "n", "posterior", "verdict", "provenance", "table")


def _posterior(trace: xr.DataTree | None) -> xr.Dataset:
    if trace is None or "posterior" not in trace.children:
        return xr.Dataset()
    return trace["posterior"].to_dataset()
