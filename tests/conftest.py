import math
import os

import pytest

# Most tests are of the mathematics, which is the same on the back end that needs no compiling.
os.environ.setdefault("PYMC_LUPI_BACKEND", "numpy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def without_learning_curves(monkeypatch):
    """They take a third of a training's time, and change only the worth."""
    monkeypatch.setattr("pymc_lupi.stacking.training._FEWEST_FOR_CURVE", math.inf)


@pytest.fixture
def without_certificates(monkeypatch):
    """They take another third, and no verdict reads them."""
    monkeypatch.setattr("pymc_lupi.stacking.training.TrainingRun._certify", lambda *_: None)
