"""Every kind of prior that PyMC offers, by what must be done with it.

Each function declares a variable ``x``. A likelihood that does not read it has the evidence
``UNREAD``, whatever the prior, as long as that prior ends up integrating to 1.
"""

import warnings
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc import dims
from pymc.distributions import transforms
from scipy import stats

UNREAD = stats.norm.logpdf(0)
PATH = np.eye(4, k=1) + np.eye(4, k=-1)
COV = np.array([[1.0, 0.4], [0.4, 2.0]])
HALVES = [0.5, 0.5]
normal, dims_transforms = pm.Normal.dist, dims.distributions.transforms


def build(declare, likelihood=lambda x: pm.Normal("y", 0, 1, observed=0.0)):
    """The model of a prior, which by default the likelihood does not read."""
    coords = {"k": range(3), "j": range(3), "two": range(2)}
    # PyMC warns of mixtures without a transform, and of imputation.
    with pm.Model(coords=coords) as model, warnings.catch_warnings(action="ignore"):
        likelihood(declare())
    return model


def prior(family, *arguments, **options):
    return partial(family, "x", *arguments, **options)


def derived(dist, *arguments, **options):
    return prior(pm.CustomDist, *arguments, dist=dist, **options)


def lkj(scales, n=2):
    return prior(pm.LKJCholeskyCov, n=n, eta=2, sd_dist=scales, compute_corr=False)


def latent_process():
    kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 4, 4))
    return pm.gp.Latent(cov_func=kernel).prior("x", np.arange(3.0)[:, None], reparameterize=False)


def hilbert_process():
    process = pm.gp.HSGP([4], c=2, cov_func=pm.gp.cov.Matern52(1, pm.LogNormal("length")))
    return process.prior("x", np.arange(3.0)[:, None])


def scanned(rho, size):
    def step(last, rng, rho):
        rng, drawn = normal(rho * last, rng=rng, return_next_rng=True)
        return drawn, rng

    starts = [pt.zeros(()), pytensor.shared(np.random.default_rng(0))]
    return pytensor.scan(step, None, starts, [rho], 3, return_updates=False)[0]


def correlated(r):
    return np.eye(2) + (1 - np.eye(2)) * r


_SCALARS = {
    "Normal": (0, 1), "HalfNormal": (1,), "LogNormal": (0, 1), "Cauchy": (0, 1), "HalfCauchy": (1,),
    "Laplace": (0, 1), "Logistic": (0, 1), "Gumbel": (0, 1), "Exponential": (2,), "Gamma": (2, 2),
    "InverseGamma": (3, 2), "Weibull": (2, 1), "Beta": (2, 3), "Kumaraswamy": (2, 3),
    "Uniform": (-1, 2), "Triangular": (0, 2, 0.5), "Pareto": (3, 1), "Wald": (1, 2),
    "VonMises": (1, 1), "StudentT": (4,), "HalfStudentT": (4, 1), "Bernoulli": (0.3,),
    "Binomial": (5, 0.3), "Poisson": (2,), "Geometric": (0.4,), "NegativeBinomial": (2, 3),
    "HyperGeometric": (10, 4, 3),
}  # fmt: skip
_WITHOUT_DIMS = {
    "AsymmetricLaplace": (2, 0, 1), "SkewNormal": (2, 0, 1),
    "Moyal": (0, 1), "ChiSquared": (3,), "Rice": (1, 1), "LogitNormal": (0, 1),
    "DiscreteUniform": (-1, 3), "DiscreteWeibull": (0.5, 1.2), "BetaBinomial": (2, 3, 5),
    "Categorical": ([0.2, 0.3, 0.5],), "DiracDelta": (2,), "ZeroInflatedPoisson": (0.6, 2),
    "ZeroInflatedBinomial": (0.6, 5, 0.4), "ZeroInflatedNegativeBinomial": (0.6, 2, 3),
    "HurdlePoisson": (0.6, 2), "HurdleNegativeBinomial": (0.6, 2, 3),
    "Dirichlet": ([2.0, 1, 3],), "StickBreakingWeights": (2.0, 2), "Multinomial": (3, HALVES),
    "DirichletMultinomial": (3, [1.0, 2]), "MvNormal": ([0.0, 1], COV), "Wishart": (4, COV / 4),
    "LKJCorr": (3, 2), "OrderedLogistic": (0.0, np.array([-1.0, 1])),
    "OrderedProbit": (0.0, np.array([-1.0, 1])), "NormalMixture": (HALVES, [-1, 2], 1),
    "Interpolated": (np.arange(4.0), np.array([0, 3.0, 1, 1])),
}  # fmt: skip

