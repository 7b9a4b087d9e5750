"""Times planning a suite of 10,000 stages, and building a board of 5,000 made-up entries."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spinbench.board.command import reproducing_command

TEMPLATE = Path(__file__).parents[1] / "tests/leaderboard/format-1/digits-mlp"


def timed(title: str, *arguments: object) -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "spinbench", *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    last = output.splitlines()[-1]
    print(f"{title}: {time.perf_counter() - began:.1f} s ({last})", flush=True)


def write_suite(path: Path, stages: int) -> None:
    sigmas = [0.001 * (1 + step) for step in range(max(1, stages // 200))]
    grid = f"{{ sparsity = {[step / 10 for step in range(10)]}, sigma = {sigmas} }}"
    path.write_text(
        f'task = "cifar10"\nmodel = "resnet20"\nseeds = {list(range(10))}\n'
        f'priors = [{{ name = "spin", grid = {grid} }}]\n'
    )


def write_board(folder: Path, entries: int, tables: int) -> None:
    entry, chance = json.loads(next(TEMPLATE.glob("gaussian-*")).read_text()), random.Random(0)
    first = entry["runs"][0]
    folder.mkdir()
    for number in range(entries):
        entry["settings"]["fit"]["epochs"] = 1 + number % tables
        level = chance.uniform(0.5, 2)
        runs = [
            {
                **first,
                "seed": seed,
                "metrics": first["metrics"] | {"nll": chance.gauss(level, 0.01), "accuracy": 0.8},
            }
            for seed in range(5)
        ]
        changes = {"label": f"prior {number}", "seeds": list(range(5)), "runs": runs}
        changes["command"] = reproducing_command(entry | changes, None)
        (folder / f"{number}.json").write_text(json.dumps(entry | changes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=10_000)
    parser.add_argument("--entries", type=int, default=5000)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the sites")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_suite(scratch / "suite.toml", options.stages)
        timed("plan", "plan", scratch / "suite.toml", "--out", scratch / "run")
        for tables in (100, 1):
            board, site = scratch / f"board-{tables}", (options.keep or scratch) / f"site-{tables}"
            write_board(board, options.entries, tables)
            timed(
                f"build, {tables} tables", "leaderboard", "build", "--board", board, "--out", site
            )


if __name__ == "__main__":
    main()
