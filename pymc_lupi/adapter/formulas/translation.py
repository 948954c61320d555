"""A Bambi model as a PyMC model that reads its rows from containers.

Bambi builds the graph, so the densities are its own. Only the baked-in arrays are replaced.
"""

from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors

from pymc_lupi.adapter.formulas.design import Design
from pymc_lupi.adapter.formulas.recognition import ROWS
from pymc_lupi.errors import LupiError
from pymc_lupi.graphs.rebuilding import copy_node, rebuild

_CENTRED = "{}_centered"
# Not an attribute of the model, since formulas hold their callers' namespaces and do not pickle.
_designs: WeakKeyDictionary[pm.Model, Design] = WeakKeyDictionary()


def design_of(model: Any) -> Design | None:
    """The formulas behind a model that :func:`translate` made."""
    return _designs.get(model) if isinstance(model, pm.Model) else None


def translate(given: Any) -> pm.Model:
    """Its draws are as Bambi's own: the sampled intercept is renamed, and the uncentred added."""
    design = Design(_built(given))
    old = design.model.backend.model
    centred = {_label(c.intercept_term): c for c in design.components if design.is_centred(c)}
    # Bambi's own traces leave out the Deterministics of each row.
    kept = [x for x in old.deterministics if ROWS not in old.named_vars_to_dims.get(x.name, ())]
    variables = [*old.free_RVs, *old.observed_RVs, *kept, *old.potentials]
    with pm.Model(coords=old.coords, model=None) as model:
        changes = {old.dim_lengths[dim]: length for dim, length in model.dim_lengths.items()}
        changes |= _containers(design, old, model)
        for was, now in zip(variables, rebuild(variables, changes, _as_built), strict=True):
            name, dims = was.name, old.named_vars_to_dims.get(was.name)
            if was in old.observed_RVs:
                model.register_rv(now, name, observed=old.rvs_to_values[was].data, dims=dims)
            elif was in old.free_RVs:
                name = _CENTRED.format(name) if name in centred else name
                transform = old.rvs_to_transforms[was]
                model.register_rv(now, name, dims=dims, default_transform=transform)
            else:
                (pm.Deterministic if was in kept else pm.Potential)(name, now, dims=dims)
        for name, component in centred.items():
            shift = _shift(design, component, lambda term, mean: _dot(term, mean, model))
            dims = old.named_vars_to_dims.get(name)
            pm.Deterministic(name, model[_CENTRED.format(name)] - shift, dims=dims)
    _designs[model] = design
    return model


def free_draws(model: pm.Model, design: Design, posterior: xr.Dataset) -> xr.Dataset:
    """A posterior from Bambi's ``fit``, with the variables that it samples and then hides."""
    found = posterior.drop_dims(ROWS, errors="ignore")

    def product(term: Any, mean: np.ndarray) -> xr.DataArray:
        draws = posterior[_label(term)]
        if not term.coords:
            return mean.item() * draws
        dim = model.named_vars_to_dims[_label(term)][0]
        return xr.dot(draws, xr.DataArray(mean, dims=dim), dim=dim)

    try:
        for component in design.components:
            if design.is_centred(component):
                name = _label(component.intercept_term)
                found[_CENTRED.format(name)] = posterior[name] + _shift(design, component, product)
            for term in component.group_specific_terms.values():
                name, scale = _label(term), term.hyperprior_alias.get("sigma", "sigma")
                if f"{name}_offset" in model.named_vars:
                    found[f"{name}_offset"] = posterior[name] / posterior[f"{name}_{scale}"]
    except (KeyError, ValueError):
        return found  # It is of another model, which the caller will say.
    return found


def _built(given: Any) -> Any:
    """A copy, so that the user's model keeps its own back end."""
    from bambi import config

    model, sparse = copy(given), config["SPARSE_DOT"]
    config["SPARSE_DOT"] = False
    try:
        model.build()
    except Exception as error:
        raise LupiError(
            f"Bambi cannot build the model ({type(error).__name__}: {error})."
        ) from error
    finally:
        config["SPARSE_DOT"] = sparse
    return model


def _as_built(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """A custom distribution, such as a weighted one, takes only inputs of its own shapes."""
    if not isinstance(node.op, pm.SymbolicRandomVariable) or getattr(node.op, "rv_op", None):
        return None
    pairs = zip(node.inputs, inputs, strict=True)
    return copy_node(node, [old.type.filter_variable(new) for old, new in pairs])


def _label(term: Any) -> str:
    return str(term.alias or term.name)


def _shift(design: Design, component: Any, product: Any) -> Any:
    return sum(product(term, mean) for term, mean in design.means(component))


def _dot(term: Any, mean: np.ndarray, model: pm.Model) -> Variable:
    coefficients = model[_label(term)]
    return pt.dot(mean, coefficients) if term.coords else mean.item() * coefficients


def _containers(design: Design, old: pm.Model, model: pm.Model) -> dict[Variable, Variable]:
    """What stands for each array of rows in Bambi's graph."""

    def container(name: str, values: np.ndarray) -> Variable:
        return pm.Data(name, values, dims=(ROWS, f"{name}_dim")[: values.ndim])

    blocks = {name: container(name, block.values) for name, block in design.blocks.items()}
    terms = [(block.values, blocks[name]) for name, block in design.blocks.items()]
    for common in filter(None, map(design.common, design.components)):
        matrix = pt.concatenate([blocks[block.name] for block in common], axis=1)
        terms.insert(0, (np.hstack([block.values for block in common]), matrix))
    response = design.response
    others = [
        (x, container(name, x)) for name, x in response.training.items() if name != response.name
    ]
    predictors, rows, changes = set(ancestors(old.deterministics)), len(design.frame), {}
    for each in ancestors(old.observed_RVs, blockers=old.free_RVs):
        if isinstance(each, pt.TensorConstant) and each.data.shape[:1] == (rows,):
            array, choices = each.data, terms if each in predictors else others
            same = (tensor for values, tensor in choices if _equal(values, array))
            if (tensor := next(same, None)) is not None:
                tensor = (
                    tensor if tensor.ndim == array.ndim else tensor.reshape((-1, *array.shape[1:]))
                )
                tensor = tensor.astype(each.dtype) if each.dtype == "float64" else tensor
            elif (array == array[0]).all():
                tensor = pt.broadcast_to(array[0], (model.dim_lengths[ROWS], *array.shape[1:]))
            else:
                continue
            changes[each] = pt.specify_shape(tensor, (None, *array.shape[1:]))
    return changes


def _equal(values: np.ndarray, array: np.ndarray) -> bool:
    """Centring term by term and all at once can differ in the last digits."""
    if values.size != array.size:
        return False
    finite = np.abs(values[np.isfinite(values)])
    return np.allclose(values.ravel(), array.ravel(), 1e-12, 1e-9 * finite.max(initial=0))
