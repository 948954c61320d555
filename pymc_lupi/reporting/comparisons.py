"""Comparisons and first looks in words."""

import math
from dataclasses import replace

from pymc_lupi.reporting.certificates import certificate_facts, certificate_section
from pymc_lupi.reporting.document import (
    Fact,
    Section,
    Summary,
    TextTable,
    table_section,
)
from pymc_lupi.reporting.formats import ERRORS_NOTE, count, estimate, interval, number
from pymc_lupi.reporting.runs import brief_gain, run_summary
from pymc_lupi.reporting.verdict import gain_section
from pymc_lupi.results.assessment import LearningCurve, PriorSensitivity
from pymc_lupi.results.comparison import (
    ComparisonRecord,
    Contraction,
    DeploymentRecord,
    FirstLookRecord,
)
from pymc_lupi.results.names import quoted
from pymc_lupi.results.record import Estimate

_SCALED = "Parameters and evidences are for the standardised columns."
_SHED = "nats of complexity that deploying sheds"
_KEEPS = {
    "score": "κ_T is for the averaged mean, logits or log rate. The log score also keeps their "
    "spread over the PI, so under it less is shed.",
    "score_and_spread": "κ_T is for the deployed mean and variance, which the log score reads.",
}


def summarise_comparison(record: ComparisonRecord) -> Summary:
    """The verdict and its gain, then potential, transfer and certificates."""
    gain = gain_section(record)
    asked = record.prior_sensitivity and _prior_widths(record.prior_sensitivity), _more_rows(record)
    findings = gain, _potential(record), _transfer(record), certificate_section(record), *asked
    sections = [each if record.reliable else _disowned(each) for each in findings if each]
    if record.table:
        sections.append(table_section(record.table, _SCALED))
    said = {note for section in sections for note in section.notes} | {record.scope}
    notes = tuple(note for note in record.notes if note not in said)
    if notes:
        sections.append(Section("Notes", notes=notes))
    models = (
        "The baseline never sees the privileged information (PI). The oracle always has it. "
        "The deployed model is trained with it, and predicts without it."
    )
    rows = count(record.n, "row") if record.n else ""
    title = "Is the privileged information worth training with?"
    summary = run_summary(record, title, sections, rows=rows, models=models)
    if not record.reliable:
        return replace(summary, brief=())
    answers = [Section(each.title, each.question, each.answer) for each in asked if each]
    return replace(summary, brief=[*brief_gain(gain), _analysis(record), *answers])


def _analysis(record: ComparisonRecord) -> Section:
    """ΔZ, D_T, κ_T and the certificates, in one table."""
    meaning = "oracle's log evidence minus baseline's"
    if _unshared_observations(record):
        meaning = "of different data, so its sign means nothing"
    facts = [Fact("Potential, ΔZ", estimate(record.delta_z, signed=True), meaning)]
    if record.conditional_gap:
        gap = estimate(record.conditional_gap, signed=True)
        facts.append(Fact("Conditional ΔZ", gap, "compares the models on the target alone"))
    if record.never.cross_check and record.always.cross_check:
        gap = estimate(record.always.cross_check.minus(record.never.cross_check), signed=True)
        facts.append(Fact("Cross-check", gap, "ΔZ by pm.sample_smc"))
    if record.d_t:
        facts.append(_gap(record.d_t, record))
    elif record.deployment is None:
        facts.append(Fact("Gap, D_T", "none", "there is no deployed model"))
    if record.kappa_t:
        fact = _contraction(record.kappa_t)
        rough = "≈ " if record.kappa_t.approximate and record.kappa_t.value is not None else ""
        facts.append(Fact(fact.label, rough + fact.value, _SHED))
    bounds, notes = certificate_facts(record)
    notes = [*(record.notes[place] for place in record.potential_notes), *notes]
    title = "From the training rows (± is the Monte Carlo error)"
    return Section(title, facts=[*facts, *bounds], notes=notes)


def _disowned(section: Section) -> Section:
    """The numbers of an unreliable result are shown, but no conclusion is drawn from them."""
    if not section.facts and not section.table:
        return section
    return replace(section, answer="Unknown: these numbers cannot be trusted.", notes=())


