"""One model of a comparison or a training, with what it needs to predict."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_lupi.errors import LupiError
from pymc_lupi.results.assessment import NOT_SAVED, AssessedRecord, ClassLabels, Effects, Verdict
from pymc_lupi.results.certificates import Snapshot
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.evidence import RankedModel, RankingRecord, trace_group
from pymc_lupi.results.record import Arrays, Provenance, ResultRecord
from pymc_lupi.results.table import TableRecord
from pymc_lupi.results.training import TrainingRecord

Use = Literal["baseline", "deployed", "recommended", "certified", "averaged"]

_NOT_SHARED = "Its snapshots were not saved, as they could reveal rows; share=False keeps them."
_NOT_KEPT = "What it learned outside the posterior is not kept. Learn that on a separate split."
_INHERITED = ("target", "privileged", "classes", "n", "posterior", "verdict", "provenance", "table")


@dataclass(frozen=True)
class PredictorRecord(ResultRecord):
    """Posterior draws or a stack, and what is known of the run that they came from."""

    kind = "predictor"

    model: Use
    target: str
    privileged: tuple[str, ...]
    classes: ClassLabels | None
    n: int | None
    posterior: Literal["bayes", "gibbs"]
    marginalized: bool
    """Whether it is the oracle averaged over a kernel, and not the baseline."""
    parameters: int
    """The baseline's number of free parameters."""
    verdict: Verdict
    provenance: Provenance
    table: TableRecord | None
    trace: xr.DataTree = field(compare=False, repr=False)
    """A ``posterior`` group. The attribute ``withheld`` names what ``share=True`` took from it."""
    stacked: bool = False
    """Whether it came from a training, and ``trace`` holds a stack's arrays and no draws."""
    snapshots: tuple[Snapshot, ...] = field(default=(), repr=False)
    """What a table's certified predictor has in place of a ``trace``."""
    convex: bool = True
    """Whether it averages those snapshots, and does not draw one for each row."""
    effects: Effects = NOT_SAVED
    parts: tuple["PredictorRecord", ...] = field(default=(), repr=False)
    """What a ranking's average has in place of a ``trace``: a predictor for each model."""
    weights: dict[str, float] | None = None
    """Those models' probabilities, by name and in the same order."""

    @classmethod
    def of(cls, record: ComparisonRecord, model: Use) -> "PredictorRecord":
        """That model of a comparison, without any variable that was computed from its rows."""
        marginalized = record.marginalized and model == "deployed"
        source = trace_group((record.always if marginalized else record.never).trace)
        draws = source if model == "baseline" else trace_group(record.lupi)
        marks = {name: (source if name in source else draws)[name].attrs for name in draws}
        kept = {n: draws[n].assign_attrs(marks[n]) for n in draws if not marks[n].get("private")}
        trace = xr.DataTree.from_dict({"posterior": xr.Dataset(kept, attrs=draws.attrs)})
        # What was withheld from the deployed model is missing for the baseline too, if the two
        # are one model or the table has lost its whole recipe.
        shares_fate = marginalized == record.marginalized
        if record.table and model == "baseline":
            shares_fate = record.table.recipe is None
        if record.lupi is not None and shares_fate:
            trace.attrs = dict(record.lupi.attrs)
        return cls(
            model=model,
            marginalized=marginalized,
            parameters=record.never.parameters,
            trace=trace,
            effects=record.effects.get(model, NOT_SAVED),
            **{name: getattr(record, name) for name in _INHERITED},
        )

    @classmethod
    def of_training(cls, record: TrainingRecord, model: Use) -> "PredictorRecord":
        """That stack of a training, without the sentences that quote its table's cells."""
        lost = model == "recommended" and record.verdict == "deploy_never"
        stack = "baseline" if lost else model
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
            trace=getattr(record, stack),
            stacked=True,
            effects=record.effects.get(stack, NOT_SAVED),
        )

    @classmethod
    def of_ranking(cls, record: RankingRecord) -> "PredictorRecord":
        """The models mixed by their probabilities. One whose probability is 0 is left out."""
        if not record.reliable:
            raise LupiError(
                "The ranking is unreliable, so it has no probabilities to average by. Follow its "
                "warnings, then rank again."
            )
        models = [model for model in record.models if model.probability.value > 0]
        parts = tuple(map(cls._of_ranked, models))
        weights = {model.name: model.probability.value for model in models}
        return replace(parts[0], parameters=0, trace=xr.DataTree(), parts=parts, weights=weights)

    @classmethod
    def _of_ranked(cls, model: RankedModel) -> "PredictorRecord":
        fit = model.fit
        terms = sorted({*fit.observed, *fit.point_masses})
        if len(terms) != 1 or not fit.observed:
            raise LupiError(
                "averaged needs each model's likelihood to be one observed variable, with no "
                f"Potential, but that of {model.name!r} is made of {terms}. Predict from each "
                "model yourself, and mix the predictions by the ranking's probabilities."
            )
        draws = trace_group(fit.trace)
        draws = draws[[name for name in draws if not draws[name].attrs.get("private")]]
        trace = xr.DataTree.from_dict({"posterior": draws})
        trace.attrs = dict(fit.trace.attrs)
        return cls(
            model="averaged",
            target=terms[0],
            privileged=(),
            classes=None,
            n=None,
            posterior="bayes",
            marginalized=False,
            parameters=fit.parameters,
            verdict="not_measured",
            provenance=fit.provenance,
            table=None,
            trace=trace,
            effects=Effects(reason="An average of ranked models has none."),
        )

    @classmethod
    def certified(cls, deployed: "PredictorRecord", record: AssessedRecord) -> "PredictorRecord":
        """What the run's ``lupi_upper`` is about, given the model that it ships."""
        bounds, found = record.certificates, replace(deployed, model="certified")
        if bounds is None or bounds.lupi_upper is None:
            reason = record.absent.get("certificates", "The deployed model has no bound.")
            raise LupiError(f"There is no certified predictor. {reason}")
        if not (bounds.convex or deployed.table):
            raise LupiError(
                f"The bound is about one draw from the posterior. The loss {bounds.loss} is not "
                "convex, so it does not cover the averaged prediction that a predictor makes. "
                'Compare with loss="brier" for classes, or loss="crps" for numbers.'
            )
        if not bounds.snapshots:
            if bounds.subject:
                shared = deployed.table or deployed.trace.attrs.get("shared")
                raise LupiError(
                    f"This result does not hold the certified predictor. {bounds.subject} "
                    + (_NOT_SHARED if shared else _NOT_KEPT)
                )
            return found
        found = replace(found, effects=Effects(reason="The certified predictor has none."))
        if deployed.table is None:
            marginalized = deployed.marginalized and bounds.method == "progressive"
            trace = _marked_as(bounds.snapshots[0].trace, deployed.trace)
            return replace(found, trace=trace, marginalized=marginalized)
        table = replace(deployed.table, recipe=None)
        return replace(
            found,
            trace=xr.DataTree(),
            table=table,
            snapshots=bounds.snapshots,
            convex=bounds.convex,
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
        if self.model in ("deployed", "certified") and self.verdict == "deploy_never":
            return "The saved run found this model worse than the baseline."
        return None

    @property
    def draws(self) -> Arrays:
        """Each variable, with its chains joined."""
        return draws_of(self.trace)

    def to_dict(self) -> dict[str, Any]:
        """The predictor as JSON, without its draws."""
        target = self.table.target.name if self.table else self.target
        about = self._json("kind", "schema", "model", target=target)
        about |= self._json("weights") if self.weights else {}
        return about | self._json("n", "verdict", "table", "provenance")


def draws_of(trace: xr.DataTree) -> Arrays:
    """Each variable of the posterior, with its chains joined."""
    return {str(n): np.concatenate(a.to_numpy()) for n, a in trace_group(trace).data_vars.items()}


def _marked_as(trace: xr.DataTree, other: xr.DataTree) -> xr.DataTree:
    """A copy whose variables have the marks, such as ``per_row``, of their namesakes."""
    marked, source = trace.copy(), trace_group(other)
    for name in trace_group(marked).keys() & source.keys():
        marked[f"posterior/{name}"].attrs.update(source[name].attrs)
    return marked
