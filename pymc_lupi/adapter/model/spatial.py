"""The constants that PyMC leaves out of the CAR and ICAR densities."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.sparse.csgraph import connected_components, laplacian

from pymc_lupi.adapter.model.families import fixed_value

_LOG_2PI = np.log(2 * np.pi)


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
