"""The words of each kind of result."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.reporting import formats
from pymc_lupi.reporting.summaries import summarise
from pymc_lupi.results.comparison import Contraction, DeploymentRecord, PotentialNote
from pymc_lupi.results.record import Estimate
from tests.reporting import records


def words(record):
    """The whole account, without its line breaks."""
    return " ".join(Result(record).details().split())


@pytest.mark.parametrize(
    ("verdict", "opening"),
    [
        ("deploy_lupi", "Deploy the model trained with privileged information"),
        ("deploy_never", "Keep the baseline"),
        ("no_detectable_gain", "No detectable gain"),
        ("not_measured", "Gain not measured"),
        ("unreliable", "Unreliable"),
    ],
)
def test_the_first_line_is_the_verdict(verdict, opening):
    record = records.comparison(verdict)
    first, *rest = Result(record).details().splitlines()
    assert record.verdict == verdict
    assert first.startswith(opening)
    assert first.endswith(".")
    titles = [line.partition(":")[0] for line in rest]
    assert titles.index("Potential") < titles.index("Transfer") < titles.index("Certificates")
    assert "useless" not in words(record)


def test_a_large_potential_is_not_presented_as_a_gain():
    text = words(records.comparison("no_detectable_gain"))
    assert "a large potential" in text
    assert "Potential is not gain" in text
    assert "Deploy the" not in text


def test_a_matching_placebo_overrules_the_gain_and_says_why():
    text = words(records.comparison(placebo=records.placebo(0.09, advantage=0.01)))
    assert text.startswith("No detectable gain: a placebo")
    assert "does not clearly beat it" in text


def test_the_placebo_is_suggested_only_until_it_has_run():
    assert "placebo=True" in words(records.comparison())
    assert "placebo=True" not in words(records.checked_comparison())


def test_an_unreliable_result_gives_its_reasons_first_and_concludes_nothing():
    text = words(records.comparison("unreliable"))
    assert text.index("The weights are too uneven.") < text.index("Gain:")
    assert "Yes" not in text
    assert "Certified" not in text


def test_only_an_exact_bound_on_a_bounded_loss_is_called_certified():
    assert "Certified, at 97.5% confidence" in words(records.comparison())
    approximate = records.comparison(certificates=records.certificates(approximate=True))
    for record in (approximate, records.bare_comparison()):
        assert "certified" not in words(record).lower()
    assert "Pass loss=." in words(records.bare_comparison())


def test_bounds_are_rounded_outwards_and_keep_their_assumptions():
    text = words(records.comparison())
    assert "Baseline 0.460 0.320 0.611" in text  # 0.3209 and 0.6101
    assert "a gap of 0.070, at 95% confidence" in text  # 0.0707
    assert "The rows are independent." in text


def test_vacuous_bounds_are_named():
    some = records.certificates(lupi_upper=1.0, separated=False)
    assert "Deployed 0.480 n/a 1 (vacuous)" in words(records.comparison(certificates=some))
    every = replace(some, never_upper=1.0, never_lower=0.0, always_upper=1.0)
    assert "Every bound is vacuous" in words(records.comparison(certificates=every))


def test_observed_privileged_information_takes_the_meaning_from_the_sign():
    text = words(records.comparison(observed_privileged=("z",), conditional_gap=Estimate(2, 0.1)))
    assert "the sign of ΔZ means nothing" in text
    assert "Conditional ΔZ +2.00 ± 0.10" in text
    assert "large potential" not in text


def test_data_that_only_the_baseline_observes_does_the_same():
    text = words(records.comparison(never=records.fit(observed={"y": "digest", "z": "other"})))
    assert "Only the baseline observes 'z'" in text
    assert "large potential" not in text


def test_a_bracket_is_not_shown_as_a_value():
    text = words(records.comparison(kappa_t=Contraction(None, None, 0.0, 9.0), margin=None))
    assert "κ_T 0 to 9.00" in text
    assert "Margin" not in text


def test_the_margin_is_said_to_be_negative_only_when_the_priors_agree():
    mismatched = DeploymentRecord("identity", (), ("sigma",))
    assert "never above zero" in words(records.comparison())
    assert "never above zero" not in words(records.comparison(deployment=mismatched))


def test_the_checks_are_answered():
    text = words(records.checked_comparison())
    assert "its sign changes" in text
    assert "About 1,250 more ordinary rows" in text


@pytest.mark.parametrize(
    ("record", "opening"),
    [
        (records.fit(), "Log evidence: log Z = -50.000 ± 0.012"),
        (records.fit(reliable=False), "Unreliable"),
        (records.ranking(), "The data favour 'large': strong evidence over 'small'"),
        (records.ranking(lead=0.4), "The data hardly tell 'large' from 'small'"),
        (records.ranking(reliable=False), "Unreliable"),
        (records.ranking(observed={"y": "another"}), "These models observe different data"),
        (records.ranking(observed={"renamed": "digest"}), "The data favour 'large'"),
        (records.first_look(), "First look: ΔZ is about +1.500"),
        (records.first_look(reliable=False), "Unreliable"),
        (records.screening(), "Worth collecting for training alone: 'rater'."),
        (records.screening(reliable=False), "Unreliable"),
    ],
)
def test_other_results_open_with_their_conclusion(record, opening):
    assert words(record).startswith(opening)


def test_a_screening_shows_ties_and_recommends_no_leak():
    text = words(records.screening())
    assert "lab 2= +0.010" in text
    assert "copy (leaks the target) 1 " in text
    assert "A detectable gain from 'lab' and 'rater'." in text
    assert "id (identifier)" in text


def test_a_screening_without_gains_still_names_the_potential():
    found = records.screening().candidates
    unclear = [c if c.flags else replace(c, advice="no_detectable_gain") for c in found]
    text = words(records.screening(candidates=tuple(unclear)))
    assert text.startswith("No detectable gain from any unflagged column.")
    assert "potential in 'lab' and 'rater'. Check 'copy' and 'id'" in text


def test_a_name_cannot_drive_the_terminal():
    assert "\x1b" not in str(Result(records.comparison(target="\x1b[2Jy")))


def test_the_notebook_escapes_names_and_marks_them_as_not_mathematics():
    html = Result(records.comparison(target="<b>$y$</b>"))._repr_html_()
    assert "&lt;b&gt;$y$&lt;/b&gt;" in html
    assert "<b>" not in html
    assert "mathjax_ignore" in html


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.floats(-1e8, 1e8), st.floats(1e-12, 1e6))
def test_rounding_stays_within_the_printed_error(value, mcse):
    centre, error = map(float, formats.estimate(Estimate(value, mcse)).split(" ± "))
    assert error >= 0.95 * mcse
    assert abs(centre - value) <= error


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, 1e300, 1e-300])
def test_odd_numbers_still_print(odd):
    estimate, gain = Estimate(odd, abs(odd)), replace(records.gain(0), value=odd, upper=odd)
    record = records.comparison("unreliable", delta_z=estimate, d_t=estimate, gain=gain)
    assert "nan" not in words(record).split()


def test_an_end_of_the_interval_is_never_rounded_to_zero():
    assert formats.gain_cells(records.gain(0.0402))[1] == "+0.0002 to +0.080"


def test_a_probability_is_never_rounded_to_certainty():
    assert [formats.percent(p) for p in (0.99999, 1e-9, 0.25)] == [">99.9%", "<0.1%", "25%"]


def test_only_a_note_that_is_marked_stands_beside_the_potential(tmp_path):
    notes = ("ΔZ is named here.", PotentialNote("Read the gain."))
    record = records.comparison(notes=notes, potential_notes=PotentialNote.among(notes))
    Result(record).save(tmp_path / "run.nc")
    sections = {s.title: s.notes for s in summarise(lupi.load(tmp_path / "run.nc").record).sections}
    assert (sections["Potential"][0], sections["Notes"]) == (notes[1], notes[:1])


def test_projecting_is_suggested_only_where_dropping_weights_lost_something():
    assert 'deploy="project"' in words(records.comparison("deploy_never"))
    unread = records.comparison("deploy_never", oracle_gain=records.gain(-0.2))
    assert 'deploy="project"' not in words(unread)
