"""A summary as HTML. Jinja escapes every value, so users' names stay text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pymc_lupi.reporting.document import Summary


def notebook_html(summary: Summary) -> str:
    """The conclusion, with each section folded beneath its answer."""
    return render("notebook.html", summary=summary)


def render(template: str, **values: Any) -> str:
    """One of the package's templates, filled in."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("pymc_lupi.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
