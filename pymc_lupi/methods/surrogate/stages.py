"""A surrogate's first stage: ẑ(x), the prediction of the PI z from the features.

Each column of z gets a ridge, blended with boosted trees in the share that does best on unseen
rows. Cross-validation needs ẑ from many subsets of the folds, so the work is shared. Each booster
is fitted once, on rows that belong to at most one fold, and a subset averages the boosters whose
rows it may see. The ridge needs only sums of products, which are kept for each fold.

The labelled and the unlabelled rows are two *cohorts*. Their levels of z may differ by drift, so
the ridge takes its slopes from within each cohort, and ẑ is moved towards the labelled rows' level
by as much of the gap as is credible. If the labelled rows were selected, the gap is no drift, and
all the rows are one cohort.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from pymc_lupi.execution.options import child_seed
from pymc_lupi.execution.workers import Workers
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers.boosting import BoostingLoss, Trees, boost
from pymc_lupi.solvers.linear_kernel import LinearKernel, leverage, with_intercept
from pymc_lupi.solvers.regression import (
    OFF,
    SWITCHABLE,
    Scales,
    fit_ridge,
    ridge_from_sums,
    smoothed_rate,
)
from pymc_lupi.stacking.forms import Link
from pymc_lupi.tables.dataset import EVERYTHING, FREE, STACK_FOLDS, Dataset, RepeatedFolds, Subset

OWN_SCALES = Scales.even(OFF, 0.3, 1.0, 4.0)
"""The prior scales of the weights of z."""
EXPECTED_SCALES = Scales.even(OFF, 1.5)
"""Those of the weights of ẑ."""
COMPONENTS = 6
SAMPLE_ROWS = 1500
_FEWEST_TO_BOOST, _FEWEST_FOR_NOISE = 150, 1000
_MANY_ROWS = 15_000
"""From here on, one booster does as well as an average of three."""
_MOST_ROUNDS = 400


@dataclass(frozen=True, eq=False)
class SurrogateInputs:
    """The labelled rows' ẑ and z, with ẑ in the gaps of z."""

    expected: np.ndarray
    z: np.ndarray
    offset: np.ndarray
    """What was added to ẑ because the labelled rows differ from the others."""
    covariance: np.ndarray
    """Of z − ẑ."""

    @classmethod
    def of(
        cls, z: np.ndarray, expected: np.ndarray, row_weights: np.ndarray, unlabelled: Any
    ) -> "SurrogateInputs":
        """A row that is held out has no weight.

        ``unlabelled`` counts the other cohort's rows in each column; 0 allows no offset.
        """
        known = ~np.isnan(z) * row_weights[:, None]
        count, miss = known.sum(axis=0), np.nan_to_num(z - expected)
        gap = (known * miss).sum(axis=0) / np.maximum(count, 1)
        centred = (miss - gap) * np.sqrt(known)
        # One imagined row of unit variance keeps the covariance invertible.
        scatter = centred.T @ centred + np.eye(len(gap))
        covariance = scatter / np.sqrt(np.outer(count + 1, count + 1))
        offset = gap * _belief_in_drift(gap, np.diag(covariance), count, unlabelled)
        expected = expected + offset
        return cls(expected, np.where(np.isnan(z), expected, z), offset, covariance)

    def expected_outcome(
        self, scores: np.ndarray, rows: np.ndarray, row_weights: np.ndarray, link: Link
    ) -> float:
        """The mean outcome of these rows' scores, had their z been as high as expected.

        Averaging over a Gaussian z misses it badly where z is skewed or has two values.
        """
        fitted = np.exp(scores) if link == "log" else expit(scores)
        miss = (self.z - self.expected)[rows]
        shares = row_weights / row_weights.sum()
        gap, mean = shares @ miss, smoothed_rate(fitted, row_weights)
        slopes = np.linalg.solve(self.covariance, shares * fitted @ (miss - gap))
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


@dataclass(frozen=True, eq=False)
class Expectation:
    """ẑ, and the log of the size of z − ẑ, as linear in a constant, the features and some trees."""

    weights: np.ndarray
    noise: np.ndarray
    trees: tuple[Trees, ...]
    columns: np.ndarray
    """What the weights multiply, for the labelled rows."""

    def shifted(self, offset: np.ndarray) -> np.ndarray:
        """The weights of ẑ + offset."""
        return self.weights + np.outer(offset, np.arange(self.weights.shape[1]) == 0)


