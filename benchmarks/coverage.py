"""How often the 95 % intervals of a regression on a table cover, by its size and its noise.

Each table is y = 10 x + noise, run with the defaults of `table` and `mlp`. It has the training
rows of a table of that size, and at least 2,000 test rows, so that the coverage is known well.
Large tables train for fewer epochs: as many as make about `--steps` steps.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import spinbench


def scores(rows: int, noise_share: float, steps: int, folder: Path) -> list[str]:
    training, testing = round(0.8 * rows), max(2000, round(0.2 * rows))
    random = np.random.default_rng(rows)
    x, noise = random.normal(size=(2, training + testing))
    table = np.column_stack([x, 10 * x + 10 * noise_share * noise])
    np.savetxt(folder / "line.csv", table, delimiter=",", header="x,y", comments="")
    task = {"name": "table", "path": str(folder / "line.csv"), "target": "y"}
    suite = {
        "task": {**task, "test_share": testing / len(table)},
        "model": "mlp",
        "priors": ["gaussian"],
        "baselines": ["dense"],
    }
    epochs = min(90, max(1, round(steps * 128 / training)))
    found = spinbench.run(suite, folder / "run", epochs=epochs, progress=False, compile=False)
    best = np.log(10 * noise_share * np.sqrt(2 * np.pi * np.e))
    return [f"{row.coverage95:.3f} ({row.nll - best:+.2f})" for row in found.itertuples()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 300, 1000, 10_000, 100_000])
    parser.add_argument("--noise", type=float, nargs="+", default=[0.01, 0.1, 1.0])
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    print("Coverage, and in brackets the NLL less that of the true model.\n")
    print("| Rows | Noise over the signal's sd | dense | gaussian |\n|--:|--:|--:|--:|")
    for rows in options.rows:
        for share in options.noise:
            with tempfile.TemporaryDirectory() as folder:
                cells = scores(rows, share, options.steps, Path(folder))
            print(f"| {rows:,} | {share:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
