"""A training from start to finish: stack the methods' members, and say what they bought."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_lupi.assessment.criterion import UncertifiedError
from pymc_lupi.assessment.holdout import Holdout
from pymc_lupi.assessment.learner import Assessment, assess
from pymc_lupi.assessment.learning_curve import NO_CURVE_IN_TIME, rows_to_detect, worth
from pymc_lupi.assessment.progressive import Progression
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.assessment import Gain, StackCurves, Worth
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import Estimate, Provenance, installed_versions
from pymc_lupi.results.training import StackMember, TrainingRecord
from pymc_lupi.stacking.effects import stack_effects
from pymc_lupi.stacking.fitting import (
    CURVE,
    Entry,
    Findings,
    SharedFits,
    StackMethod,
    StackValidation,
    scoring_design,
)
from pymc_lupi.stacking.users import UsersRegressor
from pymc_lupi.tables.dataset import STACK_FOLDS, Dataset
from pymc_lupi.tables.new_rows import with_limits

_FEWEST_FOR_CURVE = 20
_NO_GAIN = "No gain was shown, so there is none to count in labelled rows."
_ONLY_FITTED = "It was only fitted, as assess=False asks."
_PICKLED = (
    "The stacks hold your own learners, so they can be pickled but not saved. The pickle may hold "
    "training rows."
)


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """A training whose input has all been checked."""

    data: Dataset
    methods: Sequence[StackMethod]
    progression: Progression
    holdout: Holdout | None
    placebo: bool
    assess: bool
    epsilon: float
    labelled: str | None
    notes: Sequence[str]
    learners: Sequence[UsersRegressor]

    @property
    def settings(self) -> dict[str, object]:
        """The options that change the numbers."""
        return {
            "methods": [method.name for method in self.methods],
            "learners": {each.name: repr(each.estimator) for each in self.learners},
            "labelled": self.labelled,
            "scoring": scoring_design(self.data, self.holdout).method,
            "placebo": self.placebo,
            "assess": self.assess,
            "epsilon": self.epsilon,
            "loss": self.progression.loss.name,
        }

    def run(self, seed: int, workers: Workers) -> TrainingRecord:
        """Fit the three stacks, and assess the recommended one against the baseline."""
        data, table = self.data, self.data.record
        by_folds = self.assess and not table.sampling.no_gain
        curve = by_folds and not self._why_no_curve
        fits = SharedFits.begin(
            data,
            seed,
            workers,
            assess=by_folds,
            curve=curve,
            holdout=self.holdout,
            learners=self.learners,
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
            found.absent["worth"] = found.absent.get("gain") or self._why_no_curve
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
        notes += [_PICKLED] if fits.users else []
        warnings = [warning for each in findings.values() for warning in each.warnings]
        record = TrainingRecord(
            table=with_limits(replace(table, method=f"a stack of {used}"), data),
            classes=table.target.classes,
            n=data.n,
            n_unlabelled=data.n_unlabelled,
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
            warnings=(*table.warnings, *(self.holdout.doubts if self.holdout else ()), *warnings),
            provenance=Provenance(seed, self.settings, installed_versions()),
            effects=stack_effects(shipped, data, table),
            events=tuple(np.bincount(data.y).tolist()) if data.classes else (),
            **{name: stack.to_tree() for name, stack in shipped.items()},
        )
        if record.worth and record.verdict != "deploy_lupi":
            return replace(record, worth=None, absent=record.absent | {"worth": _NO_GAIN})
        return record

    def _assess(self, fits: SharedFits, entries: list[Entry], workers: Workers) -> Assessment:
        reason = None if self.holdout else self.data.record.sampling.no_gain
        if not self.assess:
            reason = _ONLY_FITTED
        if reason:
            parts = ["gain", "placebo"] if self.placebo else ["gain"]
            return Assessment(absent=dict.fromkeys(parts, reason))
        validation = StackValidation(fits, entries, workers, fits.scores())
        found = assess(validation, placebo=self.placebo and bool(entries))
        if self.placebo and not entries:
            found.absent["placebo"] = "No method uses the privileged information."
        return found

    @property
    def _why_no_curve(self) -> str:
        if self.data.record.sampling.no_gain:
            return "The labelled rows are unlike new rows, so they give no learning curve for them."
        if self.data.time is not None:
            return NO_CURVE_IN_TIME
        if self.data.units.count < _FEWEST_FOR_CURVE:
            return f"A learning curve takes {_FEWEST_FOR_CURVE} labelled rows or groups."
        return ""

    def _certify(self, found: Assessment, seed: int, workers: Workers) -> Certificates | None:
        try:
            if not self.assess:
                raise UncertifiedError(_ONLY_FITTED)
            return self.progression.certify(self.data.units, self.epsilon, seed, workers)
        except UncertifiedError as error:
            found.absent["certificates"] = str(error)
            return None


def _curves(fits: SharedFits, entries: list[Entry], gain: Gain) -> tuple[StackCurves, Worth]:
    """Both stacks' learning curves, and the rows with which the baseline would make up the gain."""
    data, fitters = fits.data, (fits.fitter(), fits.fitter(entries))
    sizes = np.array(CURVE) * data.n / STACK_FOLDS
    weights = 1.0 if data.weights is None else data.weights
    baseline, recommended = (
        np.array([fitter.scores(size, repeats=1).values for size in CURVE]) * weights
        for fitter in fitters
    )
    log_unit = math.log(data.record.target.scale)
    means = (tuple((scores.mean(axis=1) - log_unit).tolist()) for scores in (baseline, recommended))
    return StackCurves(tuple(sizes.tolist()), *means), worth(sizes, baseline, data.units, gain)


def _exact(value: float | None) -> Estimate | None:
    return None if value is None else Estimate(value, 0.0)
