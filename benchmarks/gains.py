"""What `train` gains on real tables, beside its peers: `python -m benchmarks.gains [KIND ...]`.

Targets are hidden on purpose, and each model is scored on rows that it never saw. A figure is a
percentage of log loss, or for a number, the like cut in variance; see `gain_protocol.py`.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

import pymc_lupi as lupi
from benchmarks import gain_tasks
from benchmarks.gain_protocol import measure, percent

KINDS = {"FINER": (30, 100), "SURROGATE": (30, 100), "POOL": (300,), "NO_GAIN": (30, 100)}
PENALTIES = np.logspace(-1, 3, 9)
COLUMNS = {
    "Gain": ("recommended", "baseline"),
    **{
        n.title(): (n, "yardstick") for n in ("recommended", "baseline", "distillation", "boosting")
    },
}


def ours(frame, task):
    result = lupi.train(
        frame,
        target=task.target,
        privileged=task.privileged,
        features=task.features,
        event=task.event,
        groups=task.groups,
        kind=task.kind,
        assess=False,
        cores=1,
        random_seed=1,
        progressbar=False,
    )
    return {"baseline": result.baseline.log_score, "recommended": result.recommended.log_score}


def scorer(task, predict, residuals):
    """The log score of probabilities, or of means with noise the size of unseen residuals."""

    def log_score(rows):
        y, predicted = rows[task.target].to_numpy(), predict(rows[task.features].to_numpy())
        if task.kind == "binary":
            return stats.bernoulli.logpmf(y, predicted.clip(1e-6, 1 - 1e-6))
        return stats.t.logpdf(y, len(residuals), predicted, np.sqrt(np.mean(residuals**2)))

    return log_score


def boosting(frame, task):
    """scikit-learn's defaults without PI, calibrated by cross-validation."""
    frame = frame.dropna(subset=[task.target])
    x, y = frame[task.features].to_numpy(), frame[task.target].to_numpy()
    if task.kind == "binary":
        model = CalibratedClassifierCV(HistGradientBoostingClassifier(), cv=3).fit(x, y)
        return scorer(task, lambda new: model.predict_proba(new)[:, 1], None)
    model = HistGradientBoostingRegressor()
    return scorer(task, model.fit(x, y).predict, y - cross_val_predict(model, x, y, cv=3))


def logistic(x, p):
    """A logistic regression on soft labels, with the penalty that does best in three folds."""

    def fit(rows, penalty):
        twice, labels = np.r_[x[rows], x[rows]], np.repeat([1, 0], rows.sum())
        return LogisticRegression().fit(twice, labels, np.r_[p[rows], 1 - p[rows]] / penalty)

    def loss(penalty):
        scores, folds = np.empty(len(p)), stats.rankdata(p, "ordinal") % 3
        for fold in range(3):
            scores[folds == fold] = fit(folds != fold, penalty).decision_function(x[folds == fold])
        return (np.logaddexp(0, scores) - p * scores).sum()

    return fit(np.ones(len(p), dtype=bool), min(PENALTIES, key=loss))


def distillation(frame, task):
    """Generalised distillation (Lopez-Paz and others, 2016), with linear models.

    A teacher reads x and the PI. The student imitates it on every row, with or without a target,
    and gives half of a labelled row's weight to its label. Each one's penalty is cross-validated.
    """
    scaler = StandardScaler().fit(frame[task.features].to_numpy())
    x, y = scaler.transform(frame[task.features].to_numpy()), frame[task.target].to_numpy()
    both, known = np.c_[x, StandardScaler().fit_transform(frame[task.privileged])], ~np.isnan(y)
    if task.kind == "binary":
        soft = logistic(both[known], y[known]).predict_proba(both)[:, 1]
        soft[known] = (soft[known] + y[known]) / 2
        student = logistic(x, soft)
        return scorer(task, lambda new: student.predict_proba(scaler.transform(new))[:, 1], None)

    def fit(train):
        soft = RidgeCV(PENALTIES).fit(both[train], y[train]).predict(both)
        soft[train] = (soft[train] + y[train]) / 2
        return RidgeCV(PENALTIES).fit(x[train | ~known], soft[train | ~known])

    folds = [known & (np.arange(len(y)) % 5 == fold) for fold in range(5)]
    residuals = np.concatenate([y[held] - fit(known & ~held).predict(x[held]) for held in folds])
    student = fit(known)
    return scorer(task, lambda new: student.predict(scaler.transform(new)), residuals)


def every_model(frame, task):
    peers = {"distillation": distillation(frame, task), "boosting": boosting(frame, task)}
    return ours(frame, task) | peers


def figures(task, labels, splits):
    """The gain over our baseline, and then each model's over the yardstick."""
    scores = measure(every_model, task, labels, splits)
    return {name: percent(task, scores, *two) for name, two in COLUMNS.items()}


def main(kinds):
    warnings.filterwarnings("ignore", module="pymc_lupi")  # Test rows can be far from 30 others.
    for kind in kinds:
        splits = 4 if kind == "POOL" else 20
        for labels in KINDS[kind]:
            tasks = getattr(gain_tasks, kind)
            table = pd.DataFrame({t.__name__: figures(t(), labels, splits) for t in tasks}).T
            table.loc["mean"] = table.mean()
            print(f"\n{kind}, {labels} labels, {splits} splits\n{table.round(1)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or KINDS)
