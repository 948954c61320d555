"""What is known of PyMC's distributions: their support, constants, transforms and parameters.

Sampling a posterior needs a density only up to a constant, but an evidence needs it whole. A
:class:`Law` records whether a variable's density is known to integrate to 1, and where its mass
lies. The plain families are listed here. The law of a truncation, a mixture, a time series or a
function of draws is worked out from those of its parts. A prior that cannot be vouched for in this
way, or whose transform may cut off some of its support, has its integral measured.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions import transforms as own
from pymc.distributions.transforms import ChainedTransform, CholeskyCovPacked, Interval, Transform
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import (
    ancestors,
    apply_ancestors,
    graph_inputs,
    variable_depends_on,
    walk,
)
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.random.basic import BetaRV
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import Subtensor
from pytensor.xtensor.basic import Rename, TensorFromXTensor, XTensorFromTensor
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.type import XTensorType
from scipy.sparse.csgraph import connected_components, laplacian

from pymc_lupi.results.record import Arrays
from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.graphs.program import Program
from pymc_lupi.wrapping.graphs.rebuilding import (
    JOINING,
    as_tensor,
    inline,
    operation,
    value_inputs,
)


@dataclass(frozen=True)
class Law:
    """A density as PyMC writes it."""

    normalised: bool = True
    """Whether it is known to integrate to 1, atoms included."""
    low: float | NDArray = -np.inf
    high: float | NDArray = np.inf
    """Bounds on the support, which need not be tight."""
    surface: bool = False
    """Whether its values lie on a surface, such as a simplex, that has no volume."""
    spike: bool = False
    """Whether it has atoms that must not be neglected, however small."""
    atoms: bool = False
    """Whether single values may have some probability."""
    short: bool = False
    """Whether PyMC leaves out a constant."""
    unchecked: bool = False
    """Whether its parameters may be out of range unknown to :func:`in_range`."""


def _each(law: Law, names: str) -> dict[type, Law]:
    return {getattr(pm, name).rv_type: law for name in names.split()}


_KNOWN = {
    **_each(
        Law(),
        "Normal StudentT SkewStudentT SkewNormal Cauchy Laplace AsymmetricLaplace Logistic Gumbel "
        "Moyal ExGaussian Uniform Triangular TruncatedNormal Pareto Interpolated",
    ),
    **_each(Law(unchecked=True), "MvNormal MvStudentT MatrixNormal KroneckerNormal"),
    **_each(
        Law(low=0),
        "HalfNormal HalfCauchy HalfStudentT LogNormal Exponential Gamma InverseGamma Weibull Wald "
        "Rice",
    ),
    **_each(Law(low=0, high=1), "Beta Kumaraswamy"),
    **_each(Law(low=-np.pi, high=np.pi), "VonMises"),
    **_each(Law(low=0, high=1, surface=True), "Dirichlet StickBreakingWeights"),
    **_each(Law(surface=True), "LKJCorr"),
    **_each(Law(surface=True, unchecked=True), "ZeroSumNormal Wishart"),
    **_each(
        Law(atoms=True),
        "Bernoulli Binomial BetaBinomial Poisson NegativeBinomial Geometric HyperGeometric "
        "DiscreteUniform DiscreteWeibull Categorical Multinomial DirichletMultinomial",
    ),
    **_each(Law(atoms=True, spike=True), "DiracDelta"),
    **_each(Law(normalised=False, short=True), "CAR ICAR"),
    BetaRV: Law(low=0, high=1),
    internals.PrecisionMvNormalRV: Law(unchecked=True),
}
# Which parameters are the ends of the support.
_ENDS = {
    pm.Uniform.rv_type: (0, 1),
    pm.Triangular.rv_type: (0, 2),
    pm.TruncatedNormal.rv_type: (2, 3),
    pm.Pareto.rv_type: (1, None),
}
# Where a location stands among the parameters. No value of it makes a density large.
_LOCATION = {pm.StudentT.rv_type: 1, pm.MvStudentT.rv_type: 1} | {
    getattr(pm, name).rv_type: 0
    for name in ("Normal", "LogNormal", "Cauchy", "Laplace", "Logistic", "Gumbel", "MvNormal")
}
_SERIES = (internals.RandomWalkRV, pm.AR.rv_type, pm.EulerMaruyama.rv_type, Scan, CumOp)
_RELABELLING = (DimShuffle, Transpose, Rename, XTensorFromTensor, TensorFromXTensor)
_ONE_TO_ONE = (ps.Add, ps.Sub, ps.Mul, ps.TrueDiv, ps.Neg, ps.Exp, ps.Sigmoid)
_IMAGES = {
    own.LogTransform: (0, np.inf),
    own.LogExpM1: (0, np.inf),
    own.LogOddsTransform: (0, 1),
    own.CircularTransform: (-np.pi, np.pi),
}
_ONTO = {pm.Dirichlet.rv_type: type(own.simplex), pm.ZeroSumNormal.rv_type: own.ZeroSumTransform}
_CHEAP_QUANTILES = tuple(
    family.rv_type
    for family in (
        pm.Normal, pm.StudentT, pm.LogNormal, pm.Laplace, pm.Logistic, pm.Cauchy, pm.Exponential,
        pm.Weibull,
    )
)  # fmt: skip
_CACHED_ROWS = 8
"""So many rows are copied out together, since reading down a wide array is slow."""
_LOG_2PI = np.log(2 * np.pi)


def law_of(variable: Variable, others: frozenset[Variable]) -> Law:
    """The law of a random variable, given the ``others`` of its model."""
    op, parameters = family_of(variable)
    kind = type(op)
    if kind in _KNOWN:
        ends = [None if at is None else parameters[at] for at in _ENDS.get(kind, (None, None))]
        return _between(_KNOWN[kind], *ends)
    if isinstance(_unwrapped(variable).owner_op, internals.XRV):
        return Law(normalised=False)
    if isinstance(op, internals.TruncatedRV):
        base = op.base_rv_op.make_node(*parameters[:-2]).default_output()
        law = _between(law_of(base, others), *parameters[-2:])
        # PyMC's constant for a family of integers is right only if the lower bound is one too.
        whole = not law.atoms or np.all(np.floor(law.low) == law.low)
        moving = not others.isdisjoint(ancestors(parameters[-2:]))
        return replace(law, normalised=law.normalised and bool(whole), unchecked=moving)
    if isinstance(op, internals.CustomDistRV):
        return Law(normalised=False, atoms=True)
    if isinstance(op, Scan):
        parameters = [each for each in op.inner_outputs if not isinstance(each.type, RandomType)]
    parts = [law_of(each, others) for each in parameters if _is_random(each, others)]
    if isinstance(op, internals._BaseMixtureRV | internals.PartialObservedRV):
        return _union(parts)
    if kind in _SERIES and parts:
        # The atom of one step lies on no fixed value, so draws cannot show how large it is.
        steps = _union(parts)
        spike = steps.atoms and steps.normalised
        return replace(steps, low=-np.inf, high=np.inf, spike=spike, unchecked=True)
    if kind is internals._LKJCholeskyCovRV:
        scales = _union(parts)
        positive = bool(np.all(np.greater_equal(scales.low, 0)))
        return Law(scales.normalised and positive and not scales.surface, atoms=scales.atoms)
    if isinstance(op, OpFromGraph) and isinstance(op, RNGConsumerOp):
        return _custom(_unwrapped(variable), others)
    if isinstance(op, RNGConsumerOp) or not parts:
        return Law(normalised=False)
    return _derived(op, parts)


def family_of(variable: Variable) -> tuple[Any, list[Variable]]:
    """The operation that draws a variable and its parameters, with or without named dims."""
    node = _unwrapped(variable).owner
    if isinstance(node.op, internals.XRV):
        return node.op.core_op, list(node.op.dist_params(node))
    if isinstance(node.op, RandomVariable) or type(node.op) in _KNOWN:
        return node.op, list(node.op.dist_params(node))
    return node.op, node.inputs


def sharpening(variable: Variable, others: frozenset[Variable]) -> list[Variable]:
    """The parameters through which the variable's density may grow without limit."""
    op, parameters = family_of(variable)
    if not variable.dtype.startswith("float") and law_of(variable, others).normalised:
        return []
    if isinstance(op, internals._BaseMixtureRV):
        return [each for part in parameters[2:] for each in sharpening(part, others)]
    rest = (x for at, x in enumerate(parameters) if at != _LOCATION.get(type(op)))
    return [each for each in rest if hasattr(each, "dtype")]


