"""Times the whole command on MNIST, from its start to its table, beside bayesian-torch's epoch.

spinbench fits the Gaussian prior of the suite `mnist`, with its validation, checkpoints and
scoring. The peer only trains, on as many rows, which lie ready in memory, with one thread or two,
whichever is faster. It runs before the command and after, as a shared machine's speed drifts.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from contenders import Case, peer

TRAINING_ROWS = 54_000


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--limit", type=int, help="rows, for a trial")
    options = parser.parse_args()
    case = Case("step", "mlp", options.limit or TRAINING_ROWS, (1, 28, 28))
    peers_epoch = peer(case, torch.device("cpu"))

    def peers_best() -> float:
        times = []
        for threads in (1, 2):
            torch.set_num_threads(threads)
            times.append(seconds(peers_epoch))
        return min(times)

    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "spinbench", "run", "mnist", "--device", "cpu"]
        command += ["--only", "prior=gaussian", "--only", "seed=0", "--out", out]
        command += ["--epochs", str(options.epochs)]
        if options.limit:
            command += ["--limit", str(options.limit)]

        def run() -> None:
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        before, whole, after = peers_best(), seconds(run), peers_best()
        cached = seconds(run)
    ours, theirs = whole / options.epochs, statistics.fmean([before, after])
    print(f"bayesian-torch: {before:.1f} and {after:.1f} s an epoch")
    print(
        f"spinbench: {whole:.1f} s in all, {ours:.2f} s an epoch, {theirs / ours:.1f} times as fast"
    )
    print(f"The same command again, with everything cached: {cached:.1f} s")


if __name__ == "__main__":
    main()
