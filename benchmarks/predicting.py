"""The time to predict 100,000 rows, over CatBoost's: `python -m benchmarks.predicting`.

Ours includes the reading of a frame, and each row's 95% interval. Both get one core.
"""

import timeit
import warnings

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor

import pymc_lupi as lupi
from benchmarks.isolation import use_one_core

LABELS, FEATURES, NEW_ROWS = 300, 12, 100_000
PREDICTORS = ("baseline", "recommended", "certified")
TARGETS = {
    "number": lambda score, rng: score,
    "binary": lambda score, rng: 1 * (score > 0),
    "count": lambda score, rng: rng.poisson(np.exp(score / 3)),
    "amount": lambda score, rng: np.exp(score / 4) * (rng.random(len(score)) > 0.3),
}


def features(rows, rng):
    return pd.DataFrame(rng.normal(size=(rows, FEATURES))).add_prefix("x")


def seconds(predict, *arguments, **options):
    return min(timeit.repeat(lambda: predict(*arguments, **options), number=1, repeat=2))


def main():
    use_one_core()
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(1)
    x, new = features(LABELS + 3000, rng), features(NEW_ROWS, rng)
    z = np.sin(2 * x.x0) + x.x1 * x.x2 + x.x3 + rng.normal(size=len(x))
    print(f"| Target | CatBoost, s | {' | '.join(PREDICTORS)} |\n|---|--:|--:|--:|--:|")
    for kind, make in TARGETS.items():
        y = pd.Series(make(z + rng.normal(size=len(x)), rng))[:LABELS]
        peer = CatBoostRegressor(verbose=False, allow_writing_files=False).fit(x[:LABELS], y)
        unit = seconds(peer.predict, new, thread_count=1)
        result = lupi.train(
            x.assign(z=z, y=y),
            target="y",
            privileged="z",
            kind=kind,
            loss=None if kind == "binary" else "crps:-20,20",
            cores=1,
            random_seed=1,
            progressbar=False,
        )
        ratios = (seconds(getattr(result, name).predict, new) / unit for name in PREDICTORS)
        print(f"| {kind} | {unit:.2f} | {' | '.join(f'{r:.0f}' for r in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
