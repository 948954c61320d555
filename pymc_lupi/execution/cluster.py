"""Run a batch of tasks on the user's executor or Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import contextmanager
from typing import Any

import cloudpickle

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.tasks import run_packed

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
            "A cluster needs Dask. Install pymc-lupi with its `distributed` extra."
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
    """Call ``finish(index, result)`` for each item. A task that is lost there is retried here."""
    try:
        packed = cloudpickle.dumps(function)
        parcels = {index: cloudpickle.dumps(item) for index, item in items.items()}
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise LupiError(
            f"The model cannot be sent to the executor: {error}. Leave out executor=."
        ) from error
    jobs, unfinished, failure = {}, set(items), None
    try:
        for index, parcel in parcels.items():
            jobs[executor.submit(run_packed, packed, parcel)] = index
        for job in as_completed(jobs):
            if isinstance(raised := job.exception(), LupiError):
                raise raised
            failure = raised or failure
            if raised is None:
                unfinished.remove(jobs[job])
                finish(jobs[job], pickle.loads(job.result()))
    except BrokenExecutor as broken:
        failure = broken
    finally:
        for job in jobs:
            job.cancel()
    for index in sorted(unfinished):
        finish(index, function(items[index]))
    if unfinished:
        warnings.warn(
            f"Some tasks failed on the executor and were run in this process instead: {failure!r}",
            RuntimeWarning,
            stacklevel=2,
        )
