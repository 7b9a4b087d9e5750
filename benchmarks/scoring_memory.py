"""Peak memory of scoring, by the number of test rows and of draws (Linux).

By default it scores a Bayesian U-Net on noise in the Cityscapes layout. With `--classes`, it scores
a small MLP on made-up rows of that many classes. It first fits one epoch. Then, for each case, the
real command scores that fit in a new process, whose peak resident set is read from the kernel.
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

IMAGES_AND_DRAWS = ((1, 2), (10, 2), (1, 30))
MANY_CLASSES = """
import numpy as np
import spinbench

class ManyClasses(spinbench.Task):
    classes: int
    test_rows: int

    def load(self, split, source):
        # A tenth of the training rows are held out, so 2,500 fit the temperature.
        rows = 25_000 if split == "train" else self.test_rows
        random = np.random.default_rng(0)
        inputs, labels = random.normal(size=(rows, 8)), random.integers(self.classes, size=rows)
        return spinbench.Split(inputs, labels, self.classes)
"""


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


def peak_megabytes(scratch: Path, suite: str, draws: int, *flags: str) -> int:
    command = [sys.executable, "-m", "spinbench", "run", suite, "--device", "cpu", *flags]
    command += ["--data", str(scratch), "--out", str(scratch / "run"), "--epochs", "1"]
    command += ["--only", "prior=gaussian", "--only", "seed=0", "--jobs", "1"]
    command += ["--set", "fit.validation_samples=1", "--set", f"evaluate.samples={draws}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=scratch) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the run failed")
    return usage.ru_maxrss * 1024 // 10**6


def measure_segmentation(scratch: Path, size: tuple[int, int]) -> None:
    write_scenes(scratch / "cityscapes", "train", 3, size)
    write_scenes(scratch / "cityscapes", "val", 1, size)
    print(f"fitting at batch size 2: {peak_megabytes(scratch, 'cityscapes', 1)} MB", flush=True)
    for images, draws in IMAGES_AND_DRAWS:
        write_scenes(scratch / "cityscapes", "val", images, size)
        peak = peak_megabytes(scratch, "cityscapes", draws)
        print(f"scoring, test images {images}, draws {draws}: {peak} MB", flush=True)


def measure_classification(scratch: Path, classes: int, cases: list[tuple[int, int]]) -> None:
    (scratch / "many.py").write_text(MANY_CLASSES)
    (scratch / "many.toml").write_text(
        'plugins = ["many.py"]\npriors = ["gaussian"]\nmodel = { name = "mlp", hidden = [16] }\n'
    )
    for rows, draws in cases:
        task = f'task={{ name = "many-classes", classes = {classes}, test_rows = {rows} }}'
        peak = peak_megabytes(scratch, "many.toml", draws, "--set", task)
        print(f"scoring, test rows {rows}, draws {draws}: {peak} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs=2, type=int, default=(1024, 2048), metavar=("H", "W"))
    parser.add_argument("--classes", type=int, help="measure classification instead")
    parser.add_argument("--rows", nargs="+", type=int, default=(2500, 50_000), help="test rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.classes:
            cases = [(100, 1), *((rows, 30) for rows in options.rows)]
            measure_classification(Path(name), options.classes, cases)
        else:
            measure_segmentation(Path(name), tuple(options.size))


if __name__ == "__main__":
    main()
