"""The first page of a report, for a reader who is not a statistician."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial

from pymc_lupi.reporting.document import Fact, Section, TextTable, sampling_facts
from pymc_lupi.reporting.formats import MISSING, alike, count, number, percent
from pymc_lupi.reporting.verdict import HOW_SCORED, Assessed, gain_for_anyone, log_gain_note
from pymc_lupi.results.assessment import NOT_SAVED, Effect, Measures, Performance
from pymc_lupi.results.names import listed
from pymc_lupi.results.training import TrainingRecord

MEASURES, EFFECTS = "How well it predicts", "What moves the prediction"
_MOST_EFFECTS, _FEW_EVENTS = 20, 20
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


def data_facts(record: Assessed) -> list[Fact]:
    """What was predicted, from what, and on how many rows."""
    table = record.table
    target, privileged = record.users_names
    rows = count(record.n, "row") if record.n else "A single value"
    if isinstance(record, TrainingRecord) and record.n_unlabelled:
        rows += f" with the target, and {record.n_unlabelled:,} without"
    facts = [Fact("Target", target), Fact("Rows", rows), *sampling_facts(table)]
    events = record.events
    labels = record.class_labels or range(len(events))
    if len(events) == 2:
        positive = " or ".join(table.target.positive) if table else ""
        share = percent(events[1] / sum(events))
        facts.append(Fact("Positive", f"{target} = {positive or labels[1]}"))
        facts.append(Fact("Events", f"{events[1]:,} positive, which is {share}"))
    elif events:
        counts = [f"{label} ({n:,})" for label, n in zip(labels, events, strict=False)]
        facts.append(Fact("Classes", listed(counts, most=20)))
    features = _features(record)
    if features:
        facts.append(Fact("Features", f"{len(features):,}: {listed(_folded(features), most=20)}"))
    hidden = listed(privileged, most=40) or "Built into the oracle"
    facts.append(Fact("Privileged", f"{hidden}: known in training, but not when predicting"))
    models = (
        f"The {record.rival} model is trained with the privileged information, and the baseline "
        "without. Neither needs it to predict."
    )
    facts.append(Fact("Models", models))
    if record.scope:
        facts.append(Fact("Groups", record.scope))
    return facts


def overview(record: Assessed) -> list[Section]:
    """The familiar measures, then the effects. An unreliable result has no first page."""
    if not record.reliable:
        return []
    return [section for section in (_measures(record), _effects(record)) if section]


def effects_by_model(record: Assessed) -> dict[str, dict[str, Effect]]:
    """Each effect under its label, the strongest first, for the model to ship and the baseline."""
    classes = record.class_labels
    found: dict[str, dict[str, Effect]] = {}
    for model in (record.rival, "baseline"):
        effects = record.effects.get(model, NOT_SAVED).found
        for each in sorted(effects, key=lambda each: -abs(each.effect * each.spread)):
            label = each.feature
            if each.outcome is not None:
                label += f" on {classes[each.outcome] if classes else f'class {each.outcome}'}"
            found.setdefault(label, {})[model.title()] = each
    return found


def measures_by_model(record: Assessed, found: Performance) -> dict[str, Measures]:
    """Those of the model to ship, if it could be scored, and of the baseline."""
    shipped = {record.rival.title(): found.model} if found.model else {}
    return shipped | {"Baseline": found.baseline}


def _features(record: Assessed) -> list[str]:
    """A table's columns, or else the containers, or a matrix's columns where effects name them."""
    if record.table:
        return [column.name for column in record.table.features]
    names: list[str] = list(record.features)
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


def _measures(record: Assessed) -> Section | None:
    found = record.performance
    if found is None:
        return None
    models = measures_by_model(record, found) | {"Trivial": found.trivial}
    rows, meanings = [], []
    for key, (name, formatted, meaning) in _ROWS.items():
        if getattr(found.baseline, key) is not None:
            rows.append([name, *(formatted(getattr(each, key)) for each in models.values())])
            meanings.append(meaning)
    gain = record.gain or record.oracle_gain
    how = f", {HOW_SCORED[gain.method]}" if gain else ""
    trivial = "the classes' shares" if found.events else "the mean"
    notes = [
        f"Measured on {count(found.rows, 'row')}{how}. The trivial predictor ignores the features, "
        f"and always gives {trivial}.",
        " ".join(meanings),
    ]
    if len(found.events) == 2 and min(found.events) <= 0.15 * found.rows:
        notes.append(_rare_class(min(found.events)))
    low_auc = any(each.auc is not None and each.auc < 0.47 for each in models.values())
    if low_auc and gain and gain.method not in ("holdout", "forward"):
        notes.append(_LOW_AUC)
    notes += log_gain_note(found)
    table = TextTable(("Measure", *models), rows)
    return Section(MEASURES, answer=gain_for_anyone(record), table=table, notes=notes)


def _rare_class(rows: int) -> str:
    note = "One class is rare, so the error rate says little."
    if rows < _FEW_EVENTS:
        note += f" With {count(rows, 'such row')}, every measure is rough."
    return note


def _effects(record: Assessed) -> Section | None:
    effects = effects_by_model(record)
    if not effects:
        return None
    first, *others = dict.fromkeys(model for each in effects.values() for model in each)
    shown = dict(list(effects.items())[:_MOST_EFFECTS])
    rows = [
        (label, *_cells(each.get(first)), *(_cells(each.get(model))[0] for model in others))
        for label, each in shown.items()
    ]
    notes = [
        "These describe the predictor, and not what causes the outcome. The strongest is first."
    ]
    step = "one more unit of a feature"
    levels = dict.fromkeys(next(iter(each.values())).against for each in shown.values())
    against = [level for level in levels if level]
    if against:
        step += ", or for a level against the commonest one"
        notes.append(f"The commonest levels: {listed(against, most=_MOST_EFFECTS)}.")
    unit, baseline = f"'{record.users_names[0]}'", record.effects["baseline"]
    if baseline.log_odds:
        unit = "the log odds of " + ("being positive" if len(record.events) == 2 else "each class")
        notes.append("A change of 0.7 in log odds doubles the odds, and one of −0.7 halves them.")
    elif baseline.of_successes:
        unit = f"the count of successes in {unit}"
    if len(effects) > _MOST_EFFECTS:
        notes.append(f"These are {_MOST_EFFECTS} of {len(effects):,}; effects() gives them all.")
    answer = f"The average change in {unit}, as the {first.lower()} model predicts it, for {step}."
    table = TextTable(("Feature", "Effect", "95% interval", *others), rows)
    return Section(EFFECTS, answer=answer, table=table, notes=notes)


def _cells(effect: Effect | None) -> tuple[str, str]:
    if effect is None:
        return MISSING, MISSING
    values = [effect.effect, effect.lower, effect.upper]
    value, lower, upper = alike(values, spread=4 * (effect.upper - effect.lower))
    return value, f"{lower} to {upper}"
