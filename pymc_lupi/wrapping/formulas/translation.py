"""A Bambi model as a PyMC model that reads its rows from containers.

The priors, the links and the family are Bambi's own. What holds rows is put together again from
Bambi's terms: each linear predictor, and the outcome's trials or bounds. Nothing is looked up by
its values, since two arrays that are equal in the training rows may differ in new ones.
"""

from contextlib import suppress
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from pymc_lupi.errors import LupiError, explained
from pymc_lupi.wrapping.formulas import ROWS
from pymc_lupi.wrapping.formulas.design import FormulaDesign, container_name, index_name, label
from pymc_lupi.wrapping.graphs.rebuilding import rebuild

_CENTRED = "{}_centered"
# Not an attribute of the model, since formulas hold their callers' namespaces and do not pickle.
_designs: WeakKeyDictionary[pm.Model, FormulaDesign] = WeakKeyDictionary()


def design_of(model: Any) -> FormulaDesign | None:
    """The formulas behind a model that :func:`translate` made."""
    return _designs.get(model) if isinstance(model, pm.Model) else None


def translate(given: Any) -> pm.Model:
    """The PyMC model of a Bambi model, with a container for each term.

    Bambi samples the intercept of centred predictors, but reports that of the plain ones. So the
    sampled intercept is renamed, and the reported one is added as a Deterministic.
    """
    design = FormulaDesign(_built(given))
    old = design.model.backend.model
    centred = {label(c.intercept_term): c for c in design.components if design.is_centred(c)}
    # Bambi's own traces leave out the Deterministics of each row.
    kept = [x for x in old.deterministics if ROWS not in old.named_vars_to_dims.get(x.name, ())]
    variables = [*old.free_RVs, *kept, *old.potentials]
    with pm.Model(coords=old.coords, model=None) as model:
        for name, block in design.blocks.items():
            _container(name, block.values, old)
        parameters, by_row = _parameters(design, model)
        changes = {old.dim_lengths[dim]: model.dim_lengths[dim] for dim in old.dim_lengths}
        # A Potential may read a parameter of each row, so those are replaced first.
        outputs = rebuild([*variables, *parameters.values()], by_row)
        outputs = rebuild(outputs, changes)
        for was, now in zip(variables, outputs, strict=False):
            name = was.name
            dims = old.named_vars_to_dims.get(was.name)
            if was in old.free_RVs:
                name = _CENTRED.format(name) if name in centred else name
                transform = old.rvs_to_transforms[was]
                model.register_rv(now, name, dims=dims, default_transform=transform)
            else:
                (pm.Deterministic if was in kept else pm.Potential)(name, now, dims=dims)
        _observe(design, dict(zip(parameters, outputs[len(variables) :], strict=True)))
        for name, component in centred.items():
            shift = sum(_dot(term, mean, model) for term, mean in design.means(component))
            dims = old.named_vars_to_dims.get(name)
            pm.Deterministic(name, model[_CENTRED.format(name)] - shift, dims=dims)
    _designs[model] = design
    return model


def free_draws(model: pm.Model, design: FormulaDesign, posterior: xr.Dataset) -> xr.Dataset:
    """A posterior from Bambi's ``fit``, with the variables that it samples and then hides."""
    found = posterior.drop_dims(ROWS, errors="ignore")

    def product(term: Any, mean: np.ndarray) -> xr.DataArray:
        draws = posterior[label(term)]
        if not term.coords:
            return mean.item() * draws
        dim = model.named_vars_to_dims[label(term)][0]
        return xr.dot(draws, xr.DataArray(mean, dims=dim), dim=dim)

    # A trace of another model fails here, and the caller will say so.
    with suppress(KeyError, ValueError):
        for component in design.components:
            if design.is_centred(component):
                name = label(component.intercept_term)
                shift = sum(product(term, mean) for term, mean in design.means(component))
                found[_CENTRED.format(name)] = posterior[name] + shift
            for term in component.group_specific_terms.values():
                name = label(term)
                scale = term.hyperprior_alias.get("sigma", "sigma")
                if f"{name}_offset" in model.named_vars:
                    found[f"{name}_offset"] = posterior[name] / posterior[f"{name}_{scale}"]
    return found


def _built(given: Any) -> Any:
    """A copy, so that the user's model keeps its own back end."""
    from bambi import config

    model = copy(given)
    sparse = config["SPARSE_DOT"]
    config["SPARSE_DOT"] = False
    try:
        with explained("Bambi cannot build the model", "."):
            model.build()
    finally:
        config["SPARSE_DOT"] = sparse
    return model


def _dot(term: Any, mean: np.ndarray, model: pm.Model) -> Variable:
    coefficients = model[label(term)]
    return pt.dot(mean, coefficients) if term.coords else mean.item() * coefficients


