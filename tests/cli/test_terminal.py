import os
import re
import subprocess
import sys

import pytest

from support.suites import write_suite

HEAVY = {"torch", "timm", "transformers", "datasets", "segmentation_models_pytorch"}


def heavy_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "spinbench", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return HEAVY & {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_commands_import_only_what_they_use(cli):
    cli.run(write_suite(seeds="[0, 1]"))
    assert heavy_imports("--help") == set()
    assert heavy_imports("run", "--help") == set()
    assert heavy_imports("results", "out") == set()
    assert heavy_imports("plugins") == {"torch"}


def test_off_a_terminal_progress_is_plain_lines_on_stderr(cli):
    outcome = cli("run", write_suite(priors='["gaussian", "spin"]'))
    assert re.search(r"fit gaussian +epoch 2/2 +NLL [\d.]+ +KL [\d.]+ .* left", outcome.err)
    assert not {"\x1b", "\r"} & set(outcome.err + outcome.out)
    assert re.match(r"\[(\d+)/\1\]", outcome.err.splitlines()[-1])
    assert outcome.out.startswith("tiny: digits")


def test_on_a_terminal_progress_is_live():
    pty = pytest.importorskip("pty")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "spinbench", "run", write_suite(fit="{ epochs = 30 }")]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.PIPE, env=environment) as run:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:
            pass
        table = run.stdout.read()
    os.close(screen)
    assert run.returncode == 0
    assert b"all stages" in shown
    assert b"\x1b[" in shown
    assert b"\x1b" not in table


def test_stages_name_the_options_that_tell_benchmarks_apart_and_no_others(cli):
    plan = cli("plan", "overpruning-uci", "--only", "seed=0", "--only", "method=map").out
    for dataset in ("yacht", "concrete", "energy"):
        assert f"uci dataset={dataset}/mlp seed 0: dense network" in plan
    assert "digits/mlp seed 0: dense network" in cli("plan", write_suite()).out


def test_plan_shows_sharing_and_steps_that_may_not_run(cli):
    plan = cli("plan", write_suite(priors='["gaussian", "moped", "spin"]')).out
    assert re.search(r"dense network +2 +3 +to run", plan)
    assert re.search(r"prune to 30 % +2 +1 +to run", plan)
    assert re.search(r"prune to 60 % +2 +1 +if the search gets there", plan)
