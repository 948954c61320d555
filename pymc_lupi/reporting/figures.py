"""The report's figures, each with a caption that says how to read it."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt

from pymc_lupi import plots
from pymc_lupi.errors import LupiError
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.fit import FitRecord
from pymc_lupi.records.ranking import RankingRecord
from pymc_lupi.records.screening import ScreeningRecord
from pymc_lupi.records.training import TrainingRecord
from pymc_lupi.reporting.overview import EFFECTS, MEASURES

APPENDIX = "For the analyst"

_STYLE = {
    # Okabe and Ito's colours, which people with any common colour blindness can tell apart.
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d98c00', '#009e73', '#cc79a7'])",
    "axes.edgecolor": "#777777",
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 11.5,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser sets the text, so names in any script are drawn.
    "svg.hashsalt": "pymc-lupi",
}


@dataclass(frozen=True)
class Figure:
    """A drawn figure, as a URL that holds the whole image."""

    section: str
    title: str
    caption: str
    source: str


@dataclass(frozen=True)
class _Plan:
    section: str
    plot: Callable[..., Any]
    title: str
    caption: str


_SAMPLER = _Plan(
    APPENDIX,
    plots.plot_sampler,
    "The sampler's health",
    "Where the sampler moves from the prior to the posterior in steps, the temperature should rise "
    "steadily to 1 (0 on the log scale), while effective sample size and acceptance stay well "
    "above zero. Markers show the final run, if it needed steps too. In the last panel, a few "
    "weights hundreds of times the average would mean that a few draws decide the result.",
)
_CERTIFICATES = _Plan(
    "Certificates",
    plots.plot_certificates,
    "Where the true risks lie",
    "Each model's true risk lies in its bar, and the marker is its risk on the rows that were "
    "scored. Further left is better. A bar that crosses the dashed line, the trivial predictor's "
    "risk, says little.",
)
_OVERVIEW = (
    _Plan(
        MEASURES,
        plots.plot_calibration,
        "Calibration",
        "The unseen rows are sorted by their predicted probability, and each point is an equal "
        "share of them. Points near the diagonal mean that the probabilities can be taken at face "
        "value. With several classes, the probability is that of each row's likeliest.",
    ),
    _Plan(
        EFFECTS,
        plots.plot_effects,
        "The strongest effects",
        "Each has its own axis, in its own units. A line is a 95% interval, and one that crosses "
        "the dashed zero leaves the direction unsure.",
    ),
)
_PLANS: dict[type, tuple[_Plan, ...]] = {
    ComparisonRecord: (
        *_OVERVIEW,
        _Plan(
            "Gain",
            plots.plot_gain,
            "Gain on unseen rows",
            "The dashed line is the baseline, and further right is better. A model beats the "
            "baseline only if its whole interval is to the right of that line. The oracle cannot "
            "be deployed: it shows what the PI would be worth if predictions could use it.",
        ),
        _Plan(
            "Potential",
            plots.plot_evidence,
            "The evidences, and their gap",
            "Above: the evidence is how probable each model makes the training rows; further "
            "right is better. Below: each bar starts where the last ended. The difference in "
            "fit, less the difference in complexity, leaves ΔZ. Error bars are often too short to "
            "see.",
        ),
        _Plan(
            "Transfer",
            plots.plot_transfer,
            "From potential to margin",
            "Read from the top; each bar starts where the last ended. Deployment wins back the "
            "complexity that it sheds, and changes the fit by doing without the PI. What is left "
            "is the margin. A black line shows how far a bar's end is uncertain.",
        ),
        _Plan(
            "Transfer",
            plots.plot_posteriors,
            "What each model learned",
            "Each curve shows the plausible values of one parameter; narrower is more certain. "
            "Up to eight are shown, first those that the PI moves most. Where deployed and "
            "oracle curves coincide, deployment keeps that parameter as it was learned. A model "
            "that averages over the PI has no curve of its own: see its effects.",
        ),
        _CERTIFICATES,
        _Plan(
            "Certificates",
            plots.plot_bounds,
            "The bounds against λ",
            "λ sets how much a bound trusts the training rows. The markers are the bounds "
            "reported above. The curves only show how much that choice matters: a better value "
            "read off them would not be a valid bound.",
        ),
        _SAMPLER,
    ),
    TrainingRecord: (
        *_OVERVIEW,
        _Plan(
            "Gain",
            plots.plot_gain,
            "Gain on unseen rows",
            "The dashed line is the baseline, and further right is better. A gain is detected "
            "only if its whole interval is to the right of that line.",
        ),
        _Plan(
            "Worth",
            plots.plot_learning_curve,
            "Learning curves",
            "Higher is better. Both models were trained again on fewer labelled rows. The worth "
            "is how far the baseline's curve would have to go on to rise by the gain.",
        ),
        _CERTIFICATES,
        _Plan(
            "Members",
            plots.plot_members,
            "The stack",
            "Blue members were trained with the privileged information, and grey ones without. "
            "A weight is no gain: members that predict alike share theirs.",
        ),
    ),
    RankingRecord: (
        _Plan(
            "Ranking",
            plots.plot_evidence,
            "The evidences",
            "Further right is better, and only the distances matter: 3 nats is odds of 20 to 1. "
            "Lines reach two Monte Carlo errors either way, and are often too short to see.",
        ),
        _SAMPLER,
    ),
    FitRecord: (
        _Plan(
            "Evidence",
            plots.plot_evidence,
            "Fit and complexity",
            "Each bar starts where the last ended: the model's fit, less the cost of its "
            "complexity, is its log evidence.",
        ),
        _SAMPLER,
    ),
    ScreeningRecord: (
        _Plan(
            "Always measured",
            plots.plot_screening,
            "Both rankings",
            "The dashed line is the baseline, and further right is better. A column helps only "
            "if its whole interval is to the right of that line; intervals that overlap are "
            "ties. The two panels have different scales. A star marks a flagged column.",
        ),
    ),
}


def draw_figures(record: Any) -> list[Figure]:
    """Every figure that the record has the numbers for."""
    figures = []
    with _report_style():
        for plan in _PLANS.get(type(record), ()):
            try:
                figure = plan.plot(record, backend="matplotlib").get_viz("figure")
            except LupiError:
                continue  # The section's own words say why that part is absent.
            figures.append(Figure(plan.section, plan.title, plan.caption, _data_url(figure)))
    return figures


@contextmanager
def _report_style() -> Iterator[None]:
    """Draw the same whatever the user's settings are, and leave no figure of ours open."""
    theirs = set(plt.get_fignums())
    try:
        with plt.ioff(), plt.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
            yield
    finally:
        for ours in set(plt.get_fignums()) - theirs:
            plt.close(ours)


def _data_url(figure: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