def fixed_value(variable: Variable | None, default: float) -> float | NDArray:
    """The value of a tensor that no data and no draw can change."""
    if variable is None or not all(isinstance(x, Constant) for x in graph_inputs([variable])):
        return default
    return Program([], [as_tensor(variable)]).bind({})()[0][0]


def _custom(variable: Variable, others: frozenset[Variable]) -> Law:
    """A distribution that is given by a graph of draws, and perhaps by a density of its own."""
    node = variable.owner
    drawn = inline(node, node.inputs)[variable.index]
    law = law_of(drawn, others) if _is_random(drawn, others) else Law(atoms=True, spike=True)
    if getattr(node.op, "inline_logprob", False):
        return law
    return Law(normalised=False, surface=law.surface, atoms=law.atoms)


def _derived(op: Any, parts: Sequence[Law]) -> Law:
    """A function of draws, whose density PyMC works out."""
    law = _union(parts)
    function = getattr(op, "scalar_op", None)
    if isinstance(op, Subtensor):  # A scan's output, less its initial values.
        return law
    if isinstance(function, ps.Clip):
        return replace(law, atoms=True)
    if isinstance(function, _ONE_TO_ONE) and len(parts) == 1 and not law.surface:
        positive = isinstance(function, ps.Exp | ps.Sigmoid)
        high = 1 if isinstance(function, ps.Sigmoid) else np.inf
        return replace(law, low=0 if positive else -np.inf, high=high)
    return replace(law, normalised=False, low=-np.inf, high=np.inf, atoms=True)


