"""What a reader is told of the data and of the predictors, which a saved result cannot work out."""

from dataclasses import replace

import numpy as np

from pymc_lupi.inference.predictive import TERM
from pymc_lupi.inference.units import Units
from pymc_lupi.learners.forecasting import ModelForecaster
from pymc_lupi.learners.model_effects import model_effects
from pymc_lupi.learners.options import child_seed
from pymc_lupi.learners.problem import Problem
from pymc_lupi.records.comparison import ComparisonRecord
from pymc_lupi.records.predictor import PredictorRecord, Use


def described(record: ComparisonRecord, problem: Problem, units: Units) -> ComparisonRecord:
    """The record with its features, its classes' counts and its predictors' effects."""
    never, seed = problem.never.plain, child_seed(record.provenance.seed, "effects")
    models: list[Use] = ["baseline", "deployed"] if problem.deployment else ["baseline"]
    forecasters = {m: ModelForecaster.live(PredictorRecord.of(record, m), problem) for m in models}
    features = [name for name in never.reads([TERM]) if name != never.target.outcome]
    features += [name for index in never.indices for name in index.covariates]
    events = []
    if never.target.categorical and never.target.outcome and never.target.rows:
        events = np.bincount(
            never.outcomes(never.training).astype(int).ravel(), minlength=2
        ).tolist()
    return replace(
        record,
        features=tuple(problem.formulas.never.columns if problem.formulas else features),
        events=tuple(events),
        effects={name: model_effects(each, units, seed) for name, each in forecasters.items()},
    )
