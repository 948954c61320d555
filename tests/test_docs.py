"""Runs the code in the README, the manual and the docstrings.

The tutorials are not run here, since building the manual runs them. A page's blocks run in order,
in one namespace, in a folder that holds only ``examples``.

- A ``python`` block is run; if its first line is ``# name.py``, it is written to that file.
- In a ``bash`` block, the ``pymc-lupi`` commands are run, and must succeed.
- ``<!-- slow -->`` above a block keeps it for ``make test-all``.
- ``<!-- not run: reason -->`` above a block skips it.
"""

import ast
import doctest
import itertools
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from pymc_lupi.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DOCUMENTED = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("pymc_lupi/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    slow: bool


def commands_in(script):
    lines = script.replace("\\\n", " ").splitlines()
    for line in (line for line in lines if re.match(r"(\S*/)?pymc-lupi ", line)):
        words = shlex.split(line, comments=True)[1:]
        yield list(itertools.takewhile(lambda word: word not in ("|", ">"), words))


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for token in MarkdownIt().parse(text):
        runs = token.info == "python" or (token.info == "bash" and any(commands_in(token.content)))
        if token.type == "fence" and runs:
            above = "\n".join(text.splitlines()[: token.map[0]]).rstrip().rpartition("\n")[2]
            if not above.startswith("<!-- not run: "):
                yield Block(token.info, token.content, token.map[0] + 1, above == "<!-- slow -->")


def runs_of(page):
    blocks = list(blocks_of(page))
    if quick := [block for block in blocks if not block.slow]:
        yield pytest.param(page, quick, id=page.name)
    if quick != blocks:
        yield pytest.param(page, blocks, id=f"{page.name}-whole", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def reader_s_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # Starting workers would cost more than the work.
    monkeypatch.syspath_prepend(tmp_path)
    yield
    plt.close("all")
    for written in tmp_path.glob("*.py"):
        sys.modules.pop(written.stem, None)


@pytest.mark.parametrize(("page", "blocks"), [run for page in PAGES for run in runs_of(page)])
def test_the_page_s_code_runs(page, blocks):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if block.language == "bash":
            for arguments in commands_in(block.code):
                outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert outcome.exit_code == 0, f"{page.name}:{block.line}\n{outcome.output}"
        elif named := re.match(r"# (\w+\.py)\n", block.code):
            Path(named[1]).write_text(block.code, encoding="utf-8")
        else:
            exec(compile("\n" * block.line + block.code, page, "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("module", DOCUMENTED)
def test_the_docstrings_examples_run(module):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.testmod(import_module(module), optionflags=flags)
    assert outcome.attempted
    assert not outcome.failed


def test_the_page_on_warnings_quotes_the_source():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.glob("pymc_lupi/**/*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (x.value for x in nodes if isinstance(x, ast.Constant) and x not in docstrings)
    source = "\n".join(value for value in constants if isinstance(value, str))
    quotes = re.findall(r'"(.*?)"', (ROOT / "docs/warnings.md").read_text(encoding="utf-8"))
    assert len(quotes) > 30
    assert [quote for quote in quotes if quote not in source] == []
