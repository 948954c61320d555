"""Two models of the same rows, with what is needed to deploy and to refit them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.results.assessment import ClassLabels
from pymc_lupi.results.record import Arrays
from pymc_lupi.results.table import TableRecord

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from pymc_lupi.wrapping.fitted import Fitted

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
    """Deploy the oracle with its prediction averaged over draws of the PI.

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


type Deploy = (
    Literal["project"] | Mapping[str, str] | Callable[[xr.Dataset], xr.Dataset] | Marginalization
)


@dataclass(frozen=True, eq=False)
class FirstStage:
    """What a two-stage method learns before its models are fitted, kept in their ``pm.Data``.

    It is fitted again without the rows of each fold, and on the placebo's PI.

    Attributes
    ----------
    privileged : dict of str to ndarray
        The rows of PI that the stage reads.
    always : callable
        ``always(privileged, train, rng)`` learns from the rows where the Boolean array ``train``
        is true. It returns new values, of the same shapes, for the oracle's containers.
    never : callable, optional
        ``never(train, rng)`` does the same for a baseline that has a first stage too.
    """

    privileged: Arrays
    always: Callable[[Arrays, np.ndarray, np.random.Generator], Arrays]
    never: Callable[[np.ndarray, np.random.Generator], Arrays] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Pair:
    """A baseline and an oracle, ready for :func:`compare`.

    Attributes
    ----------
    never, always : pymc.Model or Fit
        The baseline, and the model that also reads privileged information (PI).
    deploy, target, privileged, loss, posterior, lam, groups, prior_potentials
        Defaults for the arguments of :func:`compare` with these names. A callable ``deploy`` that
        was learned from the training rows has a method ``refit(rows, train)``, which returns the
        map learned from the rows where ``train`` is true, so that no row is scored by its own PI.
    carried : tuple of str
        Containers of both models whose values the deployed model takes from the oracle,
        such as features that a first stage learned.
    predictive : callable, optional
        For a target that is a Potential: ``predictive(model)`` returns the outcome's distribution
        and the container of the outcomes, such as
        ``pm.Bernoulli.dist(logit_p=model["score"]), model["labels"]``. Predictions and ``loss``
        then use that distribution. Without a loss, the container may be None.
    gain_by_loss : bool
        Measure the gain by ``loss`` even without a holdout, because the log score means nothing.
    classes : tuple, optional
        The labels of the classes 0, 1, ..., which name the columns of predictions.
    encode : callable, optional
        Turns new rows, as the user gives them, into arrays keyed by container. It includes the
        target and the PI only when the rows have them. A method ``holdout``, if it has one,
        encodes a holdout in its place.
    first_stage : FirstStage, optional
        How to refit a two-stage method. The gain then comes from ten folds.
    permute : callable, optional
        ``permute(rng)`` returns the placebo's PI, where the default permutation would not do.
    uncertified : str, optional
        A sentence that says why no certificate holds, and how to get one.
    notes, warnings : tuple of str
        Sentences for the result: what was inferred, and what to act on.
    table : TableRecord, optional
        The recipe of a pair that came from a table.
    time : ndarray, optional
        What orders that table's rows, if they are in time. Only :func:`from_table` sets it.

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> def build(noise):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", pm.Normal("mean"), noise, observed=[0.1, 2.0, -0.2])
    ...     return model
    >>> lupi.Pair(build(1.0), build([0.2, 2.0, 0.2]), target="y").target
    'y'
    """

    never: pm.Model | Fitted
    always: pm.Model | Fitted
    deploy: Deploy | None = None
    _: KW_ONLY
    target: str | None = None
    privileged: tuple[str, ...] | None = None
    loss: Callable[..., Any] | str | None = None
    posterior: Literal["bayes", "gibbs"] = "bayes"
    lam: float | None = None
    groups: Any = None
    prior_potentials: Sequence[str] | None = None
    carried: tuple[str, ...] = ()
    predictive: Callable[[pm.Model], tuple[Any, Any]] | None = None
    gain_by_loss: bool = False
    classes: ClassLabels | None = None
    encode: Callable[[Any], Arrays] | None = None
    first_stage: FirstStage | None = None
    permute: Callable[[np.random.Generator], Arrays] | None = None
    uncertified: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    table: TableRecord | None = None
    time: np.ndarray | None = None

    def __repr__(self) -> str:
        lines = ["A baseline and an oracle; pass the pair to lupi.compare."]
        return "\n".join([*lines, *self.notes, *self.warnings])


def named_privileged(pair: Pair) -> tuple[str, ...] | None:
    """The PI that the user named, if any. One name may stand alone."""
    named = pair.privileged
    if named is None:
        return None
    return (named,) if isinstance(named, str) else tuple(named)