TRUSTED = {
    **{name: prior(getattr(pm, name), *at) for name, at in (_SCALARS | _WITHOUT_DIMS).items()},
    # PyMC 6.3 has only half of these with named dims.
    **{f"dims.{x}": prior(getattr(dims, x), *at) for x, at in _SCALARS.items() if hasattr(dims, x)},
    "ExGaussian": prior(pm.ExGaussian, nu=1),
    "SkewStudentT": prior(pm.SkewStudentT, 2, 3, mu=0, sigma=1),
    "TruncatedNormal": prior(pm.TruncatedNormal, 0, 1, lower=0.5),
    "MvStudentT": prior(pm.MvStudentT, 4, mu=np.zeros(2), scale=COV),
    "MvNormal by precision": prior(pm.MvNormal, np.zeros(2), tau=COV),
    "MatrixNormal": prior(pm.MatrixNormal, np.zeros((2, 2)), rowcov=COV, colcov=COV),
    "KroneckerNormal": prior(pm.KroneckerNormal, np.zeros(4), covs=[COV, COV], sigma=0.5),
    "ZeroSumNormal": prior(pm.ZeroSumNormal, shape=3),
    "ZeroSumNormal on two axes": prior(pm.ZeroSumNormal, shape=(2, 3), n_zerosum_axes=2),
    "LKJCholeskyCov": lkj(pm.Exponential.dist(1), 3),
    "LKJCholeskyCov with bounded scales": lkj(pm.TruncatedNormal.dist(1, 1, lower=0)),
    "GaussianRandomWalk": prior(pm.GaussianRandomWalk, init_dist=normal(), shape=3),
    "MvGaussianRandomWalk": prior(
        pm.MvGaussianRandomWalk, 0, cov=COV, init_dist=pm.MvNormal.dist(0, COV), steps=1
    ),
    "RandomWalk": prior(
        pm.RandomWalk, init_dist=normal(), innovation_dist=pm.Laplace.dist(0, 1), steps=2
    ),
    "AR": prior(pm.AR, [0.5], init_dist=normal(), shape=3),
    "EulerMaruyama": prior(
        pm.EulerMaruyama, 0.5, lambda x, a: (-a * x, 1.0), (1.0,), init_dist=normal(), steps=2
    ),
    "Truncated": prior(pm.Truncated, pm.Gamma.dist(2, 1), 0.5, 3),
    "Truncated integer": prior(pm.Truncated, pm.Poisson.dist(2), 1, 4),
    "Censored integer": prior(pm.Censored, pm.Poisson.dist(2), 1, 3),
    "Mixture of positives": prior(pm.Mixture, HALVES, [pm.Gamma.dist(2, 1), pm.HalfNormal.dist()]),
    "Mixture of supports": prior(pm.Mixture, HALVES, [normal(), pm.Gamma.dist(2, 1)]),
    "Mixture of Dirichlets": prior(pm.Mixture, HALVES, pm.Dirichlet.dist([[2.0, 2, 2], [1, 4, 1]])),
    "no transform": prior(pm.HalfNormal, default_transform=None),
    "softplus": prior(pm.Gamma, 2, 2, default_transform=transforms.log_exp_m1),
    "derived": derived(lambda size: pm.Gamma.dist(2, 2, size=size)),
    "derived by a bijection": derived(lambda at, size: at + pt.exp(normal(size=size)), -1.0),
    "derived by a scan": lambda: pm.CustomDist("x", pm.Uniform("rho", -1, 1), dist=scanned),
    "derived by a sum": derived(lambda size: normal(size=size).cumsum(), shape=3),
    "hierarchy": lambda: pm.Normal("x", pm.Normal("mu"), pm.HalfNormal("tau"), shape=2),
    "unknown bound": lambda: pm.Uniform("x", 0, pm.Gamma("top", 3, 2)),
    "gp.Latent": latent_process,
    "gp.HSGP": hilbert_process,
    "dims.TruncatedNormal": prior(dims.TruncatedNormal, 0, 1, lower=0.5),
    "dims.Dirichlet": prior(
        dims.Dirichlet, dims.as_xtensor(np.array([2.0, 1, 3]), dims=("k",)), core_dims="k"
    ),
    "dims.Categorical by columns": prior(
        dims.Categorical, dims.as_xtensor(np.full((3, 2), 1 / 3), dims=("k", "two")), core_dims="k"
    ),
    "dims.ZeroSumNormal": prior(dims.ZeroSumNormal, core_dims="k"),
    "dims transposed": lambda: dims.HalfNormal(
        "x", dims.as_xtensor(np.ones(3), dims=("k",)), dims=("k", "j")
    ),
    "CAR": prior(pm.CAR, np.zeros(4), PATH, 0.6, 2.0),
    "ICAR": prior(pm.ICAR, PATH, 0.7),
}  # fmt: skip
"""Known to integrate to 1, so that nothing is measured."""

