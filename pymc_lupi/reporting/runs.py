"""What the summaries of a comparison and of a training share."""

from dataclasses import replace

from pymc_lupi.reporting.document import (
    Fact,
    Section,
    Summary,
    sampling_facts,
)
from pymc_lupi.reporting.verdict import Assessed, conclusion
from pymc_lupi.results.names import quoted


def run_summary(
    record: Assessed, title: str, sections: list[Section], *, rows: str, models: str
) -> Summary:
    """The conclusion and what was analysed, above the sections."""
    target, privileged = record.users_names
    about = [
        Fact("Target", f"'{target}' ({rows})" if rows else f"'{target}'"),
        Fact("Privileged", quoted(privileged, most=40) or "built into the oracle"),
        *sampling_facts(record.table),
    ]
    if record.scope:
        about.append(Fact("Groups", record.scope))
    sections = [Section("Models", answer=models), *sections]
    remarks = record.table.decisions() if record.table else ()
    return Summary(title, *conclusion(record), about, sections, record.warnings, remarks=remarks)


def brief_gain(gain: Section | None) -> list[Section]:
    """The gain for a first screen, whose headline has already put its table into words."""
    if gain is None:
        return []
    return [replace(gain, answer="") if gain.table else gain]
