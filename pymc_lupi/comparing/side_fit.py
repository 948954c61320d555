"""Fit one side of a pair, as the request asks."""

from pymc_lupi.adapter.model.compiled import CompiledModel
from pymc_lupi.comparing.request import Request
from pymc_lupi.execution.workers import Workers
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.learners.fitting import fit_compiled
from pymc_lupi.learners.options import Options, child_seed
from pymc_lupi.learners.pair import Pair


def fit_side(
    compiled: CompiledModel,
    role: str,
    request: Request,
    options: Options,
    seed: int,
    workers: Workers,
) -> Fitted:
    """``role`` is "never" or "always", and picks the seed, the trace and the label."""
    return fit_compiled(
        compiled,
        options,
        child_seed(seed, role),
        workers,
        trace=getattr(request, f"{role}_trace"),
        label=f"{role.capitalize()}-PI model",
        cross_check=request.cross_check,
    )


def not_cross_checked(pair: Pair, request: Request) -> list[str]:
    """A warning for each finished fit that ``cross_check`` comes too late for."""
    return [
        f"cross_check=True did not check the {role}-PI fit, which was already finished. Ask for "
        "it when that fit is made, or pass the model."
        for role, side in (("never", pair.never), ("always", pair.always))
        if request.cross_check and isinstance(side, Fitted) and side.record.cross_check is None
    ]
