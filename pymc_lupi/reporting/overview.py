"""The first page of a report, for a reader who is not a statistician."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial

from pymc_lupi.reporting.document import Fact, Section, TextTable
from pymc_lupi.reporting.formats import MISSING, alike, count, listed, number, percent
from pymc_lupi.reporting.plots.predictions import effects_by_model
from pymc_lupi.reporting.verdict import METHODS, log_gain_note
from pymc_lupi.results.assessment import NOT_SAVED, Effect, Gain, Performance
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.training import TrainingRecord

type Record = ComparisonRecord | TrainingRecord

MEASURES, EFFECTS = "How well it predicts", "What moves the prediction"
_MOST_EFFECTS, _FEW_EVENTS = 20, 20
_METRICS = {"log_score": "log score", "zero_one": "error rate", "brier": "Brier score"}
_LOW_AUC = (
    "Leaving a row out moves its prediction away from its outcome, so a model that has learned "
    "little gets an AUC below 0.5. Read that as guessing."
)
_PLACES = partial(number, decimals=3)
_ROWS: dict[str, tuple[str, Callable[[float], str], str]] = {
    "auc": (
        "AUC",
        _PLACES,
        "AUC is the chance that a row with the outcome is ranked above one without: 0.5 is "
        "guessing, and 1 is perfect.",
    ),
    "brier": (
        "Brier score",
        number,
        "The Brier score is the mean squared error of the probabilities: lower is better.",
    ),
    "log_score": (
        "Log score",
        _PLACES,
        "The log score rewards giving a high probability to what happened: nearer 0 is better.",
    ),
    "error_rate": ("Error rate", percent, "The error rate is that of naming the likeliest class."),
    "rmse": (
        "RMSE",
        partial(number, digits=4),
        "RMSE is the size of a typical miss, in the target's units: lower is better.",
    ),
    "coverage": (
        "Coverage",
        percent,
        "Coverage is the share of outcomes inside their 95% interval, which should be near 95%.",
    ),
}


def data_facts(record: Record) -> tuple[Fact, ...]:
    """What was predicted, from what, and on how many rows."""
    table = record.table
    target, privileged = _names(record)
    rows = count(record.n, "row") if record.n else "A single value"
    if isinstance(record, TrainingRecord) and record.n_unlabelled:
        rows += f" with the target, and {record.n_unlabelled:,} without"
    facts = [Fact("Target", target), Fact("Rows", rows)]
    labels, events = _classes(record), record.events
    if len(events) == 2:
        positive = " or ".join(table.target.positive) if table else ""
        share = percent(events[1] / sum(events))
        facts.append(Fact("Positive", f"{target} = {positive or labels[1]}"))
        facts.append(Fact("Events", f"{events[1]:,} positive, which is {share}"))
    elif events:
        counts = [f"{label} ({n:,})" for label, n in zip(labels, events, strict=False)]
        facts.append(Fact("Classes", listed(counts, most=20)))
    features = [each.name for each in table.features] if table else _features(record)
    if features:
        facts.append(Fact("Features", f"{len(features):,}: {listed(_folded(features), most=20)}"))
    hidden = listed(privileged, most=40) or "Built into the always-PI model"
    facts.append(Fact("Privileged", f"{hidden}: known in training, but not when predicting"))
    models = (
        f"The {record.rival} model is trained with the privileged information, and the baseline "
        "without. Neither needs it to predict."
    )
    scope = (
        [Fact("Groups", record.scope)]
        if isinstance(record, ComparisonRecord) and record.scope
        else []
    )
    return (*facts, Fact("Models", models), *scope)


def overview(record: Record) -> tuple[Section, ...]:
    """The familiar measures, then the effects. An unreliable result has no first page."""
    if not record.reliable:
        return ()
    return tuple(filter(None, (_measures(record), _effects(record))))


def _names(record: Record) -> tuple[str, tuple[str, ...]]:
    if isinstance(record, ComparisonRecord):
        return record.users_names
    return record.table.target.name, tuple(column.name for column in record.table.privileged)


def _classes(record: Record) -> list[str]:
    known = record.classes or (record.table and record.table.target.levels)
    return [str(label) for label in known or range(len(record.events))]


def _features(record: Record) -> list[str]:
    """A matrix's columns, where the effects name them."""
    names = list(record.features) if isinstance(record, ComparisonRecord) else []
    moved = dict.fromkeys(each.feature for each in record.effects.get("baseline", NOT_SAVED).found)
    whole = all(any(f == n or f.startswith(f"{n}=") for n in names) for f in moved)
    others = [n for n in names if not any(re.match(rf"{re.escape(n)}($|[=\[])", f) for f in moved)]
    # Coords name a matrix's columns without the matrix, which then has no entry of its own.
    labelled = any(not f.startswith(tuple(names)) for f in moved)
    return names if whole else [*moved, *([] if labelled else others)]


