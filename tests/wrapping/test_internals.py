"""Each private name, attribute or text that the package takes from PyMC still means what it did."""

import numpy as np
import pymc as pm
import pytest
from pymc import dims
from pymc.distributions import transforms
from pymc.model.fgraph import fgraph_from_model
from pytensor.graph.traversal import ancestors

from pymc_lupi.wrapping import internals
from pymc_lupi.wrapping.model.graph import ModelGraph
from tests.cases.prior_cases import HALVES, build

normal, named = pm.Normal.dist, dims.distributions.transforms


def declared(declare):
    return build(declare, lambda _: None)


def imputed():
    return declared(lambda: pm.Normal("y", observed=[1.0, np.nan]))


def lkj():
    return pm.LKJCholeskyCov.dist(2, 2, pm.Exponential.dist(1), compute_corr=False)


GRAPHS = {
    "MinibatchOp": lambda: pm.Minibatch(np.ones(4), batch_size=2),
    "MinibatchRandomVariable": lambda: declared(
        lambda: pm.Normal("y", observed=[1.0], total_size=9)
    )["y"],
    "CustomDistRV": lambda: pm.CustomDist.dist(logp=lambda x: -(x**2)),
    "PartialObservedRV": lambda: declared(
        lambda: pm.MvNormal("y", cov=np.eye(2), observed=[1.0, np.nan])
    )["y"],
    "MixtureRV": lambda: pm.Mixture.dist(HALVES, [normal(), normal()]),
    "_BaseMixtureRV": lambda: pm.HurdleGamma.dist(0.5, 2, 2),
    "_LKJCholeskyCovRV": lkj,
    "RandomWalkRV": lambda: pm.GaussianRandomWalk.dist(init_dist=normal(), steps=2),
    "TruncatedRV": lambda: pm.Truncated.dist(pm.Gamma.dist(2, 1), 1),
    "CheckParameterValue": lambda: pm.logp(normal(), 0),
    "ModelFreeRV": lambda: fgraph_from_model(declared(lambda: pm.Normal("x")))[0].outputs[0],
    "XRV": dims.Normal.dist,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_an_operation_is_in_the_graph_that_it_stands_for(name):
    ops = [each.owner.op for each in ancestors([GRAPHS[name]()]) if each.owner]
    assert any(isinstance(op, getattr(internals, name)) for op in ops)


def test_a_normal_by_its_precision_takes_the_mean_first():
    assert internals.PrecisionMvNormalRV.extended_signature.startswith("[rng],[size],(n),(n,n)")


def test_support_point_is_inside_the_support():
    assert 2 < internals.support_point(pm.Uniform.dist(2, 3)).eval(mode="FAST_COMPILE") < 3


def test_mean_is_the_expectation():
    assert internals.mean(pm.Gamma.dist(6, 2)).eval(mode="FAST_COMPILE") == 3


def test_the_conditional_densities_come_in_the_order_of_the_variables():
    model = declared(lambda: pm.Normal("b", pm.Normal("a"), shape=2))
    values = {rv: rv.type() for rv in model.free_RVs}
    terms = internals.transformed_conditional_logp(
        model.free_RVs, rvs_to_values=values, rvs_to_transforms={}
    )
    assert [term.ndim for term in terms] == [0, 1]


def test_imputation_names_its_parts_by_these_suffixes():
    names = {rv.name for rv in imputed().basic_RVs}
    assert names == {"y" + internals.OBSERVED, "y" + internals.UNOBSERVED}


def test_parameters_have_the_names_of_the_density():
    assert internals.parameter_names(pm.StudentT.rv_type) == ("nu", "mu", "sigma")


def test_settings_tell_a_default_interval_from_a_users():
    first, second = (
        internals.settings(internals.default_transform(rv.owner.op, rv))
        for rv in (pm.Uniform.dist(0, 1), pm.Uniform.dist(2, 3))
    )
    assert first == second != internals.settings(transforms.IntervalTransform(lambda *_: (0, 1)))


def test_settings_tell_the_axes_of_a_zero_sum_apart():
    one, two = (transforms.ZeroSumTransform(axes) for axes in ([-1], [-2, -1]))
    assert internals.settings(one) != internals.settings(two)


@pytest.mark.parametrize(
    ("transform", "twin"),
    [
        (named.log_transform, transforms.log),
        (named.log_odds_transform, transforms.logodds),
        *([(named.circular, transforms.circular)] if hasattr(named, "circular") else []),
        (named.IntervalTransform(0.0, 1.0), transforms.IntervalTransform(None)),
        (named.SimplexTransform("k"), transforms.simplex),
        (named.ZeroSumTransform(("k",)), transforms.ZeroSumTransform([-1])),
    ],
)
def test_a_transform_with_named_dims_has_its_plain_twin(transform, twin):
    assert internals.transform_kind(transform) is type(twin)


def test_a_truncation_keeps_its_family_and_has_its_bounds_last():
    node = pm.Truncated.dist(pm.Gamma.dist(2, 1), 1, 3).owner
    assert type(node.op.base_rv_op) is pm.Gamma.rv_type
    assert [each.eval(mode="FAST_COMPILE") for each in node.inputs[-2:]] == [1, 3]


def test_a_custom_distribution_says_whether_its_density_is_derived():
    def draw(size):
        return normal(size=size)

    assert pm.CustomDist.dist(dist=draw).owner.op.inline_logprob
    assert not pm.CustomDist.dist(dist=draw, logp=lambda x: x).owner.op.inline_logprob


def test_a_packed_factor_lists_its_diagonal():
    assert transforms.CholeskyCovPacked(3).diag_idxs.eval(mode="FAST_COMPILE").tolist() == [0, 2, 5]


@pytest.mark.parametrize(
    "declare",
    [
        *(
            lambda scale, family=family: family("x", 0, scale)
            for family in (pm.Normal, pm.LogNormal, pm.Cauchy, pm.Laplace, pm.Logistic)
        ),
        lambda scale: pm.StudentT("x", 3, sigma=scale),
        lambda scale: pm.ZeroSumNormal("x", scale, shape=3),
    ],
)
def test_a_family_with_a_scale_is_known_by_its_operation(declare):
    assert ModelGraph(declared(lambda: declare(pm.HalfNormal("scale"))), {}).free[1].hierarchy
