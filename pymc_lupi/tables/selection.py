"""Why some rows have a target and others do not, and the weights that make up for it.

If each labelled row is counted once over its chance of being labelled, the labelled rows stand for
all. The user may know those chances. Censoring's follow from Kaplan and Meier's estimate. Others
are estimated by a logistic ridge, whose scores are then calibrated by isotonic regression, so that
a rule with a sharp step is followed too. Weights cannot stand for rows of a kind that is never
labelled, so the chances must *overlap*.

The same ridge's evidence says whether the features, or the PI beyond them, tell the labelled rows
from the others at all. A gap in the PI may be selection or drift, and the table cannot say which.

References
----------
Horvitz and Thompson (1952), "A generalization of sampling without replacement from a finite
universe".
"""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from pymc_lupi.errors import LupiError
from pymc_lupi.results.names import quoted
from pymc_lupi.results.table import RowSampling, column_owners
from pymc_lupi.solvers import thresholds
from pymc_lupi.solvers.linear_kernel import with_intercept
from pymc_lupi.solvers.regression import OFF, ColumnBlock, Scales, fit_ridge
from pymc_lupi.tables.all_rows import marked_blanks, ordering_of
from pymc_lupi.tables.dataset import Dataset, spells
from pymc_lupi.tables.encoding import encode_features, encode_privileged
from pymc_lupi.tables.resemblance import design_effect
from pymc_lupi.tables.table import Roles, Table
from pymc_lupi.tables.target import has_target
from pymc_lupi.tables.timing import read_time
from pymc_lupi.tables.values import read_numbers

_SCALES = Scales.even(OFF, 0.3, 1.0, 4.0)
_PLAIN = 3.0
"""The log Bayes factor that shows selection."""
_MOST_OF_EACH, _FEWEST_UNLABELLED, _BATCHES = 1500, 5, 20
_LEAST_SHARE, _NEARLY_AS_WELL = 0.02, 0.7
_MOST_UNREPRESENTED, _FEWEST_EFFECTIVE = 0.1, 10
_EVENT_NAME = re.compile("event|status|censor|died|dead|death|fail|observed|relapse|churn", re.I)
_BY_CHANCE, _BY_CHANCE_IF_NAMED = 1e-6, 1e-2

_NO_SAMPLE = (
    "{} decided which rows have a target, so they are no sample of new rows and no certificate "
    "holds."
)
_NO_GAIN = (
    "The labelled rows are unlike new rows, so leaving them out in turn cannot see the gain. To "
    "measure it, pass a holdout of rows that were labelled at random."
)
_VOUCH = " If new rows will be like the labelled ones, pass labelled='at_random'."
_WEIGHTED = "Each labelled row is weighted by one over its estimated chance of being labelled."


def with_selection(rows: Dataset, table: Table, roles: Roles, *, weighted: bool) -> Dataset:
    """The rows with their weights, and with what may be claimed of them.

    ``table`` also has the rows that were left out. ``weighted`` is whether the caller uses weights.
    """
    if roles.event is None and roles.labelled is None:
        _check_no_event(rows, roles)
    given = read_weights(table.at(rows.lines[: rows.n]), roles.weights) if roles.weights else None
    censoring = _censoring_weights(rows, table, roles)
    if censoring:
        uncensored, time = censoring
        labels = (
            f"The censoring of {time!r} cost some rows their target, so each labelled row is "
            "weighted by one over its chance of staying uncensored."
        )
        weights = uncensored if given is None else uncensored * given
        labels += f" It is also weighted by {roles.weights!r}." if roles.weights else ""
        rows = replace(rows, selected=given is None)
        return _saying(rows, labels, weights, no_certificate=_NO_SAMPLE.format("Censoring"))
    if given is not None and np.ptp(given):
        labels = f"Each labelled row stands for as many rows as {roles.weights!r} says."
        reason = "The bounds are for rows that had equal chances of being sampled, and these are "
        return _saying(rows, labels, given, no_certificate=f"{reason}weighted, so none holds.")
    if rows.n == len(table.frame):
        return rows
    if roles.labelled == "at_random" or roles.weights:
        return _saying(rows, "New rows are taken to be like the labelled ones, as you said.")
    if roles.labelled == "by_privileged":
        return _by_privileged(rows)
    return _unasked(rows, table, roles, weighted=weighted)


