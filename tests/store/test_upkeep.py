"""Damage, a full disk, and `clean`."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import spinbench
from support.processes import finish, outcome, start
from support.suites import stages, write_plugin, write_suite

SPIN = '[{ name = "spin", sparsity = 0.6 }]'


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def improve(path):
    record = json.loads(path.read_text())
    record["result"].get("metrics", record["result"])["nll"] = 0.0
    path.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("dense-*/weights.safetensors", flip_a_bit),
        ("prune-*/weights.safetensors", truncate),
        ("fit-*/weights.safetensors", flip_a_bit),
        ("fit-*/weights.safetensors", Path.unlink),
        ("fit-*/record.json", Path.unlink),
        ("prune-*/record.json", truncate),
        ("evaluate-*/record.json", improve),
    ],
)
def test_a_damaged_artefact_is_made_again(cli, file, damage):
    cli.run(suite := write_suite(priors=SPIN))
    expected, before = outcome(cli), stages()
    damage(path := next(Path("out/stages").glob(file)))
    cli.run(suite)
    assert outcome(cli) == expected
    assert spinbench.load("out").kl().isfinite()
    redone = {name for name, _ in stages().items() - before.items()}
    assert {name for name in redone if not name.startswith("evaluate")} <= {path.parent.name}


def test_an_altered_checkpoint_is_not_resumed_from(cli):
    plugins = write_plugin("""
        import pathlib
        @spinbench.hookimpl
        def spinbench_observe(event):
            if event.type == "epoch" and pathlib.Path("stop").exists():
                pathlib.Path("stop").unlink()
                raise KeyboardInterrupt
    """)
    cli.run(suite := write_suite(plugins=plugins), out="undisturbed")
    Path("stop").touch()
    cli.run(suite, status=130)
    assert "waiting  1/2" in cli("status", "out").out
    flip_a_bit(next(Path("out").rglob("checkpoint-*")))
    cli.run(suite)
    assert outcome(cli) == outcome(cli, "undisturbed")


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_full_disk_gives_a_clear_error_and_keeps_finished_work(cli, jobs):
    def little_room():
        # Enough for the dense network's checkpoint, and not for the fit's.
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))

    suite = write_suite(baselines='["dense"]')
    errors = finish(start(suite, "--jobs", jobs, preexec_fn=little_room), 1)
    assert "checkpoint-0.safetensors" in errors
    assert "free some disk space" in errors
    assert not list(Path("out").rglob("*.part"))
    assert cli.rows()[1]["status"] == "pending"
    kept = stages(kind="dense")
    cli.run(suite)
    assert stages(kind="dense") == kept != {}


def test_clean_shows_first_and_frees_only_what_no_result_needs(cli):
    cli.run(write_suite(priors='["laplace"]'))
    rows = cli.run(suite := write_suite(priors=SPIN))
    everything = set(Path("out").rglob("*.safetensors"))
    shown = cli("clean", "out").out
    assert set(Path("out").rglob("*.safetensors")) == everything
    assert all(text in shown for text in ("fit laplace", "prune to 30 %", "--yes"))

    cli("clean", "out", "--yes")
    freed = everything - set(Path("out").rglob("*.safetensors"))
    assert len(freed) == 2
    assert all(path.parent.name in shown for path in freed)
    stored = stages()
    assert (cli.run(suite), stages()) == (rows, stored)
    assert "Nothing to delete" in cli("clean", "out").out
    cli("analyze", "layers", "out")

    again = write_suite(priors='["laplace", { name = "spin", sparsity = 0.3 }]')
    cli.run(again)
    assert spinbench.load("out", prior="laplace").kl().isfinite()
    assert set(Path("out").rglob("*.safetensors")) > everything


def test_clean_keeps_what_an_unfinished_row_will_resume_from(cli):
    plugins = write_plugin("""
        @spinbench.hookimpl
        def spinbench_observe(event):
            if (event.kind, event.type) == ("fit", "epoch"):
                raise KeyboardInterrupt
    """)
    cli.run(write_suite(plugins=plugins, priors=SPIN), status=130)
    assert "Nothing to delete" in cli("clean", "out", "--yes").out


def test_status_and_clean_need_no_torch(cli):
    cli.run(write_suite())
    script = """
import sys
from spinbench.cli.app import app
for command in ("status", "clean"):
    app([command, "out"], standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "3 done, 0 running, 0 waiting, 0 failed" in done.stdout
