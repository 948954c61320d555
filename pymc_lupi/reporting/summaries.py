"""The summary of any record. Those of fits, rankings and predictors are short, and are here."""

import math
from collections.abc import Callable
from typing import Any

from pymc_lupi.reporting.comparisons import summarise_comparison, summarise_first_look
from pymc_lupi.reporting.document import Fact, Section, Summary, TextTable
from pymc_lupi.reporting.formats import ERRORS_NOTE, count, estimate, number, percent
from pymc_lupi.reporting.screening import summarise_screening
from pymc_lupi.reporting.trainings import summarise_training
from pymc_lupi.reporting.wording import worded
from pymc_lupi.results.comparison import ComparisonRecord, FirstLookRecord
from pymc_lupi.results.evidence import EvidenceSensitivity, FitRecord, RankedModel, RankingRecord
from pymc_lupi.results.names import listed, quoted
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.screening import ScreeningRecord
from pymc_lupi.results.training import TrainingRecord

_METHODS = {
    "exact": "exact",
    "importance": "importance sampling",
    "tempered": "tempered SMC",
}
# Kass and Raftery's grades, as log Bayes factors.
_GRADES = ((5.0, "very strong"), (3.0, "strong"), (1.0, "moderate"))
_UNTRUSTED = "Unknown: not every refit can be trusted."
_MODELS = {
    "baseline": "The baseline, which was trained without privileged information.",
    "deployed": "The deployed model, which was trained with privileged information and needs none.",
    "recommended": "The recommended model, which needs no privileged information.",
    "certified": "The predictor that the certificate is about. It needs no privileged information.",
    "averaged": "The average of the ranked models, each weighted by its probability.",
}


def summarise(record: Any) -> Summary:
    """The record in words."""
    writers: dict[type, Callable[[Any], Summary]] = {
        FitRecord: summarise_fit,
        RankingRecord: summarise_ranking,
        ComparisonRecord: summarise_comparison,
        FirstLookRecord: summarise_first_look,
        ScreeningRecord: summarise_screening,
        PredictorRecord: summarise_predictor,
        TrainingRecord: summarise_training,
    }
    return worded(writers[type(record)](record))


def summarise_fit(fit: FitRecord) -> Summary:
    """The evidence, and whether to trust it."""
    log_z = f"log Z = {estimate(fit.log_z)}"
    section = Section(
        "Evidence",
        "how probable are the data under this model?",
        facts=_fit_facts(fit),
        notes=(ERRORS_NOTE,),
    )
    if fit.reliable:
        headline = f"Log evidence: {log_z} nats."
        advice = "Higher is better. It means something beside another model of the same data."
    else:
        headline = f"Unreliable: the estimate {log_z} cannot be trusted."
        advice = "Do not use it. Follow the warnings, then run it again."
    return Summary(
        "Model evidence",
        headline,
        "neutral" if fit.reliable else "unreliable",
        advice,
        sections=(
            section,
            *([_fit_widths(fit.prior_sensitivity)] if fit.prior_sensitivity else []),
        ),
        warnings=fit.warnings,
    )


def _fit_widths(check: EvidenceSensitivity) -> Section:
    rows = [
        (f"× {scale:g}", estimate(log_z) + ("" if sound else " (unreliable)"))
        for scale, log_z, sound in zip(check.scales, check.log_z, check.reliable, strict=True)
    ]
    values = [log_z.value for log_z in check.log_z]
    answer = f"Over these widths it spans {number(max(values) - min(values), decimals=1)} nats."
    return Section(
        "Priors",
        "does the evidence depend on them?",
        answer if all(check.reliable) else _UNTRUSTED,
        table=TextTable(("Prior width", "log Z"), rows),
        notes=(f"Scaled: {quoted(check.variables) or 'nothing'}.",),
    )


