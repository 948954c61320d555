"""A training in words."""

from pymc_lupi.reporting.certificates import certificate_section
from pymc_lupi.reporting.document import Fact, Section, Summary, TextTable, Tone
from pymc_lupi.reporting.formats import count, listed, number, percent
from pymc_lupi.reporting.verdict import NO_MODEL, gain_section
from pymc_lupi.results.assessment import Worth
from pymc_lupi.results.training import TrainingRecord

_MODELS = (
    "The baseline is a stack of models that never see the privileged information (PI). The "
    "{} model {} models that are trained with the PI. Neither needs it to predict."
)
_SHIP = "Ship the recommended model"


def summarise_training(record: TrainingRecord) -> Summary:
    """What to ship, what the PI bought, and how it was used."""
    headline, tone, advice = _conclusion(record)
    rows = count(record.n, "labelled row")
    rows += f", and {record.n_unlabelled:,} with only the PI" * bool(record.n_unlabelled)
    about = (
        Fact("Target", f"{record.table.target.name} ({rows})"),
        Fact("Privileged", _privileged(record, most=40)),
        Fact(
            "Models",
            _MODELS.format(record.rival, "adds to it" if _holds_baseline(record) else "has only"),
        ),
    )
    absences = [record.absent["placebo"]] if "placebo" in record.absent else []
    gains = {record.rival.title(): record.gain, "Placebo": record.placebo}
    sections = [
        gain_section(gains, record.placebo, absences) if record.method else None,
        _worth_section(record) if record.method and record.gain else None,
        certificate_section(record),
        _members(record),
        _use(record),
        Section("How the table was read", notes=record.table.sentences()),
    ]
    title = "What did the privileged information buy?"
    return Summary(
        title, headline, tone, advice, about, (*filter(None, sections),), record.warnings
    )


def _holds_baseline(record: TrainingRecord) -> bool:
    return not all(member.uses_privileged for member in record.members)


def _privileged(record: TrainingRecord, most: int = 3) -> str:
    return listed([column.name for column in record.table.privileged], most=most)


def _conclusion(record: TrainingRecord) -> tuple[str, Tone, str]:
    if record.futile and record.verdict != "deploy_never":
        return NO_MODEL
    if record.method is None:
        headline = "Ship the baseline: no method used the privileged information."
        return headline, "neutral", " ".join(record.notes)
    match record.verdict:
        case "not_measured":
            return f"{_SHIP}. Its gain was not measured.", "neutral", record.absent["gain"]
        case "deploy_lupi":
            headline = f"{_SHIP}: training with privileged information beat the baseline."
            return headline, "good", _worth_in_words(record, record.worth) if record.worth else ""
        case "deploy_never":
            return (
                "Keep the baseline: training with privileged information made predictions worse.",
                "bad",
                "So the baseline is recommended, and predictions use it.",
            )
    advice = f"{_SHIP} all the same: it holds the baseline, and gives little weight to what fails."
    if not _holds_baseline(record):
        advice = f"{_SHIP} if the PI did choose the labelled rows: the baseline is then biased."
    if record.gain and record.gain.lower > 0:
        return "No detectable gain: a placebo does about as well.", "neutral", advice
    return (
        "No detectable gain from the privileged information.",
        "neutral",
        f"{advice} {_detection(record)}".strip(),
    )


def _detection(record: TrainingRecord) -> str:
    if not (record.gain and record.rows_to_detect):
        return ""
    size = (
        "A gain of the estimated size"
        if record.gain.value > 0
        else "Even a gain at the top of the interval"
    )
    rows = count(_rounded(record.rows_to_detect), "unseen labelled row")
    return f"{size} would take about {rows} to detect four times in five."


def _worth_in_words(record: TrainingRecord, worth: Worth) -> str:
    own = f"{count(record.n, 'labelled row')} and your {_privileged(record)}"
    lower, upper = (
        None if rows is None else f"{_rounded(rows):,}" for rows in (worth.lower, worth.upper)
    )
    if worth.rows is None:
        if (worth.lower or 0) <= record.n:
            return f"The gain and the learning curve are too uncertain to say what {own} are worth."
        return (
            f"{own} did as well as at least {lower} labelled rows alone (95% interval). The "
            "baseline's learning curve is too flat to say how many more."
        )
    ends = f"{lower} to {upper}" if upper else f"{lower} or more"
    return (
        f"{own} did as well as about {count(_rounded(worth.rows), 'labelled row')} alone (95% "
        f"interval: {ends})."
    )


def _rounded(rows: int) -> int:
    return round(rows, min(0, 2 - len(str(rows))))


def _worth_section(record: TrainingRecord) -> Section:
    title, curve = ("Worth", "how many labelled rows would do as well?"), record.learning_curve
    if record.worth is None or curve is None:
        return Section(*title, f"Not computed. {record.absent.get('worth', '')}")
    rows = tuple(
        (f"{size:,.0f}", number(baseline, decimals=3), number(recommended, decimals=3))
        for size, baseline, recommended in zip(
            curve.rows, curve.baseline, curve.recommended, strict=True
        )
    )
    note = (
        "The log score per unseen row, when fewer of the labels are used; higher is better. The "
        "worth extends the baseline's curve, so it is rough."
    )
    if record.gain and record.gain.method == "holdout":
        note += (
            " The curves are cross-validated on the labelled rows alone. Where they disagree with "
            "the gain on a larger holdout, trust the holdout."
        )
    table = TextTable(("Labelled rows", "Baseline", record.rival.title()), rows)
    return Section(*title, _worth_in_words(record, record.worth), table=table, notes=(note,))


def _members(record: TrainingRecord) -> Section:
    members = sorted(record.members, key=lambda member: -member.weight)
    share = sum(member.weight for member in members if member.uses_privileged)
    answer = (
        f"Those trained with the PI have {percent(min(share, 1))} of it." if record.method else ""
    )
    rows = tuple((m.name, "yes" if m.uses_privileged else "no", percent(m.weight)) for m in members)
    table = TextTable(("Member", "Trained with PI", "Weight"), rows)
    return Section("Members", "which models carry the weight?", answer, table=table)


def _use(record: TrainingRecord) -> Section | None:
    if record.method is None:
        return None
    evidences = (
        ("ΔZ", record.delta_z, "potential on the training rows, in nats, which is not gain"),
        (
            "Transfer evidence",
            record.transfer_evidence,
            "for what the unlabelled rows taught, in nats; above 1 is a good sign",
        ),
    )
    facts = tuple(
        Fact(name, number(x.value, decimals=1, signed=True), words)
        for name, x, words in evidences
        if x
    )
    return Section(
        "Use",
        "how was the PI used?",
        f"The leading method is {record.method}.",
        facts,
        notes=record.notes,
    )
