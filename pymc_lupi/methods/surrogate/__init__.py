"""The PI as a second outcome, whose dependence on x is learned from rows with no target too."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.base import FAMILIES, State, Tags, frames
from pymc_lupi.methods.forecasts import (
    DrawForecaster,
    Score,
    Scoring,
    averaged,
    dot,
    linear,
    on_grids,
    sampled,
)
from pymc_lupi.methods.script import model_script
from pymc_lupi.methods.surrogate.stages import (
    EXPECTED_SCALES,
    OWN_SCALES,
    Inputs,
    SurrogateModel,
    SurrogateStage,
)
from pymc_lupi.methods.trainable import DRIFT, STRONG, WEAK, Trainable, with_blanks
from pymc_lupi.reporting.formats import count
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord, listing
from pymc_lupi.solvers.regression import DISPERSIONS, SWITCHABLE, Block, Posterior, fit_ridge
from pymc_lupi.solvers.thresholds import ordering_columns
from pymc_lupi.stacking.fitting import Findings, Plan
from pymc_lupi.stacking.members import (
    LINKS,
    Form,
    Trained,
    design,
    noise_variance,
    smoothed_rate,
)
from pymc_lupi.tables.dataset import EVERYTHING, LABELLED, Dataset, RepeatedFolds, Subset

_UNCHECKED = "No labelled row has the surrogate, so a gap between the two sets of rows cannot show."


@dataclass(frozen=True, eq=False)
class _Regression:
    """The second stage, on ẑ and z or on ẑ alone."""

    name: str
    family: str
    outcomes: np.ndarray
    stage: SurrogateStage
    with_z: bool
    prior_weight = 1.0

    def posteriors(self, inputs: Inputs, train: np.ndarray) -> list[Posterior]:
        blocks = inputs.blocks(self.stage.x, train, with_z=self.with_z)
        return [fit_ridge(self.family, blocks, y[train]) for y in self.outcomes]

    def fit(self, subset: Subset) -> Trained:
        stage, train = self.stage, self.stage.splits.mask(subset)
        inputs, first = stage.inputs(subset), stage.estimate(subset)
        fits, expected = self.posteriors(inputs, train), first.weights.copy()
        expected[:, 0] += inputs.offset
        plain = 1 + stage.x.shape[1]
        deploy = np.vstack([np.eye(plain, expected.shape[1]), *[expected] * (1 + self.with_z)])
        weights = np.array([fit.mean @ deploy for fit in fits])
        own = slice(plain, plain + len(expected))
        lost = np.array([_variance(fit, own, inputs.covariance) * self.with_z for fit in fits])
        covariance: Any = np.array([deploy.T @ fit.covariance @ deploy for fit in fits])
        noise = self._noise(fits[0], inputs, train, float(lost[0]))
        if self.family == "binary":
            covariance[:, 0, 0] += lost
        elif self.family == "count":
            weights[:, 0], covariance = weights[:, 0] + lost / 2, None
        else:
            weights = np.vstack([weights, first.noise])
            covariance[0, 0, 0] += noise
        form = Form(LINKS[self.family], weights, covariance, first.trees)
        if self.with_z and self.family != "number" and not stage.one_cohort:
            levels = [inputs.expected_outcome(stage.x, train, form.link, fit.mean) for fit in fits]
            form = form.levelled(first.columns[train], np.array(levels))
        elif self.family == "binary" and not stage.one_cohort:
            form = form.levelled(first.columns[train], smoothed_rate(self.outcomes[:, train]))
        return Trained(form.at(first.columns[~train])[None], lambda _: form, noise)

    def _noise(self, fit: Posterior, inputs: Inputs, train: np.ndarray, lost: float) -> float:
        """Residuals of selected rows say nothing of the population's, unless z is held fixed."""
        blocks, y = inputs.blocks(self.stage.x, train, with_z=self.with_z), self.outcomes[0, train]
        columns = design(np.hstack([x for x, _ in blocks]), ())
        if self.family != "count":
            return noise_variance(columns, y, fit.mean, fit.covariance) + lost
        mean = np.exp(columns @ fit.mean)
        dispersion = max(((y - mean) ** 2 - mean).sum() / (mean @ mean), 1e-3)
        return float((1 + dispersion) * np.exp(min(lost, 10)) - 1)


def _variance(fit: Posterior, own: slice, covariance: np.ndarray) -> float:
    """What the score loses when ẑ stands in for z."""
    moments = fit.covariance[own, own] + np.outer(fit.mean[own], fit.mean[own])
    return float((moments * covariance).sum())


