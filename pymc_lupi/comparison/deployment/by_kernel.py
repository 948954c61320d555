"""Deployment of the always-PI model itself, averaged over a kernel.

The score is the mean, the logits or the log rate. If it is linear, then so is the map that
marginalising induces: with the kernel's slopes M, the weights β and v matter only through β + Mv.
Nothing is assumed of the model or the kernel; both are probed.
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
from pymc_lupi.comparison.deployment.conditional_prior import MOST_COLUMNS, contraction_in
from pymc_lupi.comparison.deployment.contraction import (
    Chart,
    Ends,
    Shear,
    WidenedShear,
    null_space,
    spread_of,
)
from pymc_lupi.comparison.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.comparison.pair import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.memory import chunks, share
from pymc_lupi.results.comparison import DeploymentRecord, Kept
from pymc_lupi.results.record import Arrays, Mask, RowSelection
from pymc_lupi.smc.draws import Draws, affordable, take
from pymc_lupi.smc.job import Run
from pymc_lupi.tables.dataset import Units
from pymc_lupi.wrapping.internals import UNOBSERVED
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.predictive import NOISE, TERM, Predictive
from pymc_lupi.wrapping.rows.outcome import term_inputs
from pymc_lupi.wrapping.rows.predictor import ModelPredictor, needs_containers

_TOLERANCE = 1e-6
_CHECKS = 6
_REACH = 10
"""Linearity is checked this many times further out than the posterior goes."""
_NOISE_DRAWS = 40_000


@dataclass(frozen=True)
class _Link:
    output: str
    function: Callable[[np.ndarray], np.ndarray]
    kind: str


_TWO_CLASSES = _Link("logit_p", np.asarray, "logit")
_CLASSES = _Link("p", lambda p: np.log(p[..., 1:]) - np.log(p[..., :1]), "logit")
_OTHERS = (
    _Link("mean", np.asarray, "identity"),
    _Link("mean", np.log, "log"),
    _Link("mean", special.logit, "logit"),
    _Link("mu", np.asarray, "identity"),
)


class _Mirrored(np.random.Generator):
    """Its normal draws are those of the same seed, reflected in their mean."""

    def standard_normal(self, *args: Any, **kwargs: Any) -> Any:
        return -super().standard_normal(*args, **kwargs)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return 2 * np.asarray(loc) - super().normal(loc, scale, size)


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

    def chart(self) -> Chart:
        """A normal likelihood's scale absorbs the kernel's noise. Others have no place for it."""
        if self.log_sigma is None or not (
            self.noisy.any() and self.shear.dropped[self.noisy].all()
        ):
            return self.shear
        [cov] = self.measure_noise()
        if cov[0, 0] > _TOLERANCE * cov.max():  # Some of the noise has no weight to carry it.
            return self.shear
        return WidenedShear(self.shear, self.log_sigma, self.noisy, cov[1:, 1:])

    def baseline_draws(
        self, always: CompiledModel, never: CompiledModel, positions: np.ndarray
    ) -> Arrays | None:
        """The never-PI variables with this score and about this spread, found by their names."""
        shared = np.zeros(always.dim, dtype=bool)
        shapes = {variable.name: variable.shape for variable in never.variables}
        for variable in always.variables:
            shared[variable.columns] = shapes.get(variable.name) == variable.shape
        if (self.feeds.any(axis=0) & ~shared & ~self.shear.dropped).any():
            return None
        folded = ~shared[self.shear.dropped]
        moved = positions + positions[:, self.shear.dropped][:, folded] @ self.shear.slopes[folded]
        terms = np.column_stack([np.ones(len(positions)), positions[:, self.noisy]])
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
    model, compiled = kernel.predictor, kernel.predictor.compiled
    discrete = any(variable.discrete for variable in compiled.variables)
    if discrete or not 0 < compiled.dim <= MOST_COLUMNS:
        return None
    classes = _TWO_CLASSES if "logit_p" in model.target.parameters else _CLASSES
    for link in (classes,) if model.target.categorical else _OTHERS:
        if link.output not in model.target.parameters:
            continue
        if not set(kernel.privileged) & set(model.reads([link.output])):
            continue
        probe = _Probe(kernel, link, positions.mean(axis=0), spread_of(positions))
        if probe.is_linear(positions[:_CHECKS]):
            return probe.analyse(never, positions[:_CHECKS])
    return None


@dataclass(frozen=True)
class _Probe:
    kernel: KernelPredictor
    link: _Link
    centre: np.ndarray
    scale: np.ndarray

    def scores(self, positions: np.ndarray, data: Arrays) -> np.ndarray:
        """As (positions, rows, scores)."""
        model, name = self.kernel.predictor, self.link.output
        values, rng = model.compiled.to_values(positions), np.random.default_rng(0)
        found = self.link.function(model.evaluate([name], values, data, rng)[name])
        return found.reshape(len(positions), model.size, -1)

    def mirrored(self, positions: np.ndarray, rows: Arrays, seed: int) -> list[np.ndarray]:
        """The scores under one draw of the PI, and under its mirror image."""
        return [self.scores(positions, data) for data in self._mirror_images(rows, seed)]

    def _mirror_images(self, rows: Arrays, seed: int) -> list[Arrays]:
        generators = (kind(np.random.PCG64(seed)) for kind in (np.random.Generator, _Mirrored))
        return [self.kernel.filled(rows, rng) for rng in generators]

    def is_linear(self, positions: np.ndarray) -> bool:
        """Whether mirror images average to one score, and that is linear along some lines."""
        far = self.centre + _REACH * (positions - self.centre)
        points = np.vstack([self.centre, positions, far, (far + np.roll(far, 1, axis=0)) / 2])
        first, second = (np.mean(self.mirrored(points, {}, seed), axis=0) for seed in (0, 1))
        if not (first.size and np.isfinite(first).all()):
            return False
        near, outer, between = np.split(first[1:] - first[0], 3)
        misses = first - second, _REACH * near - outer, outer + np.roll(outer, 1, 0) - 2 * between
        return all(np.abs(miss).max() <= _TOLERANCE * np.abs(outer).max() for miss in misses)

    def analyse(self, never: CompiledModel, positions: np.ndarray) -> LinearScore | None:
        """The directions that the averaged score ignores, and the noise around it."""
        model, compiled = self.kernel.predictor, self.kernel.predictor.compiled
        steps = self.centre + np.vstack([np.zeros(compiled.dim), np.diag(self.scale)])
        if len(steps) * self.scores(steps[:1], {}).size > share(1):
            return None
        design, gaps = self._design(steps, {}, 0)
        low, high = design.min(axis=1), design.max(axis=1)
        reach = np.maximum(-low, high)
        least = _TOLERANCE * reach.max()
        noisy, feeds = gaps > least, (reach > least).T
        read = set(term_inputs(compiled.model, model.target.name))
        shared = {variable.name for variable in never.variables}
        # What the target reads outside its score, such as a noise scale, is kept.
        kept, preference = np.zeros(compiled.dim, dtype=bool), np.where(noisy, 1e4, 1.0)
        for variable in compiled.variables:
            scored = feeds[:, variable.columns].any() or noisy[variable.columns].any()
            kept[variable.columns] = compiled.model[variable.name] in read and not scored
            preference[variable.columns] *= 1 if variable.name in shared else 1e2
        if (free := self._ignored(steps, design, ~kept, preference > 1)) is None:
            return None
        null = np.zeros((len(free), compiled.dim))
        null[:, ~kept] = free
        constant = np.abs(np.hstack([low, high]) - self.scale[:, None]).max(axis=1) <= least
        shear, noise = Shear.along(null, self.scale, preference), partial(self._noise, noisy)
        log_sigma = self._log_sigma(positions, kept) if self.link.kind == "identity" else None
        return LinearScore(self.link.kind, shear, feeds, constant, noisy, noise, log_sigma)

    def _design(self, steps: np.ndarray, rows: Arrays, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """What each step from the first adds to the averaged scores, as (steps, rows, scores).

        Also the most by which that differs between a draw of the PI and its mirror image.
        """
        data = self._mirror_images(rows, seed)
        origins = [self.scores(steps[:1], each) for each in data]
        design, gaps = np.empty((len(steps) - 1, *origins[0].shape[1:])), np.empty(len(steps) - 1)
        for part in chunks(len(design), origins[0].size, 32):
            plain, mirrored = (
                self.scores(steps[1:][part], each) - origin
                for each, origin in zip(data, origins, strict=True)
            )
            design[part] = (plain + mirrored) / 2
            gaps[part] = np.abs(plain - mirrored).max(axis=(1, 2))
        return design, gaps

    def _ignored(
        self, steps: np.ndarray, design: np.ndarray, free: np.ndarray, privileged: np.ndarray
    ) -> np.ndarray | None:
        """The directions of the ``free`` columns that change no row's score."""
        rows, rng = self.kernel.predictor.size, np.random.default_rng(0)
        blocks = [_condensed(design, free)]
        own = _null_unless_saturated(blocks[0], design[0].size)
        if not self.kernel.movable or (own is not None and not len(own)):
            return own
        # Few rows, or columns that add up to 1, hide directions that new rows would show.
        try:
            for seed in range(math.ceil(2 * len(steps) / rows)):
                shuffled = self.kernel.shuffled(rng)
                blocks.append(_condensed(self._design(steps, shuffled, seed)[0], free))
        except Exception:  # The user's kernel or model may refuse rows that it has not met.
            return own
        wider = _null_unless_saturated(np.vstack(blocks), len(blocks) * design[0].size)
        if own is None or wider is None:
            return wider if own is None else own
        # A kernel in x² is linear in the columns x and x², but only until they are shuffled.
        before, after = (_rank(null[:, privileged[free]]) for null in (own, wider))
        return wider if after == before else own

    def _noise(self, noisy: np.ndarray) -> np.ndarray:
        origin = np.where(noisy, 0.0, self.centre)
        points = np.vstack([origin, origin + np.diag(self.scale)[noisy]])
        mean, rng = np.mean(self.mirrored(points, {}, 0), axis=0), np.random.default_rng(0)
        rows = self.kernel.predictor.size
        rounds, total = min(math.ceil(_NOISE_DRAWS / rows), 200), 0.0
        for _ in range(rounds):
            noise = (self.scores(points, self.kernel.filled({}, rng)) - mean).transpose(2, 0, 1)
            noise[:, 1:] = (noise[:, 1:] - noise[:, :1]) / self.scale[noisy, None]
            total = total + noise @ noise.transpose(0, 2, 1)
        return np.asarray(total) / (rounds * rows)

    def _log_sigma(self, positions: np.ndarray, kept: np.ndarray) -> int | None:
        model, rng = self.kernel.predictor, np.random.default_rng(0)
        if kept.sum() != 1 or model.target.outcome is None:
            return None
        data, values = self.kernel.filled({}, rng), model.compiled.to_values(positions)
        y = model.outcomes(model.training).reshape(model.size, -1)
        normal = stats.norm.logpdf(
            y, self.scores(positions, data), np.exp(positions[:, kept, None])
        )
        own = model.evaluate([TERM], values, data, rng)[TERM]
        same = y.shape[1] == 1 and np.allclose(own, normal[..., 0], _TOLERANCE, _TOLERANCE)
        return int(kept.argmax()) if same else None


