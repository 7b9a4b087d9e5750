"""Runs in processes of their own, with a hook that notes each epoch and can hold a stage up."""

import os
import subprocess
import sys
import time
from pathlib import Path

from support.suites import records, untimed, write_plugin, write_suite

WATCHER = """
    import os, pathlib, time
    HOME = pathlib.Path(__file__).parent

    @spinbench.hookimpl
    def spinbench_observe(event):
        if event.type == "epoch":
            job = os.environ.get("SLURM_JOB_ID")
            with open(HOME / "epochs", "a") as file:
                print(event.key, event.epoch, os.getpid(), job, file=file)
            while is_held():
                time.sleep(0.02)

    def is_held():
        try:
            limit = int((HOME / "hold-after").read_text() or 0)
        except FileNotFoundError:
            return False
        return len((HOME / "epochs").read_text().splitlines()) >= limit

    class Broken(spinbench.Pruner):
        def masks(self, step):
            with open(HOME / "tries", "a") as file:
                print("tried", file=file)
            raise ValueError("no masks today")

    class Fatal(spinbench.Pruner):
        def masks(self, step):
            os.kill(os.getpid(), 9)

    class FatalToTheJob(spinbench.Pruner):
        def masks(self, step):
            os.kill(os.getppid(), 9)
            time.sleep(60)
"""
PRIORS = '"gaussian", { name = "spin", grid = { sparsity = [0.6, "max"] } }'


def watched_suite(more_priors="", seeds="[0, 1]"):
    return write_suite(
        plugins=write_plugin(WATCHER),
        seeds=seeds,
        priors=f"[{PRIORS}, {more_priors}]",
        baselines='["dense"]',
        dense="{ epochs = 3 }",
        fit="{ epochs = 3 }",
    )


def epochs():
    """Each epoch that has ended: its stage's key, its number, its process and its Slurm job."""
    lines = Path("epochs").read_text().splitlines() if Path("epochs").exists() else []
    return [fields for line in lines if len(fields := tuple(line.split())) == 4]


def outcome(cli, folder="out"):
    return untimed(cli.rows(folder)), {(r["key"], r["sha256"]) for r in records(folder)}


def undisturbed(cli, suite):
    """The outcome of a run in one process, and the epochs that it took."""
    cli.run(suite, out="undisturbed")
    taken = sorted(epoch[:2] for epoch in epochs())
    Path("epochs").unlink()
    return outcome(cli, "undisturbed"), taken


def start(suite, *arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "spinbench", "run", suite, "--out", "out", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--device", "cpu"], **pipes, **options)


def finish(process, status=0):
    _, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return errors


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def processes_here():
    """Other live processes that work in the test's folder (Linux)."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == Path.cwd() and int(link.parent.name) != os.getpid():
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found
