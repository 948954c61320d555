"""Deployment of the always-PI model itself, averaged over a kernel for its PI."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_lupi.adapter.internals import UNOBSERVED
from pymc_lupi.adapter.rows.outcome import term_inputs
from pymc_lupi.adapter.rows.predictor import ModelPredictor, needs_containers
from pymc_lupi.deployment.base import CrossFitted
from pymc_lupi.deployment.fibres import contraction_in
from pymc_lupi.deployment.kernel_predictor import KernelPredictor
from pymc_lupi.deployment.leaks import refuse_leaks
from pymc_lupi.deployment.linear_score import find_linear_score
from pymc_lupi.deployment.marginalization import Marginalization
from pymc_lupi.errors import LupiError
from pymc_lupi.inference.contraction import Ends
from pymc_lupi.inference.draws import Draws, affordable, take
from pymc_lupi.inference.predictive import NOISE, TERM, Predictive
from pymc_lupi.inference.units import Units
from pymc_lupi.records.comparison import DeploymentRecord, Kept
from pymc_lupi.records.rows import Arrays, Mask, RowSelection
from pymc_lupi.sampler.run import Run


@dataclass(frozen=True)
class KernelDeployment:
    """A :class:`~pymc_lupi.deployment.base.Deployment` by :func:`marginalize`."""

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
        """See :class:`~pymc_lupi.deployment.base.Deployment`."""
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
        """See :class:`~pymc_lupi.deployment.base.Deployment`."""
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