def _condensed(design: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The ``free`` steps as columns. Many rows become a few with the same inner products."""
    columns = design.reshape(len(design), -1)
    if len(parts := chunks(columns.shape[1], len(design), 32)) == 1:
        return columns[free].T
    return np.vstack([np.linalg.qr(columns[free, part].T, mode="r") for part in parts])


def _null_unless_saturated(design: np.ndarray, rows: int) -> np.ndarray | None:
    """With as many independent columns as rows, any kernel would pass for a linear one."""
    null = null_space(design) if design.size and np.isfinite(design).all() else None
    return None if null is None or design.shape[1] - len(null) == rows else null


def _rank(matrix: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=1e-4)) if matrix.size else 0


@dataclass(frozen=True)
class KernelDeployment:
    """A :class:`~pymc_lupi.assessment.scoring.Deployment` by :func:`marginalize`."""

    model: ModelPredictor
    known: list[ModelPredictor]
    marginalization: Marginalization
    ordinary: Arrays
    hidden: frozenset[str | None]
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
                "lupi.marginalize replaces the PI that the target reads, but the always-PI model's "
                'target reads none from a container. Wrap it: x_star = pm.Data("x_star", x_star).'
            )
        refuse_leaks(_latents_read(always), never, always, privileged)
        hidden = {n for p in (never, always) for n in (p.target.outcome, p.target.alias)}
        if always.target.losses is not None and always.target.parameters:
            # A Risk's outcomes are among the containers that no prediction reads.
            predictive = {n for p in (never, always) for n in p.reads(list(p.target.parameters))}
            hidden |= set(always.reads([TERM])) - predictive - set(privileged)
        ordinary = {n: a for n, a in always.compiled.data.items() if n not in privileged}
        ordinary = {n: a for n, a in (never.compiled.data | ordinary).items() if n not in hidden}
        movable = always.row_inputs([TERM])
        built = cls(always, [never, always], deploy, ordinary, frozenset(hidden), read, movable)
        trial = replace(built.shipped, draws=1, movable=None)
        trial.read([TERM], always.probe(), always.training, np.random.default_rng(0), precise=True)
        built._refuse_peeking()
        return built

    @property
    def learned(self) -> bool:
        """Whether the kernel was learned from the training rows."""
        return self.marginalization.fit is not None

    def _refuse_peeking(self) -> None:
        """A bare Risk or Potential does not say which container to hide, so try each."""
        target, kernel = self.model.target, self.shipped
        if target.outcome or target.parameters:
            return
        read = [name for name in self.model.term_data(target.name) if name in self._ordinary_rows]
        # An outcome is a vector, unless there is none.
        suspects = [name for name in read if self.ordinary[name].ndim == 1] or read
        expected = kernel.filled({}, np.random.default_rng(0))
        for name in suspects:
            moved = {name: np.roll(self.ordinary[name], 1, axis=0)}
            found = kernel.filled(moved, np.random.default_rng(0))
            if not all(np.array_equal(found[pi], expected[pi]) for pi in self.privileged):
                raise LupiError(
                    f"The kernel reads {name!r}, which may be the outcome of {target.name!r}. If "
                    "it is, draw the PI without it. If not, say what is predicted, with "
                    "lupi.Risk(..., prediction=...) or lupi.Pair(..., predictive=...)."
                )

    def deploy(self, always: ModelPredictor, train: Mask) -> KernelPredictor:
        """See :class:`~pymc_lupi.assessment.scoring.Deployment`."""
        kernel, fit = self.marginalization.kernel, self.marginalization.fit
        if fit is not None:
            rows = self.ordinary | always.data
            kernel = fit({name: rows[name] for name in rows if name not in self.hidden}, train)
        if not callable(kernel):
            raise LupiError("marginalize(fit=...) must return a function kernel(rows, rng).")
        names = self._ordinary_rows, self.privileged, self.movable
        # A placebo may have changed what the always-PI model expects of the ordinary columns.
        ordinary = {name: always.changes.get(name, a) for name, a in self.ordinary.items()}
        return KernelPredictor(always, kernel, self.marginalization.draws, ordinary, *names)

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
        """The always-PI draws, without the latent variables that stand for rows of PI."""
        unread = set(self.model.schema.latents) - set(_latents_read(self.model))
        return {n: a for n, a in values.items() if not (n.endswith(UNOBSERVED) or n in unread)}

    def baseline_draws(self, values: Arrays) -> Arrays | None:
        """The never-PI variables that stand for the deployed predictor at each draw, if any do."""
        never, always = self.known[0].compiled, self.model.compiled
        positions = always.to_positions(values)
        score = find_linear_score(self.shipped, never, positions)
        return score.baseline_draws(always, never, positions) if score else None

    def log_likelihood(
        self, values: Arrays, units: Units, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """−λ·r∘T at an affordable number of the first draws, and the error that they share."""
        model = self.model
        count = affordable(8e6, model.size * self.marginalization.draws, 16, 1000)
        predictor, first = self.out_of_sample(model, units, rng), take(values, slice(count))
        found = predictor.read([TERM], first, model.training, rng, precise=True)
        return found[TERM].sum(axis=1), float(np.linalg.norm(found[NOISE]))

    def contraction(
        self, run: Run, draws: Draws, rng: np.random.Generator
    ) -> tuple[DeploymentRecord, Ends | None]:
        """The kind of map, and its κ_T if the averaged score is linear in the parameters.

        A learned kernel is taken as it stands after learning from every row.
        """
        record = DeploymentRecord("marginalization", (), (), self.learned)
        score = find_linear_score(self.shipped, self.known[0].compiled, draws.positions)
        if score is None:
            return record, None
        chart = score.chart()
        ends = contraction_in(chart, self.model.compiled, run, draws, self.model.size, rng)
        keeps: Kept = "score" if chart is score.shear else "score_and_spread"
        return record, ends and replace(ends, keeps=keeps)

    @cached_property
    def shipped(self) -> KernelPredictor:
        """What reads new rows from the deployed draws: its kernel has learned from every row."""
        return self.deploy(self.model, np.ones(self.model.size, dtype=bool))

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, from the deployed draws."""
        return self.shipped.forecast(names, values, selection, seed)

    def inputs(self, names: Sequence[str], feature: str) -> tuple[list[str], list[str]]:
        """The containers that new rows must fill, and those that the kernel may want too."""
        needed = self.model.row_inputs(names)
        if needed is None or self.movable is None:
            raise needs_containers(feature, "always-PI", self.model)
        return [name for name in needed if name not in self.privileged], self._ordinary_rows

    @property
    def _ordinary_rows(self) -> list[str]:
        never, always = self.known
        return [n for n in self.ordinary if n in (always if n in always.data else never).row_data]


def _latents_read(always: ModelPredictor) -> list[str]:
    """The variables with one entry for each row that the target reads."""
    model = always.compiled.model
    read = set(term_inputs(model, always.target.name))
    return [name for name in always.schema.latents if model[name] in read]
