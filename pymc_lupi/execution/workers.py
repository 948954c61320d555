"""Run independent tasks: here, on local processes, or on an executor or Dask cluster."""

import numbers
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, closing, contextmanager
from queue import SimpleQueue
from typing import Any, Self

import cloudpickle
from loky import cpu_count
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Checkpoint, Folder
from pymc_lupi.execution.local import SharedBatch, run_packed, stop_helpers
from pymc_lupi.execution.turns import in_turn, out_of_turn

CONNECT_SECONDS = 10
WORTH_HELPERS = 4.0
"""Seconds spent on short batches after which helpers are started all the same."""


class Workers:
    """Where a run's tasks go. Use it as a context manager.

    A checkpoint knows a batch by its turn, so ``map`` must be called in a repeatable order.
    ``identity`` is anything whose ``repr`` changes with the data, the settings and the seed.
    """

    def __init__(
        self,
        cores: int | None = None,
        executor: Any = None,
        checkpoint: Folder | None = None,
        progressbar: bool = True,
        identity: object = None,
    ) -> None:
        if cores is not None and not (isinstance(cores, numbers.Integral) and cores >= 1):
            raise LupiError(f"cores must be a whole number of at least 1, not {cores!r}.")
        self.cores = cpu_count() if cores is None else int(cores)
        self._executor = None if executor is None else as_executor(executor)
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, identity)
        self._progress = _progress_display() if progressbar else None
        self._batches, self._seconds, self._evaluations = 0, 0.0, 0
        self._open = ExitStack()

    @classmethod
    def inline(cls) -> Self:
        """Serial and silent, for use inside a task."""
        return cls(cores=1, progressbar=False)

    def __enter__(self) -> Self:
        self._open.enter_context(in_turn())
        if self._progress:
            self._open.enter_context(self._progress)
            self._progress.add_task("Working", total=None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._open:
            if self.cores > 1:
                stop_helpers(idle_too=isinstance(error, KeyboardInterrupt))

    def count(self, evaluations: int) -> None:
        """Show that a long task is moving."""
        self._evaluations += evaluations
        if self._progress and self._progress.task_ids:
            text = f"Working: {self._evaluations:,} evaluations"
            self._progress.update(self._progress.task_ids[0], description=text)

    @contextmanager
    def stage(
        self, label: str, total: int | None = None, done: int = 0
    ) -> Iterator[Callable[[], None]]:
        """Show a bar for some work. It gives what to call after each step."""
        progress = self._progress
        if not progress:
            yield lambda: None
            return
        bar = progress.add_task(label, total=total, completed=done)
        try:
            yield lambda: progress.advance(bar)
        finally:
            progress.remove_task(bar)

    def steps[T](self, items: Sequence[T], label: str) -> Iterator[T]:
        """The items, with a bar. Unlike :meth:`map`, this leaves checkpoints as they are."""
        with self.stage(label, len(items)) as advance:
            for item in items:
                yield item
                advance()

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any], label: str = ""
    ) -> list[Any]:
        """``[function(item) for item in items]``."""
        items, batch, started = list(items), self._batches, time.perf_counter()
        self._batches += 1
        results = self._checkpoint.load(batch, len(items)) if self._checkpoint else {}
        pending = {index: item for index, item in enumerate(items) if index not in results}

        def finish(index: int, result: Any) -> None:
            results[index] = result
            if self._checkpoint:
                self._checkpoint.keep(batch, index, result)
            advance()

        with self.stage(label, len(items), len(results)) as advance:
            if self._executor and pending:
                run_remotely(self._executor, function, pending, finish)
            elif self.cores > 1 and len(pending) > 1:
                eager = self._seconds > WORTH_HELPERS
                SharedBatch(function, pending).run(self.cores - 1, finish, eager=eager)
                self._seconds += time.perf_counter() - started
            else:
                for index, item in pending.items():
                    finish(index, function(item))
        return [results[index] for index in range(len(items))]


def _progress_display() -> Progress | None:
    console = Console(stderr=True)
    if not console.is_terminal:
        return None
    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), text, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False)


def as_executor(executor: Any) -> Executor:
    """An executor, from an executor or a Dask client."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise LupiError(
            "executor must be a concurrent.futures.Executor or a Dask client, "
            f"not {type(executor).__name__}."
        )
    return executor


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at this address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise LupiError(
            'A cluster needs Dask. Run pip install ".[distributed]" in the folder of pymc-lupi.'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LupiError(
            f"No Dask scheduler answered at {address}: {error}. Check the address, "
            "or start one with `dask scheduler`."
        ) from error
    with client:
        if not client.nthreads():
            raise LupiError(
                f"The Dask scheduler at {address} has no workers. "
                f"Start one with `dask worker {address} --nthreads 1`."
            )
        yield client


def run_remotely(
    executor: Executor,
    function: Callable[[Any], Any],
    items: Mapping[int, Any],
    finish: Callable[[int, Any], None],
) -> None:
    """Call ``finish(index, result)`` for each item. A lost or cancelled task is run here."""
    try:
        packed = cloudpickle.dumps(function)
        parcels = {index: cloudpickle.dumps(item) for index, item in items.items()}
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise LupiError(
            f"The model cannot be sent to the executor: {error}. Leave out executor=."
        ) from error
    unfinished, failure = set(items), None
    # The executor's workers may be threads of this process.
    with out_of_turn(), closing(_outcomes(executor, packed, parcels)) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, LupiError):
                raise outcome
            if isinstance(outcome, BaseException):
                failure = outcome
            else:
                unfinished.remove(index)
                finish(index, pickle.loads(outcome))
    for index in sorted(unfinished):
        finish(index, function(items[index]))
    if unfinished:
        warnings.warn(
            f"Some tasks failed on the executor and were run in this process instead: {failure!r}",
            RuntimeWarning,
            stacklevel=2,
        )


def _outcomes(
    executor: Executor, packed: bytes, parcels: Mapping[int, bytes]
) -> Generator[tuple[int, bytes | BaseException]]:
    """Each task's packed result as it arrives, or why there is none."""
    jobs: dict[Future, int] = {}
    # as_completed would wait for ever on a task that a shutdown has cancelled.
    ended: SimpleQueue[Future] = SimpleQueue()
    try:
        for index, parcel in parcels.items():
            try:
                job = executor.submit(run_packed, packed, parcel)
            except Exception as error:  # Each executor has its own way to say that it is closed.
                yield index, error
            else:
                jobs[job] = index
                job.add_done_callback(ended.put)
        for _ in jobs:
            job = ended.get()
            failure = CancelledError() if job.cancelled() else job.exception()
            yield jobs[job], job.result() if failure is None else failure
    finally:
        for job in jobs:
            job.cancel()
