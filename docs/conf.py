"""Sphinx's settings."""

import os
import sysconfig
from importlib.metadata import version as installed
from pathlib import Path

project = "pymc-lupi"
release = installed(project)

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "jupyter_execute"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# The tutorials are notebooks. Each runs in a temporary folder, and an error fails the build.
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True
# Their cells call pymc-lupi, which must be this environment's even if that is not activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
os.environ["PYTHONSTARTUP"] = str(Path(__file__).parent / "tutorials" / "startup.py")

autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = project
html_show_copyright = False
html_static_path = ["tutorials/static"]
html_css_files = ["tutorials.css"]


def _examples_as_rubric(app, what, name, obj, options, lines):
    """numpydoc leaves modules alone, and their headings would clash on the API page."""
    if what == "module" and "Examples" in lines:
        at = lines.index("Examples")
        lines[at : at + 2] = [".. rubric:: Examples", ""]


def setup(app):
    app.connect("autodoc-process-docstring", _examples_as_rubric, priority=100)
