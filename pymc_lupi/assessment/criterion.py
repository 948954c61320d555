"""What a certificate measures: a loss in [0, 1] that is fixed before any row is scored.

Two kinds of loss must be brought into that range first. The CRPS is taken within a window [a, b]
and divided by b − a. Unless the user gives the window, it comes from rows that no bound scores. An
unbounded loss is capped at K and divided by it. If its mean square is at most M, capping hides at
most M/4K of the risk, since loss − K ≤ loss²/4K, and that is added to the bound.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from pymc_lupi.errors import LupiError
from pymc_lupi.losses import Loss, Unbounded, WindowCrps
from pymc_lupi.reporting.formats import number
from pymc_lupi.results.certificates import Certificates
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.smc.draws import affordable
from pymc_lupi.solvers.forecasts import ClosedForm, Mixture, Probabilities, averaged, window_crps
from pymc_lupi.tables.dataset import Units

_TRIALS, _ROUNDING = 2000, 1e-9
_NEGLIGIBLE = 0.05
"""Of the trivial prediction's CRPS."""
_FEWEST_FOR_RANGE, _MOST_STRETCHES, _HEAVIEST = 10, 20, 0.9


class UncertifiedError(Exception):
    """The rows contradict what a certificate assumes. Its text is the reason that users see."""


