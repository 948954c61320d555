"""The always-PI model's prediction, averaged over a kernel's draws of the PI."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from pymc_lupi.comparison.pair import Kernel
from pymc_lupi.errors import LupiError
from pymc_lupi.results.record import Arrays, RowSelection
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
        """See :class:`~pymc_lupi.wrapping.rows.predictor.Predictive`."""
        if pieces := self._pieces(selection):
            parts = (self.read(names, values, each, rng, precise=precise) for each in pieces)
            return side_by_side(parts, len(selection.index))
        # Spare places are not wasted here: they hold further draws of the PI.
        if selection.new and (small := self._shrunk(max(len(selection.index), _ROOM))) is not self:
            return small.read(names, values, selection, rng, precise=precise)
        if RISK in names and self._scores_a_prediction:
            others = ["mean", *(name for name in names if name != RISK)]
            found = self.read(others, values, selection, rng, precise=True)
            return found | {RISK: self._losses(found["mean"], values, selection, rng)}
        wanted = tuple(dict.fromkeys("p" if name == "logit_p" else name for name in names))
        found, noise = self._average(wanted, values, selection, rng, precise)
        for factor in _SECOND_LOOKS if self.movable is not None else ():
            worst = np.argsort(-noise)[: max(1, self.predictor.size // factor)]
            if (worst := worst[noise[worst] > _NOISY]).size:
                hard = RowSelection(selection.index[worst], selection.new)
                again, noise[worst] = self._average(wanted, values, hard, rng, precise, factor)
                for name in wanted:
                    found[name][:, worst] = again[name]
        if TERM in found:
            found[NOISE] = noise[None]
            # The log of a mean is too low by half its squared relative error.
            found[TERM] += noise**2 / 2
        if "logit_p" in names:
            found["logit_p"] = logit(found["p"])
        return found

    def _pieces(self, selection: RowSelection) -> list[RowSelection]:
        """Training rows bring along what only the kernel reads."""
        pieces = [] if self.movable is None else self.predictor.pieces(selection)
        shown = {} if selection.new else {name: self.ordinary[name] for name in self.ordinary_rows}
        return [RowSelection(each.index, (each.new or {}) | shown) for each in pieces]

    def _shrunk(self, count: int) -> "KernelPredictor":
        small = self.predictor.shrunk(count)
        return self if small is self.predictor else replace(self, predictor=small)

    @property
    def _scores_a_prediction(self) -> bool:
        """If not, a Risk has no one prediction to average, and its losses are averaged."""
        model, target = self.predictor.compiled.model, self.predictor.target
        if target.scored is None:
            return False
        return not set(self.privileged) & set(loss_only_containers(model, target))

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
        return self.predictor.read([RISK], values | {GIVEN: prediction[:, places]}, selection, rng)[
            RISK
        ]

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
        size, count = self.predictor.size, len(selection.index)
        places: np.ndarray | slice
        if self.movable is None:
            slots, copies, places = np.arange(size), 1, selection.index
        else:
            slots, copies = np.resize(selection.index, size), size // count
            places = slice(copies * count)
        draws, wanted = count_draws(values), self.draws
        if not precise:
            # More draws of the PI need no more evaluations, until each parameter draw has its own.
            wanted = int(np.clip(draws, wanted, 4 * wanted))
        elif TERM not in names:
            # Averaged parameters converge far faster than the average of a likelihood does.
            wanted = min(wanted, _PARAMETER_DRAWS)
        calls = math.ceil(wanted * effort / copies)
        each = draws if precise else math.ceil(draws / calls)
        blocks = np.resize(np.arange(draws), (math.ceil(draws / each), each))
        repeats = math.ceil(calls / len(blocks))
        together = max(1, _CELLS // (each * size))
        rows, inputs = self._rows(selection, slots)
        parts, likelihoods = [], _Spread()
        for batch in np.array_split(blocks, math.ceil(len(blocks) / together)):
            total, step = _Average(), min(repeats, max(1, together // len(batch)))
            chosen = take(values, np.tile(batch.ravel(), step))
            for _ in range(math.ceil(repeats / step)):
                drawn = [self._draw(rows, slots, rng) for _ in range(step * len(batch))]
                pi = {n: np.repeat([d[n] for d in drawn], each, axis=0) for n in self.privileged}
                found = self.predictor.evaluate(names, chosen | pi, inputs, rng, places)
                shape = step, batch.size, copies, count
                total.add({n: a.reshape(*shape, *a.shape[2:]) for n, a in found.items()})
                if TERM in found:
                    by_call = found[TERM].reshape(len(drawn), each, copies, count)
                    likelihoods.add(_log_mean(by_call, axis=1).reshape(-1, count))
            parts.append(total.result())
        averaged = {name: np.concatenate([part[name] for part in parts])[:draws] for name in names}
        return averaged, likelihoods.relative_error() if TERM in names else np.zeros(count)

    def forecast(
        self, names: Sequence[str], values: Arrays, selection: RowSelection, seed: int
    ) -> Arrays:
        """The outputs for new rows, with one draw of the PI for each draw of the parameters.

        Every row gets the same random numbers, so that its prediction is a function of it alone.
        """
        draws, parts = count_draws(values), []
        most = max(1, _STORED // (draws * self._width))
        for block in selection.blocks(max([1, *(n for n in BLOCK_SIZES if n <= most)])):
            model = self.predictor.shrunk(len(block.index))
            pi, count = self._drawn_alike(block, draws, seed), len(block.index)
            places, rng = np.arange(model.size) % count, np.random.default_rng([seed, 1])
            inputs = self._rows(block, block.index[places])[1]
            found = []
            # A new group's effects are drawn for each chunk, so every block has the same chunks.
            for chunk in self.predictor.shrunk(BLOCK_SIZES[-1]).chunks(values | pi):
                chunk |= {name: chunk[name].copy().take(places, axis=1) for name in pi}
                found.append(model.evaluate(names, chunk, inputs, rng, slice(count)))
            parts.append({name: np.concatenate([part[name] for part in found]) for name in names})
        return {name: np.concatenate([part[name] for part in parts], axis=1) for name in names}

    def log_score(self, values: Arrays, selection: RowSelection, seed: int) -> np.ndarray:
        """The log of each new row's averaged density. A noisy row gets more draws."""
        draws = count_draws(values)
        values = take(values, np.tile(np.arange(draws), math.ceil(4 * self.draws / draws)))
        scores, noisy = np.empty(len(selection.index)), np.arange(len(selection.index))
        for looks in (1, *_SECOND_LOOKS):
            rows, densities = RowSelection(selection.index[noisy], selection.new), _Spread()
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
        chosen, rows = np.argsort(sizes, axis=0)[step // 2 :: step], np.arange(len(selection.index))
        return [{name: a[at, rows] for name, a in pi.items()} for at in chosen]

    @property
    def _width(self) -> int:
        """How many numbers a row's PI has."""
        return sum(self.predictor.data[name][0].size for name in self.privileged)

    def _drawn_alike(self, selection: RowSelection, draws: int, seed: int) -> Arrays:
        """The PI as (draws, rows, ...), drawn from the same random numbers in every row."""
        shown, by_row = self._rows(selection, selection.index)[0], []
        own = [name for name in shown if name in self.ordinary_rows]
        for at, row in enumerate(selection.index):
            copies = shown | {name: shown[name][at : at + 1].repeat(draws, 0) for name in own}
            by_row.append(self._draw(copies, np.full(draws, row), np.random.default_rng(seed)))
        return {n: np.array([row[n] for row in by_row]).swapaxes(0, 1) for n in self.privileged}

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

    def _rows(self, selection: RowSelection, slots: np.ndarray) -> tuple[Arrays, Arrays]:
        """What the kernel is shown, and the ordinary containers that the model is given."""
        source = selection.new or self.ordinary | self.predictor.row_data
        rows = {}
        for name, array in self.ordinary.items():
            if name not in self.ordinary_rows:
                rows[name] = array
            elif name in source:
                rows[name] = (selection.new or self.ordinary)[name][slots]
        moved = [n for n in self.movable or () if n in source and n not in self.privileged]
        moved += [n for n in source if n not in self.predictor.data and self.predictor.takes(n)]
        return rows, {name: source[name][slots] for name in moved}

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
        if not hasattr(drawn, "keys") or not set(self.privileged) <= set(drawn.keys()):
            got = list(drawn.keys()) if hasattr(drawn, "keys") else type(drawn).__name__
            raise LupiError(
                f"The kernel must return a dict with the keys {list(self.privileged)}, the PI that "
                f"the target reads, but it returned {got}."
            )
        return {name: self._checked(name, drawn[name], len(slots)) for name in self.privileged}

    def _checked(self, name: str, drawn: np.ndarray, count: int) -> np.ndarray:
        drawn, shape = np.asarray(drawn), (count, *self.predictor.data[name].shape[1:])
        if drawn.shape != shape or not np.isfinite(drawn).all():
            raise LupiError(
                f"The kernel must draw {name!r} as finite numbers of shape {shape}, one draw for "
                f"each row that it is given, but it returned shape {drawn.shape}."
            )
        return drawn


class _Average:
    """A running mean of outputs shaped (repeats, draws, copies, rows, ...), for each draw."""

    def __init__(self) -> None:
        self.totals: Arrays = {}
        self.calls = 0

    def add(self, found: Arrays) -> None:
        for name, array in found.items():
            if name in _LOGS:
                mean = _log_mean(_log_mean(array, axis=0), axis=1)
                self.totals[name] = np.logaddexp(self.totals[name], mean) if self.calls else mean
            else:
                share = 1 / (array.shape[0] * array.shape[2])
                sums = np.einsum("abc...->b...", array, dtype=float)
                self.totals[name] = self.totals.get(name, 0.0) + share * sums
        self.calls += 1

    def result(self) -> Arrays:
        return {
            name: total - math.log(self.calls) if name in _LOGS else total / self.calls
            for name, total in self.totals.items()
        }


class _Spread:
    """Running sums of each column's values and of their squares, from their logs."""

    def __init__(self) -> None:
        self.count, self.sums, self.squares = 0, np.array(-np.inf), np.array(-np.inf)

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