@dataclass(frozen=True, eq=False)
class _Part:
    """The rows of one booster, and the folds that they come from, if any."""

    train: np.ndarray
    validation: np.ndarray
    source: Subset | None = None


@dataclass(frozen=True, eq=False)
class _Boosted:
    """What one part of the rows taught: trees for each column of z, and maybe for the noise."""

    trees: list[Trees | None]
    shares: np.ndarray
    """The weight of each column's trees against the ridge."""
    left: np.ndarray
    """The share of the ridge's squared error that they leave, on unseen rows."""
    noise: Trees | None
    source: Subset | None


@dataclass(frozen=True, eq=False)
class SurrogateStage:
    """The fitted first stage. It holds the labelled rows, and sums and trees of the others."""

    x: np.ndarray
    z: np.ndarray
    row_weights: np.ndarray
    splits: RepeatedFolds
    pool: dict[tuple[int, int], np.ndarray]
    """For each repeat and fold, and each column of z: the unlabelled rows' sums of products."""
    boosted: list[_Boosted]
    one_cohort: bool
    selected: bool
    """Whether that one cohort is a sample of new rows, of which z and x chose the labelled."""
    components: np.ndarray
    tree_scores: dict[Trees, np.ndarray]
    """Each booster's score for the labelled rows."""
    sample: tuple[np.ndarray, np.ndarray, RepeatedFolds]
    """The x, the z and the folds of some unlabelled rows."""
    _ridges: dict[tuple[Subset, bool], np.ndarray] = field(default_factory=dict)

    @classmethod
    def learn(
        cls, data: Dataset, splits: RepeatedFolds, seed: int, workers: Workers
    ) -> "SurrogateStage":
        """Learn from every row. A censored time is no outcome alone, so its event joins z."""
        n, x, z = data.n, data.x, data.x_star
        if data.event is not None:
            event = np.where(np.isnan(z).all(axis=1), np.nan, data.event)
            z = np.c_[z, (event - np.nanmean(event)) / (np.nanstd(event) or 1.0)]
        components = _few_columns(z)
        z = _reduced(z, components)
        pool = {
            (repeat, fold): _products(x[n:][folds == fold], z[n:][folds == fold])
            for repeat, folds in enumerate(splits.folds[:, n:])
            for fold in np.unique(folds).tolist()
        }
        one_cohort = n < len(x) and (data.selected or data.weights is not None)
        parts = _parts(data, splits, one_cohort, np.random.default_rng(child_seed(seed, "parts")))
        work = partial(_boost, x, z, data.kind == "number", seed)
        boosted = workers.map(work, parts, label="Learning the surrogate") if parts else []
        grown = [trees for part in boosted for trees in (*part.trees, part.noise) if trees]
        scores = {trees: trees(x[:n]) for trees in grown}
        some = n + np.random.default_rng(seed).permutation(len(x) - n)[:SAMPLE_ROWS]
        return cls(
            x[:n],
            z[:n],
            data.weights_for(np.nan_to_num(z[:n].T)),
            splits.first(n),
            pool,
            boosted,
            one_cohort,
            data.selected,
            components,
            scores,
            (x[some], z[some], splits.first(some)),
        )

    def unlabelled(self, subset: Subset) -> np.ndarray:
        """For each column of z, the sums of products of the unlabelled rows that it may see."""
        size = self.x.shape[1] + 2
        total = np.zeros((self.z.shape[1], size, size))
        for fold in (FREE, *sorted(subset.folds)):
            total += self.pool.get((subset.repeat, fold), 0.0)
        return total

    def _boosters(self, subset: Subset) -> list[_Boosted]:
        """Those that saw no other rows. In time, each subset has one of its own."""

        def serves(source: Subset | None) -> bool:
            if source is None or self.splits.forward:
                return source in (None, subset)
            return source.repeat == subset.repeat and source.folds <= subset.folds

        return [part for part in self.boosted if serves(part.source)]

    def estimate(self, subset: Subset, *, labelled: bool = True) -> Expectation:
        """ẑ as learned from the rows of these folds, or from their unlabelled rows alone."""
        parts = self._boosters(subset)
        ridge = self._ridge(subset, labelled)
        width = len(ridge)
        trees, tree_weights = [], np.zeros((width, 0))
        for part in parts:
            used = np.flatnonzero(part.shares)
            trees += [part.trees[column] for column in used]
            tree_weights = np.c_[tree_weights, np.diag(part.shares / len(parts))[:, used]]
        noisy = [part.noise for part in parts if part.noise]
        ridge_share = 1 - tree_weights.sum(axis=1, keepdims=True)
        weights = np.c_[ridge * ridge_share, tree_weights, np.zeros((width, len(noisy)))]
        noise = np.zeros(weights.shape[1])
        if noisy:
            noise[-len(noisy) :] = 1 / len(noisy)
        every = tuple(filter(None, trees + noisy))
        scores = [self.tree_scores[each] for each in every]
        columns = with_intercept(self.x, *scores)
        return Expectation(weights, noise, every, columns)

    def _cohorts(self, subset: Subset, labelled: bool) -> np.ndarray:
        """The sums of products for each column of z, and then for each cohort."""
        train = self.splits.mask(subset) & labelled
        # In one cohort, the unlabelled rows are themselves those that the weights stand for.
        row_weights = 1.0 if self.one_cohort else self.row_weights[train]
        own = _products(self.x[train], self.z[train], row_weights)
        return np.stack([self.unlabelled(subset), own], axis=1)

    def _ridge(self, subset: Subset, labelled: bool) -> np.ndarray:
        if (subset, labelled) not in self._ridges:
            cohorts = self._cohorts(subset, labelled)
            if self.one_cohort:
                cohorts = cohorts.sum(axis=1, keepdims=True)
            self._ridges[subset, labelled] = np.array([_ridge(sums) for sums in cohorts])
        return self._ridges[subset, labelled]

    def out_of_fold(self, subset: Subset, *, labelled: bool = True) -> np.ndarray:
        """ẑ of every labelled row, from the subset without that row's own fold."""
        found = np.empty_like(self.z)
        for fold in range(STACK_FOLDS):
            rows = self.splits.folds[subset.repeat] == fold
            estimate = self.estimate(self.splits.predicting(subset, fold), labelled=labelled)
            found[rows] = estimate.columns[rows] @ estimate.weights.T
        return found

    def inputs(self, subset: Subset) -> SurrogateInputs:
        """What the second stage reads, when it is trained on these folds."""
        others = 0 if self.selected else self.unlabelled(subset)[:, 0, 0]
        expected = self.out_of_fold(subset)
        row_weights = self.row_weights * self.splits.mask(subset)
        inputs = SurrogateInputs.of(self.z, expected, row_weights, others)
        if not self.selected:
            return inputs
        # Selected rows vary less than the population, which all the rows together show.
        stretch = np.sqrt(self.residual_variance(subset) / np.diag(inputs.covariance))
        return replace(inputs, covariance=inputs.covariance * np.outer(stretch, stretch))

    def residual_variance(self, subset: Subset, *, labelled: bool = True) -> np.ndarray:
        """The variance of each column of z − ẑ, on the rows from which :meth:`estimate` learns."""
        sums = self._cohorts(subset, labelled).sum(axis=1)
        line = np.c_[-self._ridge(subset, labelled), np.ones(len(sums))]
        variance = np.einsum("ka,kab,kb->k", line, sums, line) / sums[:, 0, 0].clip(min=1)
        left = [part.left for part in self._boosters(subset)]
        return variance * np.mean(left, axis=0) if left else variance


