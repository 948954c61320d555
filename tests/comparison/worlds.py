"""Populations from which any number of rows can be drawn, so that a true risk is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm


@dataclass(frozen=True)
class World:
    rows: int
    columns: int
    signal: float
    group_size: int = 1

    def draw(self, rng, rows=None):
        """A group shares its effect and its first feature, so a fit can recognise it."""
        rows = rows or self.rows
        group = np.arange(rows) // self.group_size
        x, (x_star, noise, effect) = (
            rng.normal(size=(rows, self.columns)),
            rng.normal(size=(3, rows)),
        )
        x[:, 0] = x[group * self.group_size, 0]
        x_star = x_star + self.signal * x[:, 0] / 2
        y = self.signal * (x[:, 0] + x_star) + noise + effect[group] * (self.group_size > 1)
        return {"x": x, "x_star": x_star, "y": y, "group": group}

    def table(self, kind, rng, rows=None):
        drawn = self.draw(rng, rows)
        y = {
            "number": 50 + 10 * drawn["y"],
            "binary": (drawn["y"] > 0) * 1,
            "count": rng.poisson(np.exp(drawn["y"] / 3)),
        }[kind]
        frame = pd.DataFrame(5 + 3 * drawn["x"]).add_prefix("x").assign(lab=drawn["x_star"], y=y)
        return frame.assign(site=drawn["group"]) if self.group_size > 1 else frame


WORLDS = {"signal": World(200, 3, 1.0), "noise": World(200, 8, 0.0), "wide": World(40, 60, 1.0)}
GROUPED = {
    "signal": World(180, 2, 1.0, 3),
    "noise": World(180, 8, 0.0, 3),
    "wide": World(40, 45, 1.0, 2),
}


def crps_by_pairs(first, second, y, window):
    """The share of the window that two independent outcomes both put on the wrong side of y."""
    first, second, y = (np.clip(each, *window) for each in (first, second, y))
    above, below = np.minimum(first, second) - y, y - np.maximum(first, second)
    return (above.clip(min=0) + below.clip(min=0)) / (window[1] - window[0])


def varying_intercepts(rows, *, privileged):
    with pm.Model() as model:
        effects = pm.HalfNormal("tau") * pm.Normal("effect", shape=int(rows["group"].max()) + 1)
        weights = pm.Normal("w", 0, rows["x"].shape[1] ** -0.5, shape=rows["x"].shape[1])
        mean = effects[pm.Data("group", rows["group"])] + pm.Data("x", rows["x"]) @ weights
        if privileged:
            mean = mean + pm.Normal("v") * pm.Data("x_star", rows["x_star"])
        pm.Normal("y", mean, 1.2, observed=rows["y"])
    return model
