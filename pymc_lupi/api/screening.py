"""Which of several columns is worth collecting?"""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc_lupi.api.result import Result
from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder
from pymc_lupi.execution.options import Options, Seed, resolve_seed
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.execution.workers import Workers
from pymc_lupi.methods.screening import screen_by_pairs, screen_by_stacks
from pymc_lupi.methods.trainable import trainable
from pymc_lupi.results.names import listed
from pymc_lupi.results.screening import Candidate, ScreeningRecord
from pymc_lupi.tables.all_rows import prepare_all
from pymc_lupi.tables.family import for_one_law, with_family_checked
from pymc_lupi.tables.level_means import with_level_means
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import TableLike, read_table
from pymc_lupi.tables.sampling import with_sampling
from pymc_lupi.tables.table import Names, as_names, assign_roles, candidate_groups, mentioned


class Screening(Result[ScreeningRecord]):
    """Candidate columns, ranked twice. :func:`screen` makes one."""

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """Every candidate, with the best ``oracle_gain`` first."""
        return self.record.candidates

    @property
    def by_oracle_gain(self) -> tuple[str, ...]:
        """The names, best first, for a column that is also measured at prediction time."""
        return self.record.ranked_names("oracle_gain")

    @property
    def by_gain(self) -> tuple[str, ...]:
        """The names, best first, for a column that is measured for training only."""
        return self.record.ranked_names("gain")

    @property
    def reliable(self) -> bool:
        """Whether the baseline and the candidates' fits can be trusted."""
        return self.record.reliable

    @property
    def warnings(self) -> tuple[str, ...]:
        """Sentences to act on."""
        return self.record.warnings


@in_turn()
def screen(
    table: TableLike,
    *,
    target: str,
    privileged: Names | Mapping[str, Names],
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    kind: str | None = None,
    positive: Names = None,
    groups: str | None = None,
    time: str | None = None,
    independent: bool = False,
    labelled: str | None = None,
    outliers: str | None = None,
    methods: Names = None,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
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
) -> Screening:
    """Rank candidate columns by their gain, if always measured and if measured for training only.

    Each candidate is tried as a covariate and as a noise scale, against one baseline that reads
    no candidate. The intervals allow for all the trials, and overlapping ones are ties.

    Parameters
    ----------
    table : DataFrame, dict or path
    target : str
        The column to predict.
    privileged : list or dict
        The candidates. A list inside it, or ``"a+b"``, is a group that is tried as one. A dict
        gives each group a name.
    methods : str or list of str, optional
        Try each candidate by these methods of :func:`train` instead, against its stacked baseline.
        Rows with no target are then used, and nothing is sampled.
    labelled : {"at_random"}, optional
        Vouches that new rows are like the labelled ones, where the table suggests otherwise.
    features, ignore, categorical, kind, positive, groups, time, independent, outliers
        As in :func:`from_table`.
    names, sheet, decimal, encoding
        As in :func:`from_table`.
    draws, chains, tolerance, budget, backend, cores, executor, checkpoint, random_seed, progressbar
        As in :func:`evidence`.

    Returns
    -------
    Screening

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> age, lab, shoe, noise = np.random.default_rng(1).normal(size=(4, 80))
    >>> rows = {"age": age, "lab": lab, "shoe": shoe, "y": age + lab + noise}
    >>> result = lupi.screen(
    ...     rows, target="y", privileged=["shoe", "lab"], cores=1, random_seed=1, progressbar=False
    ... )
    >>> result.by_oracle_gain
    ('lab', 'shoe')
    """
    if labelled == "by_privileged":
        raise LupiError(
            "A screening takes no labelled='by_privileged'. Try a column in lupi.train."
        )
    options = Options(draws, chains, tolerance, budget, backend)
    expected = mentioned(target, privileged, groups, time)
    read = read_table(
        table, names=names, sheet=sheet, decimal=decimal, encoding=encoding, expected=expected
    )
    candidates = candidate_groups(read, privileged)
    roles = assign_roles(
        read,
        target=target,
        privileged=[column for columns in candidates.values() for column in columns],
        features=features,
        categorical=categorical,
        ignore=ignore,
        groups=groups,
        outliers=outliers,
        time=time,
        labelled=labelled,
        independent=independent,
    )
    seed, how = resolve_seed(random_seed, checkpoint), (kind, as_names(positive))
    fast = trainable(as_names(methods))
    if fast:
        method = (
            f"each candidate by {listed([each.name for each in fast])}, stacked with the baseline"
        )
        prepared = prepare_all(read, roles, method, *how)
        run: Any = screen_by_stacks
    else:
        run = screen_by_pairs
        method = "each candidate as a marginalised covariate, and as a noise scale"
        prepared = prepare(read, roles, method, "noise", *how)
    prepared = with_sampling(prepared, read, roles, weighted=bool(fast))
    if prepared.record.sampling.no_gain:
        raise LupiError(
            f"The features plainly tell the rows with a value of {roles.target!r} from the others, "
            "so no gain can be measured for all. For rows like those, pass labelled='at_random'."
        )
    kinds = [method.tags.kinds for method in fast]
    prepared = with_level_means(with_family_checked(prepared, kinds, kind))
    prepared = prepared if fast else for_one_law(prepared)
    identity = ("screen", prepared.digest(), candidates, fast or options, seed)
    with Workers(cores, executor, checkpoint, progressbar, identity) as workers:
        return Screening(run(prepared, candidates, fast or options, seed, workers))
