"""A surrogate's two stages: ẑ(x) from any rows, and then the target on x, z and ẑ(x).

Boosting is the costly part, so each booster is fitted once, on rows that belong to at most one
fold. A subset averages the boosters whose rows it may see. The ridge needs only sums of products.

No labelled row is in it, so that the pair's evidence is a true one and a row can be left out.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.boosting import Booster, Loss, Trees
from pymc_lupi.solvers.linear_kernel import LinearKernel, with_intercept
from pymc_lupi.solvers.regression import OFF, SWITCHABLE, Block, Scales, conjugate_log_z, fit_ridge
from pymc_lupi.stacking.members import Link, design, smoothed_rate
from pymc_lupi.tables.dataset import EVERYTHING, FREE, STACK_FOLDS, Dataset, RepeatedFolds, Subset

OWN_SCALES = Scales.even(OFF, 0.3, 1.0, 4.0)
"""The prior scales of the weights of z."""
EXPECTED_SCALES = Scales.even(OFF, 1.5)
"""Those of the weights of ẑ."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """The labelled rows' ẑ and z, with ẑ in the gaps of z."""

    expected: np.ndarray
    z: np.ndarray
    offset: np.ndarray
    """What was added to ẑ because the labelled rows differ from the others."""
    covariance: np.ndarray
    """Of z − ẑ."""

    @classmethod
    def of(
        cls, z: np.ndarray, expected: np.ndarray, train: np.ndarray, unlabelled: np.ndarray
    ) -> "Inputs":
        """``unlabelled`` counts the other cohort's rows in each column; 0 allows no offset."""
        known = ~np.isnan(z[train])
        count, miss = known.sum(axis=0), np.nan_to_num(z[train] - expected[train])
        gap = miss.sum(axis=0) / np.maximum(count, 1)
        centred = (miss - gap) * known
        variance = ((centred**2).sum(axis=0) + 1) / (count + 1)
        offset = gap * _belief_in_drift(gap, variance, count, unlabelled)
        covariance = (centred.T @ centred + np.eye(len(gap))) / np.sqrt(
            np.outer(count + 1, count + 1)
        )
        return cls(
            expected + offset, np.where(np.isnan(z), expected + offset, z), offset, covariance
        )

    def blocks(self, x: np.ndarray, rows: np.ndarray, *, with_z: bool = True) -> list[Block]:
        """The regression's columns and their priors. Without z, its weights are left out."""
        own = [(self.z[rows], OWN_SCALES)] if with_z else []
        return [(x[rows], SWITCHABLE), *own, (self.expected[rows], EXPECTED_SCALES)]

    def expected_outcome(
        self, x: np.ndarray, rows: np.ndarray, link: Link, weights: np.ndarray
    ) -> float:
        """A regression's mean outcome on these rows, had their z been as high as expected.

        Averaging over a Gaussian z misses it badly where z is skewed or has two values.
        """
        scores = design(np.hstack([block for block, _ in self.blocks(x, rows)]), ()) @ weights
        fitted, miss = (np.exp if link == "log" else expit)(scores), (self.z - self.expected)[rows]
        gap, mean = miss.mean(axis=0), smoothed_rate(fitted)
        slopes = np.linalg.solve(self.covariance, fitted @ (miss - gap) / len(miss))
        most = 2 * mean if link == "log" else (1 + mean) / 2
        return float(np.clip(mean - slopes @ gap, mean / 2, most))


def _belief_in_drift(
    gap: np.ndarray, variance: np.ndarray, labelled: np.ndarray, unlabelled: np.ndarray
) -> np.ndarray:
    """The share of the gap to believe, at even odds of no drift and of one residual SD of it."""
    share = unlabelled / np.maximum(labelled + unlabelled, 1)
    ratio = labelled * share  # Of the drift's prior variance to the gap's sampling variance.
    shrinkage = ratio / (1 + ratio)
    squared = gap**2 * labelled / np.maximum(variance * share, 1e-12)
    return shrinkage * expit((shrinkage * squared - np.log1p(ratio)) / 2)


