import os
import random
import signal
import sys
import time
from pathlib import Path

import pytest

from support.processes import (
    epochs,
    finish,
    outcome,
    processes_here,
    start,
    undisturbed,
    wait_for,
    watched_suite,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def test_two_workers_and_a_second_command_train_each_epoch_once_to_the_same_result(cli):
    suite = watched_suite()
    expected, taken = undisturbed(cli, suite)
    Path("hold-after").write_text("1")
    commands = [start(suite, "--jobs", "2"), start(suite)]
    wait_for(lambda: len(epochs()) == 2)
    status = cli("status", "out").out
    assert status.count("running  1/3") == 2
    assert "0 done, 2 running" in status
    assert all("Running" in command.stderr.readline() for command in commands)
    Path("hold-after").unlink()
    for command in commands:
        finish(command)
    assert outcome(cli) == expected
    assert sorted(epoch[:2] for epoch in epochs()) == taken
    assert len({epoch[2] for epoch in epochs()}) >= 2
    assert processes_here() == []


def test_kills_at_random_moments_lose_at_most_an_epoch_each_and_leave_no_process(cli):
    suite, chance = watched_suite(), random.Random(0)
    expected, taken = undisturbed(cli, suite)
    for victims in (["run"], ["worker", "run"]):
        command = start(suite, "--jobs", "2")
        for victim in victims:
            goal = len(epochs()) + chance.randint(3, len(taken) // 5)
            # A backstop, or a busy machine could let the run end before it is killed.
            Path("hold-after").write_text(str(goal + 2))
            wait_for(lambda goal=goal: len(epochs()) >= goal)
            time.sleep(chance.uniform(0, 0.02))
            worker = next(int(e[2]) for e in reversed(epochs()) if int(e[2]) in processes_here())
            os.kill(command.pid if victim == "run" else worker, signal.SIGKILL)
        finish(command, -signal.SIGKILL)
        wait_for(lambda: not processes_here(), 20)
        assert " 0 running" in cli("status", "out").out
    Path("hold-after").unlink()
    assert "pending" in {row["status"] for row in cli.rows()}
    cli.run(suite)
    assert outcome(cli) == expected
    # An epoch is noted once it is saved, so one that was noted is never trained again.
    noted = [epoch[:2] for epoch in epochs()]
    assert len(set(noted)) == len(noted) >= len(taken) - 5


def test_ctrl_c_stops_the_workers_and_says_how_to_resume():
    Path("hold-after").write_text("1")
    command = start(watched_suite(), "--jobs", "2", start_new_session=True)
    wait_for(epochs)
    os.killpg(command.pid, signal.SIGINT)
    command.wait(timeout=20)
    assert "Repeat the command" in finish(command, 130)
    assert processes_here() == []


def test_a_failure_or_a_dying_worker_blocks_only_its_descendants(cli):
    doomed = '{ name = "spin", grid = { pruner = ["broken", "fatal"], sparsity = [0.3, 0.6] } }'
    rows = cli.run(watched_suite(doomed, "[0]"), "--jobs", "2", status=1)
    statuses = [row["status"] for row in rows]
    assert statuses[:4] == ["ok"] * 4
    assert statuses[4:6] == ["failed in prune: ValueError: no masks today"] * 2
    assert all("its worker ended twice, with signal 9" in status for status in statuses[6:])
    assert Path("tries").read_text() == "tried\n"

    status = cli("status", "out").out
    assert "0 running, 0 waiting, 2 failed, 10 blocked" in status
    logs = [Path(line.removeprefix("  log: ")) for line in status.splitlines() if "log: " in line]
    assert ["no masks today" in log.read_text() for log in logs] == [True, False]


@pytest.mark.gpu
def test_two_workers_share_a_gpu(cli):
    cli("run", watched_suite(), "--out", "out", "--device", "cuda", "--jobs", "2")
    assert {row["status"] for row in cli.rows()} == {"ok"}
