"""Linear and generalised linear models, with three ways to use the PI."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.base import FAMILIES, Builder, State, Tags
from pymc_lupi.methods.forecasts import DrawForecaster, averaged, linear, sampled
from pymc_lupi.methods.script import source_of
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import Column, TableRecord
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.tables.dataset import Dataset

_SCRIPT = """
{functions}
priors = SimpleNamespace(
{priors})
shared = {observe}, priors, table.x, table.y
# The privileged containers, with any entries that were not measured filled in.
privileged = {{name: table.always[name].get_value() for name in table.privileged}}

never = baseline_model(table.never.coords, *shared)
always = {always}(table.always.coords, *shared, **privileged)
deploy = table.deploy  # {summary}.

pair = table.edited(never=never, always=always, deploy=deploy)
"""


class Regression(Builder):
    """A ``method=`` of ``lupi.models.linear`` and ``glm``."""

    def call(self, table: TableRecord, y: np.ndarray) -> tuple[str, dict[str, Any]]:
        family, options = FAMILIES.get(table.target.kind), self.priors(table, y)
        options |= {"method": self.name}
        return ("glm", options | {"family": family}) if family else ("linear", options)

    def priors(self, table: TableRecord, y: np.ndarray) -> dict[str, Any]:
        """Wide enough for one strong column, and narrower as many share the same variance."""

        def width(columns: tuple[Column, ...], logits: bool) -> float:
            count = sum(len(column.labels) for column in columns)
            return round((2.0 if logits else 1.0) * min(1.0, 3 / math.sqrt(count or 1)), 2)

        logits, counts = bool(table.target.levels), table.target.kind == "count"
        return {
            "prior_sd": width(table.features, logits),
            "privileged_prior_sd": width(table.privileged, logits and self.tags.role != "noise"),
            "intercept_prior_sd": max(2.5, round(abs(math.log(y.mean())), 1) if counts else 0),
            "noise_prior_sd": 1.0,
        }

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        from pymc_lupi.methods.building import outcomes
        from pymc_lupi.methods.linear import model

        observe = outcomes.OBSERVERS[FAMILIES.get(table.target.kind, "normal")]
        always = model.noise_model if self.tags.role == "noise" else model.covariate_model
        return _SCRIPT.format(
            functions=source_of(model.baseline_model, always, observe),
            priors="".join(f"    {name}={sd},\n" for name, sd in self.priors(table, y).items()),
            observe=observe.__name__,
            always=always.__name__,
            summary=self.summary,
        )


class Marginalize(Regression):
    def state(self, rows: Dataset, pair: Pair) -> State:
        sd, known = self.priors(rows.record, rows.y)["prior_sd"], ~np.isnan(rows.x_star)
        kernel = LinearKernel.fit(rows.x, rows.x_star, known=known, prior_sd=sd)
        alone = any(_singles_out_a_row(rows.x[measured]) for measured in known.T)
        return {"kernel": asdict(kernel), "singles_out_a_row": alone}

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        if not deployed:
            return DrawForecaster(table.target, draws, linear)
        kernel = LinearKernel(**self.stored(table)["kernel"])
        return DrawForecaster(
            table.target, draws, partial(averaged, kernel), partial(sampled, kernel)
        )


def _singles_out_a_row(x: np.ndarray) -> bool:
    """Whether a row has a leverage of 1, so that sums over the rows can be solved for it."""
    design = with_intercept(x)
    return bool(leverage(design, np.linalg.pinv(design.T @ design)).max() > 1 - 1e-6)


MARGINALIZE = Marginalize(
    "marginalize",
    "Covariates, averaged over at deployment",
    Tags(gaps=True, role="covariate", screens=True),
    synonyms=("marginalise", "linear", "glm"),
)


_NOISE_TAGS = Tags(gaps=True, role="noise", screens=True)
NOISE = Regression("noise", "A noise scale for each row, averaged at deployment", _NOISE_TAGS)


_TAGS = Tags(gaps=True, role="covariate")
DROP = Regression("drop", "Covariates, set to their average at deployment", _TAGS)
