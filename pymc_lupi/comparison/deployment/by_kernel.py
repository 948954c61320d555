"""Deployment by marginalisation (Example 1): the oracle, averaged over a kernel.

The kernel draws the PI given the ordinary inputs. The deployed draws keep the oracle's
parameters, so κ_T is whatever the averaged prediction cannot tell apart.

That is known when the *score* is linear: the mean, the logits or the log rate. With the kernel's
slopes M, the weights β and the PI's weights v then matter only through β + Mv, which is a shear.
Nothing is assumed of the model or the kernel; both are probed. A normal draw and its mirror image
average to their mean, so two evaluations give a linear score's exact average over the kernel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special, stats

from pymc_lupi.assessment.left_out import CrossFitted
from pymc_lupi.comparison.deployment.by_map import refuse_leaks
from pymc_lupi.comparison.deployment.contraction import (
    MOST_COLUMNS,
    ArrayFunction,
    ContractionEstimator,
    Ends,
    Shear,
    WidenedShear,
    columns_of,
    is_continuous,
    null_space,
    variable_shapes,
)
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.deployment.mapping import parents_of, same_arrays
from pymc_lupi.comparison.pair import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.memory import chunks, share
from pymc_lupi.results.comparison import DeploymentRecord, Kept
from pymc_lupi.results.record import Arrays, Mask
from pymc_lupi.solvers.linear_kernel import spread_of, with_intercept
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.internals import UNOBSERVED
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.predictive import TERM, Predictive
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, needs_containers

_TOLERANCE = 1e-6
_CHECKS = 6
_REACH = 10
"""Linearity is checked this many times further out than the posterior goes."""
_NOISE_DRAWS = 40_000


@dataclass(frozen=True)
class _Link:
    """The score is ``function`` of the model's ``output``."""

    output: str
    function: ArrayFunction
    kind: str


_TWO_CLASSES = _Link("logit_p", np.asarray, "logit")
_CLASSES = _Link("p", lambda p: np.log(p[..., 1:]) - np.log(p[..., :1]), "logit")
_OTHERS = (
    _Link("mean", np.asarray, "identity"),
    _Link("mean", np.log, "log"),
    _Link("mean", special.logit, "logit"),
    _Link("mu", np.asarray, "identity"),
)


