"""Model evidences for PyMC, and whether privileged information is worth using."""

from importlib.metadata import version

import lazy_loader

from pymc_lupi.results.upgrade import accept_old_pickles

# The names are in __init__.pyi. Each is imported on first use, so that --help does not load PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("pymc-lupi")
accept_old_pickles()
