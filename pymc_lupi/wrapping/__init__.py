"""PyMC and Bambi models as batched densities. No other package knows their internals."""
