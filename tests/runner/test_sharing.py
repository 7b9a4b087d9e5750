"""How a run divides the machine when it is not told how."""

import json
import os
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import torch

import spinbench
from spinbench.runner import hardware, pool, start
from spinbench.runner.device import using_threads
from support.processes import epochs, outcome, processes_here, undisturbed, watched_suite
from support.suites import records, write_plugin, write_suite

MIXED = """
    [[benchmarks]]
    [[benchmarks]]
    model = { name = "mlp", hidden = [1200, 1000] }
"""
GB = 2**30


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(hardware, "free_memory", lambda: 64 * GB)
    with using_threads(4):
        yield


@pytest.fixture
def pools(monkeypatch):
    """Runs nothing, and lists each pool's processes as pairs of a device and a thread count."""
    seen = []

    def note(_, assignments, here):
        seen.append([(each.device, each.threads) for each in assignments[here:]])

    monkeypatch.setattr(pool.Pool, "run", note)
    return seen


@pytest.fixture
def two_gpus(monkeypatch):
    class Card:
        total_memory = 80 * GB

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Card)
    return Card


def test_a_stage_has_the_same_threads_and_result_whatever_else_is_listed(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(pool, "_SECONDS_BEFORE_HELPERS", 600)
    monkeypatch.setattr(pool, "WorkerProcess", None)
    options = {"device": "cpu", "epochs": 1, "limit": 16, "progress": False}
    with using_threads(2):
        spinbench.run(write_suite(), "alone", **options)
        assert set(spinbench.run(write_suite(tail=MIXED), "mixed", **options).status) == {"ok"}
        assert torch.get_num_threads() == 2

    def threads_and_weights(folder):
        return {r["key"]: (r["environment"]["threads"], r["sha256"]) for r in records(folder)}

    alone, mixed = threads_and_weights("alone"), threads_and_weights("mixed")
    assert alone.items() < mixed.items()
    assert {threads for threads, _ in alone.values()} == {1}
    assert {mixed[key][0] for key in mixed.keys() - alone.keys()} == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
def test_a_script_without_a_main_guard_gains_a_helper_and_gets_the_same_result(cli):
    suite = watched_suite()
    expected, taken = undisturbed(cli, suite)
    # The script's first epoch is held up until another process has trained one.
    waiting = write_plugin(
        """
        import os, pathlib, time

        @spinbench.hookimpl
        def spinbench_observe(event):
            if os.environ["SCRIPT"] != str(os.getpid()):
                pathlib.Path("joined").touch()
            while not pathlib.Path("joined").exists():
                time.sleep(0.02)
        """,
        "waiting.py",
    )
    Path("script.py").write_text(
        "import os, joblib, torch, spinbench\n"
        "os.environ['SCRIPT'], joblib.cpu_count = str(os.getpid()), lambda: 2\n"
        "torch.set_num_threads(2)\n"
        f"plugins = {{'plugins': ['mine.py', *{waiting}]}}\n"
        f"spinbench.run({suite!r}, 'out', device='cpu', overrides=plugins)\n"
        "print(torch.get_num_threads())\n"
    )
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=600)
    assert (ran.returncode, ran.stdout) == (0, "2\n"), ran.stderr
    assert len({epoch[2] for epoch in epochs()}) == 2
    assert sorted(epoch[:2] for epoch in epochs()) == taken
    assert outcome(cli) == expected
    assert processes_here() == []


def test_a_run_does_without_a_helper_that_cannot_start(cli, four_cores, monkeypatch, caplog):
    monkeypatch.setattr(pool, "_SECONDS_BEFORE_HELPERS", 0)
    monkeypatch.setattr(sys, "executable", "no-such-python")
    assert [row["status"] for row in cli.run(write_suite(seeds="[0, 1, 2]"))] == ["ok"] * 3
    assert "goes on without it" in caplog.text


def test_a_helper_that_reads_other_data_trains_nothing(cli, monkeypatch):
    # The data differ between processes, and the command's first stage waits for the helper.
    plugins = write_plugin("""
        import os, pathlib, time
        import numpy as np

        class Unseeded(spinbench.Task):
            def load(self, split, source):
                rows = np.random.default_rng(os.getpid()).normal(size=(50, 3))
                return spinbench.Split(rows[:, 1:], rows[:, 0])

        @spinbench.hookimpl
        def spinbench_observe(event):
            if os.environ["COMMAND"] != str(os.getpid()):
                pathlib.Path("helped").touch()
            while not (os.path.exists("warned") or os.path.exists("helped")):
                time.sleep(0.02)
    """)
    monkeypatch.setenv("COMMAND", str(os.getpid()))
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(pool, "_SECONDS_BEFORE_HELPERS", 0)
    monkeypatch.setattr(pool._log, "warning", lambda *said: Path("warned").write_text(str(said)))
    with using_threads(2):
        rows = cli.run(write_suite(plugins=plugins, task='"unseeded"', seeds="[0, 1]"))
    assert [row["status"] for row in rows] == ["ok"] * 2
    assert "is not what it was" in Path("warned").read_text()
    assert not Path("helped").exists()


