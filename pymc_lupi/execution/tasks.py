"""What runs inside a worker."""

import os
import pickle
import signal
import threading
import time
from functools import cache, lru_cache
from typing import Any

import cloudpickle
from threadpoolctl import ThreadpoolController

# Compiled functions keep their inputs between calls, so threads must take turns.
_turn = threading.RLock()


def one_thread() -> Any:
    """A context in which BLAS uses one thread, so that rounding does not depend on the machine."""
    return _libraries().limit(limits=1)


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own)

    return ThreadpoolController()


@lru_cache(maxsize=2)
def _unpack(function: bytes) -> Any:
    return pickle.loads(function)


def run_packed(function: bytes, item: bytes) -> bytes:
    """One task. Bytes go in and out, so that any executor can carry closures and models."""
    with _turn, one_thread():
        return cloudpickle.dumps(_unpack(function)(pickle.loads(item)))


def serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