@dataclass(frozen=True)
class KernelDeployment:
    """A :class:`~pymc_lupi.assessment.scoring.Deployment` by :func:`marginalize`."""

    model: ModelPredictor
    known: list[ModelPredictor]
    marginalization: Marginalization
    ordinary: Arrays
    ordinary_rows: list[str]
    hidden: set[str | None]
    """The names of the outcomes, which no kernel is shown."""
    privileged: tuple[str, ...]
    movable: list[str] | None
    averages = True
    fixed = False
    draw_map = None

    @classmethod
    def build(
        cls,
        deploy: Marginalization,
        never: ModelPredictor,
        always: ModelPredictor,
        privileged: tuple[str, ...],
    ) -> "KernelDeployment":
        """Check that the kernel can replace all the PI, and try it once."""
        read = tuple(name for name in always.reads([TERM]) if name in privileged)
        if not read:
            raise LupiError(
                "lupi.marginalize replaces the PI that the target reads, but the oracle's "
                'target reads none from a container. Wrap it: x_star = pm.Data("x_star", x_star).'
            )
        refuse_leaks(_latents_read(always), never, always, privileged)
        known = [never, always]
        hidden = {name for each in known for name in (each.target.outcome, each.target.alias)}
        if always.target.losses is not None and always.target.parameters:
            # A Risk's outcomes are among the containers that no prediction reads.
            predictive = {n for each in known for n in each.reads(list(each.target.parameters))}
            hidden |= set(always.reads([TERM])).difference(predictive, privileged)
        ordinary = {n: a for n, a in always.compiled.data.items() if n not in privileged}
        ordinary = {n: a for n, a in (never.compiled.data | ordinary).items() if n not in hidden}
        by_row = [n for n in ordinary if n in (always if n in always.data else never).row_data]
        movable = always.row_inputs([TERM])
        built = cls(always, known, deploy, ordinary, by_row, hidden, read, movable)
        trial = replace(built.shipped, draws=1, movable=None)
        trial.read([TERM], always.probe(), always.training, np.random.default_rng(0), precise=True)
        built._refuse_peeking()
        return built

    @property
    def learned(self) -> bool:
        """Whether the kernel was learned from the training rows."""
        return self.marginalization.fit is not None

    def _refuse_peeking(self) -> None:
        """Refuse a kernel that reads the outcome.

        A bare Risk or Potential does not say which container that is, so each one is tried.
        """
        target = self.model.target
        if target.outcome or target.parameters:
            return
        read = [name for name in self.model.term_data(target.name) if name in self.ordinary_rows]
        # An outcome is a vector, unless there is none.
        suspects = [name for name in read if self.ordinary[name].ndim == 1] or read
        expected = self.shipped.filled({}, np.random.default_rng(0))
        for name in suspects:
            moved = {name: np.roll(self.ordinary[name], 1, axis=0)}
            found = self.shipped.filled(moved, np.random.default_rng(0))
            if not same_arrays(found, expected, self.privileged):
                raise LupiError(
                    f"The kernel reads {name!r}, which may be the outcome of {target.name!r}. If "
                    "it is, draw the PI without it. If not, say what is predicted, with "
                    "lupi.Risk(..., prediction=...) or lupi.Pair(..., predictive=...)."
                )

    def deploy(self, always: ModelPredictor, train: Mask) -> KernelPredictor:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        kernel = self.marginalization.kernel
        if self.marginalization.fit is not None:
            rows = self.ordinary | always.data
            shown = {name: rows[name] for name in rows if name not in self.hidden}
            kernel = self.marginalization.fit(shown, train)
        if not callable(kernel):
            raise LupiError("marginalize(fit=...) must return a function kernel(rows, rng).")
        # A placebo may have changed what the oracle expects of the ordinary columns.
        ordinary = {name: always.changes.get(name, a) for name, a in self.ordinary.items()}
        return KernelPredictor(
            always,
            kernel,
            self.marginalization.draws,
            ordinary,
            self.ordinary_rows,
            self.privileged,
            self.movable,
        )

    def out_of_sample(
        self, always: ModelPredictor, units: Units, rng: np.random.Generator
    ) -> Predictive:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        whole = self.deploy(always, np.ones(always.size, dtype=bool))
        if not self.learned:
            return whole
        if hasattr(whole.kernel, "leave_one_out") and not units.grouped:
            return replace(whole, leave_one_out=True)
        return CrossFitted.of(partial(self.deploy, always), units, rng)

    def deployed_draws(self, values: Arrays) -> Arrays:
        """The oracle's draws, without the latent variables that stand for rows of PI."""
        unread = set(self.model.schema.latents).difference(_latents_read(self.model))
        return {n: a for n, a in values.items() if not (n.endswith(UNOBSERVED) or n in unread)}

    def baseline_draws(self, values: Arrays) -> Arrays | None:
        """The baseline's variables that stand for the deployed model at each draw, if any do."""
        never, always = (each.compiled for each in self.known)
        positions = always.to_positions(values)
        score = find_linear_score(self.shipped, never, positions)
        return score.baseline_draws(always, never, positions) if score else None

    def contraction(self, estimator: ContractionEstimator) -> tuple[DeploymentRecord, Ends | None]:
        """The kind of map, and its κ_T if the averaged score is linear in the parameters.

        A learned kernel is taken as it stands after learning from every row.
        """
        record = DeploymentRecord("marginalization", (), (), self.learned)
        score = find_linear_score(self.shipped, self.known[0].compiled, estimator.draws.positions)
        if score is None:
            return record, None
        chart = score.chart()
        ends = estimator.estimate(chart, self.model.size)
        keeps: Kept = "score" if chart is score.shear else "score_and_spread"
        return record, ends and replace(ends, keeps=keeps)

    @cached_property
    def shipped(self) -> KernelPredictor:
        """What reads new rows from the deployed draws: its kernel has learned from every row."""
        return self.deploy(self.model, np.ones(self.model.size, dtype=bool))

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that the kernel may want too."""
        needed = self.model.row_inputs(names)
        if needed is None or self.movable is None:
            raise needs_containers(feature, "oracle", self.model)
        return [name for name in needed if name not in self.privileged], self.ordinary_rows


def _latents_read(always: ModelPredictor) -> list[str]:
    """The variables with one entry for each row that the target reads."""
    read = parents_of(always.compiled, always.target.name)
    return [name for name in always.schema.latents if name in read]


@dataclass(frozen=True)
class LinearScore:
    """What marginalising does to a linear score."""

    link: str
    shear: Shear
    """Drops what the averaged score forgets, and the variables that the target does not read."""
    feeds: np.ndarray
    """Which columns move which of a row's scores, as (scores, columns)."""
    constant: np.ndarray
    """Which columns move every row's score by their own amount."""
    noisy: np.ndarray
    """The columns that multiply the kernel's noise."""
    measure_noise: Callable[[], np.ndarray]
    """Each score's variance over the kernel, as a quadratic form in 1 and the noisy columns."""
    log_sigma: int | None
    """The column of the log noise scale, if the likelihood is normal and has one."""

    def chart(self) -> Shear:
        """The shear, widened if a normal likelihood's scale can absorb the kernel's noise."""
        shear = self.shear
        if self.log_sigma is None or not (self.noisy.any() and shear.dropped[self.noisy].all()):
            return shear
        [cov] = self.measure_noise()
        if cov[0, 0] > _TOLERANCE * cov.max():  # Some of the noise has no weight to carry it.
            return shear
        return WidenedShear(shear.dropped, shear.slopes, self.log_sigma, self.noisy, cov[1:, 1:])

    def baseline_draws(
        self, always: CompiledModel, never: CompiledModel, positions: np.ndarray
    ) -> Arrays | None:
        """The baseline's variables with this score and about this spread, found by their names."""
        shapes = variable_shapes(never)
        shared = columns_of(always, dict(shapes.items() & variable_shapes(always).items()))
        dropped = self.shear.dropped
        if (self.feeds.any(axis=0) & ~shared & ~dropped).any():
            return None
        moved = positions + positions[:, dropped & ~shared] @ self.shear.slopes[~shared[dropped]]
        terms = with_intercept(positions[:, self.noisy])
        variances = np.einsum("di,sij,dj->ds", terms, self.measure_noise(), terms).clip(min=0)
        if self.link == "logit":  # The probit approximation.
            moved /= np.sqrt(1 + np.pi / 8 * variances @ (self.feeds / self.feeds.sum(0).clip(1)))
        elif self.link == "log":
            moved[:, np.flatnonzero(self.constant & shared)[:1]] += variances[:, :1] / 2
        elif self.log_sigma is not None:
            squared = np.exp(2 * moved[:, self.log_sigma]) + variances[:, 0]
            moved[:, self.log_sigma] = np.log(squared) / 2
        values = always.to_values(moved)
        if self.link == "log" and shapes.get("sigma") == ():
            # A count's sigma is the coefficient of variation of its rate.
            squared = (1 + values.get("sigma", 0.0) ** 2) * np.exp(variances[:, 0]) - 1
            values["sigma"] = np.sqrt(squared)
        if any(n not in values or values[n].shape[1:] != shape for n, shape in shapes.items()):
            return None
        return {name: values[name] for name in shapes}


