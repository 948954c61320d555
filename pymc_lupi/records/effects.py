"""How far each feature moves a predictor's own prediction."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effect:
    """An average change with its 95% interval, in the target's units or in log odds."""

    feature: str
    """A number's name, or ``column=level`` for a level against the commonest."""
    effect: float
    lower: float
    upper: float
    spread: float
    """The feature's standard deviation, by which effects in different units are ranked."""
    outcome: int | None = None
    """The class whose log odds change, if there are more than two."""
    against: str | None = None
    """The commonest level, as ``column=level``."""


@dataclass(frozen=True)
class Effects:
    """One predictor's effects, or why it has none."""

    found: tuple[Effect, ...] = ()
    log_odds: bool = False
    reason: str | None = None
    of_successes: bool = False
    """Whether they are of a count, though Bambi names it as a proportion."""


NOT_SAVED = Effects(reason="The file is from a version that did not work them out. Run it again.")
