"""Sequential Monte Carlo for the evidence, on arrays and callables. Start at ``evidence``.

References
----------
Del Moral, Doucet and Jasra (2006), "Sequential Monte Carlo samplers".
Neal (2011), "MCMC using Hamiltonian dynamics".
Hesterberg (1995), "Weighted average importance sampling and defensive mixture distributions".
Gorinova, Moore and Hoffman (2020), "Automatic reparameterisation of probabilistic programs".
Good (1953), "The population frequencies of species and the estimation of population parameters".
Yeo and Johnson (2000), "A new family of power transformations to improve normality or symmetry".
"""