def _potential(record: ComparisonRecord) -> Section:
    gap = record.delta_z
    facts = [Fact("ΔZ", estimate(gap, signed=True), "the oracle's log Z minus the baseline's")]
    if record.delta_r and record.lam:
        fit = estimate(record.delta_r.scaled(record.lam), signed=True)
        way = "worse" if record.delta_r.value < 0 else "better"
        meaning = f"how much {way} the oracle fits the training rows"
        if _unshared_observations(record):
            meaning = "the difference in fit, to data that are not the same"
        facts.append(Fact("Fit, λΔ_r", fit, meaning))
    meaning = "how much further it moves from its prior, taken off ΔZ"
    if record.delta_kl.value < 0:
        meaning = "how much less it moves from its prior, which adds to ΔZ"
    facts.append(Fact("Complexity, Δ_KL", estimate(record.delta_kl, signed=True), meaning))
    if record.conditional_gap:
        meaning = "compares the models on the target alone, so its sign does count"
        facts.append(Fact("Conditional ΔZ", estimate(record.conditional_gap, signed=True), meaning))
    for name, side in (("Baseline", record.never), ("Oracle", record.always)):
        meaning = "its log evidence"
        if not side.reliable:
            meaning += "; unreliable"
        if side.cross_check:
            meaning += f"; pm.sample_smc gives {estimate(side.cross_check)}"
        facts.append(Fact(f"{name} log Z", estimate(side.log_z), meaning))
    notes = [record.notes[place] for place in record.potential_notes]
    notes.append(f"In nats. {ERRORS_NOTE}")
    question = "does the privileged information carry anything?"
    return Section("Potential", question, _potential_answer(record), facts, notes=notes)


def _potential_answer(record: ComparisonRecord) -> str:
    unshared = _unshared_observations(record)
    if unshared:
        return (
            f"Only {unshared}, so the two evidences are of different data, and the sign of ΔZ "
            "means nothing here."
        )
    mismatched = record.deployment and record.deployment.prior_mismatch
    caveat = " The two models' priors differ, which moves ΔZ too." if mismatched else ""
    return _gap_in_words(record.delta_z, record.n or 0) + caveat


def _unshared_observations(record: ComparisonRecord) -> str:
    if record.observed_privileged:
        return f"the oracle observes {quoted(record.observed_privileged)}"
    extra = sorted(record.never.observed.keys() - record.always.observed.keys() - {record.target})
    return f"the baseline observes {quoted(extra)}" if extra else ""


def _gap_in_words(gap: Estimate, rows: int) -> str:
    if abs(gap.value) < max(1, 3 * gap.mcse):
        return "Nothing clear: the two models explain the training rows about equally well."
    if gap.value < 0:
        return "None found: under these priors the baseline explains the training rows better."
    size = "Yes" if gap.value >= 3 else "A little"
    if gap.value >= max(5, 0.1 * rows):
        size = "Yes, a large potential"
    return (
        f"{size}: the training rows are better explained with it. Potential is not gain: "
        "the deployed model has to do without it."
    )


def _transfer(record: ComparisonRecord) -> Section:
    title = ("Transfer", "how much of that survives deployment?")
    if record.deployment is None:
        reason = record.absent.get("d_t", "")
        reason = "See the warnings." if reason in record.warnings else reason
        return Section(*title, f"Not computed. {reason}")
    facts, answer = [], _map_in_words(record.deployment)
    if record.d_t and record.lam:
        cost = record.d_t.scaled(record.lam)
        answer += " " + _cost_in_words(cost, record)
        if record.verdict == "deploy_lupi":
            answer += (
                " The deployed model still does better on unseen rows, which decide the verdict."
            )
        total = f"; times λ = {record.lam:g}, it is {estimate(cost)} nats"
        facts.append(_gap(record.d_t, record, total))
    if record.kappa_t:
        facts.append(_contraction(record.kappa_t))
    if record.margin:
        rough = "; approximate" if record.kappa_t and record.kappa_t.approximate else ""
        facts.append(
            Fact("Margin", estimate(record.margin, signed=True), f"ΔZ + κ_T − λD_T{rough}")
        )
    notes = record.reasons("d_t", "margin")
    if record.kappa_t and record.kappa_t.keeps:
        notes.append(_KEEPS[record.kappa_t.keeps])
    if record.margin:
        notes.append(_margin_note(record.margin, record.deployment))
    return Section(*title, answer, facts, notes=notes)


def _gap(d_t: Estimate, record: ComparisonRecord, more: str = "") -> Fact:
    meaning = _gap_per_row(d_t)
    if _unshared_observations(record):
        meaning = "of different data too, so it is no cost"
    return Fact("Gap, D_T", estimate(d_t), meaning + more)


def _gap_per_row(gap: Estimate) -> str:
    return f"loss per row {'saved' if gap.value < 0 else 'added'} without the PI"


def _map_in_words(deployment: DeploymentRecord) -> str:
    dropped = quoted(deployment.dropped, most=5)
    return {
        "identity": "Deployment keeps every parameter that the oracle learned.",
        "projection": f"Deployment drops the parameters that only the oracle has (in {dropped}).",
        "function": "Deployment passes the oracle's parameters through the given map.",
        "marginalization": "Deployment averages the oracle over the values that the PI could take.",
        "predictive_projection": "Deployment turns each of the oracle's draws into the baseline's "
        "parameters that predict most like it.",
    }[deployment.kind]


