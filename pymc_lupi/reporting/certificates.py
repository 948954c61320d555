"""The certificates in words."""

from pymc_lupi.reporting.document import Fact, Section, TextTable
from pymc_lupi.reporting.formats import MISSING, count, interval, rounded_down, rounded_up, scaled
from pymc_lupi.results.assessment import AssessedRecord
from pymc_lupi.results.certificates import Certificates

_TITLE = ("Certificates", "how large can the true risk be?")
_TOO_LOOSE = "the bound is too high to be of use"
_NAMES = {
    "Certified": "the certified predictor",
    "Deployed": "the deployed model",
    "Baseline": "the baseline",
    "Oracle": "the oracle",
}


def certificate_section(record: AssessedRecord) -> Section:
    """The bounds with their confidence and assumptions, or why there are none."""
    bounds = record.certificates
    if bounds is None:
        return Section(*_TITLE, f"None. {record.absent.get('certificates', '')}".strip())
    assumed = (f"Assumed: {sentence}" for sentence in bounds.assumptions)
    notes = (*_subject(bounds), _meaning(bounds), *_criterion(bounds), *assumed)
    return Section(*_TITLE, _answer(bounds), table=_table(bounds), notes=notes)


def certificate_facts(record: AssessedRecord) -> tuple[list[Fact], list[str]]:
    """A line for each bound and a note on them all, or one line if they say nothing."""
    bounds = record.certificates
    if bounds is None:
        return [Fact("Certificate", "none", record.absent.get("certificates", ""))], []
    trivial = 1 if bounds.trivial is None else bounds.trivial
    useful = {name: upper for name, (_, upper) in bounds.uppers.items() if upper < trivial}
    if not useful:
        return [Fact("Certificate", "too loose", _TOO_LOOSE)], []
    risk = "mean loss on a new group" if bounds.unit == "group" else "mean loss on new rows"
    facts = []
    for name, (_, upper) in bounds.uppers.items():
        meaning = f"bound on its {risk}" if name in useful else _TOO_LOOSE
        facts.append(Fact(f"{name} risk", f"≤ {rounded_up(upper, bounds.scale)}", meaning))
    holds = "holds approximately" if bounds.approximate else "holds"
    loss = f"the CRPS within {interval(*bounds.window)}" if bounds.window else bounds.loss
    note = f"Each certificate {holds} at {_level(bounds.confidence)}. The loss is {loss}."
    if bounds.trivial is not None:
        note += f" Ignoring the features scores {scaled(bounds.trivial, bounds.scale)}."
    if "Certified" in bounds.uppers:
        note += " The certified predictor differs from the model whose gain is shown."
    return facts, [note]


def _answer(bounds: Certificates) -> str:
    uppers = {name: upper for name, (_, upper) in bounds.uppers.items()}
    if min(uppers.values()) == 1 and not bounds.never_lower:
        return f"Every bound is vacuous: there are too few {bounds.unit}s for models of this size."
    standing = "Approximately" if bounds.approximate else "Certified"
    claims = [
        f"{_NAMES[name]}'s risk is at most {rounded_up(uppers[name], bounds.scale)}"
        for name in ("Certified", "Deployed", "Baseline")
        if uppers.get(name, 1) < 1
    ]
    where = " on a new group," if bounds.unit == "group" else ""
    answer = f"{standing},{where} at {_level(bounds.confidence)} for each bound: "
    answer += f"{', and '.join(claims) or 'only what the table shows'}."
    return " ".join([answer, *_against_trivial(bounds, uppers), *_gains(bounds, uppers)])


def _against_trivial(bounds: Certificates, uppers: dict[str, float]) -> list[str]:
    if bounds.trivial is None:
        return []
    trivial = f"The trivial predictor scores {scaled(bounds.trivial, bounds.scale)}"
    beaten = [_NAMES[name] for name, upper in uppers.items() if upper >= bounds.trivial]
    if len(beaten) == len(uppers):
        return [f"{trivial}, and the bounds do not beat it, so they say little."]
    if beaten:
        return [f"{trivial}, and the bound does not beat it for {' or '.join(beaten)}."]
    return [f"{trivial}, and every bound beats it."]


