"""The verdict of a comparison or a training, and the gain on unseen rows that it rests on.

Both kinds of result have the same headlines. Only the next step differs: a comparison ships the
baseline unless a gain was shown, and a training ships its whole stack unless a loss was.
"""

from pymc_lupi.reporting.document import Section, TextTable, Tone
from pymc_lupi.reporting.formats import MISSING, count, gain_cells, gain_unit, number, percent
from pymc_lupi.results.assessment import Gain, Performance, Placebo, PlainScore, Worth
from pymc_lupi.results.comparison import ComparisonRecord
from pymc_lupi.results.names import quoted
from pymc_lupi.results.training import TrainingRecord

type Assessed = ComparisonRecord | TrainingRecord

# By finding: a verdict, or a special case of one that needs its own words.
_HEADLINES = {
    "unreliable": "Unreliable: the sampler failed its checks, so this result cannot be trusted.",
    "futile": "No model is worth using: ignoring the features does better on unseen rows.",
    "unused": "Ship the baseline: no method used the privileged information.",
    "not_measured": "Gain not measured: this run cannot say which model is better.",
    "deploy_lupi": "Deploy the model trained with privileged information: it beats the baseline.",
    "deploy_never": "Keep the baseline: training with privileged information made predictions "
    "worse.",
    "placebo_matches": "No detectable gain: a placebo does as well as the privileged information.",
    "no_detectable_gain": "No detectable gain from training with privileged information.",
}
_TONES: dict[str, Tone] = {
    "unreliable": "unreliable",
    "futile": "bad",
    "deploy_lupi": "good",
    "deploy_never": "bad",
}
_SHIP = "Ship the recommended model"
_PLAIN = {"rmse": "RMSE", "error_rate": "Error rate"}
_METRICS = {"log_score": "log score", "zero_one": "error rate", "brier": "Brier score"}
HOW_SCORED = {
    "loo": "each left out of the fit in turn",
    "leave_group_out": "each left out of the fit with its whole group",
    "kfold": "each left out of the fit with its fold",
    "forward": "each predicted from earlier rows alone",
    "holdout": "held out from the fit",
}


def conclusion(record: Assessed) -> tuple[str, Tone, str]:
    """The verdict in one sentence, its tone, and the next step."""
    finding = _finding(record)
    if finding == "futile":
        advice = (
            "These rows show too little about the target. Look for other features, more labelled "
            "rows, or a few extreme targets that dominate the errors."
        )
    elif isinstance(record, TrainingRecord):
        advice = _after_training(record, finding)
    else:
        advice = _after_comparing(record, finding)
    return _HEADLINES[finding], _TONES.get(finding, "neutral"), advice


def _finding(record: Assessed) -> str:
    verdict = record.verdict
    if isinstance(record, TrainingRecord):
        if record.futile and verdict != "deploy_never":
            return "futile"
        if record.method is None:
            return "unused"
    elif verdict == "deploy_lupi" and record.table and record.worse_than_trivial:
        return "futile"
    if verdict == "no_detectable_gain" and record.gain and record.gain.lower > 0:
        return "placebo_matches"
    return verdict


def _after_comparing(record: ComparisonRecord, finding: str) -> str:
    match finding:
        case "unreliable":
            return "Do not act on it. Follow the warnings, then run it again."
        case "not_measured":
            return record.absent.get("gain", "")
        case "deploy_lupi":
            keep = "Go on collecting that information for training; predictions will not need it."
            if record.placebo or "placebo" in record.absent:
                return keep
            return f"{keep} To rule out a weak baseline, run the placebo (placebo=True)."
        case "placebo_matches":
            return (
                "The deployed model beats the baseline, but that may be the model's doing alone. "
                "Make the baseline as flexible as the other model, and compare again."
            )
    lost = finding == "deploy_never"
    advice = "Do not ship the model trained with it." if lost else "Keep the baseline for now."
    if _lost_by_dropping(record):
        advice += ' The loss may come from dropping weights, so try deploy="project" next.'
    if record.oracle_gain and record.oracle_gain.lower > 0:
        advice += " The privileged information would help if you could have it at prediction time."
    elif not lost:
        more = "a large holdout" if record.gain and record.gain.sampled_from else "more rows"
        advice += f" A gain inside the interval is not ruled out; {more} would narrow it."
    return advice


