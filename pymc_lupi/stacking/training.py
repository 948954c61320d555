"""A training from start to finish: stack the methods' members, and say what they bought."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_lupi.assessment.criterion import UncertifiedError
from pymc_lupi.assessment.learner import Assessment, assess
from pymc_lupi.assessment.learning_curve import rows_to_detect, worth
from pymc_lupi.assessment.progressive import Progression
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import Gain, StackCurves, Worth
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import Arrays, Estimate, Provenance, installed_versions
from pymc_lupi.results.training import StackMember, TrainingRecord
from pymc_lupi.stacking.effects import stack_effects
from pymc_lupi.stacking.fitting import (
    CURVE,
    Entry,
    Findings,
    SharedFits,
    StackMethod,
    StackValidation,
)
from pymc_lupi.tables.dataset import LABELLED, STACK_FOLDS, Dataset
from pymc_lupi.tables.grouping import fresh_rows
from pymc_lupi.tables.new_rows import TableEncoder, with_limits

_FEWEST_FOR_CURVE = 20
_ONLY_FITTED = "It was only fitted, as assess=False asks."
_SELECTED = (
    "The privileged information chose the labelled rows, so they are unlike new rows, and "
    "cross-validation on them cannot see the gain. To measure it, pass a holdout of rows that were "
    "labelled at random."
)


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """A training whose input has all been checked."""

    data: Dataset
    methods: Sequence[StackMethod]
    progression: Progression
    holdout: Arrays | None
    placebo: bool
    assess: bool
    epsilon: float
    notes: Sequence[str]
    warnings: Sequence[str]

    @property
    def settings(self) -> dict[str, object]:
        """The options that change the numbers."""
        return {
            "methods": [method.name for method in self.methods],
            "labelled": LABELLED[self.data.by_privileged],
            "scoring": "kfold" if self.holdout is None else "holdout",
            "placebo": self.placebo,
            "assess": self.assess,
            "epsilon": self.epsilon,
            "loss": self.progression.loss.name,
        }

    def run(self, seed: int, workers: Workers) -> TrainingRecord:
        """Fit the three stacks, and assess the recommended one against the baseline."""
        data, table = self.data, self.data.record
        by_folds = self.assess and not data.by_privileged
        curve = by_folds and data.units.count >= _FEWEST_FOR_CURVE
        fits = SharedFits.begin(
            data, seed, workers, assess=by_folds, curve=curve, holdout=self.holdout
        )
        entries = [fits.enter(method, workers) for method in self.methods]
        recommended, members = fits.stack(entries), fits.fitter(entries).fits
        shares = dict(zip(members, recommended.blend.shares.tolist(), strict=True))
        leader = max(entries, key=lambda entry: sum(shares[f] for f in entry.fits), default=None)
        findings = {entry: entry.plan.findings(table) for entry in entries}
        leading = findings[leader] if leader else Findings()

        found = self._assess(fits, entries, workers)
        curves, extra_rows = None, None
        if found.gain and curve:
            curves, extra_rows = _curves(fits, entries, found.gain)
        else:
            found.absent["worth"] = found.absent.get("gain", self._why_no_curve)
        certificates = self._certify(found, seed, workers)

        used = ", ".join(method.name for method in self.methods)
        if any(member in fits.baseline for member in members):
            used = f"the baseline with {used}" if used else "the baseline"
        shipped = {
            "baseline": fits.stack(),
            "deployed": fits.stack([leader] if leader else [], alone=True),
            "recommended": recommended,
        }
        notes = [note for each in findings.values() for note in each.notes]
        warnings = [warning for each in findings.values() for warning in each.warnings]
        return TrainingRecord(
            table=with_limits(replace(table, method=f"a stack of {used}"), data.x[: data.n]),
            classes=table.target.classes,
            n=data.n,
            n_unlabelled=len(data.x) - data.n,
            method=leader.method.name if leader else None,
            members=tuple(StackMember(f.name, f not in fits.baseline, shares[f]) for f in members),
            delta_z=_exact(leading.delta_z),
            transfer_evidence=_exact(leading.transfer_evidence),
            gain=found.gain,
            placebo=found.placebo,
            performance=found.performance,
            rows_to_detect=rows_to_detect(found.gain) if found.gain else None,
            learning_curve=curves,
            worth=extra_rows,
            certificates=certificates,
            absent=found.absent,
            notes=(*notes, *self.notes),
            warnings=(*table.warnings, *self.warnings, *warnings),
            provenance=Provenance(seed, self.settings, installed_versions()),
            effects=stack_effects(shipped, data, table),
            events=tuple(np.bincount(data.y).tolist()) if data.classes else (),
            **{name: stack.to_tree() for name, stack in shipped.items()},
        )

    def _assess(self, fits: SharedFits, entries: list[Entry], workers: Workers) -> Assessment:
        if not self.assess or (self.data.by_privileged and self.holdout is None):
            reason = _SELECTED if self.assess else _ONLY_FITTED
            parts = ["gain", "placebo"] if self.placebo else ["gain"]
            return Assessment(absent=dict.fromkeys(parts, reason))
        validation = StackValidation(fits, entries, workers, fits.scores())
        found = assess(validation, placebo=self.placebo and bool(entries))
        if self.placebo and not entries:
            found.absent["placebo"] = "No method uses the privileged information."
        return found

    @property
    def _why_no_curve(self) -> str:
        if self.data.by_privileged:
            return "Rows that the PI chose give no learning curve for new rows."
        return f"A learning curve takes {_FEWEST_FOR_CURVE} labelled rows or groups."

    def _certify(self, found: Assessment, seed: int, workers: Workers) -> Certificates | None:
        try:
            if not self.assess:
                raise UncertifiedError(_ONLY_FITTED)
            return self.progression.certify(self.data.units, self.epsilon, seed, workers)
        except UncertifiedError as error:
            found.absent["certificates"] = str(error)
            return None


def read_holdout(rows: Dataset, given: Any) -> tuple[Arrays, list[str]]:
    """The rows to score, and why they may not be fresh, independent rows."""
    encoder, n = TableEncoder.of(rows), rows.n
    if rows.event is None:
        encoded = encoder.holdout(given)
    else:
        encoded, known = encoder.labelled(given)
        encoder.check_unseen(encoded)
        if not known.all():
            raise LupiError(
                f"{(~known).sum()} rows of the holdout have no {rows.record.target.name}. If they "
                "were censored, the rest have too many early events and would bias the gain. Add "
                "the holdout to the table, where cross-validation allows for censoring, or keep "
                "only rows that could be followed to the end."
            )
    new, training = {name: encoded[name] for name in ("x", "y")}, {"x": rows.x[:n], "y": rows.y}
    index, doubts = fresh_rows(new, training, len(new["y"]), grouped=rows.groups is not None)
    return {name: array[index] for name, array in new.items()}, doubts


def _curves(fits: SharedFits, entries: list[Entry], gain: Gain) -> tuple[StackCurves, Worth]:
    """Both stacks' learning curves, and the rows with which the baseline would make up the gain."""
    data, fitters = fits.data, (fits.fitter(), fits.fitter(entries))
    sizes = np.array(CURVE) * data.n / STACK_FOLDS
    baseline, recommended = (
        np.array([fitter.scores(size, repeats=1).values for size in CURVE]) * fitters[1].weights
        for fitter in fitters
    )
    log_unit = math.log(data.record.target.scale)
    means = (tuple((scores.mean(axis=1) - log_unit).tolist()) for scores in (baseline, recommended))
    return StackCurves(tuple(sizes.tolist()), *means), worth(sizes, baseline, data.units, gain)


def _exact(value: float | None) -> Estimate | None:
    return None if value is None else Estimate(value, 0.0)
