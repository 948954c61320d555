"""The groups of a trace with which ArviZ checks a model.

``prior`` serves the Savage-Dickey Bayes factor and the prior-posterior plot, ``log_prior`` serves
power scaling, and ``replicated_data`` the predictive checks. The last has only a few draws, so it
leaves the name ``posterior_predictive`` free for PyMC's. None bears on the evidence, so each gets a
small share of the fit's work and a fixed amount of memory. What does not fit in those, or cannot be
drawn exactly, is left out.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_lupi.execution.options import child_seed
from pymc_lupi.results.evidence import FitRecord, trace_group
from pymc_lupi.results.record import Arrays
from pymc_lupi.smc.draws import counted, take
from pymc_lupi.wrapping.fitted import Fitted
from pymc_lupi.wrapping.model.compiled import CompiledModel
from pymc_lupi.wrapping.model.distribution import fresh_copy
from pymc_lupi.wrapping.model.graph import find_effects
from pymc_lupi.wrapping.traces import in_chunks, labelled, posterior_dataset

MOST_CELLS = 1_000_000
"""The numbers that each group may hold."""
SHARE_OF_WORK = 0.03
FREE_WORK = 2e8
"""The array elements that any group may cost, which take a few tenths of a second."""
FEWEST_PRIOR_DRAWS = 200
REPLICATED = 100
"""How many times the data are drawn again, if there is room."""
FEWEST_REPLICATED = 10

_log = logging.getLogger(__name__)


def with_check_groups(fit: Fitted) -> FitRecord:
    """The record of a live fit, with those groups in its trace."""
    assert fit.live is not None
    compiled, record = fit.live.compiled, fit.record
    posterior = trace_group(record.trace)
    sample = record.trace["sample_stats"]["lp"].shape
    values = {
        each.name: posterior[each.name].to_numpy().reshape(sample[0] * sample[1], *each.shape)
        for each in compiled.variables
    }
    rng = np.random.default_rng(child_seed(record.provenance.seed, "checks"))
    work = max(FREE_WORK, SHARE_OF_WORK * record.health.evaluations * compiled.target.cost)
    makers: dict[str, Callable[[], xr.Dataset | None]] = {
        "replicated_data": lambda: _replicated(compiled, values, sample, rng)
    }
    if values:
        affordable = int(work / _prior_cost(compiled, values))
        count = sample[0] * sample[1]
        # The log prior is of no use unless it has every draw, so it is allowed more.
        makers["log_prior"] = lambda: _log_prior(compiled, values, sample, 4 * affordable)
        if affordable >= min(count, FEWEST_PRIOR_DRAWS):
            makers["prior"] = lambda: _prior(compiled, posterior, min(count, affordable), rng)
    trace = record.trace.copy()
    for name, make in makers.items():
        try:
            with np.errstate(all="ignore"):
                group = make()
        except Exception:  # A density need not come with a way to draw, and the evidence stands.
            _log.debug("The trace gets no %s.", name, exc_info=True)
            continue
        if group:
            trace[name] = xr.DataTree(group)
    return replace(record, trace=trace)


def _prior_cost(compiled: CompiledModel, values: Arrays) -> float:
    """That of the prior's density at one draw, which also stands for that of making the draw."""
    program = compiled.target.bound(compiled.target.programs.value_priors)
    return max(program.footprint([draws[:1] for draws in values.values()]).cost, compiled.dim)


def _log_prior(
    compiled: CompiledModel, values: Arrays, sample: tuple[int, ...], affordable: int
) -> xr.Dataset | None:
    """Each variable's and each tilt's total, without the Jacobians, as power scaling needs."""
    target = compiled.target
    # A costly model's trace holds many copies of each particle.
    seen: dict[int, int] = {}
    rows = zip(*values.values(), strict=True)
    keys = (hash(tuple(entry.tobytes() for entry in row)) for row in rows)
    firsts = [seen.setdefault(key, at) for at, key in enumerate(keys)]
    once, copies = np.unique(firsts, return_inverse=True)
    if len(once) > affordable:
        return None
    names = [*values, *target.programs.tilts]

    def densities(part: slice) -> Arrays:
        arrays = list(take(values, once[part]).values())
        found = target.bound(target.programs.value_priors)(len(once[part]), arrays)
        return dict(zip(names, found, strict=True))

    totals = take(in_chunks(densities, len(once), compiled.dim), copies)
    group = labelled(compiled.model, totals, sample)
    effects, _ = find_effects(target.graph, {name: x[0].size for name, x in values.items()})
    for name in names:
        group[name].attrs["hierarchical"] = int(name in effects)
    return group


def _prior(
    compiled: CompiledModel, posterior: xr.Dataset, count: int, rng: np.random.Generator
) -> xr.Dataset | None:
    """Draws of the posterior's smaller variables, where PyMC's draws follow the prior.

    A Potential or an ordering changes the law of all that it reads, and of whatever those feed.
    """
    model, target = compiled.model, compiled.target
    causes = [model[name] for name in (*compiled.unnormalised, *target.graph.gaps)]
    changed = set(ancestors(causes)).intersection(model.free_RVs)
    sizes = {str(name): draws[0, 0].size for name, draws in posterior.items()}
    kept, room = set(), MOST_CELLS // count
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] <= room and changed.isdisjoint(ancestors([model[name]])):
            kept.add(name)
            room -= sizes[name]
    if not kept:
        return None
    wanted = [each for each in model.deterministics if each.name in kept]
    read = set(ancestors([model[name] for name in kept]))
    needed = [each.name for each in model.free_RVs if each in read]

    def draw(part: slice) -> Arrays:
        values = compiled.to_values(target.draw(part.stop - part.start, rng))
        return {name: values[name] for name in needed}

    group = posterior_dataset(compiled, in_chunks(draw, count, compiled.dim), 1, wanted, {})
    return group[[name for name in sizes if name in kept]].dropna("draw")


def _replicated(
    compiled: CompiledModel, values: Arrays, sample: tuple[int, ...], rng: np.random.Generator
) -> xr.Dataset | None:
    """The observed variables, drawn again at the first draws of each chain."""
    model, observed = compiled.model, compiled.observed
    chains, draws = sample
    # A Potential may be a part of an observed variable's density, which a draw would ignore.
    if compiled.terms.keys() != observed.keys() or compiled.target.graph.gaps:
        return None
    room = MOST_CELLS // max(sum(data.size for data in observed.values()), 1)
    if room < FEWEST_REPLICATED:
        return None
    kept = int(np.clip(min(room, REPLICATED) // chains, 1, draws))
    places = np.flatnonzero(np.tile(np.arange(draws) < kept, chains))
    replicate = compiled.function([fresh_copy(model[name]) for name in observed])
    found = replicate(counted(take(values, places), len(places)), None, rng)
    # A single value has an axis in observed_data, and ArviZ needs the two groups to agree.
    arrays = {
        name: np.reshape(array, (len(places), *(data.shape or (1,))))
        for (name, data), array in zip(observed.items(), found, strict=True)
    }
    return labelled(model, arrays, (chains, kept))
