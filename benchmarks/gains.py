"""What `train` gains on real tables, beside its peers: `python -m benchmarks.gains [KIND ...]`.

Targets are hidden on purpose, and each model is scored on rows that it never saw. A figure is a
percentage of log loss, or for a number, the like cut in variance; see `gain_protocol.py`. The last
column is our RMSE or log loss over CatBoost's.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

import pymc_lupi as lupi
from benchmarks import gain_tasks
from benchmarks.gain_protocol import measure, percent

KINDS = {
    "FINER": (30, 100),
    "SURROGATE": (30, 100),
    "POOL": (300,),
    "NO_GAIN": (30, 100),
    "CURVED": (300, 3000),
    "MORE_CURVED": (300, 3000),
    "SKEWED": (300,),
}
PENALTIES = np.logspace(-1, 3, 9)
COLUMNS = {
    "Gain": ("recommended", "baseline"),
    **{n.title(): (n, "yardstick") for n in ("recommended", "baseline", "distillation")},
}


def ours(frame, task, kind):
    result = lupi.train(
        frame,
        target=task.target,
        privileged=task.privileged,
        features=task.features,
        event=task.event,
        groups=task.groups,
        kind=kind,
        assess=False,
        cores=1,
        random_seed=1,
        progressbar=False,
    )
    column = 1 if task.kind == "binary" else "mean"
    return {
        "baseline": result.baseline.log_score,
        "recommended": result.recommended.log_score,
        "loss": losses(task, lambda new: result.predict(new)[column]),
    }


def scorer(task, predict, residuals):
    """The log score of probabilities, or of means with noise the size of unseen residuals."""

    def log_score(rows):
        y, predicted = rows[task.target].to_numpy(), predict(rows[task.features].to_numpy())
        if task.kind == "binary":
            return stats.bernoulli.logpmf(y, predicted.clip(1e-6, 1 - 1e-6))
        return stats.t.logpdf(y, len(residuals), predicted, np.sqrt(np.mean(residuals**2)))

    return log_score


def losses(task, predict):
    """Each row's log loss, or its squared error."""

    def loss(rows):
        y, predicted = rows[task.target].to_numpy(), np.asarray(predict(rows[task.features]))
        return (
            -stats.bernoulli.logpmf(y, predicted) if task.kind == "binary" else (y - predicted) ** 2
        )

    return loss


def catboost(frame, task):
    """Its defaults, without PI."""
    frame, binary = frame.dropna(subset=[task.target]), task.kind == "binary"
    model = (CatBoostClassifier if binary else CatBoostRegressor)(
        thread_count=1, verbose=False, allow_writing_files=False
    ).fit(frame[task.features], frame[task.target])
    return losses(task, (lambda new: model.predict_proba(new)[:, 1]) if binary else model.predict)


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


def every_model(frame, task, kind):
    peers = {"distillation": distillation(frame, task), "catboost": catboost(frame, task)}
    return ours(frame, task, None if kind == "SKEWED" else task.kind) | peers


def figures(task, kind, labels, splits):
    """The gain over our baseline, each model's over the yardstick, and our loss over CatBoost's."""
    scores = measure(partial(every_model, kind=kind), task, labels, splits)
    ratio = scores["loss"].mean() / scores["catboost"].mean()
    return {name: percent(task, scores, *two) for name, two in COLUMNS.items()} | {
        "CatBoost": ratio if task.kind == "binary" else ratio**0.5
    }


def main(kinds):
    warnings.filterwarnings("ignore", category=UserWarning)  # Test rows can be far from 30 others.
    for kind in kinds:
        for labels in KINDS[kind]:
            splits = 10 if labels < 300 else 4 if labels < 3000 else 2
            tasks = {make.__name__: make() for make in getattr(gain_tasks, kind)}
            table = pd.DataFrame({
                name: figures(task, kind, labels, splits)
                for name, task in tasks.items()
                if labels < 3000 or len(task.frame) >= 4000
            }).T  # fmt: skip
            table.loc["mean"] = {**table.mean(), "CatBoost": stats.gmean(table["CatBoost"])}
            print(f"\n{kind}, {labels} labels, {splits} splits\n{table.round(2)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or KINDS)