@dataclass(frozen=True, eq=False)
class SurrogateModel:
    """ẑ(x), and the distribution of z − ẑ given x. With no unlabelled row there is no ẑ."""

    components: np.ndarray
    weights: np.ndarray
    trees: tuple[Trees, ...]
    kernel: LinearKernel

    @classmethod
    def of(cls, stage: SurrogateStage) -> tuple["SurrogateModel", Arrays]:
        """The pair's first stage, and the values of its ``pm.Data`` for the labelled rows.

        It learns from no labelled row, so that the pair's evidence is a true one and a row can be
        left out. But if the PI chose those rows, the others alone would give a biased ẑ.
        """
        first = stage.estimate(EVERYTHING, labelled=stage.one_cohort)
        expected = stage.out_of_fold(EVERYTHING, labelled=stage.one_cohort)
        if stage.one_cohort:
            level = np.zeros((1 + stage.x.shape[1], stage.z.shape[1]))
            kernel = _kernel(level, stage.inputs(EVERYTHING).covariance)
        else:
            kernel = residual_kernel(stage.x, stage.z - expected)
        weights = first.weights if stage.pool else first.weights[:0]
        model = cls(stage.components, weights, first.trees, kernel)
        containers = model._containers(stage.x, stage.z, expected)
        if not stage.one_cohort:  # A model's own noise takes up what filling the gaps hides.
            kernel = residual_kernel(stage.x, containers["x_star"] - expected)
        return replace(model, kernel=kernel), containers

    def expected(self, x: np.ndarray) -> np.ndarray:
        """ẑ of new rows."""
        if not len(self.weights):
            return np.zeros((len(x), len(self.kernel.cov)))
        return with_intercept(x, *(each(x) for each in self.trees)) @ self.weights.T

    def containers(self, x: np.ndarray, z: np.ndarray | None) -> Arrays:
        """The values of the pair's ``pm.Data`` for new rows, which may have no PI."""
        if z is not None:
            z = _reduced(z, self.components)
        return self._containers(x, z, self.expected(x))

    def state(self) -> dict[str, Any]:
        """Its arrays, as they are saved."""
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