def _union(parts: Sequence[Law]) -> Law:
    return Law(
        normalised=all(each.normalised for each in parts),
        low=min(np.min(each.low) for each in parts),
        high=max(np.max(each.high) for each in parts),
        surface=any(each.surface for each in parts),
        spike=any(each.spike for each in parts),
        atoms=any(each.atoms for each in parts),
        short=any(each.short for each in parts),
        unchecked=any(each.unchecked for each in parts),
    )


def _between(law: Law, low: Variable | None, high: Variable | None) -> Law:
    return replace(
        law,
        low=np.maximum(np.min(law.low), fixed_value(low, -np.inf)),
        high=np.minimum(np.max(law.high), fixed_value(high, np.inf)),
    )


def _unwrapped(variable: Variable) -> Variable:
    while isinstance(variable.owner_op, _RELABELLING):
        variable = variable.owner.inputs[0]
    return variable


def _is_random(variable: Variable, others: frozenset[Variable]) -> bool:
    """Whether its values, and not only its shape, come from a draw of its own."""
    graph = walk([variable], lambda each: () if each in others else value_inputs(each))
    return any(each not in others and _draws(each.owner_op) for each in graph)


def _draws(op: Any) -> bool:
    return isinstance(op, RNGConsumerOp) or (
        isinstance(op, Scan) and any(isinstance(x.type, RandomType) for x in op.inner_inputs)
    )


def missing_constant(op: object, parameters: list[Variable]) -> Variable | None:
    """What one row's log density lacks, if that is known."""
    if type(op) is pm.CAR.rv_type:
        from pytensor.sparse import SparseTensorType, dense_from_sparse  # It is slow to import.

        neighbours = parameters[1]
        if isinstance(neighbours.type, SparseTensorType):
            neighbours = dense_from_sparse(neighbours)
        return (pt.log(neighbours.sum(axis=-1)) - _LOG_2PI).sum() / 2
    if type(op) is not pm.ICAR.rv_type or parameters[0].ndim != 2 or has_islands(op, parameters):
        return None
    # PyMC has the constant of the sum, but not that of the n − 1 directions across it.
    values = np.linalg.eigvalsh(laplacian(np.asarray(fixed_value(parameters[0], 0), float)))
    constant = (np.log(values[1:]) - _LOG_2PI).sum() / 2 + np.log(len(values)) / 2
    return constant - (len(values) - 1) * pt.log(parameters[1])


