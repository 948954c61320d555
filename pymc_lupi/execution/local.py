"""Share a batch of tasks between this process and local helpers.

A helper needs seconds to import PyMC and load compiled code, and many batches take less. So this
process starts on the queue at once, and helpers join only a batch that lasts.
"""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import lru_cache, partial
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
from loky import ProcessPoolExecutor

from pymc_lupi.execution.turns import in_turn

WARM_DELAY = 0.1
COLD_DELAY = 1.5
"""Seconds that a batch must last before running helpers join it, or new ones are started."""
SHORT_TASK = 3.0
"""A task shorter than this is run again here, which is faster than a helper's compiling."""
IDLE_SECONDS = 300
_SLOW = ("pymc", "sklearn.ensemble", "pymc_lupi.stacking.fitting")
"""Imports that a helper makes before it takes a task, if this process has made them."""
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")

_helpers: list["_Helper"] = []


class SharedBatch:
    """One batch. A task that a helper loses or fails goes back into the queue."""

    def __init__(self, function: Callable[[Any], Any], items: Mapping[int, Any]) -> None:
        self.function, self.items = function, items
        self.queue, self.unfinished = deque(items), set(items)
        self.returned: SimpleQueue[tuple[int, Future]] = SimpleQueue()
        self.lock = threading.RLock()
        self.open = True

    def run(self, helpers: int, finish: Callable[[int, Any], None], *, eager: bool) -> None:
        """Call ``finish(index, result)`` once for each item, in this thread."""
        delay = WARM_DELAY if _helpers or eager else COLD_DELAY
        timer = threading.Timer(delay, self._recruit, [helpers])
        timer.start()
        longest = 0.0
        try:
            while self.unfinished:
                patience = longest if longest < SHORT_TASK else None
                index = self._next(finish, patience)
                if index is not None:
                    started = time.perf_counter()
                    result = self.function(self.items[index])
                    longest = max(longest, time.perf_counter() - started)
                    self.unfinished.discard(index)
                    finish(index, result)
        finally:
            timer.cancel()
            with self.lock:
                self.open = False

    def _next(self, finish: Callable[[int, Any], None], patience: float | None) -> int | None:
        """Collect one result from a helper, or else name a task to run here."""
        with self.lock:
            if self.queue and self.returned.empty():
                return self.queue.popleft()
        try:
            index, job = self.returned.get(timeout=patience)
        except Empty:
            return min(self.unfinished)
        if index in self.unfinished:
            if job.exception():
                return index
            self.unfinished.discard(index)
            finish(index, pickle.loads(job.result()))
        return None

    def _recruit(self, count: int) -> None:
        try:
            packed = cloudpickle.dumps(self.function)
        except Exception:  # What cannot be sent runs here instead.
            return
        with self.lock:
            while self.open and len(_helpers) < min(count, len(self.queue)):
                _helpers.append(_Helper())
            for helper in _helpers[:count]:
                helper.job.add_done_callback(partial(self._feed, helper, packed, None))

    def _feed(self, helper: "_Helper", packed: bytes, index: int | None, job: Future) -> None:
        if index is not None:
            self.returned.put((index, job))
        with self.lock:
            if not (self.open and self.queue) or (index is not None and job.exception()):
                return
            following = self.queue.pop()
            try:
                item = cloudpickle.dumps(self.items[following])
                helper.job = helper.process.submit(run_packed, packed, item)
            except Exception:  # The process died, or the item cannot be sent.
                self.queue.append(following)
                if helper in _helpers:
                    _helpers.remove(helper)
                return
            helper.job.add_done_callback(partial(self._feed, helper, packed, following))


def start_process() -> ProcessPoolExecutor:
    """One worker process, which needs no ``__main__`` guard in the user's script."""
    return ProcessPoolExecutor(
        max_workers=1,
        timeout=IDLE_SECONDS,
        initializer=serve,
        initargs=(os.getpid(),),
        # loky would take compiled models for a leak, restart the worker and warn the user.
        env=dict.fromkeys(_THREAD_LIMITS, "1") | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
    )


def _warm_up(modules: list[str]) -> None:
    for name in modules:
        import_module(name)


class _Helper:
    """One process and the last thing that it was given."""

    def __init__(self) -> None:
        self.process = start_process()
        self.job: Future = self.process.submit(_warm_up, [m for m in _SLOW if m in sys.modules])


def stop_helpers(*, idle_too: bool) -> None:
    """End the helpers that are still busy, whose work nobody waits for."""
    for helper in [each for each in _helpers if idle_too or not each.job.done()]:
        _helpers.remove(helper)
        helper.process.shutdown(wait=True, kill_workers=True)


@lru_cache(maxsize=2)
def _unpack(function: bytes) -> Any:
    return pickle.loads(function)


def run_packed(function: bytes, item: bytes) -> bytes:
    """One task. Bytes go in and out, so that any executor can carry closures and models."""
    with in_turn():
        return cloudpickle.dumps(_unpack(function)(pickle.loads(item)))


def serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("pymc_lupi").setLevel(logging.ERROR)  # The parent gives the same warnings.

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
