"""A table's pair as a Python file for the user to edit.

Text from the table reaches the file only through ``repr``, so a name never becomes code.
"""

from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from pymc_lupi.methods.builders import REGRESSIONS, builder_call
from pymc_lupi.methods.table_pair import TablePair

_HEAD = '''\
"""A pair of models for a table. Edit them, then run `pymc-lupi compare` on this file.

Keep the baseline as flexible as the deployed model: a change to one usually belongs in both.
"""

from pathlib import Path

{imports}import pymc_lupi as lupi

# Reads and encodes the table: numbers are standardised, and categories become indicators.
table = lupi.from_table(
    {path},
{arguments})
'''
_DEPLOYMENTS = {
    "marginalize": "Averages the prediction over a linear model of x_star given x.",
    "noise": "Drops noise_weights, and folds the average noise into the other variables.",
    "drop": "None: deployment is inferred, and drops privileged_weights.",
}


def models_script(
    pair: TablePair, source: Path, arguments: Mapping[str, Any], destination: Path
) -> str:
    """The text of a file that builds the same pair, given ``from_table``'s arguments."""
    builder, options = builder_call(pair.table, pair.y)
    spelled_out = pair.table.method in REGRESSIONS
    body = _regressions(pair, options) if spelled_out else _builder(builder, options)
    libraries = {"np.": "import numpy as np\n", "pm.": "import pymc as pm\n"}
    head = _HEAD.format(
        imports="".join(line for prefix, line in libraries.items() if prefix in body),
        path=_path(source.resolve(), destination.resolve().parent),
        arguments="".join(f"    {name}={value!r},\n" for name, value in arguments.items()),
    )
    return head + body


def _builder(builder: str, options: Mapping[str, Any]) -> str:
    listed = "".join(f", {name}={value!r}" for name, value in options.items())
    return (
        f"\n# help(lupi.models.{builder}) lists the priors and other options.\n"
        f"pair = table.edited(lupi.models.{builder}(table.x, table.x_star, table.y{listed}))\n"
        "never, always, deploy = pair.never, pair.always, pair.deploy\n"
    )


def _path(source: Path, folder: Path) -> str:
    """A table beside the file is found from there, so that the two can move together."""
    if source.is_relative_to(folder):
        return f"Path(__file__).parent / {source.relative_to(folder).as_posix()!r}"
    return f"Path({str(source)!r})"


def _regressions(pair: TablePair, options: Mapping[str, Any]) -> str:
    kind, method = pair.table.target.kind, pair.table.method
    gaps = any(column.missing for column in pair.table.privileged)
    score = _score(pair, options)
    values = 'table.always["x_star"].get_value()' if gaps else "table.x_star"
    always = [*score, f'x_star = pm.Data("x_star", {values})']
    if gaps:
        always.insert(-1, "# With the entries that were not measured filled in.")
    sd, effect = options["privileged_prior_sd"], None
    if method == "noise":
        effect = "scale"
        always += [
            f'noise_weights = pm.Normal("noise_weights", 0, {sd}, dims="privileged")',
            "scale = pm.math.exp(x_star @ noise_weights)",
        ]
    else:
        always += [
            f'extra = pm.Normal("privileged_weights", 0, {sd}, dims={_dims("privileged", kind)})',
            "score = score + x_star @ extra",
        ]
        if gaps and method == "marginalize":
            effect = "variance"
            always += [
                "# What is unknown about those entries adds this variance to the score.",
                'cov = pm.Data("x_star_cov", table.always["x_star_cov"].get_value())',
                "variance = pm.math.maximum((cov @ extra * extra).sum(axis=1), 0)",
            ]
    return (
        "\n# The baseline, which never sees the privileged columns.\n"
        + _model("never", [*score, *_likelihood(kind, None)])
        + "\n# The model that is trained with them.\n"
        + _model("always", [*always, *_likelihood(kind, effect)])
        + f"\n# {_DEPLOYMENTS[method]}\ndeploy = table.deploy\n"
        + "\npair = table.edited(never=never, always=always, deploy=deploy)\n"
    )


def _model(name: str, lines: list[str]) -> str:
    body = indent("\n".join(lines), "    ")
    return f"with pm.Model(coords=table.{name}.coords) as {name}:\n{body}\n"


def _dims(first: str, kind: str) -> str:
    return f'("{first}", "class")' if kind == "classes" else f'"{first}"'


def _score(pair: TablePair, options: Mapping[str, Any]) -> list[str]:
    kind = pair.table.target.kind
    dims = ', dims="class"' if kind == "classes" else ""
    lines = [
        'x = pm.Data("x", table.x)',
        f'intercept = pm.Normal("intercept", 0, {options["intercept_prior_sd"]}{dims})',
    ]
    if not pair.table.features:
        rows = "x.sum(axis=1, keepdims=True)" if dims else "x.sum(axis=1)"
        return [*lines, f"score = intercept + {rows}  # x has no columns, but counts the rows"]
    return [
        *lines,
        f'weights = pm.Normal("weights", 0, {options["prior_sd"]}, dims={_dims("feature", kind)})',
        "score = intercept + x @ weights",
    ]


def _likelihood(kind: str, effect: str | None) -> list[str]:
    """The lines that observe the target, given ``score`` and the variable named by ``effect``."""
    sigma = 'sigma = pm.HalfNormal("sigma", 1)' + (" * scale" if effect == "scale" else "")
    if kind == "number":
        noise = "pm.math.sqrt(sigma**2 + variance)" if effect == "variance" else "sigma"
        return [sigma, f'pm.Normal("y", score, {noise}, observed=table.y)']
    if kind == "count":
        widened = [
            "score = score + variance / 2",
            "dispersion = (1 + dispersion) * pm.math.exp(variance) - 1",
        ]
        return [
            sigma,
            "dispersion = sigma**2 + 1e-6",
            *(widened if effect == "variance" else []),
            'pm.NegativeBinomial("y", pm.math.exp(score), 1 / dispersion, observed=table.y)',
        ]
    lines = {
        None: [],
        "scale": ["score = score / scale" + ("[:, None]" if kind == "classes" else "")],
        "variance": ["score = score / pm.math.sqrt(1 + np.pi * variance / 8)"],
    }[effect]
    if kind == "binary":
        return [*lines, 'pm.Bernoulli("y", logit_p=score, observed=table.y)']
    return [
        *lines,
        "logits = pm.math.concatenate([0 * score[:, :1], score], axis=1)  # the first class is 0",
        'pm.Categorical("y", logit_p=logits, observed=table.y)',
    ]
