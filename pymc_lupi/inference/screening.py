"""Honest rankings of many gains: intervals that hold together, and ties where they overlap."""

from collections.abc import Sequence
from dataclasses import replace

from pymc_lupi.inference.scores import LEVEL, interval_radius, t_quantile
from pymc_lupi.records.gain import Gain
from pymc_lupi.records.screening import Advice, Candidate

_ERROR_RATE = 0.05


def joint_confidence(trials: int) -> float:
    """Bonferroni's level for each interval, so that all of them hold together at 95%."""
    return 1 - _ERROR_RATE / max(trials, 1)


def widened(gain: Gain | None, confidence: float, units: int) -> Gain | None:
    """The gain with its interval at this level, from this many independent rows or groups."""
    if gain is None:
        return None
    old, new = t_quantile(LEVEL, units), t_quantile(confidence, units)

    def rescaled(distance: float) -> float:
        # An end's distance gives back the skew that it allowed for.
        slope = distance / old**2 - gain.se**2 / distance if distance else 0.0
        return interval_radius(gain.se, new, max(slope, 0.0))

    down, up = rescaled(gain.value - gain.lower), rescaled(gain.upper - gain.value)
    return replace(gain, lower=gain.value - down, upper=gain.value + up)


def tied_ranks(gains: Sequence[Gain | None]) -> list[int | None]:
    """One more than the number of gains that are wholly above each."""
    scored = [gain for gain in gains if gain is not None]
    return [1 + sum(g.lower > gain.upper for g in scored) if gain else None for gain in gains]


def advise(candidate: Candidate) -> Advice:
    """What to do about a candidate. A gain counts only if it is reliable and beats its placebo."""
    if {"leak", "identifier"} & set(candidate.flags):
        return "suspect"
    trials = [trial for trial in candidate.trials if trial.reliable]
    if any(t.gain and t.gain.lower > 0 and not t.placebo_matches for t in trials):
        return "collect_for_training"
    if any(trial.oracle_gain and trial.oracle_gain.lower > 0 for trial in trials):
        return "collect_always"
    return "unreliable" if len(trials) < len(candidate.trials) else "no_detectable_gain"