def _lost_by_dropping(record: ComparisonRecord) -> bool:
    """If the oracle does no better, the target never read the variables that were dropped."""
    gain, oracle = record.gain, record.oracle_gain
    if not (record.deployment and record.deployment.dropped and gain and gain.value < 0):
        return False
    return oracle is None or oracle.value - gain.value > gain.se / 2


def _after_training(record: TrainingRecord, finding: str) -> str:
    match finding:
        case "unused":
            return " ".join(record.notes)
        case "not_measured" if record.table.sampling.no_gain:
            return (
                f"Check the recommended model before you ship it. {record.table.sampling.no_gain}"
            )
        case "not_measured":
            return f"{_SHIP}. {record.absent['gain']}"
        case "deploy_lupi":
            worth = f" {_worth_in_words(record, record.worth)}" if record.worth else ""
            return f"{_SHIP}.{worth}"
        case "deploy_never":
            return "So the baseline is recommended, and predictions use it."
    advice = (
        "Claim nothing for the PI. Predictions use the recommended model, which holds the "
        "baseline's members and gives little weight to those that fail."
    )
    if not record.holds_baseline:
        advice = f"{_SHIP} if the PI did choose the labelled rows: the baseline is then biased."
    if finding == "no_detectable_gain" and record.gain and record.rows_to_detect:
        size = "A gain of the estimated size"
        if record.gain.value <= 0:
            size = "Even a gain at the top of the interval"
        rows = count(_rounded(record.rows_to_detect), "unseen labelled row")
        advice += f" {size} would take about {rows} to detect four times in five."
    return advice


def rivals(record: Assessed) -> dict[str, Gain]:
    """The gain of each model that was set against the baseline, by the name that users see."""
    shipped = record.rival.title()
    gains = {shipped: record.gain, "Placebo": record.placebo, "Oracle": record.oracle_gain}
    return {name: gain for name, gain in gains.items() if gain}


def gain_section(record: Assessed) -> Section | None:
    """How each model did on unseen rows."""
    gain = record.gain
    if gain is None:
        return _oracle_alone(record.oracle_gain) if record.oracle_gain else None
    answer, plain = _outcome(gain)[0], gain.plain
    if plain:
        model, baseline = _plain(plain, plain.model), _plain(plain, plain.baseline)
        answer += f" {_PLAIN[plain.metric]} is {model}, against the baseline's {baseline}."
    notes = [_gain_method(gain)]
    if record.placebo:
        notes.append(_placebo_note(record.rival, record.placebo))
    notes += record.reasons("oracle_gain", "placebo")
    notes += log_gain_note(record.performance)
    table = _gain_table(rivals(record), plain)
    return Section("Gain", "does it predict unseen rows better?", answer, table=table, notes=notes)


def gain_for_anyone(record: Assessed) -> str:
    """The gain's answer, for a reader who is not a statistician."""
    gain, model = record.gain, f"{record.rival} model"
    if gain is None:
        return f"The {model} could not be scored on rows that it had not seen."
    outcome = _outcome(gain)[1]
    if gain.lower > 0 and record.placebo and record.placebo.matches:
        outcome += ", but so does a placebo"
    measure = _METRICS.get(gain.metric, f"loss {gain.metric}")
    return f"On rows that neither had seen, the {model} {outcome}. That goes by the {measure}."


def _outcome(gain: Gain) -> tuple[str, str]:
    """Which side of zero the interval is on, in a statistician's words and in anyone's."""
    if gain.lower > 0:
        return (
            "Yes: the whole interval is above zero.",
            "does better than the baseline, by more than chance would explain",
        )
    if gain.upper < 0:
        return (
            "No, worse: the whole interval is below zero.",
            "does worse than the baseline, by more than chance would explain",
        )
    return (
        "Not detectably: the interval includes zero.",
        "and the baseline differ by no more than chance could explain",
    )