def _fit_facts(fit: FitRecord) -> list[Fact]:
    facts = [
        Fact("Fit", estimate(fit.mean_log_likelihood), "the posterior's mean log likelihood"),
        Fact("Complexity", estimate(fit.kl), "KL from the prior; log Z is fit minus complexity"),
    ]
    if fit.log_prior_mass:
        meaning = "log integral of the prior as written, which log Z is divided by"
        facts.append(Fact("Prior mass", estimate(fit.log_prior_mass), meaning))
    if fit.cross_check:
        facts.append(Fact("Cross-check", estimate(fit.cross_check), "log Z by pm.sample_smc"))
    effort = count(fit.parameters, "parameter")
    if fit.health.method != "exact":
        effort += f"; effective sample size {number(fit.health.ess, decimals=0)}"
    facts.append(Fact("Method", _METHODS[fit.health.method], effort))
    if fit.health.route == "latent":
        meaning = f"{fit.health.latent:,} latent variables drawn given the other parameters"
        facts.append(Fact("Route", "latent", meaning))
    elif fit.health.route == "subsample":
        facts.append(Fact("Route", "subsample", "modes found on some rows; the evidence uses all"))
    elif fit.health.route == "climbing":
        facts.append(Fact("Route", "climbing", "a costly density, measured from its peaks"))
    if fit.health.climbs:
        explored = count(len(fit.health.explorations), "run")
        meaning = f"for other modes, beside {explored} tempered from the prior"
        facts.append(Fact("Search", count(fit.health.climbs, "climb"), meaning))
    return facts


def summarise_ranking(ranking: RankingRecord) -> Summary:
    """Which model the data favour, and by how much."""
    checked = any(model.fit.cross_check for model in ranking.models)
    header = ["Model", "log Z", "log Bayes factor", "Probability"]
    weighted = ranking.models[0].prior is not None
    if weighted:
        header.insert(-1, "Prior")
    if checked:
        header.append("pm.sample_smc")
    against = "the best model" if ranking.reference is None else f"'{ranking.reference}'"
    odds = "your prior probabilities" if weighted else "equal odds"
    section = Section(
        "Ranking",
        "which model makes the data most probable?",
        table=TextTable(header, [_ranking_row(model, checked) for model in ranking.models]),
        notes=(
            f"Bayes factors are against {against}. The probabilities start from {odds}, and take "
            "one of the models as true.",
            ERRORS_NOTE,
        ),
    )
    headline, advice = _ranking_conclusion(ranking)
    widths = [_ranking_widths(ranking)] if ranking.scales else []
    return Summary(
        "Models ranked by evidence",
        headline,
        "neutral" if ranking.reliable else "unreliable",
        advice,
        sections=(section, *widths),
        warnings=ranking.warnings,
    )


def _ranking_widths(ranking: RankingRecord) -> Section:
    by_scale = ranking.by_scale
    cells: dict[str, list[str]] = {model.name: [] for model in ranking.models}
    for each in by_scale.values():
        sound = {model.name: model.fit.reliable for model in each.models}
        for model in each.models:
            mark = "" if sound[model.name] and sound[each.against] else " (unreliable)"
            cells[model.name].append(estimate(model.log_bayes_factor) + mark)
    rivals = _rivals(ranking)
    if not ranking.reliable or not (rivals or all(x.reliable for x in by_scale.values())):
        answer = _UNTRUSTED
    elif rivals:
        answer = f"Yes: {listed(rivals)}."
    else:
        answer = f"No model clearly overtakes '{ranking.models[0].name}' at these widths."
    scaled = "; ".join(
        f"{quoted(variables) or 'nothing'} in '{name}'"
        for name, variables in ranking.scaled_variables.items()
    )
    return Section(
        "Priors",
        "does the best model depend on their width?",
        answer,
        table=TextTable(
            ("Model", *(f"Width × {scale:g}" for scale in by_scale)),
            [(name, *row) for name, row in cells.items()],
        ),
        notes=(f"Log Bayes factors against '{ranking.against}'. Scaled: {scaled}.",),
    )


