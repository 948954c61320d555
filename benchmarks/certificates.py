"""How tight `train`'s certificates are on real tables: `python -m benchmarks.certificates`.

A bound is useful if it is below the loss of the trivial predictor, which ignores the features.
"""

import numpy as np

import pymc_lupi as lupi
from benchmarks import gain_tasks
from benchmarks.gain_protocol import split

TASKS = ("glucose", "churn", "spam", "blood_tests", "reading_score", "concrete")
LABELS, SPLITS = 300, 3


def certificates(task, seed):
    frame = split(task, LABELS, seed)[0]
    columns = {"target": task.target, "privileged": task.privileged, "features": task.features}
    return lupi.train(frame, **columns, cores=1, random_seed=1, progressbar=False).certificates


def main():
    print("| Task | Loss | Bound | Trivial | Splits certified |\n|---|---|--:|--:|--:|")
    for name in TASKS:
        task = getattr(gain_tasks, name)()
        found = [each for seed in range(SPLITS) if (each := certificates(task, seed))]
        cells = ["", "", ""]
        if found:
            means = np.mean([[c.scale * c.lupi_upper, c.scale * c.trivial] for c in found], axis=0)
            cells = [found[0].loss, *(f"{mean:.3g}" for mean in means)]
        print(f"| `{name}` | {' | '.join(cells)} | {len(found)} |", flush=True)


if __name__ == "__main__":
    main()