COMPONENTS = 6
_FEWEST_TO_BOOST, _FEWEST_FOR_NOISE = 150, 1000
_MANY_ROWS = 15_000
"""From here on, one booster does as well as an average of three."""
_MOST_ROUNDS = 400


@dataclass(frozen=True, eq=False)
class _Boosted:
    """What one part of the rows taught: trees for each column of z, and maybe for the noise."""

    trees: list[Trees | None]
    shares: np.ndarray
    """The weight of each column's trees against the ridge."""
    left: np.ndarray
    """The share of the ridge's squared error that they leave, on unseen rows."""
    noise: Trees | None
    repeat: int | None = None
    fold: int = FREE

    def is_in(self, subset: Subset) -> bool:
        return self.repeat is None or (self.repeat == subset.repeat and self.fold in subset.folds)


@dataclass(frozen=True, eq=False)
class Expectation:
    """ẑ, and the log of the size of z − ẑ, as linear in a constant, the features and some trees."""

    weights: np.ndarray
    noise: np.ndarray
    trees: tuple[Trees, ...]
    columns: np.ndarray
    """What the weights multiply, for the labelled rows."""


@dataclass(frozen=True, eq=False)
class SurrogateStage:
    """It holds the labelled rows, and of the others only what was learned."""

    x: np.ndarray
    z: np.ndarray
    splits: RepeatedFolds
    pool: dict[tuple[int, int], np.ndarray]
    """For each deal and fold, and each column of z: the unlabelled rows' sums of products."""
    boosted: list[_Boosted]
    one_cohort: bool
    components: np.ndarray
    _sums: dict[Trees, np.ndarray] = field(default_factory=dict)
    _ridges: dict[tuple[Subset, bool], np.ndarray] = field(default_factory=dict)

    @classmethod
    def learn(
        cls, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers
    ) -> "SurrogateStage":
        """A censored time is no outcome by itself, so its event is one more."""
        n, x, z = data.n, data.x, data.x_star
        if data.event is not None:
            event = np.where(np.isnan(z).all(axis=1), np.nan, data.event)
            z = np.c_[z, (event - np.nanmean(event)) / (np.nanstd(event) or 1.0)]
        components = few_columns(z)
        z = reduced(z, components)
        pool = {
            (repeat, fold): _products(x[n:][folds == fold], z[n:][folds == fold])
            for repeat, folds in enumerate(splits.folds[:, n:])
            for fold in np.unique(folds).tolist()
        }
        parts = _parts(data, splits, np.random.default_rng(child_seed(seed, "parts")))
        work = partial(_boost, x, z, data.kind == "number", seed)
        boosted = workers.map(work, parts, label="Learning the surrogate") if parts else []
        stage = cls(x[:n], z[:n], splits.first(n), pool, boosted, data.by_privileged, components)
        for trees in filter(None, (t for part in boosted for t in (*part.trees, part.noise))):
            stage._sums[trees] = trees(stage.x)
        return stage

    def unlabelled(self, subset: Subset) -> np.ndarray:
        """For each column of z, the sums of products of the unlabelled rows that it may see."""
        empty = np.zeros((self.z.shape[1], *[self.x.shape[1] + 2] * 2))
        return sum(
            (self.pool.get((subset.repeat, f), empty) for f in (FREE, *sorted(subset.folds))), empty
        )

    def estimate(self, subset: Subset, *, labelled: bool = True) -> Expectation:
        """From the rows of these folds, or from their unlabelled rows alone."""
        parts, width = [part for part in self.boosted if part.is_in(subset)], self.z.shape[1]
        if (subset, labelled) not in self._ridges:
            train = self.splits.mask(subset) & labelled
            cohorts = self.unlabelled(subset), _products(self.x[train], self.z[train])
            stacked = np.stack([np.add(*cohorts)] if self.one_cohort else cohorts, axis=1)
            self._ridges[subset, labelled] = np.array([_ridge(sums) for sums in stacked])
        ridge = self._ridges[subset, labelled]
        shares = np.array([part.shares for part in parts]).reshape(-1, width) / max(len(parts), 1)
        used = [
            (j, s[j], p.trees[j])
            for p, s in zip(parts, shares, strict=True)
            for j in range(width)
            if s[j]
        ]
        noisy = [part.noise for part in parts if part.noise]
        trees = (*(each for *_, each in used if each), *noisy)
        weights = np.c_[ridge * (1 - shares.sum(axis=0))[:, None], np.zeros((width, len(trees)))]
        for place, (column, share, _) in enumerate(used, start=ridge.shape[1]):
            weights[column, place] = share
        noise = np.zeros(weights.shape[1])
        noise[len(noise) - len(noisy) :] = 1 / max(len(noisy), 1)
        columns = np.column_stack([np.ones(len(self.x)), self.x, *(self._sums[t] for t in trees)])
        return Expectation(weights, noise, trees, columns)

    def out_of_fold(self, subset: Subset, *, labelled: bool = True) -> np.ndarray:
        """ẑ of every labelled row, from the subset without that row's own fold."""
        found = np.empty_like(self.z)
        for fold in range(STACK_FOLDS):
            rows = self.splits.folds[subset.repeat] == fold
            estimate = self.estimate(subset.without(fold), labelled=labelled)
            found[rows] = estimate.columns[rows] @ estimate.weights.T
        return found

    def inputs(self, subset: Subset, *, labelled: bool = True) -> Inputs:
        """What the second stage reads, when it is trained on these folds."""
        others = self.unlabelled(subset)[:, 0, 0] * (not self.one_cohort)
        inputs = Inputs.of(
            self.z, self.out_of_fold(subset, labelled=labelled), self.splits.mask(subset), others
        )
        if not self.one_cohort:
            return inputs
        # Selected rows vary less than the population, which all the rows together show.
        stretch = np.sqrt(self.residual_variance(subset) / np.diag(inputs.covariance))
        return replace(inputs, covariance=inputs.covariance * np.outer(stretch, stretch))

    def residual_variance(self, subset: Subset, *, labelled: bool = True) -> np.ndarray:
        """That of each column of z − ẑ, on the rows from which :meth:`estimate` learns."""
        _, train = self.estimate(subset, labelled=labelled), self.splits.mask(subset) & labelled
        sums = self.unlabelled(subset) + _products(self.x[train], self.z[train])
        line = np.c_[-self._ridges[subset, labelled], np.ones(len(sums))]
        variance = np.einsum("ka,kab,kb->k", line, sums, line) / sums[:, 0, 0].clip(min=1)
        left = [part.left for part in self.boosted if part.is_in(subset)]
        return variance * np.mean(left, axis=0) if left else variance