def _gains(bounds: Certificates, uppers: dict[str, float]) -> list[str]:
    name = _NAMES["Certified" if "Certified" in uppers else "Deployed"].capitalize()
    # The baseline that is fitted to all the rows may do better, so the gain over it is smaller.
    progressive = bounds.method == "progressive"
    rival = "the baseline's snapshots" if progressive else "a draw of the baseline"
    gain, oracle_gain = bounds.gain_lower, bounds.oracle_gain_lower or 0
    found = []
    if gain is not None and gain > 0:
        found.append(f"{name} beats {rival} by at least {rounded_down(gain, bounds.scale)}.")
    elif gain is not None and -gain < (bounds.lupi_upper or 0):  # Past that it says nothing new.
        most = rounded_up(-gain, bounds.scale)
        found.append(f"{name}'s risk exceeds that of {rival} by at most {most}.")
    if oracle_gain > 0:
        least = rounded_down(oracle_gain, bounds.scale)
        found.append(f"The oracle beats {rival} by at least {least}.")
    if bounds.envelope is not None:
        found.append(
            "The oracle is separated from the baseline: the two bounds leave a gap of "
            f"{rounded_down(bounds.envelope, bounds.scale)}, at {_level(1 - 2 * bounds.epsilon)}."
        )
    elif "Oracle" in uppers and not oracle_gain > 0:
        found.append("The bounds do not separate the oracle from the baseline.")
    return found


def _subject(bounds: Certificates) -> list[str]:
    if not bounds.subject or bounds.lupi_upper is None:
        return []
    use = f"{bounds.subject} To predict with the certified one, use .certified"
    if bounds.snapshots and bounds.snapshots[0].table:
        return [f"{use}."]
    if bounds.snapshots and bounds.convex:
        new = ", with −1 for the group" if bounds.unit == "group" else ""
        return [f"{use} in Python{new}."]
    return [bounds.subject]


def _meaning(bounds: Certificates) -> str:
    unit = "a new group's rows" if bounds.unit == "group" else "new rows"
    loss = f"Loss: {bounds.loss}, from 0 to 1."
    if bounds.loss == "crps":
        ends = f", {interval(*bounds.window)}" if bounds.window else ""
        loss = (
            "Loss: the CRPS, which is like an absolute error, in the target's units. It counts "
            f"only a window of the target's values{ends}."
        )
    elif "second_moment" in bounds.loss:
        loss = f"Loss: {bounds.loss}, in its own units."
    if bounds.trivial is not None:
        loss += " The trivial predictor ignores the features."
    if bounds.method == "progressive":
        return (
            f"Risk is the mean loss on {unit}. Each of {count(bounds.scored or 0, bounds.unit)} "
            "was scored by a snapshot that had not seen it. The baseline's bound is for "
            "its own snapshots. The baseline that was fitted to all the rows may do better than "
            f"they do, so the gain over it can be smaller. {loss}"
        )
    averaged = "does at least as well" if bounds.convex else "usually does better"
    return (
        f"Risk is the mean loss on {unit} of one predictor drawn from the posterior; the averaged "
        f"prediction {averaged}. {loss}"
    )


def _criterion(bounds: Certificates) -> list[str]:
    if bounds.corollary_2:
        return ["The deployed model's upper bound is below the baseline's lower bound."]
    if bounds.corollary_1:
        return ["Under this loss the deployed bound is the tighter one, which proves no gain."]
    if bounds.corollary_1 is None or bounds.never_upper == 1:
        return []
    return ["The deployed bound is no tighter than the baseline's; its risk may still be lower."]


def _table(bounds: Certificates) -> TextTable:
    scale, progressive = bounds.scale, bounds.method == "progressive"
    rows, lower = [], bounds.never_lower
    for name, (key, upper) in bounds.uppers.items():
        row = {"Model": name}
        risk = scaled(bounds.risks[key], scale) if key in bounds.risks else MISSING
        row["Scored risk" if progressive else "Training risk"] = risk
        if lower is not None:
            least = rounded_down(lower, scale) if lower else "0 (vacuous)"
            row["At least"] = least if key == "never" else MISSING
        row["At most"] = rounded_up(upper, scale) if upper < 1 else f"{scale:.4g} (vacuous)"
        if bounds.trivial is not None:
            row["Trivial"] = scaled(bounds.trivial, scale)
        rows.append(row)
    return TextTable(list(rows[0]), [list(row.values()) for row in rows])


def _level(confidence: float) -> str:
    return f"{100 * confidence:.10g}% confidence"
