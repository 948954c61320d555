"""Each sampler, set up as its own documentation advises.

A sampler takes a model, and returns a function from a seed to a log evidence.
"""

from functools import partial

import numpy as np


def lupi_fit(model, seed, **options):
    """Our defaults, on one core. The time includes building the trace."""
    import pymc_lupi

    return pymc_lupi.evidence(model, cores=1, random_seed=seed, progressbar=False, **options)


def lupi(model, **options):
    """The log evidence of that fit."""
    return lambda seed: lupi_fit(model, seed, **options).log_z.value


def pymc_smc(model):
    """The defaults: two chains of 2,000 particles, whose log evidences are averaged."""
    from pymc_lupi.wrapping.fitting import sample_smc_chains

    return lambda seed: float(np.mean(sample_smc_chains(model, seed)))


def blackjax_smc(model, particles=2000):
    """Adaptive tempered SMC with HMC moves, its mass matrix tuned from the particles."""
    import blackjax
    import jax
    from blackjax.smc import extend_params, resampling
    from pymc.sampling.jax import get_jaxified_graph

    jax.config.update("jax_enable_x64", True)
    shapes = [value.shape for value in model.initial_point().values()]
    cuts = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def flat(graph):
        function = get_jaxified_graph(model.value_vars, [graph])
        return lambda x: function(*map(jax.numpy.reshape, jax.numpy.split(x, cuts[:-1]), shapes))[0]

    prior, likelihood = flat(model.varlogp), flat(model.datalogp)

    def step(key, state):
        moves = {
            "step_size": 0.5 * float(cuts[-1]) ** -0.25,
            "inverse_mass_matrix": state.particles.var(axis=0),
        }

        def kernel(key, state, density, step_size, inverse_mass_matrix):
            hmc = blackjax.hmc.build_kernel()
            return hmc(key, state, density, step_size, inverse_mass_matrix, 10)

        smc = blackjax.adaptive_tempered_smc(
            prior,
            likelihood,
            kernel,
            blackjax.hmc.init,
            extend_params(moves),
            resampling.systematic,
            target_ess=0.5,
            num_mcmc_steps=3,
        )
        return smc.step(key, state)

    step, draw = jax.jit(step), _prior_draws(model)

    def run(seed):
        key, log_z = jax.random.key(seed), 0.0
        state = blackjax.smc.tempered.init(jax.numpy.asarray(draw(particles, seed)))
        while state.tempering_param < 1:
            key, own = jax.random.split(key)
            state, info = step(own, state)
            log_z += float(info.log_likelihood_increment)
        return log_z

    return run


def dynesty_nested(model):
    """Static nested sampling with the defaults: 500 live points, automatic bounds and moves."""
    import dynesty

    likelihood, transform, dim = _nested_problem(model)

    def run(seed):
        sampler = dynesty.NestedSampler(
            likelihood, transform, dim, rstate=np.random.default_rng(seed)
        )
        sampler.run_nested(print_progress=False)
        return float(sampler.results.logz[-1])

    return run


def nautilus_nested(model):
    """Importance nested sampling with 2,000 live points, until 10,000 draws are effective.

    These are the defaults. The exploration is discarded, which an unbiased evidence requires.
    """
    import nautilus

    likelihood, transform, dim = _nested_problem(model)

    def run(seed):
        sampler = nautilus.Sampler(transform, likelihood, n_dim=dim, seed=seed)
        sampler.run(discard_exploration=True)
        return float(sampler.log_z)

    return run


def _nested_problem(model):
    """The log likelihood of a flat vector, the map to it from the unit cube, and its length."""
    from pymc.model.transform.conditioning import remove_value_transforms
    from pymc.pytensorf import join_nonshared_inputs
    from pytensor import function

    plain = remove_value_transforms(model)
    point = plain.initial_point()
    # Removing the transforms can reorder the variables.
    values = [plain.rvs_to_values[plain[rv.name]] for rv in model.free_RVs]
    [graph], flat = join_nonshared_inputs(point, [plain.datalogp], values)
    likelihood = function([flat], graph, trust_input=True)
    dim = sum(value.size for value in point.values())
    return lambda x: float(likelihood(x)), _unit_cube_transform(model), dim


def _prior_draws(model):
    """Our batched prior draws, so that a peer does not pay for PyMC's slower ones."""
    from pymc_lupi.wrapping.model.compiled import compile_model

    compiled = compile_model(model, backend="numpy")
    return lambda count, seed: compiled.draw_prior(count, np.random.default_rng(seed))


def _unit_cube_transform(model):
    """Each model's priors as inverse distribution functions, which nested samplers need."""
    from scipy.special import betaincinv, gammainccinv, gammaincinv, ndtri

    def regression(u):
        variance = 2 / gammainccinv(2, u[:1])
        return np.concatenate([variance, 2 * np.sqrt(variance) * ndtri(u[1:])])

    def mixture(u):
        variance = 2 / gammainccinv(2, u[1:3])
        means = np.repeat(np.sqrt(variance / 0.1), 2) * ndtri(u[3:])
        return np.concatenate([betaincinv(2, 2, u[:1]), variance, means])

    def process(u):
        return np.concatenate([gammaincinv(2, u[:1]), [2, 1] * ndtri((1 + u[1:]) / 2)])

    return {
        ("variance", "b"): regression,
        ("b",): lambda u: 10 * ndtri(u),
        ("weight", "variance", "mean"): mixture,
        ("white",): ndtri,
        ("length", "height", "noise"): process,
    }[tuple(rv.name for rv in model.free_RVs)]


SAMPLERS = {
    "pymc-lupi": lupi,
    "pymc-lupi, Numba": partial(lupi, backend="numba"),
    "pm.sample_smc": pymc_smc,
    "BlackJAX": blackjax_smc,
    "dynesty": dynesty_nested,
    "nautilus": nautilus_nested,
}
