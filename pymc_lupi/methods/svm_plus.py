"""SVM+ and its network form, as Gibbs posteriors.

An SVM gives each row a slack, by which it may miss its margin. SVM+ makes the slack a function of
the PI, so the PI says which rows are hard and the classifier need not bend to fit them. The
programme's constraints are smooth penalties here, so that the posterior has a gradient.
"""

from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.base import Builder, Tags
from pymc_lupi.methods.building.network import head, hidden_layer
from pymc_lupi.methods.building.rows import BuilderRows, Encoder
from pymc_lupi.methods.building.terms import Priors, PymcModel, Tensor, linear_score
from pymc_lupi.results.comparison import PotentialNote
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks

_NOTE = PotentialNote(
    "The oracle's loss has penalties that the baseline's lacks, so the signs of ΔZ and D_T do not "
    "say whether the PI is informative. Read the gain."
)


def svm_plus(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    c: float = 1.0,
    gamma: float = 1.0,
    sharpness: float = 3.0,
    hidden: int = 0,
    imitation: float = 0.5,
    prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
) -> Pair:
    """SVM+: a linear classifier f(x) whose slack is a correcting function g(x*).

    The log density is minus the programme's objective ½‖w‖² + ½γ‖w*‖² + C Σ g_i. Its constraints
    y_i f_i ≥ 1 − g_i and g_i ≥ 0 each cost C · softplus(``sharpness`` · violation), so the mode
    tends to the programme's solution as the penalty sharpens. The baseline is a soft-margin SVM
    with the hinge smoothed alike. T drops g, and the gain is in zero-one loss.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
        Labels: 0/1, ±1, booleans or two strings.
    c, gamma : float
        C and γ.
    sharpness : float
        Above 1, or a violation would cost less than the slack that it saves.
    hidden : int
        With 1 or more, f gains that many tanh units, and g predicts the row's hinge loss in place
        of bounding it: a row costs C · (hinge + ``imitation`` · (hinge − softplus g)²). This is
        the idea of MIML-FCN+.
    imitation : float
        That weight; used only with hidden units.
    prior_sd, intercept_prior_sd : float
        Scales of the normal priors on w, and on both intercepts.

    Returns
    -------
    Pair
        Its class probabilities are the logistic function of f, and are not calibrated.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, noise = np.random.default_rng(1).normal(size=(2, 50))
    >>> pair = lupi.models.svm_plus(x, abs(noise), np.sign(x + noise))
    >>> [variable.name for variable in pair.always.free_RVs]
    ['intercept', 'weights', 'correcting_intercept', 'correcting_weights']
    """
    import pymc as pm
    import pytensor.tensor as pt

    checks.positive(c=c, gamma=gamma, sharpness=sharpness, imitation=imitation)
    checks.whole(0, hidden=hidden)
    if sharpness <= 1:
        raise LupiError(f"`sharpness` must be above 1, not {sharpness!r}.")
    priors = Priors(prior_sd, gamma**-0.5, intercept_prior_sd)
    rows = BuilderRows.read(x, x_star, y, "bernoulli")
    rows.need_features("SVM+")
    units = {"unit": range(hidden)} if hidden else {}

    def penalty(violation: Tensor) -> Tensor:
        return pt.softplus(sharpness * violation)

    with pm.Model(coords=rows.coords | units) as never:
        pm.Potential("y", -c * penalty(1 - _margin(rows, priors, hidden)) / sharpness)
    with pm.Model(coords=rows.privileged_coords | units) as always:
        shortfall, slack = 1 - _margin(rows, priors, hidden), _correction(rows, priors)
        if hidden:
            hinge = penalty(shortfall) / sharpness
            pm.Potential("y", -c * (hinge + imitation * (hinge - pt.softplus(slack)) ** 2))
        else:
            pm.Potential("y", -c * (slack + penalty(shortfall - slack) + penalty(-slack)))
    return rows.pair(
        never,
        always,
        stand_in=priors.stand_in(),
        loss="zero_one",
        gain_by_loss=True,
        notes=(_NOTE,),
        predictive=_vote,
        encode=partial(_encode, rows.encoder),
    )


def _margin(rows: BuilderRows, priors: Priors, hidden: int) -> Tensor:
    """y f(x), with y = ±1."""
    import pymc as pm

    x = pm.Data("x", rows.x)
    score = linear_score(x, priors)
    if hidden:
        score += head(hidden_layer(x, priors.prior_sd), ())
    return (2 * pm.Data("labels", rows.y) - 1) * pm.Deterministic("score", score)


def _correction(rows: BuilderRows, priors: Priors) -> Tensor:
    """g(x*)."""
    import pymc as pm

    x_star, sd = pm.Data("x_star", rows.x_star), priors.privileged_prior_sd
    slack = pm.Normal("correcting_intercept", 0, priors.intercept_prior_sd)
    return slack + x_star @ pm.Normal("correcting_weights", 0, sd, dims="privileged")


def _vote(model: PymcModel) -> tuple[Any, Any]:
    import pymc as pm

    return pm.Bernoulli.dist(logit_p=model["score"]), model["labels"]


def _encode(encoder: Encoder, new_rows: Any) -> Arrays:
    return {"labels" if name == "y" else name: rows for name, rows in encoder(new_rows).items()}


METHOD = Builder("svm_plus", "The slack of a linear SVM", Tags(("binary",)), svm_plus)