def has_islands(op: object, parameters: list[Variable]) -> bool:
    """Whether it is an ICAR in several parts, whose levels then have a flat density."""
    if type(op) is not pm.ICAR.rv_type:
        return False
    neighbours = np.atleast_2d(np.squeeze(fixed_value(parameters[0], 0)))
    return connected_components(neighbours, return_labels=False) > 1


def keeps_mass(rv: Variable, law: Law, transform: Transform | None) -> bool:
    """Whether the transform is known to reach all of the variable's support."""
    if transform is None:
        return not law.surface
    kind = internals.transform_kind(transform)
    if kind in _IMAGES:
        return _covers(law, *_IMAGES[kind])
    if not isinstance(rv.type, XTensorType):
        return _is_default(rv, transform)
    if kind is own.IntervalTransform:
        ends = fixed_value(transform.lower, np.inf), fixed_value(transform.upper, -np.inf)
        return _covers(law, *ends)
    return kind is _ONTO.get(type(family_of(rv)[0]))


def _covers(law: Law, low: Any, high: Any) -> bool:
    ends = (low, law.low), (law.high, high)
    return not law.surface and all(np.array_equal(a, b) or np.max(a) <= np.min(b) for a, b in ends)


def _is_default(rv: Variable, transform: Transform) -> bool:
    batched = type(rv.owner_op) is internals.MixtureRV and rv.owner.nin == 3
    # PyMC checks that a mixture's components share their bounds only if they come as a list.
    if isinstance(transform, own.IntervalTransform) and batched:
        return False
    with warnings.catch_warnings(action="ignore"):  # PyMC has already given them.
        default = internals.default_transform(rv.owner_op, rv)
    return internals.settings(transform) == internals.settings(default)


def better_transform(transform: Transform | None) -> Transform | None:
    """The transform to sample in."""
    if isinstance(transform, ChainedTransform):
        return ChainedTransform(list(map(better_transform, transform.transform_list)))
    # A circular one repeats the density for ever.
    if isinstance(transform, own.CircularTransform):
        return Interval(-np.pi, np.pi)
    if internals.transform_kind(transform) is own.CircularTransform:
        from pymc.dims.distributions.transforms import IntervalTransform as DimsInterval

        return DimsInterval(-np.pi, np.pi)
    if isinstance(transform, CholeskyCovPacked):
        return ScaleAndDirection(len(pt.as_tensor(transform.diag_idxs).eval(mode="FAST_COMPILE")))
    return transform


class ScaleAndDirection(Transform):
    """A packed Cholesky factor as each row's log length, and its entries over its diagonal.

    In PyMC's coordinates each row is a funnel, since its entries shrink with its length.
    """

    name = "scale-and-direction"

    def __init__(self, size: int) -> None:
        self.row, column = np.tril_indices(size)
        self.on_diagonal = self.row == column
        self.diagonal = np.flatnonzero(self.on_diagonal)
        self.by_row = np.eye(size)[self.row]

    def forward(self, value: Variable, *inputs: Any) -> Variable:
        log_length = pt.log(pt.sqr(value) @ self.by_row) / 2
        slopes = value / value[..., self.diagonal[self.row]]
        return pt.where(self.on_diagonal, log_length[..., self.row], slopes)

    def backward(self, value: Variable, *inputs: Any) -> Variable:
        return (
            pt.where(self.on_diagonal, 1, value) * pt.exp(self._log_diagonal(value))[..., self.row]
        )

    def log_jac_det(self, value: Variable, *inputs: Any) -> Variable:
        return self._log_diagonal(value) @ np.arange(1.0, len(self.diagonal) + 1)

    def _log_diagonal(self, value: Variable) -> Variable:
        squares = pt.where(self.on_diagonal, 1, pt.sqr(value)) @ self.by_row
        return value[..., self.diagonal] - pt.log(squares) / 2


