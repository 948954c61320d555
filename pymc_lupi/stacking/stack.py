"""A stack: several models, mixed in the shares that predict best out of fold.

Each member predicts rows that it was not trained on. The shares are those under which the mixed
predictions fit these rows best, with a Dirichlet prior that keeps few rows from choosing wildly.
For a number or a count, only the members' means are mixed, and one law of noise is then fitted
around the result.

References
----------
Wolpert (1992), "Stacked generalization".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import xarray as xr
from scipy.special import logit

from pymc_lupi.errors import LupiError
from pymc_lupi.results.power import Power
from pymc_lupi.results.record import LIVE, Arrays
from pymc_lupi.solvers.amounts import Amounts, calibration
from pymc_lupi.solvers.boosting import Trees
from pymc_lupi.solvers.forecasts import ClosedForm, Probabilities
from pymc_lupi.solvers.smoothing import Bumps
from pymc_lupi.stacking.forms import Foreign, Form, Known, Term
from pymc_lupi.stacking.noise import NEARLY_NORMAL, Centres, Hurdle, Noise

PSEUDO_ROWS = 8.0
"""The weight of the prior on the members' shares, in rows."""
_OF_BLEND = {"noise": Noise, "power": Power, "hurdle": Hurdle}
_FEWEST_AMOUNTS = 10
_FAR_BEHIND = 15.0
"""In nats. A member that is so far behind the best keeps half of its prior weight."""


@dataclass(frozen=True, eq=False)
class Scored:
    """Labelled rows, each of which counts as its weight."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Blend:
    """The members' shares, and for a number or a count, the noise around their mean.

    Its methods take ``parts``, the members' predictions as (members, rows, ...).
    """

    shares: np.ndarray
    noise: Noise | None = None
    ceiling: float = np.inf
    """The most that a member may predict of a count, whose log link can run away."""
    power: Power | None = None
    """An amount's transform, under which the members predict it."""
    hurdle: Hurdle | None = None
    calibration: np.ndarray | tuple[float, float] = (0.0, 1.0)
    """Of an amount's mean."""

    @classmethod
    def fit(
        cls,
        kind: str,
        parts: np.ndarray,
        rows: Scored,
        prior: np.ndarray,
        power: Power | None = None,
    ) -> "Blend":
        """``prior`` is the shares to expect, which sum to 1."""
        ceiling = float(2 ** np.ceil(np.log2(4 * rows.y.max() + 4))) if kind == "count" else np.inf
        shares = _shares(kind, _values(kind, parts, rows.y).clip(max=ceiling), rows, prior)
        if kind in ("binary", "classes"):
            return cls(shares)
        located, hurdle = cls(shares, None, ceiling)._located(parts, rows.x), None
        y, weights, zero = rows.y, rows.weights, rows.y == (power.zero if power else np.nan)
        if zero.any():
            paid = ~zero
            # Of very few amounts, or of equal ones, we know only that they were standardised.
            if paid.sum() < _FEWEST_AMOUNTS or not np.ptp(y[paid]):
                paid, y = np.ones_like(zero), np.resize([-1.0, 1.0], len(y))
            hurdle = Hurdle.fit(located, y, weights, zero, paid)
            located, y, weights = hurdle.split(located)[1].take(paid), y[paid], weights[paid]
        noise = Noise.fit(located, y, weights, count=kind == "count")
        blend = cls(shares, noise, ceiling, power, hurdle)
        if not power:
            return blend
        means = blend.forecast(parts, rows.x).mean
        return replace(blend, calibration=calibration(means, power.decoded(rows.y), rows.weights))

    def forecast(self, parts: np.ndarray, x: np.ndarray) -> ClosedForm:
        """Each row's distribution."""
        if self.noise is None:
            return Probabilities(np.tensordot(self.shares, parts, axes=1))
        located = self._located(parts, x)
        zeros, located = self.hurdle.split(located) if self.hurdle else (0.0, located)
        law = self.noise.forecast(located)
        return Amounts.of(law, self.power, zeros, self.calibration) if self.power else law

    def _located(self, parts: np.ndarray, x: np.ndarray) -> Centres:
        mean, variances = self.shares @ parts[..., 0].clip(max=self.ceiling), parts[..., 2]
        stated = self.shares @ (variances > 0)
        log_sd = self.shares @ np.log(variances + (variances == 0)) / (2 * stated + (stated == 0))
        return Centres(x, mean, parts[..., 1].T, np.exp(log_sd))


