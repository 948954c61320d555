"""The paper's first study: a Gaussian mixture whose privileged information is each point's label.

Run ``python examples/mixture_study.py --out DIR``. It writes ``results.csv``, ``figure1.png`` (the
predictive densities) and ``figure2.png`` (ΔZ against three measures of gain).

The paper gives N = 8 and 14 data sets per overlap, and no hyperparameters. The other settings
below were fixed before the first run. Both posteriors come from the exact solvers; the sampler
and Metropolis-Hastings are checked against them on one data set.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track

import pymc_lupi as lupi
from pymc_lupi.solvers import MixtureDraws, MixturePrior, mixture_posterior

ROWS, TEST_ROWS, DRAWS = 8, 1000, 2000
SEPARATIONS = (1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0)  # between the means, in standard deviations
PICTURED = 4.0
GAINS = {
    "gain": "Accuracy gain, labels not matched",
    "gain_matched": "Accuracy gain, labels matched",
    "gain_log_density": "Gain in log density (nats per point)",
}


def simulate(separation, rows, rng):
    """Points from two unit Gaussians of equal weight, with both components present."""
    labels = rng.integers(2, size=rows)
    while labels.min() == labels.max():
        labels = rng.integers(2, size=rows)
    return rng.normal(size=(rows, 2)) + np.outer(labels - 0.5, [separation, 0]), labels


def accuracy(draws, x, labels):
    """The share of points that the predictive gives to their own component."""
    return np.mean(draws.log_joint(x).argmax(axis=1) == labels)


def run_once(separation, prior, rng):
    """ΔZ and the gains on one data set."""
    (x, labels), test = simulate(separation, ROWS, rng), simulate(separation, TEST_ROWS, rng)
    never, always = mixture_posterior(x, prior=prior), mixture_posterior(x, labels, prior=prior)
    baseline, deployed = never.draw(DRAWS, rng), always.draw(DRAWS, rng)
    # Without labels the posterior has two mirror images, so its accuracy is exactly a coin's.
    # Matching first puts every draw in one of them, by the points' principal axis, and then
    # lets each model name its components in the way that scores best.
    axis = np.linalg.svd(x - x.mean(axis=0))[2][0]
    plain, taught = accuracy(baseline.ordered(axis), *test), accuracy(deployed, *test)
    return {
        "delta_z": always.log_z - never.log_z,
        "conditional_delta_z": always.conditional_log_z - never.log_z,
        "gain": taught - 0.5,
        "gain_matched": max(taught, 1 - taught) - max(plain, 1 - plain),
        "gain_log_density": np.mean(deployed.log_density(test[0]) - baseline.log_density(test[0])),
    }


def run_study(datasets, prior, seed):
    """One row for each data set at each separation."""
    tasks = [(index, dataset) for index in range(len(SEPARATIONS)) for dataset in range(datasets)]
    return pd.DataFrame(
        {"setting": SEPARATIONS[index], "dataset": dataset}
        | run_once(SEPARATIONS[index], prior, np.random.default_rng([seed, index, dataset]))
        for index, dataset in track(tasks, "Data sets", console=Console(stderr=True))
    )


def correlations(results):
    """Pearson's r between ΔZ and each gain, over the settings' means and over single data sets."""
    tables = {"over means": results.groupby("setting").mean(), "over data sets": results}
    return pd.DataFrame({name: t[list(GAINS)].corrwith(t["delta_z"]) for name, t in tables.items()})


def draw_gains(results):
    """Like the paper's Figure 2."""
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    by_setting, r = results.groupby("setting"), correlations(results)
    mean, error = by_setting.mean(), by_setting.sem()
    for axes, (gain, label) in zip(figure.subplots(1, 3), GAINS.items(), strict=True):
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.scatter(results["delta_z"], results[gain], c="0.8", s=10, label="One data set")
        x, y = mean["delta_z"], mean[gain]
        axes.errorbar(x, y, error[gain], error["delta_z"], fmt="none", ecolor="0.2", linewidth=1)
        dots = axes.scatter(x, y, c=mean.index, s=60, zorder=3, label="Mean ± standard error")
        means, singles = r.loc[gain]
        title = f"r = {means:.3f} over means,\n{singles:.3f} over data sets"
        axes.set(xlabel="ΔZ (nats)", ylabel=label, title=title)
    figure.axes[0].legend(loc="upper left")
    figure.colorbar(dots, ax=figure.axes, label="Separation of the components", pad=0.01)
    return figure


