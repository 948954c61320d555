"""A pair of models from a table."""

from collections.abc import Sequence

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.turns import in_turn
from pymc_lupi.methods.registry import METHODS, all_methods, method_named
from pymc_lupi.methods.table_pair import TablePair, table_pair
from pymc_lupi.tables.all_rows import pointing_to_train, prepare_all
from pymc_lupi.tables.family import with_family_checked
from pymc_lupi.tables.level_means import with_level_means
from pymc_lupi.tables.preparation import prepare
from pymc_lupi.tables.reading import TableLike, read_table
from pymc_lupi.tables.sampling import with_sampling
from pymc_lupi.tables.table import Names, as_names, assign_roles, mentioned


@in_turn()
def from_table(
    table: TableLike,
    *,
    target: str,
    privileged: Names,
    features: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    kind: str | None = None,
    positive: Names = None,
    groups: str | None = None,
    time: str | None = None,
    independent: bool = False,
    outliers: str | None = None,
    method: str = METHODS[0],
    event: str | None = None,
    labelled: str | None = None,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TablePair:
    """Build a baseline and an oracle from a table, for :func:`compare`.

    Categories are encoded, numbers are standardised, and priors are chosen to suit. Rows with
    no target are left out, unless the method can use their PI. Print the pair, or its
    comparison, to see what was inferred.

    Parameters
    ----------
    table : DataFrame, dict or path
        A file may be CSV, TSV, Excel or Parquet. Column names match in any letter case.
    target : str
        The column to predict.
    privileged : str or list of str
        The columns that will be missing at prediction time. They may have gaps.
    features : list of str, optional
        The ordinary columns. By default, all the others but identifiers, dates and constants.
    ignore : list of str, optional
        Columns to leave out.
    categorical : list of str, optional
        Columns whose numbers are codes for categories.
    kind : {"number", "amount", "count", "binary", "classes"}, optional
        The kind of target. By default it is inferred. An amount is skewed and never negative.
    positive : list, optional
        Makes the target binary: 1 where it has one of these values.
    groups : str, optional
        A column that marks repeated measures. Whole groups are then left out together. By default,
        the table is searched for such groups; see :doc:`/rows`.
    time : str, optional
        A column of dates or numbers that orders the rows. Later rows are then predicted from
        earlier ones, and there is no certificate. By default, any column of dates is tested.
    independent : bool, default False
        True vouches that the rows are independent, so that none is grouped or ordered unasked.
    outliers : {"drop", "keep"}, optional
        What to do with a gross cell, such as −999 or a number that lost its decimal point: read it
        as missing, or use it. By default, one in the target is an error, and any other is dropped.
    method : str, default "marginalize"
        How the privileged columns are used. ``pymc-lupi compare --help`` names the methods, and
        :doc:`/tables` describes them.
    event, labelled
        As in :func:`train`. ``event`` and ``"by_privileged"`` are for the methods that use rows
        with no target.
    names : list of str, optional
        The names of all the columns, for a file with no header.
    sheet : str, optional
        The sheet of a workbook. By default, the first that has the named columns.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers do not show it.
    encoding : str, optional
        A text file's encoding, such as ``"cp1251"``, if it is not UTF-8, UTF-16, UTF-32 or
        Windows-1252. A holdout and new rows that are given as paths are read in it too.

    Returns
    -------
    Pair
        It also has the encoded arrays ``x``, ``x_star`` and ``y``.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> age, lab, noise = np.random.default_rng(1).normal(size=(3, 60))
    >>> rows = {"age": age, "lab": lab, "ill": np.where(age + lab > noise, "yes", "no")}
    >>> lupi.from_table(rows, target="ill", privileged=["lab"]).classes
    ('no', 'yes')
    """
    chosen = method_named(method)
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
    )
    shared = read, roles, chosen.name
    if chosen.tags.unlabelled:
        prepared = prepare_all(*shared, kind, as_names(positive))
    elif event or labelled == "by_privileged":
        raise LupiError(
            f"The method {chosen.name} takes no event and no labelled='by_privileged'. Use "
            f"{' or '.join(method.name for method in all_methods() if method.tags.unlabelled)}."
        )
    else:
        prepared = prepare(*shared, chosen.tags.role, kind, as_names(positive))
        prepared = pointing_to_train(prepared, read, roles)
    prepared = with_sampling(prepared, read, roles)
    prepared = prepared.with_record(encoding=encoding)
    return table_pair(with_level_means(with_family_checked(prepared, [chosen.tags.kinds], kind)))
