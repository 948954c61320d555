"""A training from start to finish: choose the methods, stack them, and say what they bought."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_lupi.assessment.criterion import UncertifiedError
from pymc_lupi.assessment.learning_curve import rows_to_detect, worth
from pymc_lupi.bounds import check_epsilon
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.progression import TableProgression
from pymc_lupi.methods.stacks import Entry, Stacks
from pymc_lupi.methods.trainable import Findings, Trainable, choose
from pymc_lupi.results.assessment import Gain, Performance, Placebo, StackCurves, Worth
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import Arrays, Estimate, Provenance, installed_versions
from pymc_lupi.results.table import TargetColumn
from pymc_lupi.results.training import StackMember, TrainingRecord
from pymc_lupi.stacking.effects import stack_effects
from pymc_lupi.stacking.outer_folds import CURVE
from pymc_lupi.tables.dataset import STACK_FOLDS, Dataset
from pymc_lupi.tables.grouping import fresh_rows, with_units
from pymc_lupi.tables.new_rows import TableEncoder, with_limits

_FEWEST_FOR_CURVE = 20
_ONLY_FITTED = "It was only fitted, as assess=False asks."
_SELECTED = (
    "The privileged information chose the labelled rows, so they are unlike new rows, and "
    "cross-validation on them cannot see the gain. To measure it, pass a holdout of rows that were "
    "labelled at random."
)


@dataclass
class _Assessment:
    gain: Gain | None = None
    placebo: Placebo | None = None
    worth: Worth | None = None
    learning_curve: StackCurves | None = None
    rows_to_detect: int | None = None
    certificates: Certificates | None = None
    performance: Performance | None = None
    absent: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """A training whose input has all been checked."""

    rows: Dataset
    data: Dataset
    methods: list[Trainable]
    holdout: Arrays | None
    placebo: bool
    assess: bool
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    progression: TableProgression
    epsilon: float

    @classmethod
    def checked(
        cls,
        rows: Dataset,
        methods: Sequence[object] | None,
        holdout: Any,
        *,
        placebo: bool,
        assess: bool,
        epsilon: float,
        loss: Any,
    ) -> "TrainingRun":
        """Raise for any bad input now, before there is work to lose."""
        if not assess and (placebo or holdout is not None):
            raise LupiError("assess=False measures no gain, so it takes no holdout and no placebo.")
        check_epsilon(epsilon)
        rows, warnings = with_units(rows)
        data = rows
        chosen, notes = choose(data, methods)
        if holdout is not None:
            holdout, doubts = _holdout(rows, holdout)
            warnings += doubts
        certificate = TableProgression.of_training(rows, loss, methods), float(epsilon)
        checks = holdout, bool(placebo), bool(assess)
        return cls(rows, data, chosen, *checks, (*notes,), (*warnings,), *certificate)

    @property
    def settings(self) -> dict[str, object]:
        """The options that change the numbers."""
        return {
            "methods": [method.name for method in self.methods],
            "labelled": "by_privileged" if self.data.by_privileged else "at_random",
            "scoring": "kfold" if self.holdout is None else "holdout",
            "placebo": self.placebo,
            "assess": self.assess,
            "epsilon": self.epsilon,
            "loss": self.progression.loss.name,
        }

    def run(self, seed: int, workers: Workers) -> TrainingRecord:
        """Fit the three stacks, and assess the recommended one against the baseline."""
        data, table = self.data, self.rows.record
        assess = self.assess and not data.by_privileged
        curve = assess and data.units.count >= _FEWEST_FOR_CURVE
        stacks = Stacks.begin(data, seed, workers, assess=assess, curve=curve, holdout=self.holdout)
        entries = [stacks.enter(method, workers) for method in self.methods]
        recommended, members = stacks.stack(entries), stacks.contest(entries).fits
        shares = dict(zip(members, recommended.blend.shares.tolist(), strict=True))
        leader = max(entries, key=lambda entry: sum(shares[f] for f in entry.fits), default=None)
        findings = {entry: entry.plan.findings(table) for entry in entries}
        leading = findings[leader] if leader else Findings()
        found = self._assess(stacks, entries, workers, curve=curve)
        self._certify(found, seed, workers)
        used = ", ".join(method.name for method in self.methods)
        if any(fits in stacks.plain for fits in members):
            used = f"the baseline with {used}" if used else "the baseline"
        shipped = {
            "baseline": stacks.stack(),
            "deployed": stacks.stack([leader] if leader else [], alone=True),
            "recommended": recommended,
        }
        return TrainingRecord(
            table=with_limits(replace(table, method=f"a stack of {used}"), data.x[: data.n]),
            classes=table.target.classes,
            n=data.n,
            n_unlabelled=len(data.x) - data.n,
            method=leader.method.name if leader else None,
            members=tuple(StackMember(f.name, f not in stacks.plain, shares[f]) for f in members),
            delta_z=_exact(leading.delta_z),
            transfer_evidence=_exact(leading.transfer_evidence),
            notes=(*(note for each in findings.values() for note in each.notes), *self.notes),
            warnings=(
                *table.warnings,
                *self.warnings,
                *(w for f in findings.values() for w in f.warnings),
            ),
            provenance=Provenance(seed, self.settings, installed_versions()),
            effects=stack_effects(shipped, data, table),
            events=tuple(np.bincount(data.y).tolist()) if data.classes else (),
            **{name: stack.to_tree() for name, stack in shipped.items()},  # type: ignore[arg-type]
            **vars(found),
        )

    def _certify(self, found: _Assessment, seed: int, workers: Workers) -> None:
        try:
            if not self.assess:
                raise UncertifiedError(_ONLY_FITTED)
            units = self.data.units
            found.certificates = self.progression.certify(units, self.epsilon, seed, workers)
        except UncertifiedError as error:
            found.absent["certificates"] = str(error)

    def _assess(
        self, stacks: Stacks, entries: list[Entry], workers: Workers, *, curve: bool
    ) -> _Assessment:
        found, target = _Assessment(), self.rows.record.target
        if not self.assess or (self.data.by_privileged and self.holdout is None):
            reason = _SELECTED if self.assess else _ONLY_FITTED
            found.absent = dict.fromkeys(["gain", "worth", *["placebo"] * self.placebo], reason)
            return found
        scores, baseline = stacks.scores(entries), stacks.baseline_scores
        found.gain = stacks.gain(scores, baseline, entries, target.scale)
        found.performance = stacks.performance(scores, entries, target.scale)
        found.rows_to_detect = rows_to_detect(found.gain)
        if self.placebo and entries:
            fake = stacks.scores([stacks.placebo(entry, workers) for entry in entries])
            own, lead = (
                stacks.gain(*two, entries, target.scale)
                for two in ((fake, baseline), (scores, fake))
            )
            found.placebo = Placebo(**vars(own), advantage=lead)
        elif self.placebo:
            found.absent["placebo"] = "No method uses the privileged information."
        if curve:
            found.learning_curve, found.worth = _curves(stacks, entries, found.gain, target)
        elif self.data.by_privileged:
            found.absent["worth"] = "Rows that the PI chose give no learning curve for new rows."
        else:
            found.absent["worth"] = (
                f"A learning curve takes {_FEWEST_FOR_CURVE} labelled rows or groups."
            )
        return found


def _holdout(rows: Dataset, given: Any) -> tuple[Arrays, list[str]]:
    encoder, n = TableEncoder.of(rows), len(rows.y)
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


def _curves(
    stacks: Stacks, entries: list[Entry], gain: Gain, target: TargetColumn
) -> tuple[StackCurves, Worth]:
    sizes, weights = np.array(CURVE) * stacks.data.n / STACK_FOLDS, stacks.weights(entries)
    baseline, recommended = (
        np.array([stacks.contest(chosen).scores(size, splits=1).values for size in CURVE]) * weights
        for chosen in ([], entries)
    )
    means = ((s.mean(axis=1) - math.log(target.scale)).tolist() for s in (baseline, recommended))
    curves = StackCurves(tuple(sizes.tolist()), *map(tuple, means))
    return curves, worth(sizes, baseline, stacks.data.units, gain)


def _exact(value: float | None) -> Estimate | None:
    return None if value is None else Estimate(value, 0.0)
