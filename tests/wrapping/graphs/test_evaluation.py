"""The interpreter, batching and shortcuts against PyTensor's own evaluation, with no fallback."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import toposort
from pytensor.scan import until
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.special import xlog1py, xlogy

from pymc_lupi.wrapping.graphs.batching import batch, batched_like
from pymc_lupi.wrapping.graphs.interpreter import Interpreter
from pymc_lupi.wrapping.graphs.program import Graph, batched_engine, looping_engine
from pymc_lupi.wrapping.graphs.rebuilding import lower
from pymc_lupi.wrapping.graphs.rewrites import simplify

X, COUNT = pt.vector("x", shape=(3,)), pt.lscalar("count")
POINTS = np.random.default_rng(0).normal(size=(5, 3))
DATA = np.random.default_rng(1).normal(size=(4, 3))
LABELS = np.array([1, 0, 1], "int8")


@pytest.fixture(autouse=True)
def without_compiling():
    """PyTensor would compile the graphs inside an operation with Numba."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def reference(output, points=POINTS):
    """PyTensor's value at each point, with no rewriting."""
    function = pytensor.function([X], output, mode=pytensor.Mode("py", None))
    return np.array([function(point) for point in points])


def scan(step, *arguments, **options):
    return pytensor.scan(step, *arguments, **options, return_updates=False)


def spd(x):
    return pt.outer(x, x) + np.diag([1.0, 2, 3])


def nested(x):
    inner = x.type()
    return OpFromGraph([inner], [pt.tanh(inner) * inner.sum()])(x)


def fused(x):
    a, b = ps.float64("a"), ps.float64("b")
    return Elemwise(ps.Composite([a, b], [ps.sqr(a) * a + 0.5 * b]))(x, DATA)


def category(x):
    return (x > 0).sum() % 3


GRAPHS = {
    "many terms": lambda x: pt.add(x, x[::-1], DATA) * pt.mul(x, x, 2.0),
    "softplus in the tails": lambda x: pt.softplus(1000 * x),
    "log1mexp": lambda x: pt.log1mexp(-pt.abs(x) * np.array([1e-12, 1, 40])),
    "fused": fused,
    "clip": lambda x: pt.clip(x, -0.5, x[0] ** 2),
    "fill": lambda x: pt.fill(DATA, x),
    "special functions": lambda x: pt.gammaln(x**2) + pt.erfcx(x) + pt.sigmoid(x),
    "log of small integers": lambda x: x * pt.log(pt.as_tensor(LABELS) + np.int8(2)),
    "sum of booleans": lambda x: x * ((x > 0).astype("int8") + (x > -1)),
    "axes": lambda x: (x[:, None] * DATA.T)[None].dimshuffle(2, "x", 1),
    "shape": lambda x: pt.ones((x.shape[0], 2)) * x.mean(),
    "product": lambda x: DATA @ x,
    "log-sum-exp": lambda x: pt.logsumexp(DATA * x, axis=0),
    "log-add-exp": lambda x: pt.logaddexp(x[0], DATA),
    "xlogy": lambda x: xlogy(np.abs(DATA), x**2) + xlog1py(x[0], np.abs(DATA)),
    "softmax": lambda x: pt.special.softmax(DATA * x, axis=0),
    "index into data": lambda x: pt.as_tensor(DATA)[category(x)] * x,
    "index into itself": lambda x: x[category(x)],
    "negative indices": lambda x: x[(x > 0).astype("int64") - 1],
    "set entries": lambda x: pt.zeros(5)[[3, 0, 1]].set(x),
    "nested graph": nested,
    "cholesky": lambda x: pt.linalg.cholesky(spd(x)),
    "lower solve": lambda x: pt.linalg.solve_triangular(spd(x), x, lower=True),
    "upper solve": lambda x: pt.linalg.solve_triangular(spd(x), DATA.T, lower=False),
    "unit solve": lambda x: pt.linalg.solve_triangular(spd(x), x, lower=True, unit_diagonal=True),
    "map": lambda x: scan(lambda row, x: row @ x, pt.as_tensor(DATA), non_sequences=x),
    "recursion": lambda x: scan(lambda now, last: pt.sin(now + last), x, x[0]),
    "two taps": lambda x: scan(
        lambda a, b, c: a * c - b, None, {"initial": x[:2], "taps": [-2, -1]}, x[2], n_steps=4
    ),
    "bernoulli density": lambda x: pm.logp(pm.Bernoulli.dist(logit_p=x), LABELS),
    "multivariate density": lambda x: pm.logp(pm.MvNormal.dist(x, spd(x)), DATA),
}
UNBATCHED = {
    "choice": lambda x: pytensor.ifelse(x[0] > 0, x, -2 * x),
    "loop that stops": lambda x: scan(
        lambda last: (2 * last, until(last > 4)), None, pt.abs(x[0]), n_steps=20
    ).sum(),
    "loop over matrices": lambda x: pt.linalg.expm(pt.stack([spd(x), spd(2 * x)]) / 9),
    "trigamma": lambda x: pt.tri_gamma(x**2),
}


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-13, strict=True)