def _folded(features: list[str]) -> list[str]:
    """``x[0]``, ``x[1]``, ... as one entry."""
    stems = Counter(re.sub(r"\[[\d, ]+\]$", "", name) for name in features)
    return [f"{stem} ({n:,} columns)" if n > 1 else stem for stem, n in stems.items()]


def _measures(record: Record) -> Section | None:
    if (found := record.performance) is None:
        return None
    shipped = record.rival.title()
    named = ((shipped, found.model), ("Baseline", found.baseline), ("Trivial", found.trivial))
    models = {name: measures for name, measures in named if measures}
    shown = [key for key in _ROWS if getattr(found.baseline, key) is not None]
    rows = tuple(
        (_ROWS[key][0], *(_ROWS[key][1](getattr(each, key)) for each in models.values()))
        for key in shown
    )
    gain = record.gain or getattr(record, "oracle_gain", None)
    how = f", {METHODS[gain.method]}" if gain else ""
    left_out = gain is not None and gain.method != "holdout"
    low = left_out and any(x.auc is not None and x.auc < 0.47 for x in models.values())
    trivial = "the classes' shares" if found.events else "the mean"
    notes = (
        f"Measured on {count(found.rows, 'row')}{how}. The trivial predictor ignores the features, "
        f"and always gives {trivial}.",
        " ".join(_ROWS[key][2] for key in shown),
        *_rare(found),
        *[_LOW_AUC] * low,
        *log_gain_note(found),
    )
    table = TextTable(("Measure", *models), rows)
    return Section(MEASURES, answer=_answer(record, record.gain), table=table, notes=notes)


def _answer(record: Record, gain: Gain | None) -> str:
    model = record.rival
    if gain is None:
        return f"The {model} model could not be scored on rows that it had not seen."
    if gain.lower > 0:
        outcome = "does better than the baseline, by more than chance would explain"
        outcome += ", but so does a placebo" * bool(record.placebo and record.placebo.matches)
    elif gain.upper < 0:
        outcome = "does worse than the baseline, by more than chance would explain"
    else:
        outcome = "and the baseline differ by no more than chance could explain"
    measure = _METRICS.get(gain.metric, f"loss {gain.metric}")
    return (
        f"On rows that neither had seen, the {model} model {outcome}. That goes by the {measure}."
    )


def _rare(found: Performance) -> list[str]:
    if len(found.events) != 2 or min(found.events) > 0.15 * found.rows:
        return []
    rare = min(found.events)
    few = f" With {count(rare, 'such row')}, every measure is rough." * (rare < _FEW_EVENTS)
    return [f"One class is rare, so the error rate says little.{few}"]


def _effects(record: Record) -> Section | None:
    if not (effects := effects_by_model(record)):
        return None
    models = list(dict.fromkeys(model for each in effects.values() for model in each))
    rows = tuple(
        (label, *_cells(each.get(models[0])), *(_cells(each.get(m))[0] for m in models[1:]))
        for label, each in list(effects.items())[:_MOST_EFFECTS]
    )
    unit = (
        "the count of successes in " * record.effects["baseline"].of_successes + _names(record)[0]
    )
    if record.effects["baseline"].log_odds:
        unit = "the log odds of " + ("being positive" if len(record.events) == 2 else "each class")
    shown = [next(iter(each.values())) for each in effects.values()][:_MOST_EFFECTS]
    against = list(dict.fromkeys(each.against for each in shown if each.against))
    answer = (
        f"The average change in {unit}, as the {models[0].lower()} model predicts it, for one more "
        f"unit of a feature{', or for a level against the commonest one' * bool(against)}."
    )
    notes = [
        "These describe the predictor, and not what causes the outcome. The strongest is first."
    ]
    notes += [f"The commonest levels: {listed(against, most=_MOST_EFFECTS)}."] * bool(against)
    if record.effects["baseline"].log_odds:
        notes.append("A change of 0.7 in log odds doubles the odds, and one of −0.7 halves them.")
    if len(effects) > _MOST_EFFECTS:
        notes.append(f"These are {_MOST_EFFECTS} of {len(effects):,}; effects() gives them all.")
    header = ("Feature", "Effect", "95% interval", *models[1:])
    return Section(EFFECTS, answer=answer, table=TextTable(header, rows), notes=tuple(notes))


def _cells(effect: Effect | None) -> tuple[str, str]:
    if effect is None:
        return MISSING, MISSING
    values = [effect.effect, effect.lower, effect.upper]
    value, lower, upper = alike(values, spread=4 * (effect.upper - effect.lower))
    return value, f"{lower} to {upper}"
