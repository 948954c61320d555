"""The plots that ``lupi.plots`` offers."""
