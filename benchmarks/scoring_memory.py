"""Peak memory of scoring a Bayesian U-Net, by the number of images and of draws (Linux).

It writes noise in the Cityscapes layout and fits one epoch. Then, for each case, the real command
scores that fit in a new process, whose peak resident set is read from the kernel.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

CASES = ((1, 2), (10, 2), (1, 30))


def write_scenes(folder: Path, part: str, count: int, size: tuple[int, int]) -> None:
    random = np.random.default_rng(count)
    for tree, ending, shape, values in (
        ("leftImg8bit", "leftImg8bit", (*size, 3), 256),
        ("gtFine", "gtFine_labelIds", size, 34),
    ):
        shutil.rmtree(folder / tree / part, ignore_errors=True)
        (city := folder / tree / part / "city").mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(values, size=shape, dtype=np.uint8)
            Image.fromarray(pixels).save(city / f"city_{number:06}_{ending}.png", compress_level=1)


def peak_megabytes(scratch: Path, draws: int) -> int:
    command = [sys.executable, "-m", "spinbench", "run", "cityscapes", "--device", "cpu"]
    command += ["--data", str(scratch), "--out", str(scratch / "run"), "--epochs", "1"]
    command += ["--only", "prior=gaussian", "--only", "seed=0"]
    command += ["--set", "fit.validation_samples=1", "--set", f"evaluate.samples={draws}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the run failed")
    return usage.ru_maxrss * 1024 // 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs=2, type=int, default=(1024, 2048), metavar=("H", "W"))
    size = tuple(parser.parse_args().size)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_scenes(scratch / "cityscapes", "train", 3, size)
        write_scenes(scratch / "cityscapes", "val", 1, size)
        print(f"fitting at batch size 2: {peak_megabytes(scratch, draws=1)} MB", flush=True)
        for images, draws in CASES:
            write_scenes(scratch / "cityscapes", "val", images, size)
            peak = peak_megabytes(scratch, draws)
            print(f"scoring, test images {images}, draws {draws}: {peak} MB", flush=True)


if __name__ == "__main__":
    main()