def _container(name: str, values: np.ndarray, old: pm.Model) -> Variable:
    if name in old.named_vars:
        raise LupiError(
            f"The name {name!r} is needed for the model's data. Rename that column, or give its "
            "term another name with the model's set_alias."
        )
    return pm.Data(name, values, dims=(ROWS, f"{name}_dim")[: values.ndim])


def _parameters(
    design: FormulaDesign, model: pm.Model
) -> tuple[dict[str, Any], dict[Variable, Variable]]:
    """The likelihood's parameters on Bambi's variables, and what replaces those of each row."""
    from bambi.backend.utils import get_linkinv

    backend, family = design.model.backend, design.model.family
    parameters = {name: each.output for name, each in backend.constant_components.items()}
    by_row = {}
    for name, component in design.model.conditional_parameters.items():
        score = _linear_predictor(design, component, model)
        if name == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
            score = _padded(design, score, parameters, model)
        parameters[name] = get_linkinv(family.link[name], backend.INVLINKS)(score)
        by_row[backend.model[component.alias or name]] = parameters[name]
    return {name: pt.as_tensor(value) for name, value in parameters.items()}, by_row


def _linear_predictor(design: FormulaDesign, component: Any, model: pm.Model) -> Variable:
    """Shaped (rows,), or (rows, classes) for a family with a coefficient for each class."""
    old = design.model.backend.model
    by_class = bool(design.model.response_term.coords)

    def by_rows(name: str) -> Variable:
        data = pt.specify_shape(model[name], (None, *design.blocks[name].values.shape[1:]))
        return pt.shape_padright(data) if by_class else data

    parts = [old[label(term)] for term in component.hsgp_terms.values()]
    if component.intercept_term:
        parts.append(pt.shape_padleft(old[label(component.intercept_term)]))
    parts += [by_rows(container_name(term.name)) for term in component.offset_terms.values()]
    common = component.common_terms.values()
    if common:
        matrix = pt.concatenate([model[design.data_name(component, term)] for term in common], 1)
        weights = [old[label(x)] if x.coords else pt.shape_padleft(old[label(x)]) for x in common]
        parts.append(pt.dot(matrix, pt.concatenate(weights)))
    for term in component.group_specific_terms.values():
        effect = old[label(term)][model[index_name(term)]]
        if term.kind != "intercept":
            effect = effect * by_rows(container_name(term.name))
        parts.append(effect.sum(axis=1) if len(term.coords) > 1 else effect)
    return sum(parts[1:], parts[0]) if parts else pt.zeros(1)


def _padded(
    design: FormulaDesign, score: Variable, parameters: dict[str, Any], model: pm.Model
) -> Any:
    """The family's own step before the link, whose columns of zeros and ones take any length."""
    observed = np.squeeze(design.model.response_term.data)
    padded = design.model.family.transform_backend_eta(score, parameters | {"observed": observed})
    changes = {}
    for each in ancestors([padded], blockers=[score, *design.model.backend.model.free_RVs]):
        is_column = isinstance(each, pt.TensorConstant) and each.data.shape == (len(observed), 1)
        if is_column and each.unique_value is not None:
            changes[each] = pt.full((model.dim_lengths[ROWS], 1), each.data[0])
    return rebuild([padded], changes)[0]


def _observe(design: FormulaDesign, parameters: dict[str, Any]) -> None:
    """Add the outcome to the current model, with its trials or bounds in containers."""
    from bambi.backend.utils import get_distribution_from_likelihood, make_weighted_distribution

    response, family, old = design.response, design.model.family, design.model.backend.model
    name = response.name
    data = np.squeeze(response.term.data)
    arrays = response.training
    if hasattr(family, "transform_backend_kwargs"):
        parameters = family.transform_backend_kwargs(parameters | {"observed": data})
        del parameters["observed"]
    trials = container_name(name, "trials")
    if trials in arrays and "n" in parameters:
        parameters["n"] = _container(trials, arrays[trials].astype(int), old)
    bounds = dict.fromkeys(["lower", "upper"])
    for side in bounds:
        bound = container_name(name, side)
        if bound in arrays:
            bounds[side] = _container(bound, arrays[bound].astype(float), old)
    law = get_distribution_from_likelihood(family.likelihood)
    outcome = {"observed": old.rvs_to_values[old[name]].data, "dims": old.named_vars_to_dims[name]}
    if response.term.is_censored:
        pm.Censored(name, law.dist(**parameters), **bounds, **outcome)
    elif response.is_truncated:
        pm.Truncated(name, law.dist(**parameters), **bounds, **outcome)
    elif response.term.is_weighted:
        make_weighted_distribution(law)(name, data[:, 1], **parameters, **outcome)
    else:
        law(name, **parameters, **outcome)
