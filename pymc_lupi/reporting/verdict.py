"""The verdict, what to do about it, and the gain that it rests on."""

from pymc_lupi.reporting.document import Section, TextTable, Tone
from pymc_lupi.reporting.formats import MISSING, count, gain_cells, gain_unit, number, percent
from pymc_lupi.results.assessment import Gain, Performance, Placebo, PlainScore
from pymc_lupi.results.comparison import ComparisonRecord

METHODS = {
    "loo": "each left out of the fit in turn",
    "leave_group_out": "each left out of the fit with its whole group",
    "kfold": "each left out of the fit with its fold",
    "holdout": "held out from the fit",
}
_PLAIN = {"rmse": "RMSE", "error_rate": "Error rate"}
NO_MODEL: tuple[str, Tone, str] = (
    "No model is worth using: a prediction that ignores the features does better on unseen rows.",
    "bad",
    "These rows show too little about the target. Look for other features, more labelled rows, or "
    "a few extreme targets that dominate the errors.",
)


def conclusion(record: ComparisonRecord) -> tuple[str, Tone, str]:
    """The verdict in one sentence, its tone, and the next step."""
    match record.verdict:
        case "unreliable":
            return (
                "Unreliable: the sampler failed its checks, so this result cannot be trusted.",
                "unreliable",
                "Do not act on any number here. Follow the warnings, then run it again.",
            )
        case "not_measured":
            return (
                "Gain not measured: this comparison cannot say which model to deploy.",
                "neutral",
                record.absent.get("gain", ""),
            )
        case "deploy_lupi":
            if record.table and record.performance and record.performance.worse_than_trivial:
                return NO_MODEL
            return (
                "Deploy the model trained with privileged information: it beats the baseline.",
                "good",
                _after_a_gain(record),
            )
        case "deploy_never":
            return (
                "Keep the baseline: training with privileged information made predictions worse.",
                "bad",
                "Do not ship the model trained with it." + _if_always_measured(record),
            )
    if record.gain and record.gain.lower > 0:
        return (
            "No detectable gain: a placebo does about as well as the real privileged information.",
            "neutral",
            "The deployed model beats the baseline, but that may be the model's doing alone. "
            "Make the baseline as flexible as the other model, and compare again.",
        )
    return (
        "No detectable gain from training with privileged information.",
        "neutral",
        "Keep the baseline for now." + _if_always_measured(record),
    )


def _after_a_gain(record: ComparisonRecord) -> str:
    keep = "Go on collecting that information for training; predictions will not need it."
    if record.placebo or "placebo" in record.absent:
        return keep
    return f"{keep} To rule out a weak baseline, run the placebo (placebo=True)."


def _if_always_measured(record: ComparisonRecord) -> str:
    if record.oracle_gain and record.oracle_gain.lower > 0:
        return " The privileged information would help if you could have it at prediction time."
    if record.verdict == "no_detectable_gain":
        more = "a large holdout" if record.gain and record.gain.sampled_from else "more rows"
        return f" A gain inside the interval is not ruled out; {more} would narrow it."
    return ""


def gain_section(
    rivals: dict[str, Gain | None], placebo: Placebo | None, absences: list[str]
) -> Section | None:
    """How each model did on unseen rows. The first is the one that would be shipped."""
    name, gain = next(iter(rivals.items()))
    if gain is None:
        return None
    return Section(
        "Gain",
        "does it predict unseen rows better?",
        _gain_answer(gain),
        table=_gain_table({name: rival for name, rival in rivals.items() if rival}, gain.plain),
        notes=(_gain_method(gain), *_placebo_note(name.lower(), placebo), *absences),
    )


def log_gain_note(found: Performance | None) -> list[str]:
    """Where a holdout's verdict goes by a loss, which says little about a rare class."""
    if not (found and found.log_gain and found.model):
        return []
    value, ends = gain_cells(found.log_gain)
    ours, theirs = (number(each.log_score, decimals=3) for each in (found.model, found.baseline))
    return [
        f"The log score is {ours}, against the baseline's {theirs}: a difference of {value} (95% "
        f"interval: {ends}). It can tell models apart where the error rate cannot."
    ]


def _gain_answer(gain: Gain) -> str:
    if gain.lower > 0:
        answer = "Yes: the whole interval is above zero."
    elif gain.upper < 0:
        answer = "No, worse: the whole interval is below zero."
    else:
        answer = "Not detectably: the interval includes zero."
    if plain := gain.plain:
        deployed, baseline = _plain(plain, plain.model), _plain(plain, plain.baseline)
        answer += f" {_PLAIN[plain.metric]} is {deployed}, against the baseline's {baseline}."
    return answer


def _gain_table(rivals: dict[str, Gain], plain: PlainScore | None) -> TextTable:
    rows = [("Baseline", "", "", _plain(plain, plain.baseline))] if plain else []
    for name, gain in rivals.items():
        score = _plain(gain.plain, gain.plain.model) if gain.plain else MISSING
        rows.append((name, *gain_cells(gain), score))
    header = ("Model", "Gain", "95% interval", *([_PLAIN[plain.metric]] if plain else []))
    return TextTable(header, tuple(row[: len(header)] for row in rows))


def _plain(plain: PlainScore, value: float) -> str:
    if plain.metric == "error_rate":
        return percent(value)
    return number(value, digits=4)


def _gain_method(gain: Gain) -> str:
    rows = count(gain.rows, "row")
    if gain.sampled_from:
        rows = f"a sample of {gain.rows:,} of {count(gain.sampled_from, 'row')}"
    rows += f", {METHODS[gain.method]}"
    promise = " The interval is guaranteed for independent rows." if gain.guaranteed else ""
    return f"Gain over the baseline in {gain_unit(gain)}, on {rows}.{promise}"


def _placebo_note(model: str, placebo: Placebo | None) -> list[str]:
    if placebo is None:
        return []
    lead, ends = gain_cells(placebo.advantage)
    outcome = "does not clearly beat it" if placebo.matches else "beats it"
    return [
        f"The placebo is trained on shuffled privileged information. The {model} model "
        f"{outcome}: the difference is {lead} ({ends})."
    ]