def test_a_chain_and_a_cached_run_start_no_worker(cli, four_cores, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_BEFORE_HELPERS", 0)
    monkeypatch.setattr(pool, "WorkerProcess", None)
    suite = write_suite()
    assert cli.run(suite) == cli.run(suite) == cli.run(suite, "--jobs", "2")


def test_only_small_models_get_helpers(cli, four_cores, pools):
    said = cli("run", write_suite(tail=MIXED), "--device", "cpu", status=1).err
    assert pools == [[("cpu", 1)] * 3, []]
    assert "up to 4 workers" in said


@pytest.mark.parametrize(
    ("threads", "cores", "gigabytes", "helpers"),
    [(1, 4, 64, 0), (3, 4, 64, 2), (4, 2, 64, 1), (4, 4, 2.5, 1), (4, 4, 0, 0)],
)
def test_helpers_respect_threads_cores_and_memory(
    cli, pools, monkeypatch, threads, cores, gigabytes, helpers
):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    monkeypatch.setattr(hardware, "free_memory", lambda: int(gigabytes * GB))
    with using_threads(threads):
        cli("run", write_suite(), "--device", "cpu", status=1)
    assert list(map(len, pools)) == [helpers]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the CPU affinity")
def test_cores_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with using_threads(4):
            assert hardware.usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("group", "file"),
    [("0::/job/step", "job/memory.max"), ("5:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_free_memory_is_within_the_limit_of_a_control_group(group, file, monkeypatch):
    monkeypatch.setattr(hardware, "_MEMORY_LISTING", Path("_MEMORY_LISTING"))
    for name in ("_OWN_GROUPS", "_GROUPS"):
        monkeypatch.setattr(f"spinbench.training.memory.{name}", Path(name))
    Path("_MEMORY_LISTING").write_text(f"MemTotal: 1 kB\nMemAvailable:   {20 * 2**20} kB\n")
    Path("_OWN_GROUPS").write_text(f"{group}\n")
    limit = Path("_GROUPS", file)
    limit.parent.mkdir(parents=True)
    limit.write_text("max\n")
    assert hardware.free_memory() == 20 * GB
    limit.write_text(f"{3 * GB}\n")
    assert hardware.free_memory() == 2 * GB


def test_small_models_share_a_gpu_as_far_as_its_memory_goes(cli, four_cores, two_gpus, pools):
    arguments = ("run", write_suite(tail=MIXED), "--device", "cuda:0,cuda:1")
    cli(*arguments, status=1)
    assert pools == [[("cuda:0", 1), ("cuda:1", 1)] * 2, [("cuda:0", 2), ("cuda:1", 2)]]
    two_gpus.total_memory = 4 * GB
    cli(*arguments, status=1)
    assert pools[2] == [("cuda:0", 1), ("cuda:1", 1)]


def test_jobs_take_devices_in_turn_and_divide_the_threads(cli, two_gpus, pools):
    arguments = ("run", write_suite(), "--device", "cuda:0,cuda:1", "--jobs")
    assert "at least 2" in cli.refusal(*arguments, "1")
    with using_threads(7):
        cli(*arguments, "3", status=1)
    assert pools == [[("cuda:0", 2), ("cuda:1", 2), ("cuda:0", 2)]]


def test_a_slurm_job_uses_every_gpu_and_the_plugins_of_the_command(
    cli, two_gpus, pools, monkeypatch
):
    from spinbench.runner.slurm import SlurmJob

    jobs = []

    class Cluster:
        def __init__(self, session, settings, assignment):
            self.assignment = assignment

        def submit(self, goals):
            jobs.append(SlurmJob(self.assignment, [goal.name for goal in goals]))
            return []

        def follow(self, goals, observer):
            pass

    monkeypatch.setattr(start, "require_slurm", lambda: None)
    monkeypatch.setattr(start, "Cluster", Cluster)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path("machine.toml").write_text("[slurm]\ngpus = 2\ncpus = 2\n")
    (file,) = json.loads(write_plugin(OWN_PRIOR))
    on_slurm = ("--executor", "slurm", "--machine", "machine.toml")
    cli("run", write_suite(priors='["own"]'), "--plugins", file, *on_slurm, status=1)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    jobs[0]()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    jobs[0]()
    assert pools == [[("cuda:0", 1), ("cuda:1", 1)], [("cuda:0", 1)] * 2]


OWN_PRIOR = """
    class Own(spinbench.Prior):
        def log_prob(self, w, state):
            return torch.distributions.Normal(0.0, 1.0).log_prob(w)
"""


def test_run_plan_and_prepare_take_plugin_files(cli):
    suite, (file,) = write_suite(priors='["own"]'), json.loads(write_plugin(OWN_PRIOR))
    assert "own" in cli.refusal("plan", suite)
    assert "missing.py" in cli.refusal("plan", suite, "--plugins", "missing.py")
    assert "fit own" in cli("plan", suite, "--plugins", file).out
    assert "digits" in cli("prepare", suite, "--plugins", file).out
    assert [row["status"] for row in cli.run(suite, "--plugins", file)] == ["ok"]


def test_plugins_given_as_classes_stay_in_this_process(four_cores, monkeypatch):
    class Own(spinbench.Prior):
        def log_prob(self, w, state):
            return torch.distributions.Normal(0.0, 1.0).log_prob(w)

    monkeypatch.setattr(pool, "_SECONDS_BEFORE_HELPERS", 0)
    monkeypatch.setattr(pool, "WorkerProcess", None)
    suite = write_suite(priors='["own"]', seeds="[0, 1]")
    options = {"plugins": [Own], "device": "cpu", "progress": False}
    with pytest.raises(spinbench.InputError, match="file"):
        spinbench.run(suite, "out", jobs=2, **options)
    assert list(spinbench.run(suite, "out", **options).status) == ["ok"] * 2