@dataclass(frozen=True)
class Criterion:
    """A loss with all that it takes from the rows that were set aside."""

    loss: Loss
    scale: float = 1.0
    """The loss is divided by this."""
    window: tuple[float, float] | None = None
    standard: tuple[float, float] = (0.0, 1.0)
    """The centre and the scale of the target as the loss is shown it."""
    missed: float = 0.0
    """How far outside a default window the outcomes lie on average, if that matters."""

    @classmethod
    def settle(cls, loss: Loss, y: np.ndarray, aside: Mask, scored: int) -> "Criterion":
        """No bound scores the outcomes that are set ``aside``. ``scored`` counts the others."""
        if isinstance(loss, Unbounded):
            # This cap balances what capping leaves out against the wider range's price.
            return cls(loss, math.sqrt(loss.second_moment) * max(1.0, scored / 40) ** (1 / 3))
        if not isinstance(loss, WindowCrps):
            return cls(loss)
        if loss.window:
            return cls(loss, loss.window[1] - loss.window[0], loss.window)
        low, high = _default_window(y[aside][np.isfinite(y[aside])], scored)
        return cls(loss, high - low, (low, high), missed=sum(_missed((low, high), y)))

    def vetted(self, bounds: Certificates) -> Certificates:
        """The bounds, unless their margin is less than what the window misses.

        The scored outcomes may not move the window, but they may veto it: withholding a bound
        never makes it fail more often.
        """
        margin = self.scale * (bounds.never_upper - bounds.risks["never"])
        if self.missed > max(margin, 0):
            raise UncertifiedError(
                "The rows that were set aside to choose the CRPS's window miss the target's "
                "extreme values, so a bound would understate the loss. For a bound, give the range "
                "that the target can take, as in loss='crps:0,5000'."
            )
        return bounds

    @property
    def variance(self) -> float:
        """What the loss's variance usually is, which tunes a progressive bound."""
        return {"crps": 0.005, "brier": 0.03, "zero_one": 0.2}.get(self.loss.name, 0.05)

    @property
    def excess(self) -> float:
        """The most by which the true risk can exceed that of the capped loss."""
        if isinstance(self.loss, Unbounded):
            return self.loss.second_moment / (4 * self.scale**2)
        return 0.0

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the user declared."""
        if not isinstance(self.loss, Unbounded):
            return ()
        return (
            f"On new rows, the mean square of each model's loss is at most "
            f"{self.loss.second_moment:g}, as you declared. The rows cannot prove that.",
        )

    def of_forecast(
        self, forecast: ClosedForm, y: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's loss, before it is capped."""
        if self.window and isinstance(forecast, Mixture):
            outcomes = forecast.draw(affordable(2e5, len(y), 32, 512), rng)
            return window_crps(outcomes, y, self.window, independent=True)
        center, scale = self.standard
        shown = (y - center) / scale if self.standard != (0, 1) else y
        with np.errstate(all="ignore"):
            losses = self.loss(_parameters(forecast, y, center, scale), shown)
        return np.asarray(losses.eval() if hasattr(losses, "eval") else losses, float) / self.scale

    def capped(self, losses: np.ndarray, units: Units | None = None) -> np.ndarray:
        """The losses in [0, 1], as each unit's mean, if they are what the bounds assume."""
        top = math.inf if isinstance(self.loss, Unbounded) else 1 + _ROUNDING
        outside = ~((losses >= -_ROUNDING) & (losses <= top))
        if outside.any():
            raise UncertifiedError(
                f"The loss {self.loss.name} gave {self.scale * losses[outside][0]:.4g}, and a "
                f"certificate needs it {'in [0, 1]' if top < 2 else 'to be 0 or more'}."
            )
        means = units.total(losses) / np.bincount(units.labels) if units else losses
        if isinstance(self.loss, Unbounded):
            found = float(np.mean(np.square(means))) * self.scale**2
            if found > self.loss.second_moment:
                raise UncertifiedError(
                    f"The mean square of the loss is {number(found)} on these rows, above the "
                    f"declared second moment of {self.loss.second_moment:g}, so no certificate "
                    "holds. The default loss needs no such declaration."
                )
        return means.clip(0, 1)

    def trivial(self, y: np.ndarray, classes: int, units: Units) -> float | None:
        """The least mean loss of one prediction for all the rows, if the loss can score one."""
        if self.window:
            return _constant_crps(y, self.window, units) / self.scale
        if y.ndim > 1:
            return None
        if classes:
            y = y.astype(int)
            rates = np.bincount(y, _shares(units), minlength=classes)
            choices: list[Any] = [
                Probabilities(np.tile(p, (len(y), 1))) for p in (rates, *np.eye(classes))
            ]
        else:
            centres = np.full((len(y), 1), y.mean()), np.full((len(y), 1), np.median(y))
            choices = [Mixture.even(c, y.std() or 1.0, np.inf, counted=False) for c in centres]
        # A user's loss may read parameters that only their own model has.
        with suppress(Exception):
            rng = np.random.default_rng(0)
            risks = [self.of_forecast(choice, y, rng) @ _shares(units) for choice in choices]
            return float(min(filter(np.isfinite, risks)))
        return None

    def is_convex(self, classes: int, *, counted: bool = False) -> bool:
        """Whether averaging two predictions never loses, in trials of every size."""
        if isinstance(self.loss, WindowCrps):
            return True
        rng = np.random.default_rng(0)
        (first, second), y = _trials(classes, counted, rng)
        try:
            mixed, one, other = (
                self.of_forecast(forecast, y, rng)
                for forecast in (averaged([first, second], [0.5, 0.5]), first, second)
            )
        except Exception:
            return False
        return bool((mixed <= (one + other) / 2 * (1 + _ROUNDING) + _ROUNDING).all())

    def standardised(self, aside: np.ndarray) -> "Criterion":
        """For a table's number, which its models and so their losses see standardised."""
        if self.window or isinstance(self.loss, Unbounded):
            return self
        return replace(self, standard=(float(aside.mean()), float(aside.std()) or 1.0))


def check_suits(loss: Loss, classes: int, *, counted: bool) -> None:
    """Refuse a loss that cannot score a table's predictions of this kind of target."""
    kind = "classes" if classes else "a count" if counted else "a number"
    usual = "brier" if classes else "crps"
    if isinstance(loss, WindowCrps):
        if classes:
            raise LupiError("The crps loss is for numbers and counts. For classes, use brier.")
        return
    rng = np.random.default_rng(0)
    (forecast, _), y = _trials(classes, counted, rng)
    try:
        shape = Criterion(loss).of_forecast(forecast, y, rng).shape
    except Exception as error:
        raise LupiError(
            f"The loss {loss.name} cannot score a prediction of {kind} ({type(error).__name__}: "
            f"{error}). It may read {list(_parameters(forecast, y))}. The default is {usual}."
        ) from error
    if shape != y.shape:
        raise LupiError(f"The loss {loss.name} must give one value for each row.")