def _oracle_alone(gain: Gain) -> Section:
    value, ends = gain_cells(gain)
    answer = (
        f"With its PI, the oracle's gain over the baseline is {value} (95% interval: {ends}), in "
        f"{gain_unit(gain)}."
    )
    return Section("Oracle", "what if the PI were always known?", answer)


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


def _gain_table(gains: dict[str, Gain], plain: PlainScore | None) -> TextTable:
    header = ["Model", "Gain", "95% interval"]
    rows = [[name, *gain_cells(gain)] for name, gain in gains.items()]
    if plain:
        header.append(_PLAIN[plain.metric])
        for row, gain in zip(rows, gains.values(), strict=True):
            row.append(_plain(plain, gain.plain.model) if gain.plain else MISSING)
        rows.insert(0, ["Baseline", "", "", _plain(plain, plain.baseline)])
    return TextTable(header, rows)


def _plain(plain: PlainScore, value: float) -> str:
    if plain.metric == "error_rate":
        return percent(value)
    return number(value, digits=4)


def _gain_method(gain: Gain) -> str:
    rows = count(gain.rows, "row")
    if gain.sampled_from:
        rows = f"a sample of {gain.rows:,} of {count(gain.sampled_from, 'row')}"
    rows += f", {HOW_SCORED[gain.method]}"
    promise = " The interval is guaranteed for independent rows." if gain.guaranteed else ""
    return f"Gain over the baseline in {gain_unit(gain)}, on {rows}.{promise}"


def _placebo_note(model: str, placebo: Placebo) -> str:
    lead, ends = gain_cells(placebo.advantage)
    outcome = "does not clearly beat it" if placebo.matches else "beats it"
    if placebo.advantage.upper < 0:
        outcome = "does worse than it"
    return (
        f"The placebo is trained on shuffled privileged information. The {model} model "
        f"{outcome}: the difference is {lead} ({ends})."
    )


def _worth_in_words(record: TrainingRecord, worth: Worth) -> str:
    own = f"{count(record.n, 'labelled row')} with {quoted(record.users_names[1], most=3)}"
    lower, upper = (
        None if rows is None else f"{_rounded(rows):,}" for rows in (worth.lower, worth.upper)
    )
    if worth.rows is None:
        if (worth.lower or 0) <= record.n:
            return f"The gain and the learning curve are too uncertain to say what {own} are worth."
        return (
            f"{own} did as well as at least {lower} labelled rows alone. The "
            "baseline's learning curve is too flat to say how many more."
        )
    ends = f"{lower} to {upper}" if upper else f"{lower} or more"
    return (
        f"{own} did as well as about {count(_rounded(worth.rows), 'labelled row')} alone (95% "
        f"interval: {ends})."
    )


def _rounded(rows: int) -> int:
    return round(rows, min(0, 2 - len(str(rows))))


def learning_section(record: TrainingRecord) -> Section:
    """The learning curves, and the labelled rows that a gain is worth, if one was shown."""
    title, curve = ("Learning curve", "what would more labelled rows bring?"), record.learning_curve
    if curve is None:
        return Section(*title, f"Not computed. {record.absent.get('worth', '')}")
    points = zip(curve.rows, curve.baseline, curve.recommended, strict=True)
    rows = [
        (f"{size:,.0f}", number(baseline, decimals=3), number(recommended, decimals=3))
        for size, baseline, recommended in points
    ]
    answer = ""
    note = "The log score per unseen row, when fewer of the labels are used; higher is better."
    if record.worth and record.verdict == "deploy_lupi":
        answer = _worth_in_words(record, record.worth)
        note += " The count of labelled rows extends the baseline's curve, so it is rough."
    if record.gain and record.gain.method == "holdout":
        note += (
            " The curves are cross-validated on the labelled rows alone. Where they disagree with "
            "the gain on a larger holdout, trust the holdout."
        )
    table = TextTable(("Labelled rows", "Baseline", record.rival.title()), rows)
    return Section(*title, answer, table=table, notes=(note,))
