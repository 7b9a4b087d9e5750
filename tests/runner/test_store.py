import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import spinbench
from support.files import labelled_images, write_idx, write_mnist
from support.suites import records, stages, untimed, write_plugin, write_suite

SPIN = '["gaussian", { name = "spin", grid = { sparsity = [0.6, "max"] } }]'


def test_a_second_run_trains_nothing(cli):
    suite = write_suite(priors=SPIN, baselines='["dense"]')
    rows, stored = cli.run(suite), stages()
    again = cli("run", suite, "--out", "out")
    assert "nothing to train" in again.err
    assert (cli.rows(), stages()) == (rows, stored)
    assert again.out.startswith(cli("results", "out").out)
    assert " 0 to run" in cli("plan", suite, "--out", "out").out


def test_adding_a_prior_trains_it_alone_and_changes_no_other_row(cli):
    rows, stored = cli.run(write_suite(priors='["gaussian", "spin"]')), stages()
    suite = write_suite(priors='["laplace", "spin", "gaussian"]')
    assert " 2 to run" in cli("plan", suite, "--out", "out").out
    added, *others = cli.run(suite)
    assert others == rows[::-1]
    assert sorted(name.split("-")[0] for name, _ in stages().items() - stored.items()) == [
        "evaluate",
        "fit",
    ]
    (alone,) = untimed(cli.run(write_suite(priors='["laplace"]'), out="alone"))
    assert alone == {key: added[key] for key in alone}


def test_seeds_differ_and_priors_of_one_seed_see_the_same_start_and_batches(cli):
    priors = '["gaussian", "laplace", "moped", "spin"]'
    fit = "{ epochs = 2, kl_weight = 0 }"
    rows = cli.run(write_suite(seeds="[0, 1]", protocol='"paper"', priors=priors, fit=fit))
    assert [len({row["nll"] for row in part}) for part in (rows[:4], rows[4:], rows)] == [1, 1, 2]
    assert len(stages(kind="dense")) == 2


def test_only_what_is_needed_runs_and_only_what_is_read_counts(cli):
    cli.run(write_suite(protocol='"paper"'))
    assert not stages(kind="dense")
    cli.run(write_suite(priors="[]", baselines='["dense"]'), out="dense")
    stored = stages("dense")
    changes = ["--set", "fit.lr=0.5", "--set", "prune.tolerance=1", "--set", "protocol=elbo"]
    cli.run("suite.toml", *changes, out="dense")
    assert stages("dense") == stored
    cli.run("suite.toml", "--set", "evaluate.temperature=1.5", out="dense")
    assert [name[:8] for name in stages("dense").keys() - stored] == ["evaluate"]


def test_selections_add_up_and_other_settings_never_mix_in(cli):
    suite = write_suite(seeds="[0, 1]")
    cli.run(suite, "--only", "seed=1")
    both = cli.run(suite, "--only", "seed=0")
    assert [row["seed"] for row in both] == [0, 1]
    assert len(cli.run(suite, "--only", "seed=0", "--epochs", "1")) == 1
    assert cli.run(suite, "--only", "seed=0") == both


def test_two_suites_share_a_folder_and_its_stages(cli):
    cli.run(write_suite(name='"a"'))
    assert [row["suite"] for row in cli.run(write_suite(name='"b"'))] == ["a", "b"]
    assert len(stages(kind="fit")) == 1


def test_test_labels_reach_no_choice(cli):
    write_mnist("data/mnist")
    suite = write_suite(task='"mnist"', ood="[]", priors=SPIN, fit='{ epochs = 2, keep = "best" }')
    before, trained = cli.run(suite, "--data", "data"), stages()
    images, labels = labelled_images(50, seed=1)
    write_idx("data/mnist", "test", images, (labels + 1) % 10)

    after = cli.run(suite, "--data", "data")
    assert {name.split("-")[0] for name, _ in stages().items() - trained.items()} == {"evaluate"}
    assert untimed(cli.run(suite, "--data", "data", out="fresh")) == untimed(after)
    for old, new in zip(before, after, strict=True):
        assert old["nll"] != new["nll"]
        assert (old["temperature"], old["sparsity"]) == (new["temperature"], new["sparsity"])
    assert {r["sha256"] for r in records("fresh")} == {r["sha256"] for r in records()}


INTERRUPTER = """
    import os, pathlib
    @spinbench.hookimpl
    def spinbench_observe(event):
        if event.type == "epoch":
            with open("epochs", "a") as file:
                print(event.key, event.epoch, file=file)
            flag = pathlib.Path(f"stop-in-{event.kind}")
            if event.epoch == 2 and flag.exists():
                number = int(flag.read_text())
                flag.unlink()
                os.kill(os.getpid(), number)
"""


def test_a_killed_run_resumes_from_its_last_epoch_to_the_same_result(cli):
    suite = write_suite(
        plugins=write_plugin(INTERRUPTER),
        priors='[{ name = "spin", sparsity = 0.6 }]',
        prune="{ steps = [0.3], early_stop = false }",
        augment="{ crop = 1 }",
        dense="{ epochs = 4 }",
        fit='{ epochs = 4, keep = "best" }',
    )
    expected = cli.run(suite, out="undisturbed")
    epochs = Path("epochs").read_text()
    Path("epochs").unlink()

    command = [sys.executable, "-m", "spinbench", "run", suite, "--out", "out", "--device", "cpu"]
    for kind, number in [
        ("dense", signal.SIGKILL),
        ("prune", signal.SIGKILL),
        ("fit", signal.SIGINT),
    ]:
        Path(f"stop-in-{kind}").write_text(str(int(number)))
        stopped = subprocess.run(command, capture_output=True, text=True)
        assert stopped.returncode == (130 if number == signal.SIGINT else -number)
    assert "Repeat the command" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert cli.rows()[0]["status"] == "pending"

    assert untimed(cli.run(suite)) == untimed(expected)
    assert Path("epochs").read_text() == epochs
    assert {r["sha256"] for r in records()} == {r["sha256"] for r in records("undisturbed")}
    assert not list(Path("out").rglob("checkpoint*"))


def test_load_says_how_to_mend_a_damaged_fit(cli):
    cli.run(write_suite())
    next(Path("out").glob("stages/fit-*/weights.safetensors")).unlink()
    with pytest.raises(spinbench.InputError, match=r"damaged or gone.*Run it again"):
        spinbench.load("out")


def test_a_moved_folder_resumes_and_holds_no_path(cli, tmp_path):
    rows = cli.run(write_suite(), out=tmp_path / "out")
    shutil.move("out", "moved")
    assert cli.run("suite.toml", out="moved") == rows
    assert not any(str(tmp_path) in path.read_text() for path in Path("moved").rglob("*.json"))


@pytest.mark.parametrize("pattern", ["run.json", "stages/evaluate-*/record.json"])
def test_a_later_format_is_refused_not_misread(cli, pattern):
    cli.run(write_suite())
    (path,) = Path("out").glob(pattern)
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    assert "has format 99" in cli("results", "out", status=2).err
