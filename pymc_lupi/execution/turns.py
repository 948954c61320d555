"""Let one thread compute at a time.

Compiled functions keep their inputs between calls. PyTensor's flags, the warning filters, the
limit on BLAS threads and the helper processes belong to the whole process too. One lock for all of
them costs little, since the work holds the interpreter's own lock most of the time.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _Thread(threading.local):
    holding: ExitStack | None = None


_lock, _thread = threading.Lock(), _Thread()


@contextmanager
def in_turn() -> Iterator[None]:
    """Wait for the other threads. It nests, and it is also a decorator."""
    if _thread.holding is not None:
        yield
        return
    with ExitStack() as holding:
        try:
            _take(holding)
            yield
        finally:
            _thread.holding = None


@contextmanager
def out_of_turn() -> Iterator[None]:
    """Let other threads compute while this one waits for them."""
    holding, _thread.holding = _thread.holding, None
    if holding is not None:
        holding.close()
    try:
        yield
    finally:
        if holding is not None:
            _take(holding)


def _take(holding: ExitStack) -> None:
    holding.enter_context(_lock)
    # With one BLAS thread, rounding does not depend on the machine.
    holding.enter_context(_libraries().limit(limits=1))
    _thread.holding = holding


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own)

    return ThreadpoolController()


def _renew_lock() -> None:
    """The thread that held the lock does not exist in a forked process."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
