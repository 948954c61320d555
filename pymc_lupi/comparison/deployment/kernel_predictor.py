"""The oracle's prediction, averaged over a kernel's draws of the PI.

The prediction is averaged, and the loss is applied afterwards. So a row's log score is
log E p(y | x, x*, θ) over the kernel, and a Risk scores the averaged mean.

The average is by Monte Carlo. The log of a mean is too low by about half its squared relative
error, which is added back, and the rows where that error is large get more draws. New rows all
get the same random numbers, so that a row's prediction does not depend on the rows beside it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from pymc_lupi.comparison.pair import Kernel
from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays, RowSelection, joined
from pymc_lupi.smc.draws import count_draws, side_by_side, take
from pymc_lupi.smc.importance import log_sum_exp
from pymc_lupi.wrapping.predictive import NOISE, RISK, TERM
from pymc_lupi.wrapping.rows.outcome import loss_only_containers
from pymc_lupi.wrapping.rows.predictor import BLOCK_SIZES, GIVEN, ModelPredictor

_LOGS = (TERM, "logp")
_CELLS = 200_000
"""Draws times rows in one evaluation."""
_STORED = 20_000_000
"""The most numbers of drawn PI that are held at once."""
_PARAMETER_DRAWS = 64
_THINNING = 16
"""A typical draw of the PI stands for at most so many."""
_ROOM = 256
_NOISY = 0.1
"""The relative error of a row's averaged likelihood past which the row gets more draws."""
_SECOND_LOOKS = (8, 64)
"""How many times more draws the noisiest rows get, in turn."""


