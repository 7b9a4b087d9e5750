import gc
import json
import os
import signal
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import sklearn.datasets
import torch

from spinbench.cli.app import main

# `make gpu` runs the GPU tests with pytest alone.
if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=40, database=None
    )
    settings.load_profile("seeded")

_REAL_DATA = os.environ.get("SPINBENCH_DATA") and Path(os.environ["SPINBENCH_DATA"]).resolve()
# Results are compared bit for bit across processes, which needs one thread count throughout.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# Large tensors then cost far fewer page faults.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Each of several thousand runs would parse the same file again.
sklearn.datasets.load_digits = cache(sklearn.datasets.load_digits)
# By default much time goes into searching the libraries' objects for cycles.
gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPINBENCH_DATA", raising=False)
    monkeypatch.setenv("SPINBENCH_CACHE", str(tmp_path / "cache"))
    # No test cuts the power, so none needs to wait for the disk.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    # ArviZ takes seconds for the thousand predictions by which chains are usually judged.
    monkeypatch.setattr("spinbench_plugins.methods.samples._OUTPUTS_WATCHED", 30)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not _REAL_DATA:
        stop = pytest.fail if os.environ.get("SPINBENCH_REQUIRE_DATA") else pytest.skip
        stop("set SPINBENCH_DATA to a folder of real data; see docs/data.md")
    return _REAL_DATA


@pytest.fixture(scope="session")
def contest_data(real_data, tmp_path_factory):
    """The real data, with made-up training files for Fashion-MNIST, which the folder may lack."""
    from support.files import labelled_images, write_idx

    folder = tmp_path_factory.mktemp("data")
    for each in real_data.iterdir():
        if each.name != "fashion-mnist":
            (folder / each.name).symlink_to(each)
    write_idx(folder / "fashion-mnist", "train", *labelled_images(200, seed=0))
    for file in real_data.glob("fashion-mnist/t10k-*"):
        (folder / "fashion-mnist" / file.name).symlink_to(file)
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    """The real command, in this process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def __call__(self, *arguments, status=0):
        self._monkeypatch.setattr(sys, "argv", ["spinbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        outcome = Outcome(stopped.value.code or 0, *self._capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    def rows(self, folder="out"):
        return json.loads(self("results", folder, "--format", "json").out)

    def run(self, suite, *arguments, out="out", status=0):
        """Run on the CPU, and return all the rows in the folder."""
        self("run", suite, "--out", out, "--device", "cpu", *arguments, status=status)
        return self.rows(out)

    def refusal(self, *arguments):
        """The message for bad input, which has to be short and come before any training."""
        outcome = self(*arguments, status=2)
        assert outcome.out == ""
        assert 1 <= len(outcome.err.strip().splitlines()) <= 2, outcome.err
        assert not list(Path().glob("**/stages/*"))
        return outcome.err


@pytest.fixture
def cli(capsys, monkeypatch):
    return Cli(capsys, monkeypatch)
