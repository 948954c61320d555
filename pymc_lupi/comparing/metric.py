"""How the draws' predictions of a row become one score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import logit

from pymc_lupi.inference.draws import Draws, affordable
from pymc_lupi.inference.left_out import LeftOut
from pymc_lupi.inference.measures import is_covered
from pymc_lupi.inference.predictive import NOISE, RANK, RISK, TERM, Predictive
from pymc_lupi.inference.scores import Scores, influence
from pymc_lupi.learners.base import Truth
from pymc_lupi.records.rows import Arrays, RowSelection

# When a few draws of the PI hold all of a row's likelihood, its log score can be a nat too low.
_UNSTEADY = 0.5


@dataclass(frozen=True)
class Metric:
    """The log score, the Gibbs risk, or the loss of the posterior's average prediction."""

    kind: Literal["log", "gibbs", "averaged"]
    name: str
    plain: Literal["error_rate", "rmse"] | None
    ranks: bool = False
    """Whether to find out which outcomes lie in their intervals."""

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
            rows, weights = RowSelection(left_out.rows[part]), left_out.weights_of(part)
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
        names += {"error_rate": ["p"], "rmse": ["mean"], None: []}[self.plain]
        names += ["p"] if self.kind == "averaged" and "logit_p" in names else []
        precise = self.kind == "gibbs" and RISK not in names
        outputs = predictor.read(
            list(dict.fromkeys(names)), draws.values, selection, rng, precise=precise
        )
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
        if self.plain == "rmse":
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
