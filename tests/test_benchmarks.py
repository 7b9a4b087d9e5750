import math
import re
import runpy
import subprocess
import sys
import time

import pytest

from support.suites import ROOT, write_suite


@pytest.mark.slow
def test_the_memory_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/scoring_memory.py", "--size", "64", "64"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert outcome.stdout.count(" MB") == 4
    assert outcome.stderr.count("] cityscapes/unet seed 0: fit") == 1


@pytest.mark.slow
def test_the_speed_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/speed/run.py", "--rows", "130", "--rounds", "2"]
    command += ["--device", "cpu", "--only", "mlp-epoch", "mlp-predict", "priors"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for name in ("spinbench", "floor", "peer"):
        times = [float(line.split("|")[2]) for line in lines if line.startswith(f"| {name}")]
        assert len(times) >= 2
        assert min(times) > 0
    assert any(line.startswith("| scale-mixture") for line in lines)


@pytest.mark.slow
def test_the_race_with_numpyro_runs():
    command = [sys.executable, ROOT / "benchmarks/speed/small.py", "--rounds", "1", "--steps", "5"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    times = re.findall(r"^\| (?:spinbench|NumPyro) \| ([\d.]+) ", printed, re.M)
    assert [float(each) > 0 for each in times] == [True] * 4


@pytest.mark.slow
def test_the_benchmark_of_the_command_runs(real_data, monkeypatch):
    monkeypatch.setenv("SPINBENCH_DATA", str(real_data))
    command = [sys.executable, ROOT / "benchmarks/speed/command.py", "--epochs", "1"]
    outcome = subprocess.run([*command, "--limit", "200"], capture_output=True, text=True)
    assert "times as fast" in outcome.stdout, outcome.stderr
    assert outcome.stderr.count("Everything is cached") == 1


@pytest.mark.slow
def test_the_race_with_nuts_runs(real_data, monkeypatch):
    monkeypatch.setenv("SPINBENCH_DATA", str(real_data))
    command = [sys.executable, ROOT / "benchmarks/speed/sampler.py", "--transitions", "80"]
    command += ["--depths", "3", "--no-growth"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert [float(line.split("|")[3]) > 0 for line in printed.splitlines()[2:]] == [True] * 3


def test_the_scale_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks/scale.py", "--stages", "200", "--entries", "20"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "100 rows from 300 stages" in outcome.stdout
    assert outcome.stdout.count("index.html") == 2


def test_where_the_data_say_nothing_the_sampled_horseshoe_has_its_priors_tails(
    cli, monkeypatch, capsys
):
    suite = write_suite(
        task='{ name = "prior-sample", noise = 1e9 }',
        model='"mlp"',
        priors='[{ name = "horseshoe", local_scale = 0.1 }]',
        methods='[{ name = "sghmc", chains = 16, kept = 20, momentum = 0.9, step_size = 0.3 }]',
        fit='{ start = "random", epochs = 1, passes = 25 }',
    )
    cli.run(suite)
    monkeypatch.setattr(sys, "argv", ["horseshoe_tails.py", "out"])
    runpy.run_path(ROOT / "benchmarks/horseshoe_tails.py", run_name="__main__")
    balance, *tails = map(float, capsys.readouterr().out.split("|")[-5:-1])
    assert balance == pytest.approx(0, abs=0.02)
    assert tails == pytest.approx([0.01] * 3, abs=0.0035)


def test_make_gpu_rehearses_every_part_on_a_cpu():
    command = ["make", "-C", ROOT, "gpu", f"PYTHON={sys.executable}", "DEVICE=cpu"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.count("| passed |") == 5
    assert re.search(r"^[1-9]\d* skipped", outcome.stdout, re.M)
    for model in ("mlp", "resnet20", "densenet30", "vit", "cnn-vit", "resnet18", "unet"):
        (row,) = re.findall(rf"^\| {model} \|.*?\|(.*)\|", outcome.stdout, re.M)
        assert [float(cell) > 0 for cell in row.split("|")] == [True] * 4
    assert "`cifar` takes about" in outcome.stdout


@pytest.mark.parametrize(
    ("same", "control", "passes"),
    [
        ({"nll": 1.005}, {"nll": 2.0}, True),
        ({"nll": 1.02}, {"nll": 2.0}, False),
        ({"nll": math.nan}, {"nll": 2.0}, False),
        ({}, {"nll": 2.0}, False),
        ({"nll": 1.0}, {"nll": 1.005}, False),
    ],
)
def test_a_gpu_comparison_fails_on_a_difference_or_an_unnoticed_control(same, control, passes):
    comparison = runpy.run_path(ROOT / "benchmarks/gpu/agreement.py")["Comparison"]
    assert comparison("", 0.01, {"nll": 1.0}, same, control).passes() == passes


@pytest.mark.parametrize(
    ("code", "seconds", "verdict"),
    [("raise SystemExit(1)", 600, "FAILED"), ("import time; time.sleep(600)", 0.2, "STOPPED")],
)
def test_a_part_of_the_gpu_check_that_fails_or_hangs_fails_it(code, seconds, verdict, capsys):
    driver = runpy.run_path(ROOT / "benchmarks/gpu/run.py")
    part = driver["Part"]("part", ["-c", code])
    assert not driver["run_parts"]([part], 1, time.monotonic() + seconds)
    assert verdict in capsys.readouterr().out