def _rivals(ranking: RankingRecord) -> list[str]:
    """A clause for each prior width at which another model is clearly above the best one."""
    found = []
    for scale, each in ranking.by_scale.items():
        leader = each.models[0]
        best = ranking.models[0].fit.at_scale(scale)
        lead = leader.fit.log_z.minus(best.log_z)
        if leader.fit.reliable and best.reliable and lead.value > 3 * lead.mcse:
            found.append(f"'{leader.name}' leads at {scale:g} times the width")
    return found


def _ranking_row(model: RankedModel, checked: bool) -> list[str]:
    probability = percent(model.probability.value)
    if model.probability.mcse >= 0.001:
        probability += f" ± {percent(model.probability.mcse)}"
    name = model.name if model.fit.reliable else f"{model.name} (unreliable)"
    row = [name, estimate(model.fit.log_z), estimate(model.log_bayes_factor), probability]
    if model.prior is not None:
        row.insert(-1, percent(model.prior))
    if checked:
        row.append(estimate(model.fit.cross_check))
    return row


def _ranking_conclusion(ranking: RankingRecord) -> tuple[str, str]:
    best, *others = ranking.models
    if not ranking.reliable:
        return (
            "Unreliable: not every evidence can be trusted, so neither can the order.",
            "Do not act on it. Follow the warnings, then run it again.",
        )
    if not others:
        return f"'{best.name}' has log Z = {estimate(best.fit.log_z)}.", "Add a model to compare."
    if not ranking.same_data and any(_different_data(best.fit, other.fit) for other in others):
        return (
            "These models observe different data, so their order means nothing.",
            "Give every model the same observations, on the same scale, and rank them again.",
        )
    second = others[0]
    lead = second.log_bayes_factor.scaled(-1)
    if ranking.against != best.name:
        lead = best.fit.log_z.minus(second.fit.log_z)
    size = f"log Bayes factor {estimate(lead)}"
    grade = next((name for least, name in _GRADES if lead.value >= least), None)
    averaging = "average their predictions with .averaged in Python"
    if grade is None or not math.isfinite(lead.mcse) or lead.value < 2 * lead.mcse:
        headline = f"The data hardly tell '{best.name}' from '{second.name}' ({size})."
        advice = f"Choose between them on other grounds, or {averaging}."
    else:
        headline = f"The data favour '{best.name}': {grade} evidence over '{second.name}' ({size})."
        advice = (
            f"Prefer '{best.name}', if its priors are ones that you believe: evidences depend on "
            "them."
        )
    if best.prior is not None:
        likeliest = max(ranking.models, key=lambda model: model.probability.value)
        advice = (
            f"With your prior probabilities, '{likeliest.name}' is the most probable of the "
            f"models, at {percent(likeliest.probability.value)}. You can {averaging}."
        )
    rivals = _rivals(ranking)
    if rivals:
        advice += f" The order depends on the priors: {listed(rivals)}."
    return headline, advice


def _different_data(first: FitRecord, second: FitRecord) -> bool:
    """Names are ignored; a model whose likelihood is a Potential has nothing to compare."""
    digests = [sorted(fit.observed.values()) for fit in (first, second)]
    return all(digests) and digests[0] != digests[1]


def summarise_predictor(record: PredictorRecord) -> Summary:
    """Which model it is, what it reads, and what its run found."""
    table = record.table
    about = [Fact("Target", quoted([table.target.name if table else record.target]))]
    if table:
        about.append(Fact("Features", quoted([c.name for c in table.features]) or "none"))
    if record.weights:
        shares = (f"'{name}' {percent(weight)}" for name, weight in record.weights.items())
        about.append(Fact("Models", ", ".join(shares)))
    else:
        about.append(Fact("Verdict", record.verdict))
    return Summary(
        title="Predictor",
        headline=_MODELS[record.model],
        tone="neutral" if record.reliable else "unreliable",
        about=about,
        warnings=(record.caution,) if record.caution else (),
    )
