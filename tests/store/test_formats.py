"""Run folders as released versions wrote them. Never write these again: migrate them."""

import shutil
from pathlib import Path

import pytest
import torch

import spinbench
from spinbench_plugins.tasks.digits import Digits
from support.suites import released_finetuning, trained


def assert_same_fits(rows, stored):
    """They are scored again, by other draws."""
    for row, then in zip(rows, stored, strict=True):
        assert (row["label"], row["kl"], row["tuned"]) == (then["label"], then["kl"], then["tuned"])
        assert row["nll"] == pytest.approx(then["nll"], rel=0.05)


def test_format_1_opens_whole(cli):
    shutil.copytree(Path(__file__).with_name("format-1"), "out")
    dense, spin = cli.rows()
    assert (dense["label"], spin["label"], spin["sparsity"]) == ("dense", "spin@0.5", 0.5)
    assert "spin@0.5 *" in cli("results", "out").out

    test = Digits().load("test", None)
    logits = spinbench.load("out", method="dense")(torch.from_numpy(test.inputs))
    nll = torch.nn.functional.cross_entropy(logits, torch.from_numpy(test.targets))
    assert nll.item() == pytest.approx(dense["nll"], rel=1e-5)
    assert spinbench.load("out", prior="spin").kl().item() == pytest.approx(spin["kl"], rel=1e-5)


def test_format_1_resumes_without_training(cli):
    shutil.copytree(Path(__file__).with_name("format-1"), "out")
    before, rows, suite = trained(), cli.rows(), Path(__file__).with_name("format-1.toml")
    assert_same_fits(cli.run(suite, *released_finetuning()), rows)
    assert trained() == before
    # Under today's fine-tuning, only what rests on it is trained again.
    cli.run(suite)
    assert sorted(name[:3] for name, _ in trained().items() - before.items()) == ["fit", "pru"]


def test_format_1_with_tuning_a_plan_and_seals_opens_whole(cli):
    shutil.copytree(Path(__file__).with_name("format-1-tuned"), "out")
    before, rows = trained(), cli.rows()
    assert [(row["status"], row["candidates"]) for row in rows] == [("ok", 1), ("ok", 1), ("ok", 2)]
    assert rows[2]["tuned"] == f"sigma={spinbench.load('out', prior='spin').prior.sigma}"
    assert "10 done" in cli("status", "out").out
    suite = Path(__file__).with_name("format-1-tuned.toml")
    assert_same_fits(cli.run(suite, "--only", "seed=0", *released_finetuning()), rows)
    assert trained() == before
