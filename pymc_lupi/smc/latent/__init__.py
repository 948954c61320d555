"""The route for a few hyperparameters θ over many latent variables u. Start at ``route``.

The reference is q(θ) q(u | θ), where q(u | θ) rests on a sparse Laplace approximation. Importance
weights make the evidence unbiased however poor that approximation is.

References
----------
Rue, Martino and Chopin (2009), "Approximate Bayesian inference for latent Gaussian models by using
integrated nested Laplace approximations".
Tran, Scharth, Pitt and Kohn (2014), "Importance sampling squared for Bayesian inference in latent
variable models".
Gebremedhin, Manne and Pothen (2005), "What color is your Jacobian?".
Sloan and Joe (1994), "Lattice methods for multiple integration".
Neal (2001), "Annealed importance sampling".
"""
