"""The private names and texts that are taken from PyMC and PyTensor, each of which has a test.

This is not all that an upgrade can break. The rest of this package also relies on how their
operations order their inputs, and ``formulas`` on Bambi's back end. So their versions are capped.
"""

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import pymc as pm
from pymc.data import MinibatchOp
from pymc.distributions import transforms as plain
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, support_point
from pymc.distributions.mixture import MixtureRV, _BaseMixtureRV
from pymc.distributions.moments.means import mean
from pymc.distributions.multivariate import PrecisionMvNormalRV, _LKJCholeskyCovRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pymc.model.fgraph import ModelFreeRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Apply, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.xtensor.vectorization import XRV

default_transform = plain._default_transform
OBSERVED, UNOBSERVED = "_observed", "_unobserved"
"""What imputation adds to the names of a variable's two parts."""

OBJECT_MODE_WARNING = "Numba will use object mode"
LOWERING_REWRITES = ("lower_xtensor",)
FAST_REWRITES = ("canonicalize", "stabilize", "specialize")
MERGING_REWRITES = ("merge", "useless")
C_REWRITES = ("cxx_only",)
"""To decide whether they apply, these run a C compiler."""
LINEAR_ALGEBRA = "pytensor.tensor.linalg"
LIBRARY_MODULES = ("pytensor.", "pymc.distributions", "pymc.logprob")


@cache
def parameter_names(op_type: type) -> tuple[str, ...]:
    """PyMC names an op's parameters only in the signature of its distribution's ``logp``."""
    for family in vars(pm.distributions).values():
        if getattr(family, "rv_type", None) is op_type and hasattr(family, "logp"):
            return tuple(inspect.signature(family.logp).parameters)[1:]
    return ()


def settings(transform: Any) -> object:
    """Equal for two transforms that PyMC made in the same way."""
    bounds = getattr(getattr(transform, "args_fn", None), "__code__", None)
    return type(transform), bounds, getattr(transform, "zerosum_axes", None)


def transform_kind(transform: Any) -> type:
    """A transform's class. One for named dims counts as its plain twin, which has the same name."""
    kind = type(transform)
    # Importing pymc.dims changes PyMC, so its classes are known by their module.
    named = kind.__module__ == "pymc.dims.distributions.transforms"
    return getattr(plain, kind.__name__, kind) if named else kind


def vectorize_node(node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
    """The node's outputs for batched inputs, by PyTensor's own rule."""
    result = _vectorize_node(node.op, node, *inputs)
    return result.outputs if isinstance(result, Apply) else result


def core_node(node: Apply) -> Apply:
    """What a Blockwise node computes for one element of its batch."""
    return node.op._create_dummy_core_node(node.inputs)


def outer_places(node: Apply) -> dict[int, int]:
    """For each input of a Scan's body, its place among the node's inputs."""
    return node.op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
