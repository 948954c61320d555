"""Plots of results, fresh or loaded, built on ``arviz_plots``.

Every function returns an :class:`arviz_plots.PlotCollection`, and takes these keywords:

``backend``
    ``"matplotlib"``, ``"plotly"``, ``"bokeh"`` or ``"none"``; by default ArviZ's ``plot.backend``.
``visuals``
    Keywords for the back end, or ``False`` to leave the visual out, under ``"point"``,
    ``"interval"``, ``"bar"``, ``"line"``, ``"band"``, ``"reference"``, ``"text"`` or ``"legend"``.
``**pc_kwargs``
    Passed to :meth:`arviz_plots.PlotCollection.wrap`, such as ``figure_kwargs`` or ``col_wrap``.

A plot of something that the result does not have raises :class:`~pymc_lupi.LupiError`.

Examples
--------
>>> import pymc as pm
>>> import pymc_lupi as lupi
>>> with pm.Model() as model:
...     _ = pm.Normal("y", pm.Normal("mean"), observed=[0.3, 1.1])
>>> lupi.plots.plot_sampler(lupi.evidence(model, random_seed=1)).savefig("sampler.png")
"""

from pymc_lupi.reporting.plots.evidence import (
    plot_bounds,
    plot_certificates,
    plot_evidence,
    plot_posteriors,
    plot_sampler,
    plot_transfer,
)
from pymc_lupi.reporting.plots.gain import (
    plot_calibration,
    plot_effects,
    plot_gain,
    plot_learning_curve,
    plot_members,
    plot_screening,
    plot_study,
)

__all__ = [
    "plot_bounds",
    "plot_calibration",
    "plot_certificates",
    "plot_effects",
    "plot_evidence",
    "plot_gain",
    "plot_learning_curve",
    "plot_members",
    "plot_posteriors",
    "plot_sampler",
    "plot_screening",
    "plot_study",
    "plot_transfer",
]
