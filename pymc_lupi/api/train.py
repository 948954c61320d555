"""Train the best predictor that a table's privileged information allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from pymc_lupi.api.predictor import Predictor
from pymc_lupi.api.result import RecordField, Result
from pymc_lupi.assessment.holdout import Holdout
from pymc_lupi.bounds import check_epsilon
from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Seed, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.learners import StackLearner, training_progression
from pymc_lupi.methods.trainable import choose, trainable
from pymc_lupi.results.predictor import PredictorRecord
from pymc_lupi.results.training import TrainingRecord
from pymc_lupi.stacking.training import TrainingRun
from pymc_lupi.stacking.users import users_regressors
from pymc_lupi.tables.all_rows import prepare_all
from pymc_lupi.tables.dataset import Dataset
from pymc_lupi.tables.family import for_one_law, with_family_checked
from pymc_lupi.tables.grouping import check_enough_units
from pymc_lupi.tables.level_means import with_level_means
from pymc_lupi.tables.reading import TableLike, read_table
from pymc_lupi.tables.sampling import with_sampling
from pymc_lupi.tables.selection import without_weightless
from pymc_lupi.tables.table import Names, as_names, assign_roles, mentioned


class Training(Result[TrainingRecord]):
    """A predictor to ship, and what the privileged information (PI) bought.

    Print it for the verdict and the numbers. A part that could not be computed is None, and
    ``absent`` says why. Its file and its pickle hold no training row, unless it has your own
    ``learners``.
    """

    verdict = RecordField("``deploy_lupi``, ``deploy_never``, ``no_detectable_gain``, or why none.")
    n = RecordField("The number of rows with a target.")
    n_unlabelled = RecordField("The number of rows with only the PI.")
    method = RecordField("The name of the leading PI method, or None if none could use the PI.")
    members = RecordField("Each model in the stack: ``name``, ``uses_privileged`` and ``weight``.")
    gain = RecordField("The gain of the stack of every member over the baseline on unseen rows.")
    placebo = RecordField("The gain with shuffled PI.")
    performance = RecordField("AUC, Brier score and calibration, or RMSE and coverage.")
    worth = RecordField("The labelled ``rows`` that the baseline would need, with an interval.")
    certificates = RecordField("Bounds on the true risks of ``certified`` and of a baseline.")
    learning_curve = RecordField("Both predictors' scores when they are trained on fewer labels.")
    rows_to_detect = RecordField("How many unseen rows would show a gain that is not detectable.")
    delta_z = RecordField("The leading method's ΔZ, by a closed form or Laplace's method.")
    transfer_evidence = RecordField("The log Bayes factor for what the unlabelled rows taught.")
    absent = RecordField("Why each missing part is missing, by its name.")
    notes = RecordField("Sentences that say how the PI was used.")
    table = RecordField("What was inferred about the table.")

    def __init__(self, record: TrainingRecord, rows: Dataset | None = None) -> None:
        super().__init__(record)
        self._rows = rows

    @property
    def warnings(self) -> list[str]:
        """Sentences to act on."""
        return list(self.record.warnings)

    @cached_property
    def baseline(self) -> Predictor:
        """The stack that was trained without PI."""
        return Predictor(PredictorRecord.of_training(self.record, "baseline"))

    @cached_property
    def deployed(self) -> Predictor:
        """The leading PI method alone; the baseline if there is none. Ship ``recommended``."""
        return Predictor(PredictorRecord.of_training(self.record, "deployed"))

    @cached_property
    def recommended(self) -> Predictor:
        """The one to ship: the stack of every member, or after ``deploy_never`` the baseline."""
        return Predictor(PredictorRecord.of_training(self.record, "recommended"))

    @cached_property
    def certified(self) -> Predictor:
        """The predictor that the certificate is about: stacks of fewer rows, averaged."""
        return Predictor(PredictorRecord.certified(self.recommended.record, self.record))

    def predict(self, rows: Any, *, intervals: bool = False) -> pd.DataFrame:
        """Predict with the recommended predictor; see :meth:`Predictor.predict`."""
        return self.recommended.predict(rows, intervals=intervals)

    @cached_property
    def pair(self) -> Pair:
        """The leading PI method as two PyMC models, for :func:`compare`."""
        from pymc_lupi.methods.table_pair import table_pair

        if self.method is None:
            raise LupiError("No method could use the privileged information, so there is no pair.")
        if self._rows is None:
            raise LupiError(
                "A saved training holds no rows. Build its pair from the table, with "
                f"lupi.from_table(table, ..., method={self.method!r})."
            )
        with in_turn():
            return table_pair(self._rows.with_record(method=self.method))


@in_turn()
def train(
    table: TableLike,
    *,
    target: str,
    privileged: Names,
    methods: Names = None,
    learners: Mapping[str, Any] | None = None,
    event: str | None = None,
    labelled: str | None = None,
    weights: str | None = None,
    assess: bool = True,
    holdout: Any = None,
    placebo: bool = False,
    epsilon: float = 0.025,
    loss: Callable[..., Any] | str | None = None,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    kind: str | None = None,
    positive: Names = None,
    groups: str | None = None,
    time: str | None = None,
    independent: bool = False,
    outliers: str | None = None,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: Folder | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Training:
    """Train a predictor with privileged information (PI), and say what the PI bought.

    Models that use the PI are stacked with a strong baseline. Rows that have PI and no target are
    used too. The predictor needs no PI, and nothing is compiled.

    Parameters
    ----------
    table : DataFrame, dict or path
        A file may be CSV, TSV, Excel or Parquet. Leave the target empty where it is not known.
    target : str
        The column to predict.
    privileged : str or list of str
        The columns that will be missing at prediction time. They may have gaps.
    methods : str or list of str, optional
        The PI methods to try, among ``"surrogate"``, ``"finer"`` and ``"precision"``. By default,
        each that suits the table.
    learners : dict, optional
        scikit-learn estimators by name. Each joins the baseline, and is also offered what a
        surrogate predicts. The result can then be pickled, but not saved.
    event : str, optional
        A column that is 1 where the privileged time was observed, and 0 where it was censored.
    labelled : {"at_random", "by_privileged"}, optional
        Whether the PI decided which rows got a target, as when only the suspicious are biopsied.
        By default it is at random, unless the table plainly says otherwise; then you are asked.
    weights : str, optional
        A column that says how many rows of the population each labelled row stands for. Only
        their ratios count. Unequal weights leave no certificate.
    assess : bool, default True
        False only fits, and gives no gain, worth or certificate.
    holdout : DataFrame, dict or path, optional
        Unseen rows on which to measure the gain. By default, five outer folds do.
    placebo : bool, default False
        Train again with shuffled PI, and overrule a gain that the placebo matches.
    epsilon : float, default 0.025
        The error rate of one bound.
    loss : callable or str, optional
        The certificate's loss, which must be convex in the prediction; see
        :mod:`pymc_lupi.losses`. By default, the Brier score for classes, and else the CRPS.
    features, ignore, categorical, kind, positive, groups, time, independent, outliers
        As in :func:`from_table`.
    names, sheet, decimal, encoding
        As in :func:`from_table`.
    cores, executor, checkpoint, random_seed, progressbar
        As in :func:`evidence`. One seed gives one result, whatever ``cores`` is.

    Returns
    -------
    Training

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> age, dose, noise, error = np.random.default_rng(1).normal(size=(4, 1000))
    >>> lab = 2 * np.sin(2 * age) + dose + noise / 2
    >>> y = np.where(np.arange(1000) < 60, lab + error / 2, np.nan)
    >>> rows = {"age": age, "dose": dose, "lab": lab, "y": y}
    >>> result = lupi.train(rows, target="y", privileged="lab", random_seed=1, progressbar=False)
    >>> result.method, result.n, result.n_unlabelled
    ('surrogate', 60, 940)
    >>> list(result.predict({"age": [0.5], "dose": [0.0]}))
    ['mean', 'lower', 'upper']
    """
    expected = mentioned(target, privileged, groups, time)
    read = read_table(
        table, names=names, sheet=sheet, decimal=decimal, encoding=encoding, expected=expected
    )
    roles = assign_roles(
        read,
        target=target,
        privileged=privileged,
        features=features,
        categorical=categorical,
        ignore=ignore,
        groups=groups,
        outliers=outliers,
        time=time,
        labelled=labelled,
        independent=independent,
        event=event,
        weights=weights,
    )
    read = without_weightless(read, roles)
    rows = prepare_all(read, roles, "", kind, as_names(positive))
    rows = with_sampling(rows, read, roles, weighted=True)
    del read  # A large table's cells outweigh everything else.
    rows = rows.with_record(encoding=encoding)
    kinds = [method.tags.kinds for method in trainable(as_names(methods))]
    rows = with_level_means(with_family_checked(rows, kinds, kind))
    rows = for_one_law(rows) if rows.unrepresented else rows  # They cannot fit a hurdle.
    asked = None if methods is None else as_names(methods)
    if not assess and (placebo or holdout is not None):
        raise LupiError("assess=False measures no gain, so it takes no holdout and no placebo.")
    check_epsilon(epsilon)
    check_enough_units(rows)
    chosen, notes = choose(rows, asked)
    holdout = None if holdout is None else Holdout.read(rows, holdout)
    users = users_regressors(learners, rows)
    progression = training_progression(rows, loss, StackLearner(asked, users))
    run = TrainingRun(
        rows,
        chosen,
        progression,
        holdout,
        bool(placebo),
        bool(assess),
        float(epsilon),
        labelled,
        notes,
        users,
    )
    seed = resolve_seed(random_seed, checkpoint)
    code = progression.loss, *(each.digest for each in users)
    identity = checkpoint and ("train", rows.digest(), run.settings, *code, seed)
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        return Training(run.run(seed, workers), replace(rows, seed=seed))
