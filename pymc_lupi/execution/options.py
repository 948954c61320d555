"""The sampling options that every public function shares, and their seeds."""

import math
import numbers
import secrets
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_lupi.errors import LupiError
from pymc_lupi.execution.checkpoint import Folder, remembered_seed

SMALLEST_BUDGET = 10_000
_NUMBER = (int, float, np.integer, np.floating)

type Seed = int | np.random.Generator | None


@dataclass(frozen=True)
class Options:
    """Everything but the seed that changes a fit's numbers."""

    draws: int = 1000
    chains: int = 2
    tolerance: float = 0.02
    budget: int | None = None
    backend: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("draws", 1), ("chains", 1), ("budget", SMALLEST_BUDGET)):
            value = getattr(self, name)
            if value is None and name == "budget":
                continue
            if not (isinstance(value, _NUMBER) and value >= least and value % 1 == 0):
                raise LupiError(
                    f"{name} must be a whole number of at least {least}, not {value!r}."
                )
            object.__setattr__(self, name, int(value))
        if not (isinstance(self.tolerance, _NUMBER) and 0 < self.tolerance < math.inf):
            raise LupiError(f"tolerance must be a number of nats above 0, not {self.tolerance!r}.")
        object.__setattr__(self, "tolerance", float(self.tolerance))


def resolve_seed(random_seed: Seed, checkpoint: Folder | None = None) -> int:
    """The seed as an integer. With none given: a new one, or a checkpoint's own."""
    if random_seed is None:
        fresh = secrets.randbits(31)
        return fresh if checkpoint is None else remembered_seed(checkpoint, fresh)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**31))
    if not isinstance(random_seed, numbers.Integral) or random_seed < 0:
        raise LupiError(
            f"random_seed= must be a whole number of at least 0, or a Generator: {random_seed!r}."
        )
    return int(random_seed)


def child_seed(seed: int, *path: str | int) -> int:
    """An independent seed for the task with this name."""
    key = [zlib.crc32(str(part).encode()) for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0] >> 1)


def prior_widths(prior_scales: Any) -> tuple[float, ...]:
    """The multiples of the priors' widths that ``prior_scales=`` asks for."""
    if prior_scales is None or isinstance(prior_scales, bool):
        return (0.5, 2.0) if prior_scales else ()
    scales = tuple(prior_scales) if np.iterable(prior_scales) else (prior_scales,)
    if not all(map(is_positive, scales)):
        raise LupiError(
            f"prior_scales= must be positive numbers like (0.5, 2), not {prior_scales!r}."
        )
    return tuple(map(float, scales))


def is_positive(value: Any) -> bool:
    """Whether it is a finite number above 0."""
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf


def potential_names(potentials: Any) -> list[str] | None:
    """The names, from one or several names or Potentials. None is no answer, and stays None."""
    if potentials is None:
        return None
    several = isinstance(potentials, list | tuple | set)
    return [getattr(each, "name", each) for each in (potentials if several else [potentials])]