@pytest.mark.parametrize("name", GRAPHS | UNBATCHED)
def test_the_interpreter_gives_pytensors_values(name):
    output = (GRAPHS | UNBATCHED)[name](X)
    run = Interpreter([X], [output])
    close(np.array([run(point)[0] for point in POINTS]), reference(output))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_batch_gives_each_particles_own_values(name):
    output, particles = GRAPHS[name](X), batched_like(X)
    run = Interpreter([COUNT, particles], batch(lower([output]), {X: particles}, COUNT))
    close(run(np.asarray(len(POINTS)), POINTS)[0], reference(output))


@pytest.mark.parametrize("name", ["log-sum-exp", "xlogy", "index into data", "shape"])
def test_batching_leaves_no_loop_over_the_particles(name):
    outputs = batch(lower([GRAPHS[name](X)]), {X: batched_like(X)}, COUNT)
    assert not [node for node in toposort(outputs) if isinstance(node.op, Blockwise)]


@pytest.mark.parametrize("build", [lambda graph: batched_engine(graph, "numpy"), looping_engine])
@pytest.mark.parametrize(
    "name", ["index into itself", "two taps", "bernoulli density", "multivariate density"]
)
def test_each_engine_gives_pytensors_gradient(name, build):
    total = GRAPHS[name](X).sum()
    engine = build(Graph([X], [], [], lower([total]), differentiate=(0,)))
    (gradient,) = engine.run(np.asarray(len(POINTS)), POINTS, *engine.prepare())
    close(gradient, reference(pytensor.grad(total, X)))


@pytest.mark.parametrize(("size", "shape"), [(None, (5, 3)), ((4, 3), (5, 4, 3))])
def test_each_particle_draws_afresh_from_its_own_law(size, shape):
    rng, particles = pt.random.type.random_generator_type(), batched_like(X)
    draw = pt.random.normal.make_node(rng, size, X, 2.0).outputs[1]
    run = Interpreter([COUNT, particles, rng], batch([draw], {X: particles}, COUNT))
    means = POINTS if size is None else POINTS[:, None]
    expected = np.random.default_rng(2).normal(means, 2.0, shape)
    close(run(np.asarray(5), POINTS, np.random.default_rng(2))[0], expected)


def test_a_loop_whose_length_depends_on_the_particle_is_not_batched():
    with pytest.raises(NotImplementedError, match="length of a Scan"):
        batch([UNBATCHED["loop that stops"](X)], {X: batched_like(X)}, COUNT)


def count_of(kind, output):
    return sum(isinstance(getattr(x.op, "scalar_op", None), kind) for x in toposort([output]))


def constant(value):
    return pt.constant(np.array([value], float))


SHORTCUTS = {
    "a sigmoid is at most 1": (lambda x: pt.le(pt.sigmoid(x), constant(1)), ps.LE, 0),
    "an exponential is a rate": (lambda x: pt.ge(pt.exp(x), constant(0)), ps.GE, 0),
    "a sigmoid may be above 1/2": (lambda x: pt.le(pt.sigmoid(x), constant(0.5)), ps.LE, 1),
    "a sigmoid is seldom at most 0": (lambda x: pt.le(pt.sigmoid(x), constant(0)), ps.LE, 1),
    "square": (lambda x: pt.pow(x, constant(2)), ps.Pow, 0),
    "cube": (lambda x: pt.pow(x, constant(3)), ps.Pow, 1),
    "one branch": (lambda x: pt.switch(LABELS, -pt.softplus(-x), -pt.softplus(x)), ps.Softplus, 1),
    "unlike branches": (
        lambda x: pt.switch(LABELS, constant(2) * pt.softplus(-x), constant(3) * pt.softplus(x)),
        ps.Softplus,
        2,
    ),
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_a_shortcut_keeps_the_values_and_is_taken_only_where_it_holds(name):
    build, kind, left = SHORTCUTS[name]
    (short,), points = simplify([build(X)]), np.vstack([POINTS, [-40, 0, 40]])
    np.testing.assert_allclose(reference(short, points), reference(build(X), points), rtol=1e-12)
    assert count_of(kind, build(X)) >= max(left, 1)
    assert count_of(kind, short) == left