MEASURED = {
    "ordered": prior(pm.Normal, shape=3, transform=transforms.ordered),
    "ordered positives": prior(pm.HalfNormal, shape=2, transform=transforms.ordered),
    "ordered angles": prior(pm.VonMises, 0, 1, shape=2, transform=transforms.ordered),
    "ordered hierarchy": lambda: pm.Normal(
        "x", pm.Normal("mu"), pm.LogNormal("tau", 0, 0.5), shape=2, transform=transforms.ordered
    ),
    "cut by a logarithm": prior(pm.Normal, default_transform=transforms.log),
    "cut by an interval": prior(pm.Uniform, 0, 4, default_transform=transforms.Interval(1, 2)),
    "cut to a circle": prior(pm.Normal, 0, 3, default_transform=transforms.circular),
    "dims cut": prior(dims.Normal, dims="k", default_transform=dims_transforms.log_transform),
    "dims cut by an interval": prior(
        dims.Uniform, 0, 4, default_transform=dims_transforms.IntervalTransform(1.0, 2.0)
    ),
    "Dirichlet by its first shares": prior(
        pm.Dirichlet, [2.0, 2, 3], default_transform=transforms.SumTo1()
    ),
    "LKJCholeskyCov with unfolded scales": lkj(normal()),
    "GARCH11": prior(pm.GARCH11, 1.0, 0.2, 0.3, 1.0, shape=3),
    "written": prior(pm.CustomDist, logp=lambda x: -(x**2) / 2),
    "written and drawn": derived(lambda size: normal(size=size), logp=lambda x: -(x**2) / 2),
    "written with draws of its own": prior(
        pm.CustomDist, logp=lambda x: -(x**2) / 2, random=lambda rng, size: rng.normal(size=size)
    ),
    "written with a stand-in for draws": prior(
        pm.CustomDist, logp=lambda x: -(x**2) / 2, random=lambda rng, size: np.zeros(size)
    ),
    "scale that may be negative": lambda: pm.Normal("x", 0, pm.Normal("scale", 2, 1.5)),
    "written in a mixture": lambda: pm.Mixture(
        "x", HALVES, [pm.CustomDist.dist(dist=lambda size: normal(size=size), logp=logp)
                      for logp in (lambda x: -(x**2) / 2, lambda x: -((x - 1) ** 2) / 2)]
    ),
    "derived by folding": derived(lambda size: pt.abs(normal(1, size=size))),
    "censored far out": prior(pm.Censored, normal(), -4, 4),
    "share that may pass 1": lambda: pm.Beta("x", mu=0.5, sigma=pm.Uniform("spread", 0.1, 0.9)),
    "bounds that may cross": lambda: pm.TruncatedNormal("x", lower=0, upper=pm.Normal("top")),
    "scale that a switch turns off": lambda: pm.Normal("x", 0, 1.0 * pm.Bernoulli("on", 0.5)),
    "scale that is floored at 0": lambda: pm.Normal("x", 0, pt.maximum(pm.Normal("scale"), 0)),
    "shape that is a count": lambda: pm.Gamma("x", pm.Poisson("count", 1), 1),
    "bounds that may meet": lambda: pm.Uniform("x", 0, pm.Poisson("count", 1)),
    "truncated to nothing": lambda: pm.Truncated(
        "x", pm.Exponential.dist(1), upper=pm.Normal("top")
    ),
    "integer truncated at a fraction": prior(pm.Truncated, pm.Poisson.dist(1.5), lower=1.5),
    "correlation that may pass 1": lambda: pm.MvNormal("x", cov=correlated(pm.Normal("r"))),
    "zero sum of a negative scale": lambda: pm.ZeroSumNormal("x", pm.Normal("s", 1, 1), shape=3),
    "path that leaves its range": prior(
        pm.EulerMaruyama, 1.0, lambda x, a: (-a * x, x), (1.0,), init_dist=normal(1), steps=1
    ),
}  # fmt: skip
"""Their integral is not known, and can be measured."""
if hasattr(dims, "CustomDist"):
    MEASURED["written with dims"] = prior(dims.CustomDist, logp=lambda x: -(x**2) / 2, dims="k")

