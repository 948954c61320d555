"""What runs inside a worker."""

import logging
import os
import pickle
import signal
import threading
import time
from functools import lru_cache
from typing import Any

import cloudpickle

from pymc_lupi.execution.turns import in_turn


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
