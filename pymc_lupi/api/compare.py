"""Compare a model that never sees privileged information with one that always does."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np

from pymc_lupi.api.comparison import Comparison
from pymc_lupi.comparing.pipeline import Pipeline
from pymc_lupi.comparing.request import Request
from pymc_lupi.comparing.saved_fits import SavedPair, compare_saved, loaded_role
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.options import Options, resolve_seed
from pymc_lupi.learners.problem import as_pair
from pymc_lupi.methods.progression import TableProgression


@in_turn()
def compare(
    pair: Any = None,
    *,
    never: Any = None,
    always: Any = None,
    never_trace: Any = None,
    always_trace: Any = None,
    deploy: Any = None,
    target: str | None = None,
    privileged: Sequence[str] | None = None,
    loss: Callable[..., Any] | str | None = None,
    posterior: Literal["bayes", "gibbs"] | None = None,
    lam: float | None = None,
    epsilon: float = 0.025,
    certify: bool = True,
    prior_split: float = 0.0,
    holdout: Any = None,
    groups: Any = None,
    placebo: bool = False,
    prior_scales: Sequence[float] | bool | None = None,
    learning_curve: bool = False,
    prior_potentials: Sequence[str] | None = None,
    cross_check: bool = False,
    draws: int = 1000,
    chains: int = 2,
    tolerance: float = 0.02,
    budget: int | None = None,
    backend: str | None = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> Comparison:
    """Measure what privileged information (PI) could bring, and whether it is worth using.

    Parameters
    ----------
    pair : Pair, optional
        Both models at once: from ``lupi.models``, from :func:`from_table`, or any object with
        ``.never`` and ``.always``. The other arguments overrule what it holds.
    never, always : pymc.Model, bambi.Model or Fit
        The baseline, and the model of the same rows that also reads PI. Neither is changed. A fit
        that was loaded has no model, and gives only the potential and the oracle's gain.
    never_trace, always_trace : xarray.DataTree or Fit, optional
        Draws that you already have of each model, to start from.
    deploy : dict, callable or marginalize(...), optional
        The deployment map T: ``{never_name: always_name}``, a function from an ``xr.Dataset`` of
        always-PI draws to one of never-PI draws, or :func:`marginalize`. By default the identity
        or a projection is inferred from the variables' names and coords.
    target : str, optional
        The predicted variable; by default the one that both models observe.
    privileged : sequence of str, optional
        The ``pm.Data`` containers that hold PI; by default those that only ``always`` has. In
        Bambi, the PI is the columns that only its formula reads.
    loss : callable or str, optional
        The certificates' loss; see :mod:`pymc_lupi.losses`. By default, classes get zero-one, or
        the Brier score in a table, and any other target gets the CRPS.
    posterior : {"bayes", "gibbs"}, default "bayes"
        Keep the models' likelihoods, or replace the target's with ``loss``.
    lam : float, optional
        λ. A Gibbs posterior uses the number of rows N by default. For a Bayes posterior each
        bound takes its best of N·2^k, k = −4…3, with a union bound over the eight.
    epsilon : float, default 0.025
        The error rate of one bound.
    certify : bool, default True
        False skips the certificates, which take refits for groups and for some table methods.
    prior_split : float, default 0
        The share of the rows, such as 0.5, whose posterior is the certificates' prior. That costs
        two more evidences, and helps where priors are wide or parameters many.
    holdout : DataFrame or dict, optional
        Unseen rows to score, keyed by the names of the containers and of the target. By default
        each training row is left out in turn.
    groups : array or str, optional
        One label for each row, or their container or column. Whole groups are left out, and
        the certificates are for a new group.
    placebo : bool, default False
        Rerun with the PI's residuals permuted, and overrule a gain that the placebo matches.
    prior_scales : sequence of float, optional
        Also give ΔZ with the priors' widths multiplied by these; True means ``(0.5, 2)``.
    learning_curve : bool, default False
        Estimate how many more ordinary rows would bring the same gain.
    prior_potentials, cross_check, draws, chains, tolerance, budget, backend
        As in :func:`evidence`, for both models.
    cores, executor, checkpoint, random_seed, progressbar
        As in :func:`evidence`. One seed gives one result, whatever ``cores`` is.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pymc_lupi as lupi
    >>> rng = np.random.default_rng(0)
    >>> x, lab, noise = rng.normal(size=(3, 100))
    >>> with pm.Model() as baseline:
    ...     y = pm.Normal("y", pm.Normal("w") * x, 1.1, observed=x + lab + noise / 2)
    >>> with pm.Model() as oracle:
    ...     mean = pm.Normal("w") * x + pm.Normal("v") * lab
    ...     y = pm.Normal("y", mean, 0.5, observed=x + lab + noise / 2)
    >>> result = lupi.compare(never=baseline, always=oracle, random_seed=1, progressbar=False)
    >>> result.delta_z.value > 50, result.verdict
    (True, 'no_detectable_gain')
    """
    pair = as_pair(
        pair,
        never=never,
        always=always,
        deploy=deploy,
        target=target,
        privileged=privileged,
        loss=loss,
        posterior=posterior,
        lam=lam,
        prior_potentials=prior_potentials,
    )
    request = Request(
        epsilon=epsilon,
        certify=certify,
        prior_split=prior_split,
        progression=TableProgression.of_pair(pair),
        holdout=holdout,
        groups=groups,
        placebo=placebo,
        prior_scales=prior_scales,
        learning_curve=learning_curve,
        never_trace=never_trace,
        always_trace=always_trace,
        cross_check=cross_check,
    )
    options = Options(draws, chains, tolerance, budget, backend)
    seed = resolve_seed(random_seed, checkpoint)
    if loaded_role(pair):
        saved = SavedPair.checked(pair, request, options)
        identity = checkpoint and (*saved.identity, seed)
        with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
            return Comparison(compare_saved(saved, seed, workers))
    pipeline = Pipeline.checked(pair, request, options)
    identity = checkpoint and (*pipeline.identity, seed)
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        live = pipeline.run(seed, workers)
    return Comparison(live.record, live)
