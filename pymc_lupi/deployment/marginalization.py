"""The paper's Example 1: deploy by averaging the prediction over a kernel for the missing PI."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.records.rows import Arrays

type Kernel = Callable[[Arrays, np.random.Generator], Arrays]


@dataclass(frozen=True)
class Marginalization:
    """A deployment map made by :func:`marginalize`."""

    kernel: Kernel | None
    fit: Callable[[Arrays, np.ndarray], Kernel] | None
    draws: int


def marginalize(
    kernel: Kernel | None = None,
    *,
    fit: Callable[[Arrays, np.ndarray], Kernel] | None = None,
    draws: int = 512,
) -> Marginalization:
    """Deploy the always-PI model with its prediction averaged over draws of the PI.

    Parameters
    ----------
    kernel : callable
        ``kernel(rows, rng)`` returns ``{PI name: array}``, with one draw of the PI for each row.
        ``rows`` maps the names of the ordinary containers to arrays; the target is not among
        them. The kernel must not have been fitted on the training rows.
    fit : callable
        In place of ``kernel``, for one that is learned from the training rows.
        ``fit(rows, train)`` returns a kernel. Here ``rows`` holds the PI too, and ``train`` is a
        Boolean array of the rows to learn from. No row is scored by a kernel that saw it: the
        kernel is fitted in ten folds, unless it has a method ``leave_one_out(index, rng)`` that
        draws the PI of the training rows ``index``, which may repeat, each as if left out.
        With a learned kernel, the certificate is about a stand-in, ``result.certified``.
    draws : int
        The least number of draws of the PI that score a row. Noisy rows get more.

    Examples
    --------
    >>> import pymc_lupi as lupi
    >>> def kernel(rows, rng):
    ...     return {"lab": rng.normal(0.5 * rows["age"], 1.0)}
    >>> deploy = lupi.marginalize(kernel)
    """
    if (kernel is None) == (fit is None) or not callable(kernel or fit):
        raise LupiError(
            "lupi.marginalize takes one function: either kernel(rows, rng), which returns "
            "{PI name: array}, or fit=, which learns such a kernel."
        )
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise LupiError(f"draws must be a positive whole number, not {draws!r}.")
    return Marginalization(kernel, fit, int(draws))
