import re
import signal
from pathlib import Path

import pytest

from support.processes import (
    WATCHER,
    epochs,
    finish,
    outcome,
    start,
    undisturbed,
    wait_for,
    watched_suite,
)
from support.slurm import running_slurm
from support.suites import write_plugin, write_suite

ON_SLURM = ("--executor", "slurm", "--machine", "machine.toml")


@pytest.fixture
def slurm():
    Path("machine.toml").write_text('[slurm]\npartition = "work"\nminutes = 30\nmax_jobs = 2\n')
    with running_slurm() as running:
        yield running


def test_jobs_outlive_the_command_are_not_doubled_and_resume_when_requeued(cli, slurm):
    suite = watched_suite()
    expected, taken = undisturbed(cli, suite)
    Path("hold-after").write_text("1")
    first = start(suite, *ON_SLURM, prefix=slurm.prefix)
    assert "Submitted 4 Slurm jobs" in first.stderr.readline()
    first.send_signal(signal.SIGINT)
    assert "Submitted jobs go on" in finish(first, 130)
    second = start(suite, *ON_SLURM, prefix=slurm.prefix)
    assert "Submitted 0 Slurm jobs" in second.stderr.readline()
    Path(suite).write_text("An edit reaches no job that is queued.")

    wait_for(lambda: len(epochs()) == 2)
    queue = slurm("squeue", "--noheader", "--format", "%T %l %P").splitlines()
    assert sorted(queue) == ["PENDING 30:00 work"] * 2 + ["RUNNING 30:00 work"] * 2
    # One as a pre-emption does it, and one as the warning before the time limit does.
    (_, _, _, preempted), (_, _, _, expiring) = held = epochs()
    slurm("scontrol", "requeue", preempted)
    slurm("scancel", "--signal=USR2", expiring)
    wait_for(lambda: not any(Path("/proc", pid, "cwd").exists() for _, _, pid, _ in held))
    Path("hold-after").unlink()
    finish(second)

    assert outcome(cli) == expected
    assert sorted(epoch[:2] for epoch in epochs()) == taken
    for job in (preempted, expiring):
        assert len({pid for _, _, pid, own in epochs() if own == job}) == 2


@pytest.mark.slow
def test_a_failed_stage_or_job_blocks_only_its_descendants(cli, slurm):
    suite = write_suite(
        plugins=write_plugin(WATCHER),
        tail="""
            [[benchmarks]]
            priors = ["gaussian", { name = "spin", pruner = "broken", sparsity = 0.3 }]
            [[benchmarks]]
            dense.epochs = 1
            priors = [
                { name = "gaussian", fit.start = "random" },
                { name = "spin", pruner = "fatal-to-the-job", sparsity = 0.3 },
            ]
        """,
    )
    finish(start(suite, *ON_SLURM, prefix=slurm.prefix), 1)
    statuses = [row["status"] for row in cli.rows()]
    assert statuses[:3] == ["ok", "failed in prune: ValueError: no masks today", "ok"]
    assert re.search(r"Slurm job \d+ was cancelled, or a job before it failed", statuses[3])
    assert Path("tries").read_text() == "tried\n"
    assert slurm("squeue", "--noheader") == ""
    assert "ended without it" in cli("status", "out").out

    Path("machine.toml").write_text('[slurm]\npartition = "elsewhere"\n')
    assert "invalid partition" in finish(start(suite, *ON_SLURM, prefix=slurm.prefix), 2).lower()


def test_without_slurm_nothing_runs_here_instead(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "there is no sbatch" in cli.refusal("run", write_suite(), "--executor", "slurm")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[slurm]\ngpu = 1", "slurm.gpu: unknown key. Did you mean 'gpus'"),
        ("gpus = 1", "belongs under [slurm]"),
        ('[slurm]\nminutes = "4:00:00"', "slurm.minutes: must be an integer"),
        ('[slurm]\npartition = "a\\nb"', "slurm.partition: must be one line"),
        ('[slurm]\npartition = ""', "slurm.partition: must be one line"),
        ('[slurm]\noptions = { qos = "a\\n" }', "slurm.options: must be one line"),
    ],
)
def test_bad_machine_settings(cli, text, problem):
    Path("machine.toml").write_text(text)
    refusal = cli.refusal("run", write_suite(), *ON_SLURM)
    assert "machine.toml" in refusal
    assert problem in refusal
