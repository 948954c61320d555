"""Run any PyTensor graph on a whole batch of particles.

Nothing here knows of a model. From PyMC it takes only the operation that checks a distribution's
parameters, and the rewrites that come before a gradient.
"""