ATOM, SURFACE = "'x' puts .* on single values", "'x' is a density on a surface"
REFUSED = {
    "spike and slab": (prior(pm.Mixture, HALVES, [pm.DiracDelta.dist(0.0), normal()]), ATOM),
    "faint spike": (prior(pm.Mixture, [1e-3, 0.999], [pm.DiracDelta.dist(0.0), normal()]), ATOM),
    "spike at a parent": (
        lambda: pm.Mixture("x", HALVES, [pm.DiracDelta.dist(pm.Normal("at")), normal()]), ATOM
    ),
    "DiracDelta": (prior(pm.DiracDelta, 0.5), ATOM),
    "Censored": (prior(pm.Censored, normal(), 0, None), ATOM),
    "Censored at a parent": (lambda: pm.Censored("x", normal(), pm.Normal("low"), None), ATOM),
    "dims.Censored": (lambda: dims.Censored("x", dims.Normal.dist(), lower=0.0), ATOM),
    "HurdleGamma": (prior(pm.HurdleGamma, 0.6, 2, 2), ATOM),
    "HurdleLogNormal": (prior(pm.HurdleLogNormal, 0.6, 0, 1), ATOM),
    "clipped": (derived(lambda size: pt.clip(normal(size=size), -1, 1)), ATOM),
    "rounded": (derived(lambda size: pt.round(normal(size=size))), ATOM),
    "censored steps": (
        prior(
            pm.RandomWalk, init_dist=normal(), steps=2,
            innovation_dist=pm.Censored.dist(normal(), -1, 1),
        ),
        ATOM,
    ),
    "Dirichlet": (prior(pm.Dirichlet, np.full(3, 2.0), default_transform=None), SURFACE),
    "Dirichlet in a cube": (
        prior(pm.Dirichlet, np.full(3, 2.0), default_transform=transforms.logodds), SURFACE
    ),
    "derived Dirichlet": (
        derived(lambda size: pm.Dirichlet.dist(np.full(3, 2.0), size=size), signature="->(n)"),
        SURFACE,
    ),
    "ZeroSumNormal": (prior(pm.ZeroSumNormal, shape=3, default_transform=None), SURFACE),
    "LKJCorr": (prior(pm.LKJCorr, 3, 2, default_transform=None), SURFACE),
    "Wishart": (prior(pm.Wishart, 4, COV, default_transform=None), SURFACE),
    "ICAR on islands": (prior(pm.ICAR, np.kron(np.eye(2), 1 - np.eye(2))), "'x' .* not connected"),
    "drawn parameter": (prior(pm.Normal, normal()), "Random variables detected"),
}  # fmt: skip
"""With the cause that the refusal must name."""