class Surrogate(Trainable):
    def obstacle(self, data: Dataset, *, asked: bool) -> str | None:
        n = data.n
        if not data.x.shape[1]:
            return "there is no feature from which to predict the privileged columns"
        if asked or data.kind != "binary" or data.observed[n:].any():
            return None
        if ordering_columns(data.x_star[:n], data.y, data.observed[:n]):
            return "a privileged column all but gives the class, so only its ranks could say more"
        return None

    def plan(self, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers) -> Plan:
        rows = data.family, data.outcomes, SurrogateStage.learn(data, splits, seed, workers)
        members = [_Regression("surrogate", *rows, True)]
        if data.n < len(data.x) and not data.by_privileged:
            members.append(_Regression("surrogate's prediction alone", *rows, False))
        odds = WEAK + (STRONG - WEAK) * (1 - data.n / len(data.x))
        return Plan(members, partial(_findings, data, rows[2]), odds)

    def placebo(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        return data.shuffled(rng, np.arange(len(data.x)) < data.n)

    def pair(self, rows: Dataset) -> Pair:
        from pymc_lupi.methods.surrogate.model import surrogate

        return surrogate(
            *frames(rows),
            with_blanks(rows),
            family=FAMILIES.get(rows.record.target.kind, "normal"),
            groups=rows.groups,
            event=rows.event,
            labelled=LABELLED[rows.by_privileged],
            random_seed=rows.seed,
        )

    def state(self, rows: Dataset, pair: Pair) -> State:
        encoder: Any = pair.encode
        return encoder.taught.state()

    def restore(self, table: TableRecord, draws: Arrays, *, deployed: bool) -> DrawForecaster:
        unit = np.sqrt(draws.get("variance", 1.0))
        grids = {"privileged_weights": OWN_SCALES, "expected_weights": EXPECTED_SCALES}
        draws = on_grids(draws, unit, weights=SWITCHABLE, **grids)
        if table.target.kind == "number":
            draws["sigma"] = unit
        elif table.target.kind == "count":
            draws["sigma"] = np.sqrt(
                np.take(DISPERSIONS, draws["dispersion_step"].astype(int)) - 1e-6
            )
        if not deployed:
            return DrawForecaster(table.target, draws, linear)
        taught = SurrogateModel.from_state(self.stored(table))
        exact = partial(_score, taught, partial(averaged, taught.kernel))
        return DrawForecaster(table.target, draws, exact, partial(_sampled, taught))

    def script(self, table: TableRecord, y: np.ndarray) -> str:
        from pymc_lupi.methods.surrogate.model import surrogate_model, surrogate_priors

        kind = table.target.kind
        return model_script(surrogate_model, surrogate_priors(kind), "x_star x_star_hat", kind)


def _score(taught: SurrogateModel, rest: Scoring, x: np.ndarray, draws: Arrays) -> Score:
    score, variance = rest(x, draws)
    weights = draws["privileged_weights"] + draws.get("expected_weights", 0.0)
    return score + dot(taught.expected(x), weights), variance


def _sampled(taught: SurrogateModel, rng: np.random.Generator) -> Scoring:
    return partial(_score, taught, sampled(taught.kernel, rng))


def _findings(data: Dataset, stage: SurrogateStage, table: TableRecord) -> Findings:
    """The evidences are the pair's, whose ẑ has seen no labelled row."""
    names, others = listing(column.name for column in table.privileged), len(data.x) - data.n
    containers = SurrogateModel.of(stage)[1]
    own = [(containers["x_star"], OWN_SCALES)]
    hat = [(containers["x_star_hat"], EXPECTED_SCALES)] if others else []

    def log_z(blocks: list[Block]) -> float:
        return fit_ridge(data.family, [(stage.x, SWITCHABLE), *blocks], data.outcomes[0]).log_z

    delta_z = transfer = None
    if data.classes <= 2:  # Classes are fitted against the rest, which is no one likelihood.
        delta_z = log_z(own + hat) - log_z([])
        transfer = log_z(hat) - log_z([]) if others and not data.by_privileged else None
    if not others:
        note = (
            f"Every row with {names} has a target too. A surrogate gains little until it is known "
            "on rows that have none, so add any such rows, with the target left empty."
        )
        return Findings(delta_z, transfer, (note,))
    note = (
        f"The surrogate method learned to predict {names} from the features, with "
        f"{count(others, 'row')} that have no target."
    )
    if data.by_privileged:
        trust = (
            "The labelled rows were taken to be chosen by the privileged values and the features "
            "alone. They cannot judge the members, so only those that correct for this are stacked."
        )
        return Findings(delta_z, transfer, (note, trust))
    if np.isnan(stage.z).all():
        return Findings(delta_z, transfer, (note, _UNCHECKED))
    gap, clear = _gap(data, stage, containers["x_star_hat"], table)
    return Findings(delta_z, transfer, (note, *[gap] * (not clear)), (gap,) * clear)


def _gap(
    data: Dataset, stage: SurrogateStage, expected: np.ndarray, table: TableRecord
) -> tuple[str, bool]:
    """A sentence on the column in which the two cohorts differ most, and whether that is clear."""
    miss, others = np.ma.masked_invalid(stage.z - expected), stage.unlabelled(EVERYTHING)[:, 0, 0]
    gap, spread = miss.mean(axis=0).filled(0), miss.std(axis=0).filled(1).clip(1e-9)
    totals = data.units.total((miss - gap).filled(0).T)
    rows = miss.count(axis=0).clip(1)
    own = (totals**2).sum(axis=1) / rows
    theirs = np.maximum(own, stage.residual_variance(EVERYTHING, labelled=False))
    error = np.sqrt(own / rows + theirs / others.clip(1e-9) + 1e-12)
    worst = int(np.argmax(np.abs(gap) / error))
    labels = [*(label for column in table.privileged for label in column.labels), "the event"]
    name = labels[worst] if len(stage.components) == len(gap) else "the privileged information"
    size = gap[worst] / spread[worst]
    sentence = (
        f"Given the features, {name} is {abs(size):.2f} ± {error[worst] / spread[worst]:.2f} "
        f"standard deviations {'higher' if size > 0 else 'lower'} in the labelled rows than in the "
        "unlabelled"
    )
    if abs(gap[worst]) < 3.5 * error[worst] or abs(size) < 0.1:
        return f"{sentence}, which is no clear gap.", False
    return f"{sentence}. {DRIFT}", True


METHOD = Surrogate(
    "surrogate",
    "A second outcome, predicted from the features on every row that has it",
    Tags(gaps=True, unlabelled=True),
)
