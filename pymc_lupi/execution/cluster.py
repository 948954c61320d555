"""Run a batch of tasks on the user's executor or Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any

import cloudpickle

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.tasks import run_packed
from pymc_lupi.execution.turns import out_of_turn

CONNECT_SECONDS = 10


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
