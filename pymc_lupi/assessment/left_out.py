"""Score a posterior on rows that it has seen, as if it had not.

Weighting each draw by one over a row's likelihood turns the posterior into the one without that
row. The weights are smoothed by PSIS, which also says where they fail, and those rows are refitted.

Where there are too many rows to score, a sample is. A uniform sample can miss every rare event, and
its spread then says nothing of what it missed. So the most extreme rows are all taken, and
Horvitz-Thompson weights undo that.

References
----------
Horvitz and Thompson (1952), "A generalization of sampling without replacement from a finite
universe".
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from scipy.special import logit

from pymc_lupi.assessment.scores import Scores, influence, is_covered, measured_units
from pymc_lupi.results.assessment import PlainMetric
from pymc_lupi.results.power import Power
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import Draws, affordable
from pymc_lupi.smc.importance import leave_out_weights
from pymc_lupi.tables.dataset import Units, sum_by
from pymc_lupi.wrapping.predictive import DRAW, NOISE, RANK, RISK, TERM, Predictive

_CERTAIN = 0.125
"""The share of the sample that the extreme rows take."""
# When a few draws of the PI hold all of a row's likelihood, its log score can be a nat too low.
_UNSTEADY = 0.5


class Truth(Protocol):
    """The outcomes that a learner's predictions are held against, and their bounded loss."""

    @property
    def loss_inputs(self) -> tuple[str, ...]:
        """The outputs from which the loss is computed."""

    def losses(self, outputs: Arrays, selection: RowSelection) -> np.ndarray:
        """The loss, as (draws, rows)."""

    def outcomes(self, selection: RowSelection) -> np.ndarray:
        """The target's values in those rows."""


@dataclass(frozen=True)
class CrossFitted:
    """Reads each fold of the training rows with the predictor that was learned without it."""

    folds: list[tuple[Mask, Predictive]]

    @classmethod
    def of(
        cls, train: Callable[[Mask], Predictive], units: Units, rng: np.random.Generator
    ) -> "CrossFitted":
        """Deal the units into folds, and learn without each."""
        return cls([(held_out, train(~held_out)) for held_out in units.folds(rng)])

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See ``Predictive``."""
        found: Arrays = {}
        for held_out, predictor in self.folds:
            inside = held_out[selection.index]
            if inside.any():
                rows = RowSelection(selection.index[inside])
                for name, part in predictor.read(names, values, rows, rng, precise=precise).items():
                    if name not in found:
                        found[name] = np.empty((len(part), len(inside), *part.shape[2:]))
                    found[name][:, inside] = part
        return found


@dataclass(frozen=True)
class LeftOut:
    """``units`` are those of the scored ``rows``."""

    rows: np.ndarray
    units: Units
    weights: np.ndarray | None
    """(draws, units); None if every unit is to be refitted."""
    failed: np.ndarray
    """The units whose weights cannot be trusted."""
    causes: np.ndarray
    """The log likelihoods of the units whose influence on one another is measured."""

    @classmethod
    def of(
        cls, log_likelihood: np.ndarray, rows: np.ndarray, units: Units, *, reweight: bool = True
    ) -> "LeftOut":
        """From each unit's log likelihood as (draws, units), which counts its unscored rows too."""
        causes = log_likelihood[:, measured_units(units.count)].astype(float)
        if not reweight:
            return cls(rows, units, None, np.ones(units.count, dtype=bool), causes)
        weights, failed = leave_out_weights(log_likelihood)
        # Even weights keep the rows that will be refitted out of the Monte Carlo error.
        weights[:, failed] = 1 / len(weights)
        return cls(rows, units, weights, failed, causes)

    def measured(self, values: np.ndarray, part: slice) -> np.ndarray:
        """A part's (draws, rows) values, summed within the units of ``causes``."""
        chosen, labels = measured_units(self.units.count), self.units.labels[part]
        inside = np.isin(labels, chosen)
        return sum_by(np.searchsorted(chosen, labels[inside]), values[:, inside], len(chosen))


def sample_rows(
    scores: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Mask, np.ndarray]:
    """The sample, and its rows' weights, whose mean is 1.

    ``scores`` are rough ones, as (models, rows) with the baseline first. A row is extreme if a
    model fits it badly, or differs from the baseline on it.
    """
    rows, certain, scores = scores.shape[1], int(_CERTAIN * count), scores.clip(min=-1e300)
    order = rng.permutation(rows)
    surprises = np.vstack([-scores, np.abs(scores[1:] - scores[0])])[:, order]
    ranks = np.argsort(-surprises, axis=1, kind="stable").argsort(axis=1).min(axis=0)
    extreme, others = np.split(order[np.argsort(ranks, kind="stable")], [certain])
    stands_for = np.zeros(rows)
    stands_for[extreme] = 1
    stands_for[rng.permutation(others)[: count - certain]] = len(others) / (count - certain)
    sample = stands_for > 0
    return sample, stands_for[sample] * count / rows


