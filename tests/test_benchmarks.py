import subprocess
import sys

import pytest

from support.suites import ROOT


@pytest.mark.slow
def test_the_memory_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/scoring_memory.py", "--size", "64", "64"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert outcome.stdout.count(" MB") == 4
    assert outcome.stderr.count("] cityscapes/unet seed 0: fit") == 1


@pytest.mark.slow
def test_the_speed_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/speed/run.py", "--rows", "130", "--rounds", "2"]
    command += ["--device", "cpu", "--only", "mlp-epoch", "mlp-predict"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for name in ("spinbench", "floor", "peer"):
        times = [float(line.split("|")[2]) for line in lines if line.startswith(f"| {name}")]
        assert len(times) >= 2
        assert min(times) > 0


def test_the_scale_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/scale.py", "--stages", "200", "--entries", "20"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "100 rows from 300 stages" in outcome.stdout
    assert outcome.stdout.count("index.html") == 2
