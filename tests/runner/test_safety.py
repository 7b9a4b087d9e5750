"""Other commands in a run's folder, plugins that exit, and a damaged run.json."""

import re
import signal
import sys
from pathlib import Path

import pytest

import spinbench
from spinbench.runner.session import Request, Session
from spinbench.store.folder import RunFolder
from spinbench.store.records import SubmittedJob
from support.suites import stages, write_plugin, write_suite

# Between a run's dense network and its fit, other commands come and go in its folder.
INTRUDER = """
    import pathlib
    from spinbench.cli.folders import clean
    @spinbench.hookimpl
    def spinbench_observe(event):
        flag = pathlib.Path("intrude")
        if (event.kind, event.type) == ("dense", "finished") and flag.exists():
            overrides = {flag.read_text(): 1}
            flag.unlink()
            spinbench.run("suite.toml", "out", overrides=overrides, device="cpu", jobs=1)
            clean(pathlib.Path("out"), yes=True)
"""


def weights():
    return set(Path("out").rglob("*.safetensors"))


@pytest.mark.parametrize("changed", ["dense.epochs", "augment.crop"])
def test_a_live_run_is_safe_from_another_command_and_from_clean(cli, changed):
    Path("intrude").write_text(changed)
    suite = write_suite(plugins=write_plugin(INTRUDER))
    outcome = cli("run", suite, "--out", "out", "--device", "cpu", "--jobs", "1")
    assert "A command is running in this folder" in outcome.out
    assert len(stages(kind="dense")) == 2
    (listed,) = RunFolder(Path("out")).rows()
    assert (listed.settings.dense.epochs, listed.settings.augment.crop) == (2, 0)
    assert spinbench.load("out").kl().isfinite()
    assert not list(Path("out/live").iterdir())


def test_clean_spares_what_a_queued_job_needs_and_ignores_a_killed_commands_claim(cli, monkeypatch):
    cli.run(suite := write_suite())
    needed, run = weights(), RunFolder(Path("out"))
    (queued,) = Session(Request(suite, "out")).evaluations
    cli.run(suite, "--set", "dense.lr=0.05")
    run.write_jobs({"7": SubmittedJob(name="job", stages=[queued.name], root=None)})
    monkeypatch.setattr("spinbench.store.slurm_jobs.live_jobs", dict)
    assert "Nothing to delete" in cli("clean", "out", "--yes").out

    run.write_jobs({})
    names = ", ".join(f'"{path.parent.name}"' for path in needed)
    Path("out/live/dead.json").write_text(f'{{"format": 1, "stages": [{names}]}}')
    Path("out/live/dead.lock").touch()
    cli("clean", "out", "--yes")
    assert not needed & weights()
    assert not list(Path("out/live").iterdir())


def test_a_trial_names_the_rows_that_it_displaces_and_they_come_back(cli, caplog):
    rows = cli.run(suite := write_suite(baselines='["dense"]'))
    full = weights()
    assert all("shortened" in row["flags"] for row in cli.run(suite, "--epochs", "1"))
    (notice,) = caplog.messages
    assert all(
        part in notice for part in ("dense, gaussian", "seeds: 0", "fit.epochs = 2", "--out")
    )

    cli.run(suite, "--limit", "50")
    cli("clean", "out", "--yes")
    assert full < weights()
    stored = stages()
    assert (cli.run(suite), stages()) == (rows, stored)
    cli("clean", "out", "--yes")
    assert weights() == full


@pytest.mark.parametrize("loss", ["freed", "freed after tuning", "damaged"])
def test_plan_lists_what_run_then_makes_again(cli, loss):
    tuned = '[{ name = "laplace", tune = { scale = [0.5, 1.0] } }]'
    keys = {"priors": tuned if loss == "freed after tuning" else '["laplace"]'}
    cli.run(write_suite(**keys))
    if loss == "damaged":
        next(Path("out").glob("stages/fit-*/weights.safetensors")).write_bytes(b"")
    else:
        cli.run(write_suite())
        cli("clean", "out", "--yes")
    plan, before = cli("plan", write_suite(**keys), "--out", "out").out, stages()
    cli.run("suite.toml")
    made = stages().items() - before.items()
    assert sorted(name.partition("-")[0] for name, _ in made) == ["evaluate", "fit"]
    assert " 2 to run" in plan
    assert len(re.findall("to run$", plan, re.M)) == 2


QUITTERS = """
    import sys
    class InPrior(spinbench.Prior):
        def log_prob(self, w, state):
            sys.exit(0)
    class InModel(spinbench.Model):
        def build(self, data):
            sys.exit(0)
    class InTask(spinbench.Task):
        def load(self, split, source):
            sys.exit(0)
    @spinbench.hookimpl
    def spinbench_observe(event):
        sys.exit(0)
"""


def test_a_plugin_that_exits_fails_its_stage_and_no_other(cli):
    plugins = write_plugin(QUITTERS)
    assert "sys.exit(0)" in cli.refusal("run", write_suite(plugins=plugins, task='"in-task"'))
    exited, fine = cli.run(write_suite(plugins=plugins, priors='["in-prior", "laplace"]'), status=1)
    assert exited["status"].startswith("failed in fit: mine.py called sys.exit(0) in log_prob")
    assert fine["status"] == "ok"
    (row,) = cli.run(write_suite(plugins=plugins, model='"in-model"'), status=1)
    assert row["status"].startswith("failed in dense: mine.py called sys.exit(0) in build")


def test_a_scripts_own_signal_handler_still_ends_it():
    plugins = write_plugin("""
        import signal
        class Signalled(spinbench.Prior):
            def log_prob(self, w, state):
                signal.raise_signal(signal.SIGUSR1)
    """)
    suite = write_suite(plugins=plugins, priors='["signalled"]')
    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))
    try:
        with pytest.raises(SystemExit, match="3"):
            spinbench.run(suite, "out", device="cpu", jobs=1, progress=False)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_every_damaged_key_of_run_json_is_noticed(cli):
    cli.run(write_suite())
    path, run = Path("out/run.json"), RunFolder(Path("out"))
    text = path.read_text()
    keys = list(re.finditer(r'"(\w+)":', text))
    assert len(keys) > 100
    for key in keys:
        path.write_text(f"{text[: key.start(1)]}X{text[key.start(1) + 1 :]}")
        with pytest.raises(spinbench.InputError, match=r"run\.json is damaged"):
            run.rows()


def test_run_mends_run_json_and_keeps_the_rows_that_are_whole(cli):
    cli.run(write_suite("other.toml", name='"other"'))
    rows, stored = cli.run(suite := write_suite()), stages()
    start, _, end = Path("out/run.json").read_text().rpartition('"label"')
    Path("out/run.json").write_text(f'{start}"labek"{end}')
    for command in ("results", "status", "clean", "report", "analyze curves", "leaderboard add"):
        assert "Run the suite again" in cli(*command.split(), "out", status=2).err
    assert (cli.run(suite), stages()) == (rows, stored)
