"""How often ``train``'s claims are wrong, over many simulated tables. Run with ``-s`` for rates."""

import numpy as np
import pytest
from scipy import stats

from tests.cases import table_cases as cases
from tests.cases.default_cases import rare_class
from tests.cases.table_cases import train, true_gain

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Column .* training range")]
LABELS = 50


def placebo_table(seed):
    """By turns for each method, with PI that has been dealt again among the rows."""
    rng, turn = np.random.default_rng([1, seed]), seed % 4
    if turn == 0:
        rows = cases.finer(seed, LABELS)
        return rows.assign(lab=rows.groupby("y")["lab"].transform(rng.permutation))
    if turn == 1:
        rows = cases.precision(seed, LABELS)
    else:
        rows = cases.surrogate(seed, LABELS, 300, ("number", "binary")[turn - 2])
    return rows.assign(lab=rng.permutation(rows["lab"]))


def test_placebo_pi_is_seldom_said_to_gain():
    claimed = np.array([train(placebo_table(s)).verdict == "deploy_lupi" for s in range(200)])
    print("deploy_lupi, of 50 each:", claimed.reshape(-1, 4).sum(axis=0))
    assert claimed.mean() <= 0.05


def test_the_gain_and_the_worth_cover_the_truth():
    """The true worth is where the baseline's mean score, over many tables, reaches the stack's."""

    def table(seed, labels, unlabelled=0):
        rng = np.random.default_rng([labels, seed])
        rows = cases.features(rng, labels + unlabelled)
        lab = rows.sum(axis=1) / 2 + rng.normal(size=len(rows)) / 2
        y = lab + rng.normal(size=len(rows)) / 2
        return rows.assign(lab=lab + rng.normal(size=len(rows)) / 4, y=y[:labels])

    new, sizes, runs = table(0, 4000), [25, 35, 50, 70, 100, 200], 40
    results = [train(table(seed, LABELS, 300), labelled="at_random") for seed in range(runs)]
    curve = [
        np.mean(
            [
                train(table(seed, size), methods=[], assess=False).baseline.log_score(new).mean()
                for seed in range(20)
            ]
        )
        for size in sizes
    ]
    gain = np.mean([true_gain(result, new) for result in results])

    def worth_of(gain):
        return np.exp(np.interp(curve[sizes.index(LABELS)] + gain, curve, np.log(sizes)))

    gains = sum(not r.gain.lower <= gain <= r.gain.upper for r in results)
    # So few labels seldom show a gain, and a worth needs one. A holdout shows each fit's own.
    held = (train(table(s, LABELS, 300), labelled="at_random", holdout=new) for s in range(runs))
    stated = [r for r in held if r.worth]
    worths = sum(
        not r.worth.lower <= worth_of(r.gain.value) <= (r.worth.upper or np.inf) for r in stated
    )
    print(f"Of {runs}, {gains} intervals miss the gain {gain:.3f}.")
    assert sizes[0] < worth_of(gain) < sizes[-1]
    print(f"Of {len(stated)}, {worths} miss the worth.")
    assert len(stated) > runs / 2
    assert gains <= stats.binom.ppf(0.99, runs, 0.05)
    assert worths <= stats.binom.ppf(0.99, len(stated), 0.05)


@pytest.mark.parametrize(("rows", "cut"), [(200, 4.2), (60, 3.0), (1000, 6.0)])
def test_noise_is_seldom_said_to_gain_for_a_rare_class(rows, cut):
    """The gain's own interval is checked, since the verdict has further guards."""
    tables = {seed: rare_class(seed, rows, cut) for seed in range(40)}
    gains = [train(t, random_seed=seed).gain for seed, t in tables.items() if t["y"].any()]
    claimed = np.array([gain.lower > 0 for gain in gains])
    print(f"A gain in {claimed.sum()} of {len(claimed)} runs.")
    assert claimed.mean() <= 0.025
