"""Numbers as text, with no more digits than their errors support."""

import math
from collections.abc import Callable, Sequence

from pymc_lupi.results.assessment import LOG_SCORE, Gain
from pymc_lupi.results.record import Estimate

MISSING = "n/a"
ERRORS_NOTE = "± is the Monte Carlo error: how far another seed would move the number."
_MOST_DECIMALS = 5


def number(
    value: float | None, *, digits: int = 3, decimals: int | None = None, signed: bool = False
) -> str:
    """The value to ``decimals`` places, or else to ``digits`` significant digits."""
    if value is None or math.isnan(value):
        return MISSING
    sign = "+" if signed and value else ""
    if math.isinf(value) or abs(value) >= 1e9 or (decimals is None and 0 < abs(value) < 1e-4):
        return f"{value:{sign}.{digits}g}"
    if decimals is None:
        decimals = _decimals(value, digits=digits)
    return f"{value:{sign}z.{decimals}f}"


def estimate(value: Estimate | None, *, signed: bool = False) -> str:
    """``value ± error``, rounded where the error starts."""
    if value is None or math.isnan(value.value):
        return MISSING
    most = min(max(_decimals(value.value, digits=3), 3), _MOST_DECIMALS)
    if value.mcse == 0 or math.isinf(value.value):
        return number(value.value, decimals=most if value.value else 0, signed=signed)
    if not math.isfinite(value.mcse):
        return f"{number(value.value, decimals=1, signed=signed)} ± unknown"
    decimals = min(_decimals(value.mcse, digits=2), most)
    # Upwards, so that an estimate never looks more exact than it is.
    error = max(math.ceil(round(value.mcse * 10**decimals, 1)), 1) / 10**decimals
    centre = number(value.value, decimals=decimals, signed=signed)
    return f"{centre} ± {number(error, decimals=decimals)}"


def interval(lower: float | None, upper: float | None, *, signed: bool = False) -> str:
    """``lower to upper``."""
    return f"{number(lower, signed=signed)} to {number(upper, signed=signed)}"


def gain_cells(gain: Gain) -> tuple[str, str]:
    """A gain and its interval, to the places that the interval's width supports."""
    width = gain.upper - gain.lower
    if not 1e-6 < width < math.inf:
        return number(gain.value, signed=True), interval(gain.lower, gain.upper, signed=True)
    decimals = max(3, _decimals(width, digits=2))

    def shown(value: float) -> str:
        # Which side of zero an end is on decides the verdict, so it is never rounded to zero.
        vanishes = value and not round(value, decimals)
        return number(value, digits=1, decimals=None if vanishes else decimals, signed=True)

    centre = number(gain.value, decimals=decimals, signed=True)
    return centre, f"{shown(gain.lower)} to {shown(gain.upper)}"


def alike(values: Sequence[float], *, spread: float) -> list[str]:
    """The values to the same places, which show three digits of their spread."""
    decimals = _decimals(spread, digits=3) if 1e-6 < spread < math.inf else None
    return [number(value, decimals=decimals) for value in values]


def rounded_up(bound: float, scale: float = 1.0) -> str:
    """An upper bound times its scale, rounded so that what is printed is true too."""
    return scaled(bound, scale, math.ceil)


def rounded_down(bound: float, scale: float = 1.0) -> str:
    """A lower bound times its scale, rounded so that what is printed is true too."""
    return scaled(bound, scale, math.floor)


def scaled(share: float, scale: float, rounding: Callable[[float], int] = round) -> str:
    """A share of a scale, to a thousandth of the scale or better."""
    decimals = 3 - math.floor(math.log10(scale))
    value = rounding(round(share * scale * 10.0**decimals, 9)) / 10.0**decimals
    return f"{value:z.{max(decimals, 0)}f}" if abs(decimals) < 9 else f"{value:z.5g}"


def percent(share: float) -> str:
    """A share of one, which is never rounded to all or nothing."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return MISSING if math.isnan(share) else f"{100 * share:.1f}".removesuffix(".0") + "%"


def count(amount: int, noun: str) -> str:
    """``1 row``, ``1,200 rows``."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def _decimals(value: float, *, digits: int) -> int:
    if value == 0 or not math.isfinite(value):
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(value))))


def gain_unit(gain: Gain) -> str:
    """What a gain is measured in."""
    return (
        "log score per row" if gain.metric == LOG_SCORE else f"loss saved per row ({gain.metric})"
    )
