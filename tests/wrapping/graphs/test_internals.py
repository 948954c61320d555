"""Each private name or text that the package takes from PyTensor still means what it did."""

import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor as px
import pytest
from pytensor.compile.mode import optdb
from pytensor.graph import Apply, Op, rewrite_graph
from pytensor.graph.traversal import ancestors

from pymc_lupi.wrapping import internals


class PythonOnly(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0]


def test_vectorize_node_adds_the_batch_axis():
    (total,) = internals.vectorize_node(pt.vector().sum().owner, [pt.matrix(shape=(4, 3))])
    assert total.type.shape == (4,)


def test_core_node_drops_the_batch_axis():
    node = pt.linalg.det(pt.tensor(shape=(4, 3, 3))).owner
    assert internals.core_node(node).inputs[0].type.shape == (3, 3)


def test_outer_places_sends_two_taps_to_one_input():
    history = {"initial": pt.vector(), "taps": [-2, -1]}
    series = pytensor.scan(lambda x, a, b: x + a * b, pt.vector(), history, return_updates=False)
    assert internals.outer_places(series.owner.inputs[0].owner) == {0: 1, 1: 2, 2: 2}


def test_numba_still_announces_object_mode_in_these_words():
    x = pt.vector()
    with pytest.warns(UserWarning, match=f"^{internals.OBJECT_MODE_WARNING}"):
        pytensor.function([x], PythonOnly()(x), mode="NUMBA")


def test_lowering_removes_named_dimensions():
    total = px.as_xtensor(pt.vector(), dims=("row",)).sum("row").values
    lowered = rewrite_graph(total, include=internals.LOWERING_REWRITES)
    assert all(isinstance(each.type, pt.TensorType) for each in ancestors([lowered]))


@pytest.mark.parametrize("name", internals.FAST_REWRITES)
def test_each_group_of_rewrites_exists(name):
    assert name in optdb


def test_the_libraries_own_operations_are_known_by_their_modules():
    density = pm.logp(pm.Normal.dist(0, pt.scalar()), 0.0)
    ops = [density.owner.op, pt.exp, pm.Normal.rv_op, pm.ZeroSumNormal.dist(shape=3).owner.op]
    assert all(type(op).__module__.startswith(internals.LIBRARY_MODULES) for op in ops)
