"""The interpreter's in-place arithmetic on large arrays, against PyTensor's own evaluation."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lupi.wrapping.graphs.interpreter import LARGE, Interpreter, add_at

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - b,
    lambda a, b: pt.add(a, b, a),
    lambda a, b: pt.mul(b, 3, a),
    lambda a, b: pt.maximum(a, b),
    lambda a, b: pt.sigmoid(400 * a),
    lambda a, b: pt.softplus(400 * a) / 400,
    lambda a, b: pt.tanh(a),
    lambda a, b: pt.switch(a > 2.5, b, a),
    lambda a, b: pt.switch(a > -2.5, b, a),
    lambda a, b: pt.switch(a > 0, b, 1),
    lambda a, b: pt.switch(pt.isnan(a), a, b),
    lambda a, b: a[::-1],
    lambda a, b: a.T.T,
    lambda a, b: a.sum(axis=0, keepdims=True) / 40,
    lambda a, b: a.sum(axis=1, keepdims=True) / 40,
    lambda a, b: a.sum(axis=2, keepdims=True) / 40,
    lambda a, b: a.sum(axis=(0, 2), keepdims=True) / 400,
]
PICKS = st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(PICKS, min_size=1, max_size=9), st.sampled_from([2, 4, 7]), st.integers(0, 99))
def test_any_graph_has_pytensors_values_and_leaves_its_inputs_alone(picks, last, kept):
    shapes = [(50, 45, last), (50, 1, last), (1, 45, 1)]
    assert np.prod(shapes[0]) >= LARGE
    inputs = [pt.tensor(shape=shape) for shape in shapes]
    nodes = list(inputs)
    for step, left, right in picks:
        # Counting from the end makes chains, whose intermediate results are written over.
        nodes.append(step(nodes[-1 - left % 2], nodes[right % len(nodes)]))
    outputs = [nodes[-1], nodes[kept % len(nodes)]]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    for array in arrays:
        array.setflags(write=False)
    mode = pytensor.Mode("py", None)
    with np.errstate(all="ignore"):
        expected = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")(*arrays)
        found = Interpreter(inputs, outputs)(*arrays)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("function", [pt.sigmoid, pt.softplus])
def test_tails_keep_their_relative_precision(function):
    x = pt.vector()
    values = np.resize([-np.inf, -700, -40, -1e-20, 0, 40, 800, np.inf, np.nan], LARGE)
    interpreter = Interpreter([x], [function(x)])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(interpreter(values)[0][:9], interpreter(values[:9])[0], 1e-14)


@pytest.mark.parametrize("length", [7, 3000])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_adding_at_repeated_and_negative_indices_is_numpys(axis, length):
    rng = np.random.default_rng(0)
    table, index = rng.normal(size=(3, 4, 5)), rng.integers(-3, 3, length)
    values, expected = rng.normal(size=table.take(index, axis).shape), table.copy()
    np.add.at(expected, (*[slice(None)] * axis, index), values)
    np.testing.assert_allclose(add_at(table, index, values, axis), expected)
