"""How often ``train``'s claims are wrong, over many simulated tables. Run with ``-s`` for rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.cases import table_cases as cases
from tests.cases.default_cases import rare_class
from tests.cases.table_cases import train, true_gain

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Column .* training range"),
    pytest.mark.usefixtures("without_certificates"),
]
LABELS = 50


def ordinary_table(seed, turn, labels, unlabelled=0):
    """By turns for each method."""
    if turn < 2:
        return (cases.finer, cases.precision)[turn](seed, labels)
    return cases.surrogate(seed, labels, unlabelled, ("number", "binary")[turn - 2])


def placebo_table(seed):
    """The PI has been dealt again among the rows. A finer measurement stays within its class."""
    rng, rows = np.random.default_rng([1, seed]), ordinary_table(seed, seed % 4, LABELS, 300)
    if seed % 4 == 0:
        return rows.assign(lab=rows.groupby("y")["lab"].transform(rng.permutation))
    return rows.assign(lab=rng.permutation(rows["lab"]))


@pytest.mark.usefixtures("without_learning_curves")
@pytest.mark.parametrize("held_out", [0, 2000])
def test_placebo_pi_is_seldom_said_to_gain(held_out):
    def verdict(seed):
        holdout = ordinary_table(900 + seed, seed % 4, held_out) if held_out else None
        return train(placebo_table(seed), holdout=holdout).verdict

    claimed = np.array([verdict(seed) == "deploy_lupi" for seed in range(200)])
    print("deploy_lupi, of 50 each:", claimed.reshape(-1, 4).sum(axis=0))
    assert claimed.mean() <= 0.05


def linear_table(seed, width, labels, unlabelled=0):
    """The surrogate saves labels in proportion to the number of features."""
    rng = np.random.default_rng([labels, seed])
    rows = pd.DataFrame(rng.normal(size=(labels + unlabelled, width))).add_prefix("x")
    lab = rows.sum(axis=1) / np.sqrt(width) + rng.normal(size=len(rows)) / 2
    y = lab + rng.normal(size=len(rows)) / 2
    return rows.assign(lab=lab + rng.normal(size=len(rows)) / 4, y=y[:labels])


@pytest.mark.usefixtures("without_learning_curves")
def test_the_gain_covers_the_truth():
    new, runs = linear_table(0, 4, 4000), 40
    results = [train(linear_table(s, 4, LABELS, 300), labelled="at_random") for s in range(runs)]
    gain = np.mean([true_gain(result, new) for result in results])
    misses = sum(not r.gain.lower <= gain <= r.gain.upper for r in results)
    print(f"Of {runs}, {misses} intervals miss the gain {gain:.3f}.")
    assert misses <= stats.binom.ppf(0.99, runs, 0.05)


def test_the_worth_covers_the_truth():
    """The true worth is where the baseline's mean score, over many tables, reaches the stack's."""
    width, sizes, runs = 20, [35, 50, 70, 100, 200, 500], 40
    new = linear_table(0, width, 4000)

    def baseline_score(seed, size):
        result = train(linear_table(seed, width, size), methods=[], assess=False)
        return result.baseline.log_score(new).mean()

    curve = [np.mean([baseline_score(seed, size) for seed in range(10)]) for size in sizes]
    # So few labels seldom show a gain, and a worth needs one. A holdout shows each fit's own.
    tables = (linear_table(seed, width, LABELS, 300) for seed in range(runs))
    stated = [r for r in (train(t, labelled="at_random", holdout=new) for t in tables) if r.worth]
    reached = [r.recommended.log_score(new).mean() for r in stated]
    # A truth beyond the last size is held there, which is where an interval's upper end opens.
    truths = np.exp(np.interp(reached, curve, np.log(sizes)))
    misses = sum(
        not r.worth.lower <= truth <= (r.worth.upper or np.inf)
        for r, truth in zip(stated, truths, strict=True)
    )
    closed = sum(r.worth.upper is not None for r in stated)
    print(f"Of {len(stated)}, {misses} miss the worth, and {closed} have an upper end.")
    assert len(stated) > runs / 2
    assert misses <= stats.binom.ppf(0.99, len(stated), 0.05)


@pytest.mark.usefixtures("without_learning_curves")
@pytest.mark.parametrize(("rows", "cut"), [(200, 4.2), (60, 3.0), (1000, 6.0)])
def test_noise_is_seldom_said_to_gain_for_a_rare_class(rows, cut):
    """The gain's own interval is checked, since the verdict has further guards."""
    tables = {seed: rare_class(seed, rows, cut) for seed in range(40)}
    gains = [train(t, random_seed=seed).gain for seed, t in tables.items() if t["y"].any()]
    claimed = np.array([gain.lower > 0 for gain in gains])
    print(f"A gain in {claimed.sum()} of {len(claimed)} runs.")
    assert claimed.mean() <= 0.025