def best_variant(kind: str, variants: np.ndarray, rows: Scored) -> int:
    """Which of a member's variants predicts the rows best."""
    values = _values(kind, variants, rows.y)
    if kind == "number":
        return int(np.argmin((values - rows.y) ** 2 @ rows.weights))
    fit = rows.y * np.log(values) - values if kind == "count" else np.log(values)
    return int(np.argmax(fit @ rows.weights))


def _values(kind: str, parts: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(members, rows): the means, or the probabilities of the rows' own classes."""
    return parts[..., 0] if kind in ("number", "count") else parts[:, np.arange(len(y)), y]


def _shares(kind: str, values: np.ndarray, rows: Scored, prior: np.ndarray) -> np.ndarray:
    """Maximise the mixture's likelihood, or least squares, under a Dirichlet prior."""
    shares, weights = prior.copy(), rows.weights
    squares = kind in ("number", "count")
    if squares:
        mean = np.median(values, axis=0)
        unit = mean * (1 + mean / mean.mean()) if kind == "count" else np.ones(len(mean))
        variance = np.average((rows.y - values) ** 2 / unit, axis=1, weights=weights).min()
        weights = weights / unit / max(variance, 1e-12)
    fit = (-((rows.y - values) ** 2) / 2 if squares else np.log(values)) @ weights
    # A line that is far behind on a curved table would cost the stack all of its prior's rows.
    counts = PSEUDO_ROWS * prior / (1 + ((fit.max() - fit) / _FAR_BEHIND).clip(max=100) ** 2)
    for _ in range(200):
        mixed = shares @ values
        slope, curvature = (rows.y - mixed, 1.0) if squares else (1 / mixed, mixed**-2.0)
        # In units of the shares, the prior's barrier keeps the system well conditioned.
        scaled = values * shares[:, None]
        gradient = scaled @ (weights * slope) + counts
        hessian = (scaled * (weights * curvature)) @ scaled.T + np.diag(counts)
        system = np.block([[hessian, shares[:, None]], [shares, np.zeros(1)]])
        step = np.linalg.lstsq(system, np.r_[gradient, 0], rcond=0)[0][:-1]
        shares = shares * (1 + step / max(1.0, -step.min() / 0.8))
        if np.abs(step).max() < 1e-4:
            break
    return shares / shares.sum()


@dataclass(frozen=True, eq=False)
class Stack:
    """A ``Forecaster`` that holds no row, unless a user's estimator does."""

    forms: Sequence[Form]
    blend: Blend
    block = 50_000

    @classmethod
    def constant(cls, y: np.ndarray, classes: int, *, counted: bool) -> "Stack":
        """One of no features, for rows that can teach no more. A number must be standardised."""
        if classes:
            odds = logit((np.bincount(y, minlength=classes) + 0.5) / (len(y) + classes / 2))
            form = Form("logit", (odds if classes > 2 else odds[1:])[:, None])
            return cls([form], Blend(np.ones(1)))
        level = np.log((y.sum() + 0.5) / len(y)) if counted else 0.0
        form = Form("log" if counted else "identity", np.full((1, 1), level))
        noise = Noise.stated(1.0 if counted else NEARLY_NORMAL, 1, counted=counted)
        return cls([form], Blend(np.ones(1), noise))

    @property
    def categorical(self) -> bool:
        return self.blend.noise is None

    def forecast(self, rows: Arrays, seed: int) -> ClosedForm:
        parts = self._parts(rows["x"])
        found = self.blend.forecast(parts, rows["x"])
        if isinstance(found, Probabilities):
            return replace(found, doubt=partial(self._doubt, rows["x"], parts, found.mean))
        return found

    def by_member(self, x: np.ndarray) -> np.ndarray:
        """(members, rows, outputs): the probabilities, or the mean alone."""
        parts = self._parts(x)
        if self.categorical:
            return parts
        means, power = parts[..., :1].clip(max=self.blend.ceiling), self.blend.power
        if not power:
            return means
        # Only the blend predicts an amount, so each member moves that by its own difference.
        own = self.blend.forecast(parts, x).mean[:, None]
        return own + (means - np.average(means, 0, self.blend.shares)) / power.slope(own)

    def _doubt(self, x: np.ndarray, parts: np.ndarray, p: np.ndarray) -> np.ndarray:
        """In log odds, from the members that have a posterior and from how far all disagree."""
        shares = self.blend.shares
        doubts = {place: form.doubt(x) for place, form in enumerate(self.forms)}
        known = {place: sd for place, sd in doubts.items() if sd is not None}
        if not known:
            raise LupiError("No member of this stack has a posterior, so there are no intervals.")
        own = np.average([*known.values()], axis=0, weights=shares[[*known]])
        disagreement = np.tensordot(shares, (logit(parts) - logit(p)) ** 2, axes=1)
        return np.sqrt(own**2 + disagreement)

    def _parts(self, x: np.ndarray) -> np.ndarray:
        known: Known = {}
        return np.array([form(x, known) for form in self.forms])

    def to_tree(self) -> xr.DataTree:
        """Its arrays, as they are saved."""
        parts = {"blend": self.blend} | {name: getattr(self.blend, name) for name in _OF_BLEND}
        groups = {name: _dataset(part) for name, part in parts.items() if part}
        homes: dict[Term, str] = {}
        for place, form in enumerate(self.forms):
            groups |= _form_groups(form, f"member_{place}", homes)
        return xr.DataTree.from_dict(groups)

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> "Stack":
        """The inverse of :meth:`to_tree`."""

        @cache
        def term(home: str) -> Term:
            node = tree[home]
            return node.attrs.get(LIVE) or (Bumps if "centres" in node else Trees)(**_arrays(node))

        def form(home: str) -> Form:
            node = tree[home]
            # In format 1, a member's terms are its own children.
            own = " ".join(f"{home}/trees_{k}" for k in range(len(node.children)))
            terms = tuple(map(term, node.attrs.get("terms", own).split()))
            given = form(f"{home}/given") if "given" in node.children else None
            return Form(node.attrs["link"], **_arrays(node), terms=terms, given=given)

        own = {
            name: part(**_arrays(tree[name])) for name, part in _OF_BLEND.items() if name in tree
        }
        blend = Blend(**_arrays(tree["blend"]), **own)
        return cls([form(f"member_{place}") for place in range(len(blend.shares))], blend)


def _form_groups(form: Form, home: str, homes: dict[Term, str]) -> dict[str, xr.Dataset]:
    """A term that several members share is kept once. ``homes`` has those that are kept so far."""
    own = [homes.setdefault(term, f"term_{len(homes)}") for term in form.terms]
    groups = dict(zip(own, map(_dataset, form.terms), strict=True))
    groups[home] = _dataset(form).assign_attrs(link=form.link, terms=" ".join(own))
    return groups | (_form_groups(form.given, f"{home}/given", homes) if form.given else {})


def _dataset(part: object) -> xr.Dataset:
    """Groups inherit dimensions, so each axis is named after its length."""
    if isinstance(part, Foreign):
        return xr.Dataset(attrs={LIVE: part})
    arrays = {name: a for name, a in vars(part).items() if isinstance(a, np.ndarray | float)}
    return xr.Dataset(
        {
            n: ([f"axis_{k}_of_{size}" for k, size in enumerate(np.shape(a))], a)
            for n, a in arrays.items()
        }
    )


def _arrays(node: xr.DataTree | xr.DataArray) -> dict:
    return {name: array.to_numpy()[()] for name, array in node.data_vars.items()}
