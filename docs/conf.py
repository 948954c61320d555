"""Sphinx's settings."""

from importlib.metadata import version as installed

project = "pymc-lupi"
release = installed(project)

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = project
html_show_copyright = False


def _examples_as_rubric(app, what, name, obj, options, lines):
    """numpydoc leaves modules alone, and their headings would clash on the API page."""
    if what == "module" and "Examples" in lines:
        at = lines.index("Examples")
        lines[at : at + 2] = [".. rubric:: Examples", ""]


def setup(app):
    app.connect("autodoc-process-docstring", _examples_as_rubric, priority=100)