def residual_kernel(
    x: np.ndarray, residual: np.ndarray, row_weights: ArrayLike = 1.0
) -> LinearKernel:
    """A ridge of each column on x, which can switch itself off. Its intercept takes any drift."""
    rows, known = with_intercept(x), ~np.isnan(residual)
    row_weights = np.broadcast_to(row_weights, len(x))
    fits = [
        fit_ridge("number", [(x[k], SWITCHABLE)], r[k], row_weights[k])
        for r, k in zip(residual.T, known.T, strict=True)
    ]
    coefficients = np.array([fit.mean for fit in fits]).T
    miss, count = np.nan_to_num(residual - rows @ coefficients), known.sum(axis=0) + 1
    # A fit's own variance is missing from its residuals, and is added to a new row's.
    unsure = [2 * leverage(rows, fit.covariance).mean() + 1e-6 for fit in fits]
    return _kernel(coefficients, miss.T @ miss / np.sqrt(np.outer(count, count)) + np.diag(unsure))


def _kernel(coefficients: np.ndarray, covariance: np.ndarray) -> LinearKernel:
    return LinearKernel(coefficients, covariance, np.zeros((len(coefficients),) * 2))


def _few_columns(z: np.ndarray) -> np.ndarray:
    """The map from the PI to at most six columns: itself, or its first principal components."""
    if z.shape[1] <= COMPONENTS:
        return np.eye(z.shape[1])
    filled = np.nan_to_num(z)
    variances, axes = np.linalg.eigh(filled.T @ filled / len(z))
    return axes[:, : -COMPONENTS - 1 : -1] / np.sqrt(variances[-COMPONENTS:].mean())


def _reduced(z: np.ndarray, components: np.ndarray) -> np.ndarray:
    """The PI under that map. A row keeps its components unless it has no PI at all."""
    if z.shape[1] == components.shape[1]:
        return z
    return np.where(np.isnan(z).all(axis=1, keepdims=True), np.nan, np.nan_to_num(z) @ components)


def _products(x: np.ndarray, z: np.ndarray, row_weights: ArrayLike = 1.0) -> np.ndarray:
    """For each column of z, AᵀA with A = [1, x, z] on the rows that have it."""
    sums, roots = [], np.broadcast_to(np.sqrt(row_weights), len(x))
    for column in z.T:
        known = ~np.isnan(column)
        rows = with_intercept(x[known], column[known]) * roots[known, None]
        sums.append(rows.T @ rows)
    return np.array(sums)


