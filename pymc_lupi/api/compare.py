"""Compare a model that never sees privileged information with one that does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pymc_lupi.api.evidence import Fit
from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.result import RecordField, Result
from pymc_lupi.comparison.request import Request
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Options, Seed, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.learners import pair_progression
from pymc_lupi.results.comparison import ComparisonRecord, FirstLookRecord
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.wrapping.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd

    from pymc_lupi.assessment.scores import RowScores
    from pymc_lupi.comparison.pipeline import LiveComparison
    from pymc_lupi.results.predictor import Use


class Comparison(Result[ComparisonRecord]):
    """What privileged information could bring, what survives deployment, and whether to ship it.

    Print it for the verdict and the numbers. A part that could not be computed is None, and
    ``absent`` says why.
    """

    verdict = RecordField("``deploy_lupi``, ``deploy_never``, ``no_detectable_gain``, or why none.")
    reliable = RecordField("Whether both evidences can be trusted.")
    n = RecordField("The number of rows.")
    lam = RecordField("The posteriors' λ.")
    delta_z = RecordField("ΔZ, the oracle's log evidence minus the baseline's.")
    delta_r = RecordField("Δ_r, by how much the oracle's posterior fits the rows better.")
    delta_kl = RecordField("Δ_KL, how much further it is from its prior; ΔZ = λΔ_r − Δ_KL.")
    conditional_gap = RecordField("ΔZ less the evidence of the PI, when the model observes the PI.")
    deployment = RecordField("The kind of map, what it drops, and where the priors disagree.")
    d_t = RecordField("D_T, the rise in empirical risk on deployment.")
    kappa_t = RecordField("κ_T, the KL divergence that deployment sheds, with its bracket.")
    margin = RecordField("The deployment margin ΔZ + κ_T − λD_T.")
    certificates = RecordField("Bounds on the true risks.")
    gain = RecordField("The deployed model's gain over the baseline on unseen rows.")
    oracle_gain = RecordField("The oracle's gain, when it is given its PI.")
    placebo = RecordField("The gain with permuted PI.")
    performance = RecordField("AUC, Brier score and calibration, or RMSE and coverage.")
    prior_sensitivity = RecordField("ΔZ under narrower and wider priors.")
    learning_curve = RecordField("How many more ordinary rows would bring the same gain.")
    lupi = RecordField("The deployed draws, as a DataTree with no privileged information.")
    absent = RecordField("Why each missing part is missing, by its name.")
    notes = RecordField("Sentences that explain the numbers.")
    table = RecordField("What was inferred about the table that the pair came from.")

    def __init__(self, record: ComparisonRecord, live: LiveComparison | None = None) -> None:
        super().__init__(record)
        self._live = live

    @property
    def target(self) -> str:
        """The name of the predicted variable, or of a table's column."""
        return self.record.users_names[0]

    @property
    def privileged(self) -> tuple[str, ...]:
        """The containers and observed variables that hold PI, or a table's columns."""
        return self.record.users_names[1]

    @property
    def warnings(self) -> list[str]:
        """Sentences to act on."""
        return list(self.record.warnings)

    @property
    def never(self) -> Fit:
        """The baseline's fit."""
        return _side(self._live.never if self._live else Fitted(self.record.never))

    @property
    def always(self) -> Fit:
        """The oracle's fit."""
        return _side(self._live.always if self._live else Fitted(self.record.always))

    @property
    def row_scores(self) -> RowScores | None:
        """Each unseen row's score under each model, or NaN if it was not sampled. Not saved."""
        return self._live.row_scores if self._live else None

    @property
    def baseline(self) -> Predictor:
        """The baseline, ready to predict."""
        return self._predictor("baseline")

    @property
    def deployed(self) -> Predictor:
        """The model that was trained with PI and needs none. Without a map, this is an error."""
        if self.record.lupi is None:
            reason = self.record.absent.get("d_t", "")
            raise LupiError(f"There is no deployed model. {reason}".strip())
        return self._predictor("deployed")

    @property
    def recommended(self) -> Predictor:
        """The one to ship: ``deployed`` if the verdict is ``deploy_lupi``, else ``baseline``."""
        return self.deployed if self.verdict == "deploy_lupi" else self.baseline

    @property
    def certified(self) -> Predictor:
        """The predictor that ``certificates.lupi_upper`` is about, which ``subject`` describes."""
        record = PredictorRecord.certified(self.deployed.record, self.record)
        return Predictor(record, self._live.problem if self._live else None)

    def predict(self, new_rows: Any, *, model: Any = None, intervals: bool = False) -> pd.DataFrame:
        """Predict with the recommended model; see :meth:`Predictor.predict`."""
        return self.recommended.predict(new_rows, model=model, intervals=intervals)

    def loo(self) -> dict[str, Any]:
        """The scores behind the gain, as ``arviz.compare`` takes them.

        ``arviz.loo`` on the deployed draws would reweight them by the wrong likelihood.

        Returns
        -------
        dict
            An ``ELPDData`` for ``baseline``, and for ``deployed`` and ``oracle`` if they were
            scored. Where groups were left out, each group is one point. Where only a sample
            of the rows was scored, as ``gain.sampled_from`` says, the sums are for as many rows
            as it has, and each point is weighted about their mean.
        """
        from pymc_lupi.comparison.gains import as_elpd

        if self._live is None:
            raise LupiError("The rows' scores are not saved, so loo() needs a fresh comparison.")
        return as_elpd(self.record, self._live.row_scores, self._live.plan)

    def _predictor(self, model: Use) -> Predictor:
        problem = self._live.problem if self._live else None
        return Predictor(PredictorRecord.of(self.record, model), problem)


def _side(fitted: Fitted) -> Fit:
    """A comparison's rows are known to hold PI, so unlike a lone fit it is saved without them."""
    fit = Fit(fitted.record, fitted.live)
    fit._shared_by_default = True
    return fit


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
    checkpoint: Folder | None = None,
    random_seed: Seed = None,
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
    deploy : "project", dict, callable or marginalize(...), optional
        The deployment map T. ``"project"`` turns each of the oracle's draws into the baseline's
        parameters that predict most like it. The others are ``{never_name: always_name}``, a
        function from an ``xr.Dataset`` of the oracle's draws to one of the baseline's, and
        :func:`marginalize`. By default the variables are copied by their names and coords, or
        else projected.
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
    # Imported here, so that a saved result opens without PyMC.
    from pymc_lupi.comparison.pipeline import Pipeline
    from pymc_lupi.comparison.problem import as_pair
    from pymc_lupi.comparison.saved_fits import SavedPair, compare_saved, loaded_role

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
        progression=pair_progression(pair),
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


class FirstLook(Result[FirstLookRecord]):
    """ΔZ and D_T by importance sampling from the priors."""

    delta_z = RecordField("ΔZ, the oracle's log evidence minus the baseline's.")
    d_t = RecordField("D_T, the rise in empirical risk on deployment; None without a map.")
    never_ess = RecordField("The effective number of draws from the baseline's prior.")
    always_ess = RecordField("The effective number of draws from the oracle's prior.")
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
    random_seed: Seed = None,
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
    from pymc_lupi.comparison.first_look import look_from_priors
    from pymc_lupi.comparison.problem import as_pair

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
