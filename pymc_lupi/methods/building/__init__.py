"""What the ready-made PyMC models share: checked rows, likelihoods, priors and first stages."""