def _cost_in_words(cost: Estimate, record: ComparisonRecord) -> str:
    if not math.isfinite(cost.value):
        return "Without the PI, some of its draws make the training rows impossible."
    if _unshared_observations(record):
        return "D_T includes the fit to data that only one model observes, so it may have any sign."
    if abs(cost.value) < max(0.5, 3 * cost.mcse):
        return "That hardly changes the fit to the training rows."
    effect = "costs" if cost.value > 0 else "adds"
    sentence = f"Without the PI, that {effect} {number(abs(cost.value))} nats of fit"
    if record.delta_z.value < 1:
        return f"{sentence} on the training rows."
    potential = number(record.delta_z.value)
    return f"{sentence} on the training rows, against a potential of {potential}."


def _contraction(kappa: Contraction) -> Fact:
    meaning = _SHED
    bracket = interval(kappa.lower, kappa.upper)
    if kappa.value is None:
        return Fact("Contraction, κ_T", bracket, f"{meaning}; only this bracket is known")
    if kappa.approximate:
        meaning += "; approximate, as the map is a black box"
    if kappa.lower < kappa.upper:
        meaning += f"; bracket {bracket}"
    return Fact("Contraction, κ_T", estimate(Estimate(kappa.value, kappa.mcse or 0)), meaning)


def _margin_note(margin: Estimate, deployment: DeploymentRecord) -> str:
    compared = deployment.kind != "marginalization" and not deployment.learned
    same_prior = compared and not deployment.prior_mismatch
    if not same_prior or margin.value > 3 * margin.mcse:
        return "The margin compares two bounds, not two risks, so it does not decide the verdict."
    return (
        "The margin is never above zero, since under the loss that it was fitted with, the "
        "baseline has the tightest bound. So a negative margin does not rule out a gain."
    )


def _prior_widths(check: PriorSensitivity) -> Section:
    rows = tuple(
        (f"× {scale:g}", estimate(gap, signed=True) + ("" if sound else " (unreliable)"))
        for scale, gap, sound in zip(check.scales, check.delta_z, check.reliable, strict=True)
    )
    if check.flips:
        answer = "Yes: its sign changes with their width, so do not lean on it."
    elif all(check.reliable):
        answer = "It does not clearly change sign over these widths."
    else:
        answer = "Unknown: not every refit can be trusted."
    return Section(
        "Priors",
        "does ΔZ depend on them?",
        answer,
        table=TextTable(("Prior width", "ΔZ"), rows),
        notes=(f"Scaled in both models: {quoted(check.variables)}.",),
    )


def _more_rows(record: ComparisonRecord) -> Section | None:
    title = ("More rows", "would ordinary data do as well?")
    if record.learning_curve:
        return Section(*title, _extra_rows(record.learning_curve))
    reason = record.absent.get("learning_curve")
    return Section(*title, f"Not computed. {reason}") if reason else None


def _extra_rows(curve: LearningCurve) -> str:
    headroom = f"Unlimited rows would add about {number(curve.headroom)} to the baseline's score"
    if curve.extra_rows is None:
        return f"Probably not. {headroom}, which is less than the gain."
    if curve.extra_rows == 0:
        return f"There is no gain to match. {headroom}."
    return (
        f"About {count(curve.extra_rows, 'more ordinary row')} would bring the baseline the same "
        "gain, going by its learning curve."
    )


def summarise_first_look(look: FirstLookRecord) -> Summary:
    """The estimates from prior draws, and whether enough of the draws counted."""
    facts = [Fact("ΔZ", estimate(look.delta_z, signed=True), "the potential, in nats")]
    if look.d_t:
        facts.append(Fact("Gap, D_T", estimate(look.d_t), _gap_per_row(look.d_t)))
    for name, ess in (("Baseline", look.never_ess), ("Oracle", look.always_ess)):
        meaning = f"effective draws, of {look.draws:,}"
        facts.append(Fact(f"{name} ESS", number(ess, decimals=0), meaning))
    if look.reliable:
        headline = f"First look: ΔZ is about {estimate(look.delta_z, signed=True)} nats."
        advice = "That is potential, not gain. Run the full comparison to get a verdict."
    else:
        headline = "Unreliable: the prior's draws do not suffice for a first look."
        advice = "The numbers may be far off, and their errors too small. Run the full comparison."
    return Summary(
        "A first look, from prior draws alone",
        headline,
        "neutral" if look.reliable else "unreliable",
        advice,
        sections=(Section("From prior draws alone", facts=facts),),
        warnings=look.warnings,
    )
