"""What the plots draw, read back from ArviZ's "none" back end, and how Matplotlib sets it."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from arviz_plots import PlotCollection
from scipy import stats

import pymc_lupi as lupi
from pymc_lupi import plots
from pymc_lupi.api.result import Result
from pymc_lupi.results.comparison import Contraction
from tests.reporting import records

STUDY = {"setting": list("aabbcc"), "delta_z": [1, 2, 3, 4, 5, 9], "gain": [0, 1, 1, 3, 2, 2]}


def drawn(plot, result, function, panel=0, **options):
    collection = plot(result, backend="none", **options)
    assert isinstance(collection, PlotCollection)
    elements = collection.viz["plot"].values[panel]
    return [element for element in elements if element["function"] == function]


def spans(elements):
    return np.array([element["x"] for element in elements])


def titles(collection):
    panels = collection.viz["plot"].values
    return [e["string"] for panel in panels for e in panel if e["function"] == "title"]


def test_the_gap_is_split_into_fit_and_complexity():
    record = records.comparison()
    assert spans(drawn(plots.plot_evidence, record, "scatter")).ravel().tolist() == [-50, -30]
    bars = spans(drawn(plots.plot_evidence, record, "fill_between_y", panel=1))
    assert bars == pytest.approx(np.array([[0, 23], [23, 20], [0, 20]]))


def test_the_waterfall_ends_at_the_margin():
    bars = spans(drawn(plots.plot_transfer, records.comparison(), "fill_between_y"))
    assert bars == pytest.approx(np.array([[0, 20], [20, 22], [22, -12.5], [0, -12.5]]))


def test_a_bracketed_contraction_gives_a_bracketed_margin():
    record = records.comparison(kappa_t=Contraction(None, None, 0.0, 9.0), margin=None)
    assert drawn(plots.plot_transfer, record, "line")[-1]["x"] == pytest.approx([-14.5, -5.5])


def test_certificates_are_intervals_with_the_envelope_only_when_separated():
    bars = [[0.3209, 0.6101], [0, 0.6503], [0, 0.2502]]
    found = drawn(plots.plot_certificates, records.comparison(), "fill_between_y")
    assert spans(found).tolist() == [*bars, [0.2502, 0.3209]]
    apart = records.comparison(certificates=records.certificates(separated=False))
    assert spans(drawn(plots.plot_certificates, apart, "fill_between_y")).tolist() == bars


def test_each_reported_bound_is_marked_on_its_curve():
    curves, marks = (drawn(plots.plot_bounds, records.comparison(), f) for f in ("line", "scatter"))
    assert len(curves) == 4
    for curve, mark in zip(curves, marks, strict=True):
        assert np.interp(mark["x"], curve["x"], curve["y"]) == pytest.approx(mark["y"])


def test_the_gain_stands_beside_the_placebo_and_the_oracle():
    result = Result(records.checked_comparison())
    found = spans(drawn(plots.plot_gain, result, "line"))
    assert found == pytest.approx(np.array([[0.06, 0.14], [-0.04, 0.04], [0.86, 0.94]]))
    markers = [point["marker"] for point in drawn(plots.plot_gain, result, "scatter")]
    assert len(set(markers)) == 3


def test_posteriors_are_the_densities_of_the_draws():
    curves = drawn(plots.plot_posteriors, records.comparison(), "line")
    for curve, centre in zip(curves, (0, 0.5, 0.5), strict=True):
        assert curve["y"] == pytest.approx(stats.norm.pdf(curve["x"], centre), abs=0.08)


def test_the_parameters_that_move_most_come_first():
    record = records.comparison(labels=[f"c{index}" for index in range(100)])
    record.lupi["posterior/beta"].loc[{"feature": "c71"}] += 5
    shown = titles(plots.plot_posteriors(record, backend="none"))
    assert (len(shown), shown[0]) == (8, "beta[c71]")


def test_variables_with_a_value_per_row_are_shown_only_when_named():
    record = records.comparison()
    del record.always.trace["posterior/echo"].attrs["private"]
    shown = titles(plots.plot_posteriors(record, backend="none", limit=40))
    assert sorted(shown) == ["beta[age]", "beta[mass]"]
    assert titles(plots.plot_posteriors(record, backend="none", var_names="echo"))[0] == "echo[0]"
    with pytest.raises(lupi.LupiError, match=r"bta.*beta"):
        plots.plot_posteriors(record, backend="none", var_names=["bta"])


def test_a_discrete_parameter_is_drawn_as_probabilities():
    posterior = xr.Dataset({"k": (("chain", "draw"), [[0, 0, 0, 2]])})
    side = records.fit(trace=xr.DataTree.from_dict({"posterior": posterior}))
    record = records.comparison(never=side, always=side, lupi=None)
    assert drawn(plots.plot_posteriors, record, "scatter")[0]["y"].tolist() == [0.75, 0.25]


def test_the_sampler_plot_shows_the_schedule_and_the_tail():
    fit = records.fit()
    lines = [drawn(plots.plot_sampler, fit, "line", panel)[0]["y"] for panel in range(4)]
    [schedule] = fit.health.explorations
    assert 10 ** lines[0] == pytest.approx(schedule.temperatures)
    assert (tuple(lines[1]), tuple(lines[2])) == (schedule.ess, schedule.acceptance)
    assert lines[3][0] == pytest.approx(4)


def test_a_screening_is_ranked_twice():
    ticks = [drawn(plots.plot_screening, records.screening(), "yticks", p)[0] for p in (0, 1)]
    assert ticks[0]["labels"] == ["rater", "lab", "shoe", "copy *"]
    assert ticks[1]["labels"] == ["copy *", "lab", "rater", "shoe"]


def test_a_study_gives_both_correlations():
    single = stats.pearsonr(STUDY["delta_z"], STUDY["gain"]).statistic
    means = stats.pearsonr([1.5, 3.5, 7], [0.5, 2, 2]).statistic
    [title] = titles(plots.plot_study(STUDY, backend="none"))
    assert title == f"r = {single:.2f} over data sets, {means:.2f} over settings"


def test_visuals_restyle_or_remove():
    record, visuals = records.comparison(), {"point": False, "interval": {"color": "red"}}
    assert not drawn(plots.plot_gain, record, "scatter", visuals=visuals)
    assert drawn(plots.plot_gain, record, "line", visuals=visuals)[0]["color"] == "red"


@pytest.mark.parametrize(
    ("plot", "result", "options", "cause"),
    [
        (plots.plot_gain, records.bare_comparison(), {}, "no gain to plot. It has no rows"),
        (plots.plot_transfer, records.bare_comparison(), {}, "Pass deploy="),
        (plots.plot_bounds, records.bare_comparison(), {}, "Pass loss="),
        (plots.plot_screening, "run.nc", {}, "needs a Screening, but got str"),
        (plots.plot_study, {"gain": [1]}, {}, "delta_z"),
        (plots.plot_evidence, records.fit(), {"backend": "ink"}, "Unknown plotting backend"),
        (plots.plot_evidence, records.fit(), {"visuals": {"dot": False}}, "Unknown visuals"),
    ],
)
def test_what_cannot_be_plotted_is_explained(plot, result, options, cause):
    with pytest.raises(lupi.LupiError, match=cause):
        plot(result, **options)


def test_matplotlib_reads_no_mathematics_in_a_name():
    names = (r"$\nonsense{$", r"a\$b $c")
    figure = plots.plot_evidence(records.ranking(names), backend="matplotlib").get_viz("figure")
    try:
        figure.canvas.draw()  # It would raise on the first name, were that parsed.
        labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        assert [label.replace(r"\$", "$").splitlines()[0] for label in labels] == list(names)
    finally:
        plt.close(figure)
