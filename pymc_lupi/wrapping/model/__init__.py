"""A PyMC model as batched densities, with the checks that it has an evidence."""
