"""Generalized distillation and modality hallucination: a student that imitates a teacher.

The teacher reads the PI, so its predictions are a less noisy target than the labels. The student
reads x alone, and its loss mixes the labels with the teacher's predictions or hidden features. It
never needs the teacher again, so it is deployed as it is.
"""

from functools import partial
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from pymc_lupi.comparison.pair import Pair
from pymc_lupi.errors import LupiError
from pymc_lupi.methods.base import Builder, Tags
from pymc_lupi.methods.building.network import Stages, fit_network, head, hidden_layer
from pymc_lupi.methods.building.rows import BuilderRows
from pymc_lupi.methods.building.terms import Priors, Tensor, all_logits, linear_score
from pymc_lupi.results.comparison import PotentialNote
from pymc_lupi.results.record import Arrays
from pymc_lupi.solvers import checks

_NOTE = PotentialNote(
    "ΔZ and D_T are about the student, given its teacher. The imitation term is part of its loss, "
    "so the sign of ΔZ does not say whether the PI is informative."
)


def distillation(
    x: ArrayLike,
    x_star: ArrayLike,
    y: ArrayLike,
    *,
    family: str | None = None,
    match: str = "predictions",
    teacher: str = "privileged",
    temperature: float = 1.0,
    imitation: float = 0.5,
    hidden: int = 2,
    prior_sd: float = 1.0,
    privileged_prior_sd: float = 1.0,
    intercept_prior_sd: float = 2.5,
    noise_prior_sd: float = 1.0,
    split: float = 0.0,
    random_seed: int = 0,
) -> Pair:
    """Generalized distillation: a teacher reads the PI, and a student on x imitates it.

    The teacher is a point estimate that the student cannot change. ``.always`` is the student,
    and the baseline is the same student with no teacher.

    Parameters
    ----------
    x, x_star : array or DataFrame of shape (rows, columns)
    y : array of shape (rows,)
    family : {"normal", "bernoulli", "categorical"}, optional
        As in :func:`heteroscedastic_dropout`.
    match : {"predictions", "features"}
        With ``"predictions"`` both are linear, and the student's loss is (1 − ``imitation``) times
        its log loss on y, plus ``imitation`` times that on the teacher's softened prediction.
        With ``"features"`` (modality hallucination) the student has tanh units too, and pays
        ``imitation / temperature`` times their squared distance from the teacher's.
    teacher : {"privileged", "both"}
        Whether the teacher reads x* alone, or x as well.
    temperature : float
        Divides the teacher's logits, or multiplies its variance.
    imitation : float
        In [0, 1].
    hidden : int
        The number of tanh units; used only when features are matched.
    prior_sd, intercept_prior_sd, noise_prior_sd : float
        The student's priors, as in :func:`linear`.
    privileged_prior_sd : float
        Scale of the normal prior on the teacher's weights.
    split : float
        The share of rows set aside for the teacher, which makes the certificate about the deployed
        model itself. With 0 the teacher sees the student's rows, and is fitted again in each fold.
    random_seed : int
        Chooses that split, and the teacher's initial weights.

    Returns
    -------
    Pair

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_lupi as lupi
    >>> x, x_star = np.random.default_rng(1).normal(size=(2, 50))
    >>> pair = lupi.models.distillation(x, x_star, x + x_star > 0, temperature=2.0)
    >>> [term.name for term in pair.always.potentials]
    ['imitation']
    """
    import pymc as pm
    import pytensor.tensor as pt

    checks.one_of("match", match, ("predictions", "features"))
    checks.one_of("teacher", teacher, ("privileged", "both"))
    checks.positive(temperature=temperature)
    checks.whole(1, hidden=hidden)
    if not isinstance(imitation, Real) or not 0 <= imitation <= 1:
        raise LupiError(f"`imitation` must be a weight in [0, 1], not {imitation!r}.")
    priors = Priors(prior_sd, privileged_prior_sd, intercept_prior_sd, noise_prior_sd)
    training = BuilderRows.read(x, x_star, y, family)
    training.need_features("Distillation")
    rows, source = training.split(split, random_seed)
    units = hidden if match == "features" else 0
    both = teacher == "both"
    teach = partial(_teach, both=both, hidden=units, prior_sd=privileged_prior_sd, seed=random_seed)

    coords = rows.coords | ({"unit": range(units)} if units else {})
    never, always = pm.Model(coords=coords), pm.Model(coords=coords)
    with never:
        _student(rows, priors, units)
    with always:
        features = _student(rows, priors, units)
        taught = {name: pm.Data(name, value) for name, value in teach(source).items()}
        inputs = pm.Data("x_star", rows.x_star)
        inputs = pt.concatenate([always["x"], inputs], axis=1) if both else inputs
        output = inputs @ taught["teacher_weights"] + taught["teacher_bias"]
        if features is None:
            soft = _soft_log_likelihood(always["y"], output, taught.get("teacher_sd"), temperature)
            pm.Potential("imitation", imitation * (soft - pm.logp(always["y"], always["y"])))
        else:
            distance = ((features - pt.tanh(output)) ** 2).sum(axis=1)
            pm.Potential("imitation", -imitation / temperature * distance)
    return rows.pair(
        never,
        always,
        stand_in=priors.stand_in(),
        notes=(_NOTE,),
        **Stages(rows, source, teach).fields(),
    )