def few_columns(z: np.ndarray) -> np.ndarray:
    """The map from the PI to at most six columns: itself, or its first principal components."""
    if z.shape[1] <= COMPONENTS:
        return np.eye(z.shape[1])
    filled = np.nan_to_num(z)
    variances, axes = np.linalg.eigh(filled.T @ filled / len(z))
    return axes[:, : -COMPONENTS - 1 : -1] / np.sqrt(variances[-COMPONENTS:].mean())


def reduced(z: np.ndarray, components: np.ndarray) -> np.ndarray:
    """The PI under that map. A row keeps its components unless it has no PI at all."""
    if z.shape[1] == components.shape[1]:
        return z
    return np.where(np.isnan(z).all(axis=1, keepdims=True), np.nan, np.nan_to_num(z) @ components)


def _products(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each column of z, AᵀA with A = [1, x, z] on the rows that have it."""
    sums = []
    for column in z.T:
        known = ~np.isnan(column)
        rows = np.column_stack([np.ones(known.sum()), x[known], column[known]])
        sums.append(rows.T @ rows)
    return np.array(sums)


def _ridge(cohorts: np.ndarray) -> np.ndarray:
    """The intercept and the weights, from each cohort's sums. Only slopes within one count."""
    cohorts, total = cohorts[cohorts[:, 0, 0] > 0], cohorts.sum(axis=0)
    if not len(cohorts):
        return np.zeros(len(total) - 1)
    within = total[1:, 1:] - (cohorts[:, 0, 1:].T / cohorts[:, 0, 0]) @ cohorts[:, 0, 1:]
    spectrum, axes = np.linalg.eigh(within[:-1, :-1])
    product = within[-1, :-1] @ axes
    variances = SWITCHABLE.values[:, None] ** 2 / max(len(spectrum), 1)
    stretch = 1 + variances * spectrum.clip(min=0)
    weights = variances * product / stretch
    misfit = np.maximum(within[-1, -1] - weights @ product, 0)
    log_z = conjugate_log_z(total[0, 0] - len(cohorts), misfit, np.log(stretch).sum(axis=1))
    slopes = axes @ (softmax(log_z + np.log(SWITCHABLE.probabilities)) @ weights)
    return np.r_[(total[0, -1] - total[0, 1:-1] @ slopes) / total[0, 0], slopes]


@dataclass(frozen=True, eq=False)
class _Part:
    train: np.ndarray
    validation: np.ndarray
    repeat: int | None = None
    fold: int = FREE


def _parts(data: Dataset, splits: RepeatedFolds, rng: np.random.Generator) -> list[_Part]:
    """The rows of each booster, split by whole units for its early stopping."""
    rows = np.arange(0 if data.by_privileged else data.n, len(data.x))
    if len(data.x) - data.n < _FEWEST_TO_BOOST or not data.x.shape[1]:
        return []
    place = rng.permutation(data.group_codes.max() + 1)[data.group_codes] / (
        data.group_codes.max() + 1
    )

    def split(rows: np.ndarray, turn: int, turns: int) -> tuple[np.ndarray, np.ndarray]:
        held = (place[rows] * turns).astype(int) == turn
        return rows[~held], rows[held]

    free = rows[splits.folds[0, rows] == FREE]
    if not data.by_privileged and len(free) > 0.8 * len(rows):
        turns = [(0, 8)] if len(free) > _MANY_ROWS else [(turn, 3) for turn in range(3)]
        return [_Part(*split(free, *turn)) for turn in turns]
    parts = []
    for repeat, folds in enumerate(splits.folds):
        for fold in range(STACK_FOLDS):
            own = rows[folds[rows] == fold]
            # Selected rows stand for those of the other folds, or the part would lack their like.
            own = np.repeat(own, STACK_FOLDS) if data.by_privileged else own
            parts.append(_Part(*split(np.r_[free, own], fold, STACK_FOLDS), repeat, fold))
    return parts


def _boost(x: np.ndarray, z: np.ndarray, with_noise: bool, seed: int, part: _Part) -> _Boosted:
    rows = np.r_[part.train, part.validation]
    x, z, held = x[rows], z[rows], np.arange(len(rows)) >= len(part.train)
    seed = child_seed(seed, len(part.train), part.fold)

    def grow(y: np.ndarray, loss: Loss) -> tuple[Trees, np.ndarray] | None:
        train, valid = ~held & ~np.isnan(y), held & ~np.isnan(y)
        if train.sum() < _FEWEST_TO_BOOST / 2 or valid.sum() < 10:
            return None
        booster = Booster.fit(
            x[train], y[train], loss, _MOST_ROUNDS, seed, validation=(x[valid], y[valid])
        )
        return booster.trees(booster.best_round), booster.scores(x, [booster.best_round])[0]

    trees, shares, left, residuals = [], np.zeros(z.shape[1]), np.ones(z.shape[1]), np.empty_like(z)
    for column, (y, sums) in enumerate(zip(z.T, _products(x[~held], z[~held]), strict=True)):
        weights = _ridge(sums[None])
        miss = y - weights[0] - x @ weights[1:]
        if grown := grow(y, "squared_error"):
            change = miss - (y - grown[1])
            valid = held & ~np.isnan(y)
            share = miss[valid] @ change[valid] / max(change[valid] @ change[valid], 1e-12)
            shares[column] = np.clip(share, 0, 1)
            before = miss[valid] @ miss[valid]
            miss -= shares[column] * change
            left[column] = (miss[valid] @ miss[valid] + 1e-12) / (before + 1e-12)
        trees.append(grown and grown[0])
        residuals[:, column] = miss
    size = np.ma.filled(np.abs(np.ma.masked_invalid(residuals)).mean(axis=1), np.nan)
    wanted = with_noise and np.count_nonzero(size > 0) >= _FEWEST_FOR_NOISE / 2
    noise = grow(size / np.nanmean(size) + 0.05, "gamma") if wanted else None
    return _Boosted(trees, shares, left, noise and noise[0], part.repeat, part.fold)


@dataclass(frozen=True, eq=False)
class SurrogateModel:
    """ẑ(x), and the distribution of z − ẑ given x. With no unlabelled row there is no ẑ."""

    components: np.ndarray
    weights: np.ndarray
    trees: tuple[Trees, ...]
    kernel: LinearKernel

    @classmethod
    def of(cls, stage: SurrogateStage) -> tuple["SurrogateModel", Arrays]:
        """It, and the labelled rows' containers. Rows that the PI chose need all rows' ẑ."""
        first = stage.estimate(EVERYTHING, labelled=stage.one_cohort)
        expected = stage.out_of_fold(EVERYTHING, labelled=stage.one_cohort)
        if stage.one_cohort:
            level = np.zeros((1 + stage.x.shape[1], stage.z.shape[1]))
            kernel = _kernel(level, stage.inputs(EVERYTHING).covariance)
        else:
            kernel = residual_kernel(stage.x, stage.z - expected)
        weights = first.weights if stage.pool else first.weights[:0]
        taught = cls(stage.components, weights, first.trees, kernel)
        containers = taught._containers(stage.x, stage.z, expected)
        if not stage.one_cohort:  # A model's own noise takes up what filling the gaps hides.
            kernel = residual_kernel(stage.x, containers["x_star"] - expected)
        return replace(taught, kernel=kernel), containers

    def expected(self, x: np.ndarray) -> np.ndarray:
        """ẑ of new rows."""
        if not len(self.weights):
            return np.zeros((len(x), len(self.kernel.cov)))
        return design(x, self.trees) @ self.weights.T

    def containers(self, x: np.ndarray, z: np.ndarray | None) -> Arrays:
        """Those of new rows, which may have no PI."""
        return self._containers(
            x, None if z is None else reduced(z, self.components), self.expected(x)
        )

    def state(self) -> dict[str, Any]:
        """Its arrays."""
        trees = {str(place): asdict(each) for place, each in enumerate(self.trees)}
        return vars(self) | {"trees": trees, "kernel": asdict(self.kernel)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SurrogateModel":
        """The inverse of :meth:`state`."""
        trees = tuple(Trees(**each) for each in state["trees"].values())
        return cls(state["components"], state["weights"], trees, LinearKernel(**state["kernel"]))

    def _containers(self, x: np.ndarray, z: np.ndarray | None, expected: np.ndarray) -> Arrays:
        found = {"x_star_hat": expected} if len(self.weights) else {}
        if z is not None:
            mean = expected + with_intercept(x) @ self.kernel.coefficients
            found["x_star"] = np.where(np.isnan(z), mean, z)
        return found


def residual_kernel(x: np.ndarray, residual: np.ndarray) -> LinearKernel:
    """A ridge of each column on x, which can switch itself off. Its intercept takes any drift."""
    rows, known = with_intercept(x), ~np.isnan(residual)
    fits = [
        fit_ridge("number", [(x[k], SWITCHABLE)], r[k])
        for r, k in zip(residual.T, known.T, strict=True)
    ]
    coefficients = np.array([fit.mean for fit in fits]).T
    miss, count = np.nan_to_num(residual - rows @ coefficients), known.sum(axis=0) + 1
    # A fit's own variance is missing from its residuals, and is added to a new row's.
    unsure = [2 * ((rows @ fit.covariance) * rows).sum(axis=1).mean() + 1e-6 for fit in fits]
    return _kernel(coefficients, miss.T @ miss / np.sqrt(np.outer(count, count)) + np.diag(unsure))


def _kernel(coefficients: np.ndarray, covariance: np.ndarray) -> LinearKernel:
    return LinearKernel(coefficients, covariance, np.zeros((len(coefficients),) * 2))
