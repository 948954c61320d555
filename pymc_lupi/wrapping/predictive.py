"""What a model says about rows, draw by draw."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pymc_lupi.results.record import Arrays, RowSelection

# Names of outputs. The space keeps them apart from any distribution's parameters.
TERM, RISK, DRAW = "log density", "risk losses", "fresh draw"
SEPARATE = "separate draws"
"""Unlike those of ``DRAW``, the rows' outcomes here share no random number."""
UNCENSORED = "uncensored "
"""Comes before the name of an output of the distribution that a censored target censors."""
RANK = "outcome's rank"
"""Whether a separate draw is below the row's outcome, and whether it is at most that."""
IN_RANGE = "in range"
"""Whether the parameters of all the rows that are read are ones that the distribution takes."""
NOISE = "log density's error"
"""Comes with a ``TERM`` that is a Monte Carlo average: each row's error, as (1, rows)."""


class Predictive(Protocol):
    """Turns draws into predictions of the target."""

    def read(
        self,
        names: Sequence[str],
        values: Arrays,
        selection: RowSelection,
        rng: np.random.Generator,
        *,
        precise: bool = False,
    ) -> Arrays:
        """Each named output as (draws, rows, ...), for no more rows than the model has.

        A predictor that averages over random inputs is right only on average over the draws,
        unless it is asked to be ``precise``, which is slow.
        """
        ...
