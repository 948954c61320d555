"""PyMC and Bambi models as batched densities, and the fits and traces that are made from them.

``graphs`` runs a PyTensor graph on many particles at once. ``model`` writes a PyMC model's prior
and likelihood as such graphs, ``rows`` reads its predictions row by row, and ``formulas`` turns a
Bambi model into a PyMC one. ``fitted`` and ``predictive`` do not import PyMC.

This is the only package that rewrites or runs a model's graph. ``comparison.deployment`` also walks
the graphs, to match two models' variables, and ``methods`` builds models with PyMC's public names.
"""
