"""Small tables on which default settings could mislead. The target is ``y``, and the PI ``lab``.

Another ``seed`` gives fresh rows of the same population.
"""

import numpy as np
import pandas as pd


def clinic(seed=0, rows=200):
    """A clean linear table, in which the features leave an error of 50 ** 0.5."""
    age, dose, noise, error = np.random.default_rng(seed).normal(size=(4, rows))
    lab = age + dose + noise / 2
    y = 100 + 10 * lab + 5 * error
    return pd.DataFrame({"age": 50 + 10 * age, "dose": dose, "lab": lab, "y": y})


def few_values(values):
    """A feature of a few values whose slope is 1, in a table that needs trees."""
    rng = np.random.default_rng(0)
    stage, dose = rng.choice(values, 600), rng.normal(size=600)
    y = stage + 3 * np.sin(3 * dose) + rng.normal(size=600) / 2
    return pd.DataFrame({"stage": stage, "dose": dose, "lab": y + rng.normal(size=600), "y": y})


def rare_class(seed, rows=200, cut=4.2):
    """About 2% events, and a ``lab`` that is pure noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x0", "x1", "x2", "x3"])
    frame["lab"] = rng.normal(size=rows)
    return frame.assign(y=(frame["x0"] + rng.logistic(size=rows) > cut) * 1.0)


def rare_claims(seed=2, rows=150):
    """Amounts that are 0 in 96% of the rows, and a ``lab`` of noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x0", "x1", "x2", "x3"])
    frame["lab"] = rng.lognormal(size=rows)
    return frame.assign(y=((rng.random(rows) < 0.04) * rng.lognormal(8, 1, rows)).round(2))


def questionnaire(seed=0, rows=200):
    """A score from 0 to 27, which crowds 0 as a count does."""
    rng = np.random.default_rng(seed)
    age, dose, noise, _ = rng.normal(size=(4, rows))
    lab = 1.2 * age + dose / 2 + noise / 2
    y = rng.binomial(27, 1 / (1 + np.exp(1 - lab)))
    return pd.DataFrame({"age": age, "dose": dose, "lab": lab, "y": y})


def bill_after_the_outcome(seed=1, rows=60):
    """``lab`` is a bill that follows from ``y`` and from ``dose``, which has no effect on ``y``."""
    age, dose, error, noise = np.random.default_rng(seed).normal(size=(4, rows))
    y = (age + error > 0) * 1.0
    return pd.DataFrame({"age": age, "dose": dose, "lab": np.exp(5 * y + dose + noise / 3), "y": y})


def driven_by(name, values, curve=lambda values: values / 10):
    """A target that follows one column of whole numbers, with an error of 0.3."""
    dose, lab, error = np.random.default_rng(0).normal(size=(3, len(values)))
    return pd.DataFrame({name: values, "dose": dose, "lab": lab, "y": curve(values) + 0.3 * error})