def unweighted(rows: Dataset) -> RowSampling:
    """What may be claimed by models that take no weights."""
    sampling = rows.record.sampling
    if rows.weights is None:
        return sampling
    labels = "The labelled rows are no sample of new ones, and only lupi.train weights them."
    return replace(sampling, labels=labels, weights=None, no_gain=_NO_GAIN)


def _saying(rows: Dataset, labels: str, weights: Any = None, **withheld: Any) -> Dataset:
    sampling = replace(rows.record.sampling, labels=labels, **withheld)
    weights = None if weights is None else weights / weights.mean()
    return replace(rows.with_record(sampling=sampling), weights=weights)


def _by_privileged(rows: Dataset) -> Dataset:
    rows = replace(rows, selected=True)
    labelling = _Labelling(rows, rows.x, rows.x_star, rows.time)
    told = max(labelling.evidence()) > 0
    weights = labelling.weights(labelling.blocks) if told else np.ones(rows.n)
    labels = "The privileged values chose the labelled rows, as you said."
    reason = _NO_SAMPLE.format("The privileged information")
    if weights is None:
        labels += " Some kinds of row are never labelled, so the model extrapolates to them."
        return _saying(rows, labels, no_certificate=reason, no_gain=_NO_GAIN)
    return _saying(rows, f"{labels} {_WEIGHTED}", weights, no_certificate=reason)


def _unasked(rows: Dataset, table: Table, roles: Roles, *, weighted: bool) -> Dataset:
    """Ask if the PI tells the labelled rows apart, and allow for it if only the features do."""
    x, x_star, record = rows.x, rows.x_star, rows.record
    left_out = ~table.frame.index.isin(rows.lines)
    others = table.take(left_out)
    with suppress(LupiError):  # A row that was left out may hold anything.
        x, x_star = (
            np.vstack([x, encode_features(others, record.features)[0]]),
            np.vstack([x_star, encode_privileged(others, record.privileged)]),
        )
    time = rows.time
    if time is not None and record.sampling.time:
        time = np.r_[time, read_time(table, record.sampling.time)[left_out]][: len(x)]
    labelling = _Labelling(rows, x, x_star, time)
    by_features, by_privileged = (each > _PLAIN for each in labelling.evidence())
    if by_privileged and roles.event:
        return _by_privileged(rows)
    if by_privileged:
        raise LupiError(
            f"The rows with a value of {roles.target!r} plainly differ from the others in "
            f"{quoted(roles.privileged)}. If those values decided which "
            "rows got one, train with labelled='by_privileged', or with weights= if you know the "
            f"chances. If they are censored times, train with event=.{_VOUCH}"
            + "".join(f" {sentence}" for sentence in marked_blanks(rows, table))
        )
    if not by_features:
        return _saying(rows, "Which rows have a target is taken to be a matter of chance.")
    labels = "The features tell the labelled rows from the others."
    reason = _NO_SAMPLE.format("The features plainly") + _VOUCH
    weights = labelling.weights(labelling.blocks[:1])
    if weights is None:
        labels += " Some kinds of row are never labelled, so predictions for them are unchecked."
        return _saying(rows, labels, no_certificate=reason, no_gain=_NO_GAIN + _VOUCH)
    if not weighted:
        labels += " The gain is for rows like the labelled ones."
        return _saying(rows, labels, no_certificate=reason)
    rows = replace(rows, selected=len(x) == len(rows.x))
    return _saying(rows, f"{labels} {_WEIGHTED}", weights, no_certificate=reason)