def _student(rows: BuilderRows, priors: Priors, hidden: int) -> Tensor | None:
    """Add the student and its target to the current model; return its hidden features."""
    import pymc as pm

    x = pm.Data("x", rows.x)
    score = linear_score(x, priors)
    features = hidden_layer(x, priors.prior_sd) if hidden else None
    if features is not None:
        score += head(features, rows.outcome.dims)
    rows.outcome.observe(score, rows.y, noise_sd=priors.noise_prior_sd)
    return features


def _teach(rows: BuilderRows, *, both: bool, hidden: int, prior_sd: float, seed: int) -> Arrays:
    """The teacher's layer that the student imitates: its hidden one, or else its output."""
    inputs = np.hstack([rows.x, rows.x_star]) if both else rows.x_star
    direct = inputs[:, :0] if hidden else inputs
    classes = len(rows.outcome.classes or ())
    network = fit_network(
        direct, inputs, rows.y, classes=classes, hidden=hidden, prior_sd=prior_sd, seed=seed
    )
    if hidden:
        return {"teacher_weights": network.hidden_weights, "teacher_bias": network.hidden_bias}
    taught = {"teacher_weights": network.weights, "teacher_bias": network.bias}
    if rows.outcome.family == "normal":
        residual = rows.y - network.score(direct, inputs)[:, 0]
        taught["teacher_sd"] = np.sqrt(np.mean(residual**2, keepdims=True))
    return taught


def _soft_log_likelihood(
    student: Tensor,
    output: Tensor,
    sd: Tensor | None,
    temperature: float,
) -> Tensor:
    """Each row's mean log likelihood of a target drawn from the softened teacher."""
    import pymc as pm
    import pytensor.tensor as pt

    if sd is not None:
        # A normal log density is quadratic, so two points give its mean exactly.
        mean, spread = output[:, 0], sd[0] * temperature**0.5
        return (pm.logp(student, mean - spread) + pm.logp(student, mean + spread)) / 2
    soft = pt.special.softmax(all_logits(output / temperature), axis=1)
    classes = 1 + len(pm.modelcontext(None).coords.get("class", [1]))
    codes = pt.zeros_like(student)
    return sum(soft[:, k] * pm.logp(student, codes + k) for k in range(classes))


METHOD = Builder(
    "distillation",
    "The inputs of a teacher, which a linear student imitates",
    Tags(("number", "binary", "classes")),
    distillation,
)
