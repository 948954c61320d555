"""PAC-Bayes bounds on the true Gibbs risks."""

from dataclasses import dataclass

from pymc_lupi.records.strict_json import JsonRecord


@dataclass(frozen=True)
class BoundCurves:
    """Each bound against λ. Only the values at ``Certificates.lambdas`` are paid for."""

    lambdas: tuple[float, ...]
    never_upper: tuple[float, ...]
    never_lower: tuple[float, ...]
    always_upper: tuple[float, ...]
    lupi_upper: tuple[float, ...] | None


@dataclass(frozen=True)
class Certificates(JsonRecord):
    """Bounds on the true Gibbs risk under a loss in [0, 1]; each fails with chance ``epsilon``.

    The keys of ``best_lambdas`` are the bounds' names. Those of ``risks`` and ``kls`` are
    ``never``, ``always`` and ``lupi``. What concerns the deployed model is absent without a map.
    """

    loss: str
    lambdas: tuple[float, ...]
    """The values of λ that were tried and paid for."""
    epsilon: float
    never_upper: float
    never_lower: float
    always_upper: float
    lupi_upper: float | None
    separated: bool
    """Theorem 3: the always-PI risk is below the never-PI risk, and both fits are reliable."""
    assumptions: tuple[str, ...]
    """Sentences: what must be true for the bounds to hold."""
    approximate: bool
    """Whether a bound rests on a biased or unreliable evidence, or on an estimate of κ_T."""
    best_lambdas: dict[str, float]
    risks: dict[str, float]
    """The empirical Gibbs risks."""
    kls: dict[str, float]
    theorem_2: bool
    """The always-PI upper bound is below the never-PI one."""
    theorem_3_sufficient: bool
    corollary_1: bool | None
    """The deployed upper bound is below the never-PI one."""
    corollary_2: bool | None
    """The deployed upper bound is below the never-PI lower bound."""
    curves: BoundCurves

    _omitted = ("curves",)
    _derived = ("confidence", "envelope", "vacuous")

    @property
    def confidence(self) -> float:
        """The probability with which one bound holds."""
        return 1 - self.epsilon

    @property
    def envelope(self) -> float | None:
        """The least Gibbs envelope, with probability 1 − 2ε, when the risks are separated."""
        return self.never_lower - self.always_upper if self.separated else None

    @property
    def vacuous(self) -> tuple[str, ...]:
        """The names of the bounds that say nothing: an upper bound of 1, or a lower one of 0."""
        empty = {"never_upper": 1, "never_lower": 0, "always_upper": 1, "lupi_upper": 1}
        return tuple(name for name, value in empty.items() if getattr(self, name) == value)
