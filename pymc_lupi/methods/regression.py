"""What the linear and generalised linear methods share: their priors, and their script."""

import math
from typing import Any

import numpy as np

from pymc_lupi.methods.base import FAMILIES, Builder
from pymc_lupi.methods.script import source_of
from pymc_lupi.records.table import Column, TableRecord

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
        from pymc_lupi.models import outcomes, regression

        observe = outcomes.OBSERVERS[FAMILIES.get(table.target.kind, "normal")]
        always = regression.noise_model if self.tags.role == "noise" else regression.covariate_model
        return _SCRIPT.format(
            functions=source_of(regression.baseline_model, always, observe),
            priors="".join(f"    {name}={sd},\n" for name, sd in self.priors(table, y).items()),
            observe=observe.__name__,
            always=always.__name__,
            summary=self.summary,
        )
