"""The one memory budget, which the sampler, the traces, the scoring and the certificates share.

It counts array elements and never asks the machine, so that a seed gives one result everywhere.
"""

BUDGET = 2**25
"""The numbers that one step may hold in all its working arrays: 256 MB."""


def share(arrays: int) -> int:
    """The numbers in each array, for a step that holds that many of one size."""
    return max(BUDGET // arrays, 1)


def fitting(width: int, arrays: int = 1) -> int:
    """How many items of ``width`` numbers fit in each of that many arrays; at least one."""
    return max(share(arrays) // max(width, 1), 1)


def chunks(count: int, width: int, arrays: int = 1) -> list[slice]:
    """Consecutive slices of ``count`` items, each of which is :func:`fitting`."""
    step = fitting(width, arrays)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
