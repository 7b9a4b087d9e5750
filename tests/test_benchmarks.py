import subprocess
import sys

from support.suites import ROOT


def test_the_memory_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/scoring_memory.py", "--size", "64", "64"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert outcome.stdout.count(" MB") == 4
    assert outcome.stderr.count("] cityscapes/unet seed 0: fit") == 1
