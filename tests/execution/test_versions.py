"""A checkpoint and a result know the version of every library that can change the numbers."""

import json
from importlib.metadata import version

import pytest

from pymc_lupi import LupiError
from pymc_lupi.execution.checkpoint import MANIFEST, Checkpoint
from pymc_lupi.results import record


@pytest.mark.parametrize("library", ["scikit-learn", "bambi", "formulae", "pandas", "llvmlite"])
def test_a_checkpoint_from_another_version_is_refused(tmp_path, library):
    Checkpoint(tmp_path, "a run")
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    assert manifest["versions"][library] == version(library)
    manifest["versions"][library] = "0.1"
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(LupiError, match="other versions of the libraries"):
        Checkpoint(tmp_path, "a run")


def test_a_library_that_is_not_installed_is_left_out(monkeypatch):
    monkeypatch.setattr(record, "_LIBRARIES", "numpy not-installed")
    assert list(record.installed_versions.__wrapped__()) == ["python", "numpy"]