@dataclass(frozen=True)
class Metric:
    """The log score, the Gibbs risk, or the loss of the posterior's average prediction."""

    kind: Literal["log", "gibbs", "averaged"]
    name: str
    plain: PlainMetric | None
    ranks: bool = False
    """Whether to find out which outcomes lie in their intervals."""
    power: Power | None = None
    """An amount's transform. Its errors are in its own units, so its means take simulation."""

    def score(
        self,
        predictor: Predictive,
        truth: Truth,
        draws: Draws,
        selection: RowSelection,
        rng: np.random.Generator,
    ) -> Scores:
        """Score rows that the draws have not seen."""
        scores, _, pull = self._weighted(predictor, truth, draws, selection, rng, None)
        return replace(scores, noise=_noise(pull, draws))

    def score_left_out(
        self,
        predictor: Predictive,
        truth: Truth,
        draws: Draws,
        left_out: LeftOut,
        parts: Iterable[slice],
        rng: np.random.Generator,
    ) -> Scores:
        """Score training rows under weights that remove each, one of the ``parts`` at a time."""
        found, pull, effect = [], np.zeros(len(draws)), np.zeros(left_out.causes.shape)
        for part in parts:
            rows, weights = RowSelection(left_out.rows[part]), left_out.weights
            if weights is not None:
                weights = weights.take(left_out.units.labels[part], axis=1)
            scores, sensitivity, own = self._weighted(predictor, truth, draws, rows, rng, weights)
            found.append(scores)
            pull += own
            effect += left_out.measured(sensitivity, part)
            del sensitivity, weights  # Or they would be held while the next part's are made.
        linked = influence(effect, left_out.causes)
        return replace(Scores.joined(found), noise=_noise(pull, draws), influence=linked)

    def _weighted(
        self,
        predictor: Predictive,
        truth: Truth,
        draws: Draws,
        selection: RowSelection,
        rng: np.random.Generator,
        weights: np.ndarray | None,
    ) -> tuple[Scores, np.ndarray, np.ndarray]:
        """The scores under (draws, rows) weights, or equal ones.

        Also the derivatives by each draw's log weight: each score's at equal weights, and their
        sum's at these.
        """
        names = [TERM] if self.kind == "log" else list(truth.loss_inputs)
        names += {"error_rate": ["p"], "rmse": [DRAW if self.power else "mean"], None: []}[
            self.plain
        ]
        names += ["p"] if self.kind == "averaged" and "logit_p" in names else []
        precise = self.kind == "gibbs" and RISK not in names
        outputs = predictor.read(
            list(dict.fromkeys(names)), draws.values, selection, rng, precise=precise
        )
        if self.power:
            outputs[DRAW] = self.power.inverse(outputs[DRAW])
        unsteady = outputs.pop(NOISE, np.zeros((1, len(selection.index))))[0] > _UNSTEADY
        equal = np.full((len(draws), 1), 1 / len(draws))
        per_draw = outputs[TERM] if self.kind == "log" else -truth.losses(outputs, selection)
        values, sensitivity = self._combine(per_draw, equal)
        weighted = sensitivity
        if weights is not None:
            values, weighted = self._combine(per_draw, weights)
        average = _average(outputs, equal if weights is None else weights)
        if self.kind == "averaged":
            values = -truth.losses({name: a[None] for name, a in average.items()}, selection)[0]
        scores = Scores(values, self._errors(truth, average, selection), unsteady=unsteady)
        if self.plain == "error_rate" and truth.outcomes(selection).ndim == 1:
            p = average["p"]
            scores = replace(scores, probabilities=p if p.ndim > 1 else np.column_stack([1 - p, p]))
        elif self.ranks:
            scores = replace(scores, covered=_covered(predictor, draws, selection, rng, weights))
        return scores, sensitivity, weighted.sum(axis=1)

    def _combine(self, per_draw: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.kind != "log":
            values = (weights * per_draw).sum(axis=0)
            return values, weights * (per_draw - values)
        top = np.maximum(per_draw.max(axis=0), -1e300)
        # In place, since a new array of draws by rows costs more than the arithmetic on it.
        shares = np.subtract(per_draw, top, dtype=float)
        np.exp(shares, out=shares)
        shares *= weights
        total = shares.sum(axis=0)
        shares /= np.where(total > 0, total, 1.0)
        shares -= weights
        with np.errstate(divide="ignore"):
            return np.log(total) + top, shares

    def _errors(self, truth: Truth, average: Arrays, selection: RowSelection) -> np.ndarray | None:
        if self.plain is None:
            return None
        y = truth.outcomes(selection)
        if self.power:
            errors = (average[DRAW] - self.power.decoded(y)) ** 2
        elif self.plain == "rmse":
            errors = (average["mean"] - y) ** 2
        else:
            p = average["p"]
            errors = (p > 0.5 if p.ndim == y.ndim else p.argmax(axis=-1)) != y
        return errors.reshape(len(y), -1).mean(axis=1)


def _noise(pull: np.ndarray, draws: Draws) -> float:
    return float((pull**2).sum()) * (1 + len(draws) / draws.ess)


def _covered(
    predictor: Predictive,
    draws: Draws,
    selection: RowSelection,
    rng: np.random.Generator,
    weights: np.ndarray | None,
) -> np.ndarray:
    """From simulated outcomes, on a stream of their own, which leaves the gain's as it is."""
    first = draws.head(affordable(1e6, len(selection.index), 500, 2000))
    ranks = predictor.read([RANK], first.values, selection, rng.spawn(1)[0])[RANK]
    own = np.ones(ranks.shape[:2]) if weights is None else weights[: len(first)] + 1e-300
    chances = np.einsum("sr,sr...->r...", own / own.sum(axis=0), ranks)
    return is_covered(chances[..., 0], chances[..., 1]).reshape(len(chances), -1).mean(axis=1)


def _average(outputs: Arrays, weights: np.ndarray) -> Arrays:
    """The posterior's average prediction: probabilities are averaged, not their logs."""
    average = {}
    for name, array in outputs.items():
        full = np.broadcast_to(weights, array.shape[:2])
        if name == "logp":
            top = np.maximum(array.max(axis=0), -1e300)
            with np.errstate(divide="ignore"):
                average[name] = top + np.log(np.einsum("sr,sr...->r...", full, np.exp(array - top)))
        elif name not in (TERM, "logit_p"):
            average[name] = np.einsum("sr,sr...->r...", full, array)
    if "logit_p" in outputs and "p" in average:
        average["logit_p"] = logit(average["p"].clip(0, 1))
    return average