@dataclass(frozen=True)
class KernelPredictor:
    """A predictor that never reads the privileged containers: the kernel fills them."""

    predictor: ModelPredictor
    kernel: Kernel
    draws: int
    ordinary: Arrays
    """The training values of the containers that the kernel may read."""
    ordinary_rows: list[str]
    """Those that have one entry for each row."""
    privileged: tuple[str, ...]
    """The row-wise PI that the target reads."""
    movable: list[str] | None
    """The target's row inputs, if the rows can be rearranged."""
    leave_one_out: bool = False

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """See :class:`~pymc_lupi.wrapping.predictive.Predictive`."""
        count = len(selection.index)
        pieces = self._pieces(selection)
        if pieces:
            parts = (self.read(names, values, each, rng, precise=precise) for each in pieces)
            return side_by_side(parts, count)
        if selection.new:
            # Spare places are not wasted here: they hold further draws of the PI.
            small = self.predictor.shrunk(max(count, _ROOM))
            if small is not self.predictor:
                smaller = replace(self, predictor=small)
                return smaller.read(names, values, selection, rng, precise=precise)
        if RISK in names and self._scores_a_prediction:
            others = ["mean", *(name for name in names if name != RISK)]
            found = self.read(others, values, selection, rng, precise=True)
            return found | {RISK: self._losses(found["mean"], values, selection, rng)}
        wanted = tuple(dict.fromkeys("p" if name == "logit_p" else name for name in names))
        found, noise = self._average(wanted, values, selection, rng, precise)
        for factor in _SECOND_LOOKS if self.movable is not None else ():
            worst = np.argsort(-noise)[: max(1, self.predictor.size // factor)]
            worst = worst[noise[worst] > _NOISY]
            if worst.size:
                hard = RowSelection(selection.index[worst], selection.new)
                again, noise[worst] = self._average(wanted, values, hard, rng, precise, factor)
                for name in wanted:
                    found[name][:, worst] = again[name]
        if TERM in found:
            found[NOISE] = noise[None]
            found[TERM] += noise**2 / 2
        if "logit_p" in names:
            found["logit_p"] = logit(found["p"])
        return found

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, with one draw of the PI for each draw of the parameters.

        Every row gets the same random numbers, so that its prediction is a function of it alone.
        """
        draws = count_draws(values)
        most = _STORED // (draws * self._width)
        size = max((n for n in BLOCK_SIZES if n <= most), default=1)
        parts = []
        for block in selection.blocks(size):
            count = len(block.index)
            model = self.predictor.shrunk(count)
            pi = self._drawn_alike(block, draws, seed)
            places = np.arange(model.size) % count
            inputs = self._inputs(block, block.index[places])
            rng = np.random.default_rng([seed, 1])
            found = []
            # A new group's effects are drawn for each chunk, so every block has the same chunks.
            for chunk in self.predictor.shrunk(BLOCK_SIZES[-1]).chunks(values | pi):
                chunk |= {name: chunk[name].copy().take(places, axis=1) for name in pi}
                found.append(model.evaluate(names, chunk, inputs, rng, slice(count)))
            parts.append(joined(found))
        return side_by_side(parts, len(selection.index))

    def log_score(self, values: Arrays, selection: RowSelection, seed: int) -> np.ndarray:
        """The log of each new row's averaged density. A noisy row gets more draws."""
        draws = count_draws(values)
        values = take(values, np.tile(np.arange(draws), math.ceil(4 * self.draws / draws)))
        scores = np.empty(len(selection.index))
        noisy = np.arange(len(scores))
        for looks in (1, *_SECOND_LOOKS):
            rows = RowSelection(selection.index[noisy], selection.new)
            densities = _Spread()
            for look in range(looks):
                densities.add(self.forecast([TERM], values, rows, seed + look)[TERM])
            noise = densities.relative_error()
            scores[noisy] = densities.sums - math.log(densities.count) + noise**2 / 2
            noisy = noisy[noise > _NOISY]
            if not noisy.size:
                break
        return scores

    def typical_pi(self, selection: RowSelection, seed: int) -> list[Arrays]:
        """A few draws of the new rows' PI, which are evenly spaced in the order of many."""
        room = _STORED // (_PARAMETER_DRAWS * BLOCK_SIZES[-1] * self._width)
        step = int(np.clip(room, 1, _THINNING))
        pi = self._drawn_alike(selection, _PARAMETER_DRAWS * step, seed)
        sizes = sum(a.reshape(*a.shape[:2], -1).sum(axis=2) for a in pi.values())
        chosen = np.argsort(sizes, axis=0)[step // 2 :: step]
        rows = np.arange(len(selection.index))
        return [{name: a[at, rows] for name, a in pi.items()} for at in chosen]

    def filled(self, changes: Arrays, rng: np.random.Generator) -> Arrays:
        """The model's containers with ``changes`` to the ordinary ones, and a draw of the PI."""
        drawn = self._draw(self.ordinary | changes, np.arange(self.predictor.size), rng)
        return {name: a for name, a in changes.items() if name in self.predictor.data} | drawn

    def shuffled(self, rng: np.random.Generator) -> Arrays:
        """Made-up ordinary rows, in which each column is in an order of its own."""
        stays = set(self.predictor.data) - set(self.movable or ())
        names = [name for name in self.ordinary_rows if name not in stays]
        if getattr(self.kernel, "reads_copies", False):  # A column must agree with its copy.
            order = rng.permutation(self.predictor.size)
            return {name: self.ordinary[name][order] for name in names}
        return {name: rng.permuted(self.ordinary[name], axis=0) for name in names}

    def _pieces(self, selection: RowSelection) -> list[RowSelection]:
        """The rows in pieces, for a large model. Training rows bring what only the kernel reads."""
        pieces = [] if self.movable is None else self.predictor.pieces(selection)
        shown = {} if selection.new else {name: self.ordinary[name] for name in self.ordinary_rows}
        return [RowSelection(each.index, (each.new or {}) | shown) for each in pieces]

    @property
    def _scores_a_prediction(self) -> bool:
        """Whether a Risk reads the PI only through its prediction. If not, we average losses."""
        target = self.predictor.target
        if target.scored is None:
            return False
        outside = loss_only_containers(self.predictor.compiled.model, target)
        return set(self.privileged).isdisjoint(outside)

    def _losses(
        self,
        prediction: np.ndarray,
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """A Risk's losses, were this its prediction of the selection's rows."""
        places = np.arange(self.predictor.size) % len(selection.index)
        if selection.new is None:
            places[selection.index] = np.arange(len(selection.index))
        values = values | {GIVEN: prediction[:, places]}
        return self.predictor.read([RISK], values, selection, rng)[RISK]

    def _average(
        self,
        names: tuple[str, ...],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        precise: bool,
        effort: int = 1,
    ) -> tuple[Arrays, np.ndarray]:
        """The averaged outputs, and the relative error of each row's likelihood.

        Spare places in the model hold copies of the rows, each with its own PI. Unless the result
        must be precise, each block of parameter draws has its own draws of the PI too, so a row
        sees many of those at the cost of few evaluations.
        """
        size = self.predictor.size
        count = len(selection.index)
        places: np.ndarray | slice
        if self.movable is None:
            slots = np.arange(size)
            copies = 1
            places = selection.index
        else:
            slots = np.resize(selection.index, size)
            copies = size // count
            places = slice(copies * count)
        draws = count_draws(values)
        wanted = self.draws
        if not precise:
            # More draws of the PI need no more evaluations, until each parameter draw has its own.
            wanted = min(max(draws, wanted), 4 * wanted)
        elif TERM not in names:
            # Averaged parameters converge far faster than the average of a likelihood does.
            wanted = min(wanted, _PARAMETER_DRAWS)
        # A call is one draw of the PI for all the slots, under a block of `each` parameter draws.
        calls = math.ceil(wanted * effort / copies)
        each = draws if precise else math.ceil(draws / calls)
        blocks = np.resize(np.arange(draws), (math.ceil(draws / each), each))
        repeats = math.ceil(calls / len(blocks))
        together = max(1, _CELLS // (each * size))
        rows = self._shown(selection, slots)
        inputs = self._inputs(selection, slots)
        parts = []
        likelihoods = _Spread()
        for batch in np.array_split(blocks, math.ceil(len(blocks) / together)):
            step = min(repeats, max(1, together // len(batch)))
            rounds = math.ceil(repeats / step)
            chosen = take(values, np.tile(batch.ravel(), step))
            mean: Arrays = {}
            for _ in range(rounds):
                drawn = [self._draw(rows, slots, rng) for _ in range(step * len(batch))]
                pi = {n: np.repeat([d[n] for d in drawn], each, axis=0) for n in self.privileged}
                found = self.predictor.evaluate(names, chosen | pi, inputs, rng, places)
                for name, array in found.items():
                    by_copy = array.reshape(step, batch.size, copies, count, *array.shape[2:])
                    _add_round(mean, name, by_copy, rounds)
                if TERM in found:
                    by_call = found[TERM].reshape(len(drawn), each, copies, count)
                    likelihoods.add(_log_mean(by_call, axis=1).reshape(-1, count))
            parts.append(mean)
        averaged = take(joined(parts), slice(draws))
        return averaged, likelihoods.relative_error() if TERM in names else np.zeros(count)

    @property
    def _width(self) -> int:
        """How many numbers a row's PI has."""
        return sum(self.predictor.data[name][0].size for name in self.privileged)

    def _drawn_alike(self, selection: RowSelection, draws: int, seed: int) -> Arrays:
        """The PI as (draws, rows, ...), drawn from the same random numbers in every row."""
        by_row = []
        for row in selection.index:
            slots = np.full(draws, row)
            shown = self._shown(selection, slots)
            by_row.append(self._draw(shown, slots, np.random.default_rng(seed)))
        return {n: np.array([row[n] for row in by_row]).swapaxes(0, 1) for n in self.privileged}

    def _shown(self, selection: RowSelection, slots: np.ndarray) -> Arrays:
        """What the kernel is shown of those rows."""
        source = selection.new or self.ordinary
        shown = {}
        for name, array in self.ordinary.items():
            if name not in self.ordinary_rows:
                shown[name] = array
            elif name in source:
                shown[name] = source[name].take(slots, axis=0)
        return shown

    def _inputs(self, selection: RowSelection, slots: np.ndarray) -> Arrays:
        """The model's ordinary containers, with those rows in them."""
        source = selection.new or self.ordinary | self.predictor.row_data
        moved = [n for n in self.movable or () if n in source and n not in self.privileged]
        moved += [n for n in source if n not in self.predictor.data and self.predictor.takes(n)]
        return {name: source[name][slots] for name in moved}

    def _draw(self, rows: Arrays, slots: np.ndarray, rng: np.random.Generator) -> Arrays:
        try:
            if self.leave_one_out:
                drawn = self.kernel.leave_one_out(slots, rng)  # type: ignore[attr-defined]
            else:
                drawn = self.kernel(dict(rows), rng)
        except KeyError as error:
            raise LupiError(
                f"The kernel asked for {error}, but its rows hold only {list(rows)}: the ordinary "
                "pm.Data containers, without the target or the PI."
            ) from error
        got = list(drawn.keys()) if hasattr(drawn, "keys") else type(drawn).__name__
        if not (isinstance(got, list) and set(self.privileged).issubset(got)):
            raise LupiError(
                f"The kernel must return a dict with the keys {list(self.privileged)}, the PI that "
                f"the target reads, but it returned {got}."
            )
        pi = {name: np.asarray(drawn[name]) for name in self.privileged}
        for name, array in pi.items():
            shape = (len(slots), *self.predictor.data[name].shape[1:])
            if array.shape != shape or not np.isfinite(array).all():
                raise LupiError(
                    f"The kernel must draw {name!r} as finite numbers of shape {shape}, one draw "
                    f"for each row that it is given, but it returned shape {array.shape}."
                )
        return pi


def _add_round(mean: Arrays, name: str, array: np.ndarray, rounds: int) -> None:
    """Add one of so many rounds, as (repeats, draws, copies, rows, ...), to each draw's mean."""
    if name in _LOGS:
        share = _log_mean(_log_mean(array, axis=0), axis=1) - math.log(rounds)
        mean[name] = np.logaddexp(mean[name], share) if name in mean else share
    else:
        sums = np.einsum("abc...->b...", array, dtype=float)
        mean[name] = mean.get(name, 0.0) + sums / (rounds * len(array) * array.shape[2])


class _Spread:
    """Running sums of each column's values and of their squares, from their logs."""

    def __init__(self) -> None:
        self.count = 0
        self.sums = self.squares = np.array(-np.inf)

    def add(self, logs: np.ndarray) -> None:
        self.count += len(logs)
        with np.errstate(invalid="ignore"):
            self.sums = np.logaddexp(self.sums, log_sum_exp(logs, 0))
            self.squares = np.logaddexp(self.squares, log_sum_exp(2 * logs, 0))

    def relative_error(self) -> np.ndarray:
        """Of each column's mean; 1 when a single draw, or none, holds all of it."""
        with np.errstate(invalid="ignore"):
            variance = np.exp(self.squares - 2 * self.sums) - 1 / self.count
        return np.sqrt(np.nan_to_num(variance, nan=1.0).clip(min=0))


def _log_mean(logs: np.ndarray, axis: int) -> np.ndarray:
    count = logs.shape[axis]
    return logs.squeeze(axis) if count == 1 else log_sum_exp(logs, axis) - math.log(count)
