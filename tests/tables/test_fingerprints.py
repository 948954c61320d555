import numpy as np
import pytest

from pymc_lupi.tables.fingerprints import holds_a_statistic, is_standardised, label_copies

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "signs": lambda rng, n: rng.choice([-1.0, 1.0], n),
    "steps": lambda rng, n: rng.integers(-2, 3, n) / 2,
    "indicator": lambda rng, n: (rng.random(n) < 0.3) * 1.0,
    "shares": lambda rng, n: rng.random(n).round(2),
    "clipped": lambda rng, n: rng.normal(0.5, 1, n).clip(0, 1),
}
SCALINGS = {
    "z": lambda x: (x - x.mean()) / x.std(),
    "z, as pandas does it": lambda x: (x - x.mean()) / x.std(ddof=1),
    "z, through a file": lambda x: ((x - x.mean()) / x.std()).round(3),
    "z, in single precision": lambda x: ((x - x.mean()) / x.std()).astype("f4").astype(float),
    "centred": lambda x: x - x.mean(),
    "min-max": lambda x: (x - x.min()) / np.ptp(x),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_raw_columns_are_not_taken_for_standardised(kind):
    rng = np.random.default_rng(0)
    assert sum(is_standardised(COLUMNS[kind](rng, 60)) for _ in range(1000)) <= 1


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("rows", [10, 60, 2000])
def test_standardised_columns_are_recognised(scaling, rows):
    columns = 50 + 9 * np.random.default_rng(0).gamma(3, size=(50, rows))
    assert all(is_standardised(SCALINGS[scaling](column)) for column in columns)


def test_only_a_statistic_of_these_rows_is_found_in_a_prior():
    rng = np.random.default_rng(0)
    y, x = rng.normal(3, 2, size=(50, 1)), rng.normal(size=(50, 300))
    assert not holds_a_statistic(np.r_[rng.random(1000), 1, 2.5, 300**-0.5], y, x)
    for number in (y.mean(), 2 * y.std(ddof=1), 2.5 * y.std() / x[:, 7].std(), 1 / x[:, 0].std()):
        assert holds_a_statistic(np.array([0, number]), y, x)


def test_rows_that_agree_by_chance_are_not_copies():
    rng = np.random.default_rng(0)
    dose = rng.choice(np.linspace(0, 1, 20), 200)
    assert label_copies(np.c_[dose, dose**2, rng.random(200) < dose]) is None
    assert label_copies(np.tile(rng.integers(9, size=(200, 2)), 2) * [1, 1, 2, 3.0]) is None
    assert label_copies(rng.integers(3, size=(200, 4)) * 1.0) is None
    assert label_copies(rng.normal(size=(50, 3))[np.r_[0, :50]]) is None
    source = rng.integers(50, size=80)
    labels = label_copies(rng.normal(size=(50, 3))[source])
    np.testing.assert_array_equal(labels[:, None] == labels, source[:, None] == source)