class _Labelling:
    """A model of which rows are labelled. The arrays have the dataset's rows first."""

    def __init__(
        self, rows: Dataset, x: np.ndarray, x_star: np.ndarray, time: np.ndarray | None
    ) -> None:
        kept, units = np.arange(len(x)), np.arange(len(x))
        if time is not None:
            # Rows from before or after the labelled ones may differ by their time alone.
            span = time[: rows.n]
            kept = np.flatnonzero((span.min() <= time) & (time <= span.max()))
            units = spells(time, _BATCHES, rows.n)
        elif rows.groups is not None:
            units[: len(rows.x)] = rows.group_codes
        self.labelled, x, x_star = kept < rows.n, x[kept], x_star[kept]
        # Whole groups that are labelled together are one piece of evidence each.
        self.repetition = design_effect(self.labelled * 1.0, units[kept])
        # Rows with no PI must not count against it, so they have a level of their own.
        gaps = np.isnan(x_star).all(axis=1, keepdims=True)
        self.gaps = [(gaps * 1.0, Scales.even(10.0))] if gaps.any() else []
        self.blocks = [(_both_tails(x), _SCALES), (_both_tails(x_star), _SCALES)]
        # Sampling by the outcome moves only a logistic regression's intercept.
        rng, sides = np.random.default_rng(0), (self.labelled, ~self.labelled)
        chosen = [rng.permutation(np.flatnonzero(side))[:_MOST_OF_EACH] for side in sides]
        self.sample = np.concatenate(chosen)

    def evidence(self) -> tuple[float, float]:
        """The log Bayes factors for the features, and for the PI beyond them."""
        unlabelled = ~self.labelled
        if unlabelled.sum() < _FEWEST_UNLABELLED or unlabelled.mean() < _LEAST_SHARE:
            return 0.0, 0.0
        features, privileged = self.blocks
        nothing, by_features = self._fit([]).log_z, self._fit([features]).log_z
        without = self._fit([features, *self.gaps]).log_z if self.gaps else by_features
        by_both = self._fit([features, *self.gaps, privileged]).log_z
        features_tell, privileged_tell = by_features - nothing, by_both - without
        # A feature may merely repeat the PI, as a column of sampling weights does.
        alone = self._fit([*self.gaps, privileged]).log_z - self._fit(self.gaps).log_z
        if alone > _NEARLY_AS_WELL * features_tell > 0:
            privileged_tell = max(privileged_tell, alone)
        return features_tell / self.repetition, privileged_tell / self.repetition

    def weights(self, blocks: list[ColumnBlock]) -> np.ndarray | None:
        """One over each labelled row's chance; None if the chances do not overlap."""
        scores = with_intercept(*(x for x, _ in blocks)) @ self._fit(blocks).mean
        codes = np.unique(scores, return_inverse=True)[1]
        sizes = np.bincount(codes)
        shares = np.bincount(codes, self.labelled) / sizes
        chances = optimize.isotonic_regression(shares, weights=sizes).x[codes]
        if np.mean(chances == 0) > _MOST_UNREPRESENTED:
            return None
        # The few rows below every labelled one are left to the nearest.
        lowest = chances <= chances[self.labelled].min()
        chances[lowest] = self.labelled[lowest].mean()
        weights = 1 / chances[self.labelled]
        return weights if weights.sum() ** 2 >= _FEWEST_EFFECTIVE * weights @ weights else None

    def _fit(self, blocks: list[ColumnBlock]) -> Any:
        sampled = [(x[self.sample], scales) for x, scales in blocks]
        none = np.empty((len(self.sample), 0)), _SCALES
        return fit_ridge("binary", [none, *sampled], self.labelled[self.sample] * 1.0)


def _both_tails(columns: np.ndarray) -> np.ndarray:
    """Standardised normal scores, and their squares where they have many values. A gap gives 0."""
    ranks = stats.rankdata(columns, axis=0, nan_policy="omit")
    scores = np.ma.masked_invalid(special.ndtri(ranks / (1 + (~np.isnan(ranks)).sum(axis=0))))
    fine = [len(np.unique(column)) > 3 for column in np.nan_to_num(ranks).T]
    both = np.ma.hstack([scores, scores[:, fine] ** 2])
    return ((both - both.mean(axis=0)) / both.std(axis=0)).filled(0.0)