def named_inputs(variable: pt.TensorVariable) -> dict[str, pt.TensorVariable]:
    """The parameters as the graph holds them; empty for a distribution that names none."""
    op = variable.owner_op
    names = internals.parameter_names(op.__class__)
    values = op.dist_params(variable.owner) if names else ()
    return dict(zip(names, values, strict=True)) if len(names) == len(values) else {}


def fresh_copy(variable: pt.TensorVariable) -> pt.TensorVariable:
    """The same distribution as a variable that the model does not know, so it is drawn."""
    return variable.owner.clone().outputs[variable.index]


def outcome_draw(variable: pt.TensorVariable, shape: tuple[int, ...]) -> pt.TensorVariable:
    """A draw of every outcome. Where quantiles are cheap, all rows share one random number.

    A row's interval then does not depend on which other rows are predicted with it.
    """
    quantile = _quantile(variable, pm.Uniform.dist())
    return fresh_copy(variable) if quantile is None else pt.broadcast_to(quantile, shape)


def _quantile(variable: pt.TensorVariable, share: pt.TensorVariable) -> pt.TensorVariable | None:
    """The value below which lies that share of the distribution; None unless it is cheap."""
    op, *inputs = variable.owner_op_and_inputs
    if isinstance(op, internals.CensoredRV):
        latent = _quantile(inputs[0], share)
        return None if latent is None else pt.clip(latent, *inputs[1:])
    if isinstance(op, internals.TruncatedRV) and isinstance(op.base_rv_op, _CHEAP_QUANTILES):
        whole = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        low, high = (pt.exp(pm.logcdf(whole, bound, warn_rvs=False)) for bound in inputs[-2:])
        return _quantile(whole, low + share * (high - low))
    if isinstance(op, _CHEAP_QUANTILES):
        return pm.icdf(fresh_copy(variable), share, warn_rvs=False)
    return None


def drawn_by_row(variable: pt.TensorVariable | None) -> list[str]:
    """The parameters that :func:`draw_by_row` needs; none if :func:`outcome_draw` is to be used."""
    op = None if variable is None else variable.owner_op
    is_plain = isinstance(op, RandomVariable) and not op.ndim_supp
    return list(named_inputs(variable)) if is_plain and not isinstance(op, _CHEAP_QUANTILES) else []


def draw_by_row(variable: pt.TensorVariable, parameters: Arrays, seed: int) -> np.ndarray:
    """Outcomes as (draws, rows, ...). Every row is drawn from the same seed.

    A count's or a gamma's quantiles would cost many times more than its draws do.
    """
    arrays = [parameters[name] for name in named_inputs(variable)]
    drawn = []
    for start in range(0, arrays[0].shape[1], _CACHED_ROWS):
        near = [array[:, start : start + _CACHED_ROWS].copy().swapaxes(0, 1) for array in arrays]
        for row in zip(*near, strict=True):
            drawn.append(variable.owner_op.rng_fn(np.random.default_rng(seed), *row, None))
    return np.array(drawn).swapaxes(0, 1)


def in_range(density: Variable, value: Variable, unknowns: Sequence[Variable]) -> Variable | None:
    """Whether the parameters pass PyMC's checks; None if no unknown can change that."""
    integers = {each for each in unknowns if not each.dtype.startswith("float")}
    tests = []
    for node in apply_ancestors([density]):
        if isinstance(node.op, internals.CheckParameterValue):
            for test in _tests(node.inputs[1:], integers):
                if variable_depends_on(test, unknowns) and not variable_depends_on(test, value):
                    tests.append(pt.all(test))
    return pt.all(tests) if tests else None


def _tests(conditions: Sequence[Variable], integers: set[Variable]) -> Iterator[Variable]:
    """The separate tests that the conditions join."""
    for condition in conditions:
        op = operation(condition)
        if isinstance(op, (*JOINING, ps.AND)):
            yield from _tests(condition.owner.inputs, integers)
        elif isinstance(op, ps.GT | ps.LT) and not variable_depends_on(condition, integers):
            # A parameter that lands exactly on its limit got there by rounding, or by an integer.
            inclusive = pt.ge if isinstance(op, ps.GT) else pt.le
            yield inclusive(*condition.owner.inputs)
        else:
            yield condition
