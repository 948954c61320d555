"""The result of ``evidence``."""

import xarray as xr

from pymc_lupi.api.result import Result
from pymc_lupi.learners.fitted import Fitted
from pymc_lupi.records.estimate import Estimate
from pymc_lupi.records.fit import FitRecord


class Fit(Fitted, Result[FitRecord]):
    """One model's log evidence and posterior, from :func:`~pymc_lupi.evidence`."""

    _shared_by_default = False

    @classmethod
    def _of(cls, fitted: Fitted) -> "Fit":
        return fitted if isinstance(fitted, cls) else cls(fitted.record, fitted.live)

    @property
    def log_z(self) -> Estimate:
        """The log evidence in nats, with its Monte Carlo error."""
        return self.record.log_z

    @property
    def reliable(self) -> bool:
        """False if the error passes 0.1 nats or a diagnostic failed; ``warnings`` says which."""
        return self.record.reliable

    @property
    def warnings(self) -> list[str]:
        """What to know, and what to try."""
        return list(self.record.warnings)

    @property
    def cross_check(self) -> Estimate | None:
        """The log evidence by ``pm.sample_smc``, if it was asked for."""
        return self.record.cross_check

    @property
    def trace(self) -> xr.DataTree:
        """Posterior draws and pointwise log likelihoods, for ArviZ."""
        return self.record.trace