def _default_window(aside: np.ndarray, scored: int) -> tuple[float, float]:
    """The outcomes' usual range, stretched along any long tail.

    A bound's margin grows with the window, so stretching stops once that would cover the rest.
    """
    low, high = np.quantile(aside, [0.01, 0.99]).tolist() if aside.size else (0.0, 0.0)
    high = high if high > low else low + max(1.0, abs(low))
    if aside.size < _FEWEST_FOR_RANGE:  # So few outcomes show only the middle of their range.
        low, high = low - (high - low) / 2, high + (high - low) / 2
    for _ in range(_MOST_STRETCHES):
        width = high - low
        below, above = _missed((low, high), aside)
        tolerated = 2 * width / scored
        if max(below, above) <= tolerated:
            break
        if below > tolerated:
            low -= width / 2
        if above > tolerated:
            high += width / 2
    return _rounded_outwards(low, high)


def _missed(window: tuple[float, float], y: np.ndarray) -> tuple[float, float]:
    """The outcomes' mean distance below the window, and above it; 0 where that is negligible."""
    low, high = window
    values = y[np.isfinite(y)]
    if not values.size:
        return 0.0, 0.0
    below, above = (
        max(float((side - (high - low)).clip(min=0).mean()), _tail_beyond(high - low, side))
        for side in (high - values, values - low)
    )
    least = _NEGLIGIBLE * _constant_crps(values, window, Units(np.arange(len(values))))
    return below if below > least else 0.0, above if above > least else 0.0


def _tail_beyond(end: float, values: np.ndarray) -> float:
    """The mean excess over ``end``, were the largest values' tail to go on as a power law.

    Most of a very heavy tail's weight lies beyond every row that was seen. Its index is Hill's.
    """
    ordered = np.sort(values)[::-1]
    count = math.isqrt(len(ordered))
    if count < 5 or not 0 < ordered[count] < end:
        return 0.0
    index = float(np.log(ordered[:count] / ordered[count]).mean().clip(1e-3, _HEAVIEST))
    share = count / len(ordered) * (ordered[count] / end) ** (1 / index)
    return float(share * end * index / (1 - index))


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """By up to 3%, so that a shared result gives away no row's target."""
    digits = 1 - math.floor(math.log10((high - low) / 3))
    unit = 10.0**digits
    return round(math.floor(low * unit) / unit, digits), round(
        math.ceil(high * unit) / unit, digits
    )


def _parameters(forecast: ClosedForm, y: np.ndarray, center: float = 0, scale: float = 1) -> Arrays:
    logp = forecast.log_density(y) + math.log(scale)
    if isinstance(forecast, Mixture):
        mean = (forecast.mean - center) / scale
        found = {"mean": mean, "mu": mean, "logp": logp}
        return found if forecast.counted else found | {"sigma": forecast.sd / scale}
    if forecast.mean.shape[1] > 2:
        return {"p": forecast.mean, "logp": logp}
    p = forecast.mean[:, 1]
    return {"p": p, "mean": p, "logit_p": logit(p), "logp": logp}


def _trials(
    classes: int, counted: bool, rng: np.random.Generator
) -> tuple[list[ClosedForm], np.ndarray]:
    if classes:
        p = rng.dirichlet(np.full(classes, 0.3), (2, _TRIALS)).clip(1e-12)
        p /= p.sum(axis=-1, keepdims=True)
        return [Probabilities(each) for each in p], rng.integers(classes, size=_TRIALS)
    size = 10 ** rng.uniform(0 if counted else -9, 9, (_TRIALS, 1))
    *means, y = size * rng.exponential(size=(3, _TRIALS, 1))
    forecasts: list[ClosedForm] = [
        Mixture.even(mean, 1.0 if counted else size / 4, np.inf, counted=counted) for mean in means
    ]
    return forecasts, y[:, 0].round() if counted else y[:, 0]


def _shares(units: Units) -> np.ndarray:
    """Each row's weight, where each unit counts the same."""
    return 1 / (units.count * np.bincount(units.labels)[units.labels])


def _constant_crps(y: np.ndarray, window: tuple[float, float], units: Units) -> float:
    """The rows' own distribution F scores ∫ F(1 − F)."""
    values = y.reshape(len(y), -1).clip(*window)
    order = np.argsort(values, axis=0)
    below = np.cumsum(_shares(units)[order], axis=0)[:-1]
    widths = np.diff(np.take_along_axis(values, order, axis=0), axis=0)
    return float((widths * below * (1 - below)).sum(axis=0).mean())
