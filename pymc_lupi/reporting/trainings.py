"""A training in words."""

from dataclasses import replace

from pymc_lupi.reporting.certificates import certificate_facts, certificate_section
from pymc_lupi.reporting.document import (
    Fact,
    Section,
    Summary,
    TextTable,
    table_section,
)
from pymc_lupi.reporting.formats import count, number, percent
from pymc_lupi.reporting.runs import brief_gain, run_summary
from pymc_lupi.reporting.verdict import gain_section, learning_section
from pymc_lupi.results.training import TrainingRecord


def summarise_training(record: TrainingRecord) -> Summary:
    """What to ship, what the PI bought, and how it was used."""
    sections = [certificate_section(record), _members(record)]
    gain = gain_section(record) if record.method else None
    if record.method:
        bought = [gain, learning_section(record)] if gain else []
        sections = [*bought, *sections, _use(record)]
    sections.append(table_section(record.table))
    relation = "adds to it" if record.holds_baseline else "has only"
    models = (
        "The baseline is a stack of models that never see the privileged information (PI). The "
        f"{record.rival} model {relation} models that are trained with the PI. Neither needs it "
        "to predict."
    )
    rows = count(record.n, "labelled row")
    if record.n_unlabelled:
        rows += f", and {record.n_unlabelled:,} with only the PI"
    title = "What did the privileged information buy?"
    facts, notes = certificate_facts(record)
    if record.delta_z:
        gap = number(record.delta_z.value, decimals=1, signed=True)
        facts.insert(0, Fact("Potential, ΔZ", gap, "in nats; not a measure of gain"))
    bounds = Section("From the training rows", facts=facts, notes=notes)
    summary = run_summary(record, title, sections, rows=rows, models=models)
    return replace(summary, brief=[*brief_gain(gain), bounds])


def _members(record: TrainingRecord) -> Section:
    members = sorted(record.members, key=lambda member: -member.weight)
    share = sum(member.weight for member in members if member.uses_privileged)
    answer = (
        f"Those trained with the PI have {percent(min(share, 1))} of it." if record.method else ""
    )
    rows = tuple((m.name, "yes" if m.uses_privileged else "no", percent(m.weight)) for m in members)
    table = TextTable(("Member", "Trained with PI", "Weight"), rows)
    return Section("Members", "which models carry the weight?", answer, table=table)


def _use(record: TrainingRecord) -> Section:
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
