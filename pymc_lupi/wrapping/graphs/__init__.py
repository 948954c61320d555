"""Run any PyTensor graph on a whole batch of particles. Nothing here knows of a model."""