@np.errstate(all="ignore")
def find_linear_score(
    kernel: KernelPredictor, never: CompiledModel, positions: np.ndarray
) -> LinearScore | None:
    """Probe around some posterior positions. None unless the averaged score is linear."""
    model = kernel.predictor
    if not (is_continuous(model.compiled) and 0 < model.compiled.dim <= MOST_COLUMNS):
        return None
    classes = _TWO_CLASSES if "logit_p" in model.target.parameters else _CLASSES
    for link in (classes,) if model.target.categorical else _OTHERS:
        if link.output not in model.target.parameters:
            continue
        if set(kernel.privileged).isdisjoint(model.reads([link.output])):
            continue
        probe = _Probe(model, kernel, link, positions.mean(axis=0), spread_of(positions))
        if probe.is_linear(positions[:_CHECKS]):
            return probe.analyse(never, positions[:_CHECKS])
    return None


class _Mirrored(np.random.Generator):
    """Its normal draws are those of the same seed, reflected in their mean."""

    def standard_normal(self, *args: Any, **kwargs: Any) -> Any:
        return -super().standard_normal(*args, **kwargs)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return 2 * np.asarray(loc) - super().normal(loc, scale, size)


@dataclass(frozen=True)
class _Probe:
    """Evaluates the score near ``centre``, in steps of ``scale``."""

    model: ModelPredictor
    kernel: KernelPredictor
    link: _Link
    centre: np.ndarray
    scale: np.ndarray

    def is_linear(self, positions: np.ndarray) -> bool:
        """Whether mirror images average to one score, and that is linear along some lines."""
        far = self.centre + _REACH * (positions - self.centre)
        points = np.vstack([self.centre, positions, far, (far + np.roll(far, 1, axis=0)) / 2])
        scores = self._averaged(points, seed=0)
        if not (scores.size and np.isfinite(scores).all()):
            return False
        near, outer, between = np.split(scores[1:] - scores[0], 3)
        misses = (
            scores - self._averaged(points, seed=1),
            _REACH * near - outer,
            outer + np.roll(outer, 1, axis=0) - 2 * between,
        )
        return all(np.abs(miss).max() <= _TOLERANCE * np.abs(outer).max() for miss in misses)

    def analyse(self, never: CompiledModel, positions: np.ndarray) -> LinearScore | None:
        """The directions that the averaged score ignores, and the noise around it."""
        always = self.model.compiled
        if (1 + always.dim) * self._scores(self.centre[None], {}).size > share(1):
            return None
        design, gaps = self._design({}, 0)
        low = design.min(axis=1)
        high = design.max(axis=1)
        reach = np.maximum(-low, high)
        least = _TOLERANCE * reach.max()
        noisy = gaps > least
        feeds = (reach > least).T
        # What the target reads outside its score, such as a noise scale, is kept.
        scored = feeds.any(axis=0) | noisy
        read = parents_of(always, self.model.target.name)
        kept = columns_of(always, [name for name in read if not scored[always.columns(name)].any()])
        # The best columns to drop multiply the kernel's noise, and next those the baseline lacks.
        shared = columns_of(always, variable_shapes(never))
        preference = np.where(noisy, 1e4, 1.0) * np.where(shared, 1.0, 1e2)
        ignored = self._ignored(design, ~kept, preference > 1)
        if ignored is None:
            return None
        null = np.zeros((len(ignored), always.dim))
        null[:, ~kept] = ignored
        return LinearScore(
            link=self.link.kind,
            shear=Shear.along(null, self.scale, preference),
            feeds=feeds,
            constant=np.abs(np.hstack([low, high]) - self.scale[:, None]).max(axis=1) <= least,
            noisy=noisy,
            measure_noise=partial(self._noise, noisy),
            log_sigma=self._log_sigma(positions, kept),
        )

    def _scores(self, positions: np.ndarray, data: Arrays) -> np.ndarray:
        """As (positions, rows, scores)."""
        scores = self.link.function(self._output(self.link.output, positions, data))
        return scores.reshape(len(positions), self.model.size, -1)

    def _output(self, name: str, positions: np.ndarray, data: Arrays) -> np.ndarray:
        values = self.model.compiled.to_values(positions)
        return self.model.evaluate([name], values, data, np.random.default_rng(0))[name]

    def _mirror_images(self, rows: Arrays, seed: int) -> list[Arrays]:
        """The containers with one draw of the PI, and with its mirror image."""
        kinds = np.random.Generator, _Mirrored
        return [self.kernel.filled(rows, kind(np.random.PCG64(seed))) for kind in kinds]

    def _averaged(self, positions: np.ndarray, seed: int) -> np.ndarray:
        return np.mean([self._scores(positions, each) for each in self._mirror_images({}, seed)], 0)

    def _design(self, rows: Arrays, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """What a step in each column adds to the averaged scores, as (columns, rows, scores).

        Also the most by which that differs between a draw of the PI and its mirror image.
        """
        steps = self.centre + np.diag(self.scale)
        data = self._mirror_images(rows, seed)
        origins = [self._scores(self.centre[None], each) for each in data]
        design = np.empty((len(steps), *origins[0].shape[1:]))
        gaps = np.empty(len(steps))
        for part in chunks(len(steps), origins[0].size, 32):
            plain, mirrored = (self._scores(steps[part], data[k]) - origins[k] for k in (0, 1))
            design[part] = (plain + mirrored) / 2
            gaps[part] = np.abs(plain - mirrored).max(axis=(1, 2))
        return design, gaps

    def _ignored(
        self, design: np.ndarray, free: np.ndarray, privileged: np.ndarray
    ) -> np.ndarray | None:
        """The directions of the ``free`` columns that change no row's score."""
        blocks = [_condensed(design, free)]
        own = _null_unless_saturated(blocks, design[0].size)
        if not self.kernel.movable or (own is not None and not len(own)):
            return own
        # Few rows, or columns that add up to 1, hide directions that new rows would show.
        rng = np.random.default_rng(0)
        try:
            for seed in range(math.ceil(2 * (1 + len(design)) / self.model.size)):
                shuffled, _ = self._design(self.kernel.shuffled(rng), seed)
                blocks.append(_condensed(shuffled, free))
        except Exception:  # The user's kernel or model may refuse rows that it has not met.
            return own
        wider = _null_unless_saturated(blocks, design[0].size)
        if own is None or wider is None:
            return wider if own is None else own
        # A kernel in x² is linear in the columns x and x², but only until they are shuffled.
        before, after = (_rank(null[:, privileged[free]]) for null in (own, wider))
        return wider if after == before else own

    def _noise(self, noisy: np.ndarray) -> np.ndarray:
        """See :attr:`LinearScore.measure_noise`."""
        origin = np.where(noisy, 0.0, self.centre)
        points = np.vstack([origin, origin + np.diag(self.scale)[noisy]])
        mean = self._averaged(points, seed=0)
        rng = np.random.default_rng(0)
        rounds = min(math.ceil(_NOISE_DRAWS / self.model.size), 200)
        total: Any = 0.0
        for _ in range(rounds):
            noise = (self._scores(points, self.kernel.filled({}, rng)) - mean).transpose(2, 0, 1)
            noise[:, 1:] = (noise[:, 1:] - noise[:, :1]) / self.scale[noisy, None]
            total += noise @ noise.mT
        return total / (rounds * self.model.size)

    def _log_sigma(self, positions: np.ndarray, kept: np.ndarray) -> int | None:
        """The one ``kept`` column, if the likelihood is normal with that as its log scale."""
        model = self.model
        if self.link.kind != "identity" or kept.sum() != 1 or model.target.outcome is None:
            return None
        data = self.kernel.filled({}, np.random.default_rng(0))
        y = model.outcomes(model.training).reshape(model.size, -1)
        sigma = np.exp(positions[:, kept, None])
        normal = stats.norm.logpdf(y, self._scores(positions, data), sigma)
        own = self._output(TERM, positions, data)
        same = y.shape[1] == 1 and np.allclose(own, normal[..., 0], _TOLERANCE, _TOLERANCE)
        return int(kept.argmax()) if same else None


def _condensed(design: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The ``free`` steps as columns. Many rows become a few with the same inner products."""
    columns = design.reshape(len(design), -1)
    parts = chunks(columns.shape[1], len(design), 32)
    if len(parts) == 1:
        return columns[free].T
    return np.vstack([np.linalg.qr(columns[free, part].T, mode="r") for part in parts])


def _null_unless_saturated(blocks: list[np.ndarray], rows: int) -> np.ndarray | None:
    """The null space of some blocks of that many rows each.

    With as many independent columns as rows, any kernel would pass for a linear one.
    """
    null = null_space(np.vstack(blocks))
    return None if null is None or null.shape[1] - len(null) == len(blocks) * rows else null


def _rank(matrix: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=1e-4)) if matrix.size else 0