def draw_predictives(x, labels, predictors):
    """Like the paper's Figure 1."""
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    grid = np.meshgrid(np.linspace(-6, 6, 90), np.linspace(-4.5, 4.5, 70))
    points, test = (
        np.dstack(grid).reshape(-1, 2),
        simulate(PICTURED, 4000, np.random.default_rng(0)),
    )
    densities = [np.exp(draws.log_density(points)) for draws in predictors.values()]
    levels, angle = np.linspace(0, np.max(densities), 13), np.linspace(0, 2 * np.pi, 100)
    panels = zip(figure.subplots(1, 3, sharey=True), predictors.items(), densities, strict=True)
    for axes, (name, draws), density in panels:
        shades = axes.contourf(*grid, density.reshape(grid[0].shape), levels, cmap="Blues")
        for component, marker in enumerate("o^"):
            centre = (component - 0.5) * PICTURED
            axes.plot(centre + 2 * np.cos(angle), 2 * np.sin(angle), "--", color="0.4", linewidth=1)
            axes.scatter(*x[labels == component].T, marker=marker, c="orange", edgecolors="black")
        score = draws.log_density(test[0]).mean()
        axes.set(title=f"{name}\ntest log density {score:.2f}", aspect="equal")
    figure.supxlabel("Markers: the training points and their labels. Dashes: the truth, at 2 sd.")
    figure.colorbar(shades, ax=figure.axes, label="Predictive density", format="%.2f", pad=0.01)
    return figure


def as_draws(weight, mean, variance):
    """PyMC's values, whatever their leading axes, as a mixture's draws."""
    return MixtureDraws(
        np.ravel(weight), np.reshape(mean, (-1, 2, 2)), np.reshape(variance, (-1, 2))
    )


def picture_one(prior, seed):
    """Figure 1 on one data set, where the samplers are also checked against the exact answer."""
    rng = np.random.default_rng(seed)
    x, labels = simulate(PICTURED, ROWS, rng)
    pair = lupi.models.mixture(x, labels, prior=prior)
    never, always = mixture_posterior(x, prior=prior), mixture_posterior(x, labels, prior=prior)
    for name, model, exact in (("never", pair.never, never), ("always", pair.always, always)):
        sampled = lupi.evidence(model, cores=1, random_seed=seed).log_z.value
        print(f"log Z, {name}-PI: exact {exact.log_z:.3f}, sampled {sampled:.3f}")

    names, baseline = ("weight", "mean", "variance"), never.draw(DRAWS, rng)
    chains = lupi.models.metropolis(pair.never, random_seed=seed, progressbar=False).posterior
    walked = as_draws(*(chains[name].to_numpy() for name in names))
    scores = [draws.log_density(x).mean() for draws in (baseline, walked)]
    print("Log density of the points: exact {:.3f}, Metropolis-Hastings {:.3f}".format(*scores))

    mode = lupi.models.map_estimate(pair.never, random_seed=seed)
    predictors = {
        "No PI, full Bayes": baseline,
        "With PI, full Bayes": always.draw(DRAWS, rng),
        "No PI, MAP plug-in": as_draws(*(mode[name] for name in names)),
    }
    return draw_predictives(x, labels, predictors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="folder for the table and figures")
    parser.add_argument("--datasets", type=int, default=14, help="data sets for each separation")
    parser.add_argument("--kappa", type=float, default=0.1, help="the prior's κ")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.datasets < 2 or options.seed < 0:
        parser.error("--datasets must be 2 or more, and --seed 0 or more")
    try:
        prior = MixturePrior(kappa=options.kappa)
        options.out.mkdir(parents=True, exist_ok=True)
    except (lupi.LupiError, OSError) as error:
        parser.error(str(error))

    results = run_study(options.datasets, prior, options.seed)
    results.to_csv(options.out / "results.csv", index=False)
    draw_gains(results).savefig(options.out / "figure2.png", dpi=110)
    print(results.drop(columns="dataset").groupby("setting").mean().round(3).to_string())
    print(f"\nPearson's r with ΔZ (the paper has 0.911)\n{correlations(results).round(3)}\n")
    picture_one(prior, options.seed).savefig(options.out / "figure1.png", dpi=110)


if __name__ == "__main__":
    main()
