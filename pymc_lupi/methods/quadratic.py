"""The paper's fixed-feature family: one quadratic Gibbs model over features that you supply."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.terms import Likelihood
from pymc_lupi.solvers import checks
from pymc_lupi.solvers.quadratic import ridge_prior


def quadratic_model(
    features: ArrayLike,
    y: ArrayLike,
    *,
    ridge: float | None = None,
    lam: float | None = None,
    penalty: ArrayLike | None = None,
) -> pm.Model:
    """The Gibbs posterior of r(w) = ‖y − F w‖² / (2N) under the prior N(0, (λ a Q)⁻¹).

    Its mean is the ridge estimate. The loss is written as a normal likelihood of variance N/λ, so
    the model's evidence is log Z_λ − (N/2) log(2πN/λ).

    Parameters
    ----------
    features : array of shape (rows, size)
        F, fixed without these rows' targets: ``gram @ lupi.solvers.kernel_basis(gram)`` for
        kernel ridge, a frozen network's last hidden layer, or its Jacobian for an NTK.
    y : array of shape (rows,)
        The target, less the network's output at its initial weights if F is a Jacobian.
    ridge : float, optional
        a; 1/N by default. scikit-learn's ``alpha`` is N times it.
    lam : float, optional
        λ; N by default.
    penalty : array of shape (size, size), optional
        Q; the identity by default.

    Returns
    -------
    pymc.Model
        With the container ``x``, the target ``y``, and w as the Deterministic ``weights``.

    Examples
    --------
    >>> import pymc_lupi as lupi
    >>> model = lupi.models.quadratic_model([[1.0], [2.0]], [0.9, 2.2], ridge=0.1)
    >>> [variable.name for variable in model.deterministics]
    ['weights']
    """
    design = checks.matrix(features, "features")
    target = Likelihood.learn(y, "normal", ("normal",)).read(y)
    checks.same_rows(features=design, y=target)
    return _gibbs_model({"x": (design, penalty)}, target, ridge, lam)


def quadratic(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    ridge: float | None = None,
    lam: float | None = None,
    penalty: ArrayLike | None = None,
    privileged_penalty: ArrayLike | None = None,
) -> Pair:
    """A pair of :func:`quadratic_model`, without and with privileged features; T drops those.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
        Fixed features, or Jacobians, of the ordinary and of the privileged inputs.
    y, ridge, lam, penalty
        As in :func:`quadratic_model`.
    privileged_penalty : array of shape (columns, columns), optional
        The block of Q for ``x_star``.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star = np.random.default_rng(1).normal(size=(2, 50))
    >>> pair = lupi.models.quadratic(np.c_[x, x**2], x_star, x + x_star)
    >>> [variable.name for variable in pair.always.deterministics]
    ['weights', 'privileged_weights']
    """
    rows = BuilderRows.read(x, x_star, y, "normal")
    rows.need_features("The quadratic model")
    blocks = {"x": (rows.x, penalty)}
    never = _gibbs_model(blocks, rows.y, ridge, lam)
    always = _gibbs_model(
        blocks | {"x_star": (rows.x_star, privileged_penalty)}, rows.y, ridge, lam
    )
    return rows.pair(never, always, stand_in=None)


def _gibbs_model(
    blocks: dict[str, tuple[np.ndarray, ArrayLike | None]],
    y: np.ndarray,
    ridge: float | None,
    lam: float | None,
) -> pm.Model:
    ridge = 1 / len(y) if ridge is None else ridge
    lam = len(y) if lam is None else lam
    with pm.Model() as model:
        score = pt.zeros(())
        for name, (features, penalty) in blocks.items():
            prefix = "" if name == "x" else "privileged_"
            size = features.shape[1]
            root = np.linalg.cholesky(ridge_prior(size, ridge=ridge, lam=lam, penalty=penalty).cov)
            white = pm.Normal(f"{prefix}white", shape=size)
            score += pm.Data(name, features) @ pm.Deterministic(f"{prefix}weights", root @ white)
        pm.Normal("y", score, (len(y) / lam) ** 0.5, observed=y)
    return model
