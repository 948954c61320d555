"""Simulated tables for ``train``, whose PI is of a known use."""

import numpy as np
import pandas as pd

import pymc_lupi as lupi

FEATURES = ["age", "dose", "mass", "pulse"]
QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


def signal(rows):
    """The mean of the PI given the features, which no linear model can follow."""
    return 1.5 * np.sin(2 * rows["age"]) + rows["dose"]


def features(rng, rows):
    return pd.DataFrame(rng.normal(size=(rows, len(FEATURES))), columns=FEATURES)


def surrogate(seed, labels, unlabelled=0, kind="number"):
    """``lab`` is the target's score, less some noise. ``threshold`` is a cut of it."""
    rng, count = np.random.default_rng(seed), labels + unlabelled
    rows = features(rng, count)
    lab = signal(rows) + rng.normal(size=count) / 2
    score = lab + rng.normal(size=count) / 2
    y = {
        "number": score,
        "binary": np.where(score > 0, "yes", "no"),
        "count": rng.poisson(np.exp(score / 2 + 0.5)),
        "classes": np.array(["low", "mid", "top"])[np.digitize(score, [-0.7, 0.7])],
        "threshold": np.where(lab > 0.8, "yes", "no"),
    }[kind]
    return rows.assign(lab=lab, y=pd.Series(y).where(np.arange(count) < labels))


def finer(seed, labels):
    """A rare class that is a cut of ``lab``, which is skewed and linear in its normal scores."""
    rng = np.random.default_rng(seed)
    rows = features(rng, labels)
    score = rows.sum(axis=1) / 2 + rng.normal(size=labels)
    return rows.assign(lab=np.exp(score), y=1 * (score > 1.4))


def precision(seed, labels):
    """``lab`` is each row's standard error."""
    rng = np.random.default_rng(seed)
    rows, lab = features(rng, labels), np.exp(1.2 * rng.normal(size=labels))
    return rows.assign(lab=lab, y=rows.sum(axis=1) / 2 + lab * rng.normal(size=labels))


def survival(seed, count):
    """Death by time 1. Rows censored before it have no target. ``chance`` is the truth."""
    rng = np.random.default_rng(seed)
    rows = features(rng, count)
    rate = np.exp(rows["age"] - 0.7)
    death, end = rng.exponential(1 / rate), rng.uniform(0, 1.8, count)
    lab, died = np.minimum(death, end), death <= end
    y = np.where(died | (lab > 1), lab <= 1, np.nan)
    return rows.assign(lab=lab, died=1 * died, y=y), 1 - np.exp(-rate)


def train(rows, **options):
    return lupi.train(rows, **{"target": "y", "privileged": "lab"} | QUIET | options)


def true_gain(result, rows):
    """The recommended predictor's mean log score on these rows, less the baseline's."""
    return (result.recommended.log_score(rows) - result.baseline.log_score(rows)).mean()
