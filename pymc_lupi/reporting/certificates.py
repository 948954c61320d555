"""The certificates in words."""

from pymc_lupi.formats import MISSING, number, rounded_down, rounded_up
from pymc_lupi.records.certificates import Certificates
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.reporting.document import Section, TextTable

_TITLE = ("Certificates", "how large can the true risk be?")


def certificate_section(record: ComparisonRecord) -> Section:
    """The bounds with their confidence and assumptions, or why there are none."""
    bounds = record.certificates
    if bounds is None:
        return Section(*_TITLE, f"None. {record.absent.get('certificates', '')}")
    meaning = (
        "Risk is the mean loss on new rows, from 0 to 1, of one predictor drawn from the "
        f"posterior; the averaged prediction usually does better. Loss: {bounds.loss}."
    )
    assumed = (f"Assumed: {sentence}" for sentence in bounds.assumptions)
    notes = (meaning, *_criterion(bounds), *assumed)
    return Section(*_TITLE, _answer(bounds), table=_table(bounds), notes=notes)


def _answer(bounds: Certificates) -> str:
    if len(bounds.vacuous) == 3 + (bounds.lupi_upper is not None):
        return "Every bound is vacuous: there are too few rows for models of this size."
    standing = "Approximately" if bounds.approximate else "Certified"
    claims = [
        f"the {name}'s risk is at most {rounded_up(upper)}"
        for name, upper in (("deployed model", bounds.lupi_upper), ("baseline", bounds.never_upper))
        if upper is not None and upper < 1
    ]
    answer = f"{standing}, at {_level(bounds.confidence)} for each bound: "
    answer += f"{', and '.join(claims) or 'only what the table shows'}."
    if bounds.envelope is None:
        return f"{answer} The bounds do not separate the oracle from the baseline."
    return (
        f"{answer} The oracle is separated from the baseline: its risk is lower by at least "
        f"{rounded_down(bounds.envelope)}, at {_level(1 - 2 * bounds.epsilon)}."
    )


def _criterion(bounds: Certificates) -> list[str]:
    if bounds.corollary_2:
        return ["The deployed model's upper bound is below the baseline's lower bound."]
    if bounds.corollary_1:
        return ["The deployed bound is tighter than the baseline's, which alone proves no gain."]
    if bounds.corollary_1 is None or bounds.never_upper == 1:
        return []
    return ["The deployed bound is no tighter than the baseline's; its risk may still be lower."]


def _table(bounds: Certificates) -> TextTable:
    models = (
        ("Baseline", "never", bounds.never_lower, bounds.never_upper),
        ("Deployed", "lupi", None, bounds.lupi_upper),
        ("Oracle", "always", None, bounds.always_upper),
    )
    rows = tuple(
        (
            name,
            number(bounds.risks.get(key), decimals=3),
            MISSING if lower is None else rounded_down(lower) if lower else "0 (vacuous)",
            rounded_up(upper) if upper < 1 else "1 (vacuous)",
        )
        for name, key, lower, upper in models
        if upper is not None
    )
    return TextTable(("Model", "Training risk", "At least", "At most"), rows)


def _level(confidence: float) -> str:
    return f"{100 * confidence:.10g}% confidence"
