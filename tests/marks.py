"""Which cases of a test `make test` runs."""

import pytest


def mostly_slow(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]
