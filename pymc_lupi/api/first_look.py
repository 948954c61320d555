"""A cheap estimate of ΔZ and D_T from prior draws alone (the paper's Remark 3)."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pymc_lupi.api.record_field import RecordField
from pymc_lupi.api.result import Result
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.records.first_look import FirstLookRecord


class FirstLook(Result[FirstLookRecord]):
    """ΔZ and D_T by importance sampling from the priors."""

    delta_z = RecordField("ΔZ, the always-PI log evidence minus the never-PI one.")
    d_t = RecordField("D_T, the rise in empirical risk on deployment; None without a map.")
    never_ess = RecordField("The effective number of the never-PI prior's draws.")
    always_ess = RecordField("The effective number of the always-PI prior's draws.")
    reliable = RecordField("Whether enough draws count for the numbers to be trusted.")

    @property
    def warnings(self) -> list[str]:
        """Sentences to act on."""
        return list(self.record.warnings)


@in_turn()
def first_look(
    pair: Any = None,
    *,
    never: Any = None,
    always: Any = None,
    deploy: Any = None,
    target: str | None = None,
    loss: Callable[..., Any] | str | None = None,
    posterior: Literal["bayes", "gibbs"] | None = None,
    lam: float | None = None,
    prior_potentials: Sequence[str] | None = None,
    draws: int = 20_000,
    backend: str | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> FirstLook:
    """Estimate ΔZ and D_T from prior draws, with no posterior fit.

    It works when the data move the posteriors little: few rows, few parameters or a small λ.
    Otherwise a handful of draws take all the weight, and the result says that it is unreliable.

    Parameters
    ----------
    pair, never, always, deploy, target, loss, posterior, lam, prior_potentials
        As in :func:`compare`.
    backend, random_seed
        As in :func:`compare`.
    draws : int, default 20000
        Draws from each prior.

    Returns
    -------
    FirstLook

    Examples
    --------
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> def build(noise):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", pm.Normal("mean"), noise, observed=[0.1, 2.0, -0.2])
    ...     return model
    >>> lupi.first_look(never=build(1.0), always=build([0.2, 2.0, 0.2]), random_seed=1).reliable
    True
    """
    # Imported here, so that loading a saved first look does not wait for PyMC.
    from pymc_lupi.comparing.prior_sampling import look_from_priors
    from pymc_lupi.learners.problem import as_pair

    pair = as_pair(
        pair,
        never=never,
        always=always,
        deploy=deploy,
        target=target,
        loss=loss,
        posterior=posterior,
        lam=lam,
        prior_potentials=prior_potentials,
    )
    return FirstLook(look_from_priors(pair, draws, backend, random_seed))
