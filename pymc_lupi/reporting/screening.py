"""A screening in words."""

from collections import Counter
from dataclasses import replace

from pymc_lupi.reporting.document import (
    Fact,
    Section,
    Summary,
    TextTable,
    Tone,
    sampling_facts,
    table_section,
)
from pymc_lupi.reporting.formats import MISSING, count, estimate, gain_cells
from pymc_lupi.results.names import quoted
from pymc_lupi.results.screening import Candidate, Measure, ScreeningRecord, Trial

_STRONG_EVIDENCE = 3.0
_ROLES = {"noise": "noise scale", "finer": "finer measurement"}
_FLAGS = {"leak": "leaks the target", "identifier": "identifier", "unusable": "unusable"}


def summarise_screening(record: ScreeningRecord) -> Summary:
    """Which columns are worth collecting, and for what."""
    about = (
        Fact("Target", f"'{record.table.target.name}' ({count(record.n, 'row')})"),
        Fact("Privileged", quoted([candidate.name for candidate in record.candidates], most=40)),
        *sampling_facts(record.table),
    )
    reading = (
        "Gains are in log score per unseen row, over a baseline with none of these columns. The "
        "intervals are widened so that all of one table hold together at 95%. Equal ranks (=) "
        "are ties. ΔZ is potential on the training rows, not gain."
    )
    sections = (
        Section(
            "Training only",
            "which column helps a model that predicts without it?",
            _answer(record, "gain"),
            table=_table(record, "gain"),
            notes=("The placebo is the same model, trained on a shuffled copy of the column.",),
        ),
        Section(
            "Always measured",
            "which column helps if predictions can use it too?",
            _answer(record, "oracle_gain"),
            table=_table(record, "oracle_gain"),
            notes=(reading,),
        ),
        table_section(record.table),
    )
    title = "Which column is worth collecting?"
    rankings = [replace(each, answer="", notes=()) for each in sections[:2]]
    rankings[1] = replace(rankings[1], notes=("Gains are in log score per unseen row.",))
    summary = Summary(title, *_conclusion(record), about, sections, record.warnings)
    brief = rankings if record.reliable else ()
    return replace(summary, brief=brief, remarks=record.table.decisions())


def _advised(record: ScreeningRecord, advice: str, measure: Measure) -> list[str]:
    return [each.name for each, _ in record.ranked_trials(measure) if each.advice == advice]


def _conclusion(record: ScreeningRecord) -> tuple[str, Tone, str]:
    if not record.reliable:
        return (
            "Unreliable: the sampler failed its checks, so this ranking cannot be trusted.",
            "unreliable",
            "Do not act on it. Follow the warnings, then run it again.",
        )
    training = quoted(_advised(record, "collect_for_training", "gain"), most=4)
    always = quoted(_advised(record, "collect_always", "oracle_gain"), most=4)
    flagged = [candidate.name for candidate in record.candidates if candidate.advice == "suspect"]
    caution = f" Check {quoted(flagged, most=4)} first: see the warnings." if flagged else ""
    if training:
        return (
            f"Worth collecting for training alone: {training}.",
            "good",
            "Confirm it with a full comparison, on rows that were not screened if you have them."
            + (f" Useful only if also measured at prediction time: {always}." if always else "")
            + caution,
        )
    if always:
        return (
            f"Worth collecting only if it is also measured at prediction time: {always}.",
            "neutral",
            "No column shows a detectable gain when it is used for training alone." + caution,
        )
    return (
        f"No detectable gain from any {'unflagged ' if flagged else ''}column.",
        "neutral",
        f"Keep the baseline for now; a gain inside an interval is not ruled out.{_promise(record)}"
        + caution,
    )


def _promise(record: ScreeningRecord) -> str:
    """Names the columns whose evidence is strong although their gain is not yet clear."""
    sound = _sound_trials(record, "oracle_gain")
    names = [name for name, trial in sound.items() if trial.delta_z.value >= _STRONG_EVIDENCE]
    return f" The training rows do show potential in {quoted(names, most=4)}." if names else ""


def _sound_trials(record: ScreeningRecord, measure: Measure) -> dict[str, Trial]:
    """The best trial of each unflagged candidate, if it is reliable."""
    ranked = record.ranked_trials(measure)
    return {each.name: trial for each, trial in ranked if trial.reliable and not each.flags}


def _answer(record: ScreeningRecord, measure: Measure) -> str:
    if not record.reliable:
        return "Unknown: these numbers cannot be trusted."
    if measure == "gain":
        helpful = _advised(record, "collect_for_training", measure)
    else:
        sound = _sound_trials(record, measure)
        helpful = [name for name, trial in sound.items() if getattr(trial, measure).lower > 0]
    return f"A detectable gain from {quoted(helpful)}." if helpful else "None detectably."


def _table(record: ScreeningRecord, measure: Measure) -> TextTable:
    ranked = record.ranked_trials(measure)
    places = [c.gain_rank if measure == "gain" else c.oracle_rank for c, _ in ranked]
    shared = Counter(places)
    rows = []
    for (candidate, trial), place in zip(ranked, places, strict=True):
        rows.append((
            _marked(candidate, reliable=trial.reliable),
            f"{place}{'=' if shared[place] > 1 else ''}" if place else MISSING,
            *gain_cells(getattr(trial, measure)),
            _ROLES.get(trial.role, trial.role),
            _placebo(trial) if measure == "gain" else estimate(trial.delta_z, signed=True),
        ))  # fmt: skip
    for candidate in record.candidates:
        if not candidate.best(measure):
            rows.append((_marked(candidate, reliable=True), "", "", "", "", ""))
    last = "Placebo" if measure == "gain" else "ΔZ"
    return TextTable(("Column", "Rank", "Gain", "Interval", "Used as", last), rows)


def _marked(candidate: Candidate, *, reliable: bool) -> str:
    marks = [_FLAGS[flag] for flag in candidate.flags] + ([] if reliable else ["unreliable"])
    return f"{candidate.name} ({', '.join(marks)})" if marks else candidate.name


def _placebo(trial: Trial) -> str:
    if trial.placebo is None:
        return MISSING
    overruled = trial.placebo_matches and trial.gain and trial.gain.lower > 0
    return gain_cells(trial.placebo)[0] + (" (matches)" if overruled else "")
