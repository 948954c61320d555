"""Sequential Monte Carlo for the evidence, on arrays and callables. Start at ``evidence``.

A run has two halves. The first adapts freely: it finds the posterior (``locating``, ``modes``),
fits a reference density to it (``reference_fit``) and tunes a sampler (``planning``). The second
runs that sampler frozen (``measuring``), so that its evidence is unbiased, and then looks for mass
that it missed (``missed_mass``, ``divergence``).

References
----------
Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers".
Neal (2011), "MCMC using Hamiltonian dynamics".
Hesterberg (1995), "Weighted average importance sampling and defensive mixture distributions".
Gorinova, Moore and Hoffman (2020), "Automatic reparameterisation of probabilistic programs".
Good (1953), "The population frequencies of species and the estimation of population parameters".
Yeo and Johnson (2000), "A new family of power transformations to improve normality or symmetry".
"""