def _ridge(cohorts: np.ndarray) -> np.ndarray:
    """The intercept and the weights, from each cohort's sums. Only slopes within one count."""
    total = cohorts.sum(axis=0)
    cohorts = cohorts[cohorts[:, 0, 0] > 0]
    if not len(cohorts):
        return np.zeros(len(total) - 1)
    counts, sums = cohorts[:, 0, 0], cohorts[:, 0, 1:]
    within = total[1:, 1:] - (sums.T / counts) @ sums
    slopes = ridge_from_sums(within, counts.sum() - len(cohorts), SWITCHABLE)
    means = total[0, 1:] / counts.sum()
    return np.r_[means[-1] - means[:-1] @ slopes, slopes]


def _parts(
    data: Dataset, splits: RepeatedFolds, one_cohort: bool, rng: np.random.Generator
) -> list[_Part]:
    """The rows of each booster, split by whole units for its early stopping."""
    rows = np.arange(0 if one_cohort else data.n, len(data.x))
    if data.n_unlabelled < _FEWEST_TO_BOOST or not data.x.shape[1]:
        return []
    if data.time is not None:
        rows = rows[np.argsort(data.time[rows], kind="stable")]
        sources = [*(splits.predicting(EVERYTHING, k) for k in range(STACK_FOLDS)), EVERYTHING]
        seen = {source: rows[splits.mask(source)[rows]] for source in sources}
        # The latest fifth of its rows stops each booster.
        return [_Part(own[: -len(own) // 5], own[-len(own) // 5 :], s) for s, own in seen.items()]
    groups = data.group_codes.max() + 1
    place = rng.permutation(groups)[data.group_codes] / groups

    def split(rows: np.ndarray, turn: int, turns: int) -> tuple[np.ndarray, np.ndarray]:
        held = (place[rows] * turns).astype(int) == turn
        return rows[~held], rows[held]

    free = rows[splits.folds[0, rows] == FREE]
    if not one_cohort and len(free) > 0.8 * len(rows):
        turns = [(0, 8)] if len(free) > _MANY_ROWS else [(turn, 3) for turn in range(3)]
        return [_Part(*split(free, *turn)) for turn in turns]
    parts = []
    for repeat, folds in enumerate(splits.folds):
        for fold in range(STACK_FOLDS):
            own = rows[folds[rows] == fold]
            # Selected rows stand for those of the other folds, or the part would lack their like.
            own = np.repeat(own, STACK_FOLDS) if one_cohort else own
            source = Subset(repeat, frozenset([fold]))
            parts.append(_Part(*split(np.r_[free, own], fold, STACK_FOLDS), source))
    return parts


def _boost(x: np.ndarray, z: np.ndarray, with_noise: bool, seed: int, part: _Part) -> _Boosted:
    """Grow trees for each column of z, and weigh them against its ridge on the held-out rows."""
    rows = np.r_[part.train, part.validation]
    x, z, held = x[rows], z[rows], np.arange(len(rows)) >= len(part.train)
    seed = child_seed(seed, len(part.train), max(part.source.folds) if part.source else FREE)

    def grow(y: np.ndarray, loss: BoostingLoss) -> tuple[Trees, np.ndarray] | None:
        train, valid = ~held & ~np.isnan(y), held & ~np.isnan(y)
        if train.sum() < _FEWEST_TO_BOOST / 2 or valid.sum() < 10:
            return None
        trees = boost(
            x[train],
            y[train],
            loss,
            _MOST_ROUNDS,
            seed,
            leaves=(4, 6, 8, 16)[np.searchsorted([300, 1000, 3000], train.sum())],
            leaf_rows=int(np.clip(train.sum() // 15, 3, 20)),
            validation=(x[valid], y[valid]),
        )
        return trees, trees(x)

    trees, shares, left, residuals = [], np.zeros(z.shape[1]), np.ones(z.shape[1]), np.empty_like(z)
    for column, (y, sums) in enumerate(zip(z.T, _products(x[~held], z[~held]), strict=True)):
        weights = _ridge(sums[None])
        miss = y - weights[0] - x @ weights[1:]
        grown = grow(y, "squared_error")
        if grown:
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
    return _Boosted(trees, shares, left, noise and noise[0], part.source)