def without_weightless(table: Table, roles: Roles) -> Table:
    """The table without the rows that have a target and stand for no row."""
    if roles.weights is None:
        return table
    labelled = has_target(table, roles.target)
    weightless = np.zeros(len(labelled), dtype=bool)
    weightless[labelled] = read_weights(table.take(labelled), roles.weights) == 0
    if not weightless.any():
        return table
    note = f"Left out {weightless.sum():,} of the rows, whose {roles.weights!r} is 0."
    return replace(table.take(~weightless), notes=(*table.notes, note))


def read_weights(table: Table, name: str) -> np.ndarray:
    """The weights of rows that all have a target."""
    weights = read_numbers(table, name)[0]
    wrong = ~(weights >= 0)
    if wrong.any() or not weights.any():
        raise LupiError(
            f"{table.first_place(name, wrong)}: a row with a target needs a "
            "weight, which is how many rows it stands for. It cannot be missing or negative, and "
            "not all can be zero."
        )
    return weights


def _horizon(rows: Dataset) -> tuple[int, float]:
    """Which privileged column is the time, and until when a row must be followed for its target."""
    n, z, observed = rows.n, rows.x_star, rows.observed
    if rows.kind == "binary":
        for place, upper in ordering_of(rows):
            known = np.flatnonzero(~np.isnan(z[:n, place]))
            cut, _ = thresholds.best_cut(z[known, place], rows.y[known] == upper, observed[known])
            return place, cut
    # The censored rows that have a target were followed for longer than those that have none.
    followed, lost = z[:n][~observed[:n]], z[n:][~observed[n:]]
    earliest = np.fmin.reduce(followed, axis=0, initial=np.inf)
    place = int((lost < earliest).sum(axis=0).argmax())
    return place, earliest[place]


def _censoring_weights(rows: Dataset, table: Table, roles: Roles) -> tuple[np.ndarray, str] | None:
    """One over the chance of staying uncensored until the row's time or the horizon, if sooner.

    Also the time's name. None if censoring cost no row its target.
    """
    n, observed = rows.n, rows.observed
    if observed[n:].all():
        return None
    place, horizon = _horizon(rows)
    time = rows.x_star[:, place]
    if not (~observed & (time < horizon))[n:].any():
        return None
    counts, known = np.ones(len(time)), ~np.isnan(time)
    if roles.weights:  # If every row has one, the censored rows were sampled like the others.
        given = read_numbers(table.at(rows.lines), roles.weights)[0]
        counts = given if (given > 0).all() else counts
    moments, codes = np.unique(time[known], return_inverse=True)
    staying = thresholds.survival(codes, ~observed[known], len(moments), counts[known])
    chances = staying[np.searchsorted(moments, np.fmin(time[:n], min(horizon, moments[-1])))]
    return 1 / chances, column_owners(rows.record.privileged)[place]


def _check_no_event(rows: Dataset, roles: Roles) -> None:
    """Ask about a column of two values, of which every row with an early outcome has the same."""
    if rows.kind != "binary":
        return
    n, record = rows.n, rows.record
    names = column_owners(record.features + record.privileged)
    for name, values in zip(names, (*rows.x.T, *rows.x_star.T), strict=True):
        if (roles.chosen and name in roles.features) or len(np.unique(values)) != 2:
            continue
        for early in (0, 1):
            own = values[:n][rows.y == early]
            event = values == own[0]
            # A column that is the target itself is a leak, and is reported as one.
            implied = np.ptp(own) == 0 and (event.sum() > len(own) or n < len(values))
            chance = np.mean(event) ** len(own) if implied else 1.0
            if chance > (_BY_CHANCE_IF_NAMED if _EVENT_NAME.search(name) else _BY_CHANCE):
                continue
            for place, upper in thresholds.ordering_columns(rows.x_star[:n], rows.y, event[:n]):
                if upper != early and np.nanmin((rows.x_star - rows.zeros)[:, place]) > -1e-9:
                    time = column_owners(record.privileged)[place]
                    raise LupiError(
                        f"Column {name!r} seems to say whether the privileged time "
                        f"{time!r} was observed or censored. If so, train "
                        f"with event={name!r}, where 1 is observed. If it is known at prediction "
                        "time, list it with the other features in features=. Or name it in ignore=."
                    )
