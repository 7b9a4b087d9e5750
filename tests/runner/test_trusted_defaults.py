"""Results that have to be right with no option set: caching, subclasses, tuning and memory."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
import torch

import spinbench
from spinbench_plugins.priors.gaussian import Gaussian
from support.files import labelled_images, write_class_folders
from support.suites import stages, write_plugin, write_suite


def test_a_prior_is_fitted_again_when_the_file_that_it_names_changes(cli):
    plugins = write_plugin("""
        import pathlib
        class FromFile(spinbench.Prior):
            file: str
            def setup(self, weights):
                return {"scale": torch.tensor(float(pathlib.Path(self.file).read_text()))}
            def log_prob(self, w, state):
                return -w.abs() / state["scale"] - (2 * state["scale"]).log()
    """)
    suite = write_suite(plugins=plugins, priors='[{ name = "from-file", file = "scale.txt" }]')
    kls = []
    for scale in ("1", "1", "9"):
        Path("scale.txt").write_text(scale)
        kls.append(cli.run(suite, "--limit", 50)[0]["kl"])
    assert kls[0] == kls[1] != kls[2]
    assert len(stages(kind="fit")) == 2


def test_a_subclass_is_fitted_under_its_own_density():
    class Shifted(Gaussian):
        def log_prob(self, w, state):
            return super().log_prob(w - 3, state)

    bnn = spinbench.bayesianize(torch.nn.Linear(50, 40), Shifted())
    q = bnn.posterior()
    exact = torch.distributions.kl_divergence(
        torch.distributions.Normal(q.mean, q.std), torch.distributions.Normal(3.0, 1.0)
    )
    assert bnn.kl().item() == pytest.approx(exact.sum().item(), rel=0.01)


def test_a_prior_for_real_networks_is_judged_on_one(cli):
    plugins = write_plugin("""
        class Large(spinbench.Prior):
            least: int = 900
            def setup(self, weights):
                assert weights.values.numel() > self.least
                return {"log_scale": torch.nn.Parameter(torch.zeros(()))}
            def log_prob(self, w, state):
                return -w.abs() / state["log_scale"].exp() - state["log_scale"] - 0.6931
    """)
    (row,) = cli.run(write_suite(plugins=plugins, priors='["large"]'), "--limit", 50)
    assert row["data_dependent"]
    assert "a tiny run, on mlp" in cli("check", "large", "--plugins", "mine.py").out
    cli("check", "large", "--plugins", "mine.py", "--set", "least=1000000000", status=1)


def test_check_notices_a_few_test_rows_among_the_training_rows(cli):
    write_plugin("""
        import numpy as np
        class Leaky(spinbench.Task):
            def load(self, split, source):
                rows = np.random.RandomState(0).rand(300, 3)
                rows = rows[:210] if split == "train" else rows[200:]
                return spinbench.Split(rows, rows.sum(1), None)
    """)
    assert "10 of 100 test rows" in cli("check", "leaky", "--plugins", "mine.py", status=1).out


@pytest.mark.parametrize(
    "keys",
    [
        {"model": '{ name = "mlp", hidden = [65536, 65536, 65536, 65536] }'},
        {"methods": '[{ name = "sghmc", full_batch_steps = 10000, fit = { epochs = 100000 } }]'},
        {"task": '{ name = "image-folder", path = "own", size = 100000 }'},
    ],
    ids=["model", "sampler", "images"],
)
def test_what_cannot_fit_in_memory_is_refused_at_once(cli, keys):
    write_class_folders("own", *labelled_images(30, 0, (8, 8, 3), classes=3))
    assert " GB" in cli.refusal("run", write_suite(**keys), "--limit", 50)


@pytest.mark.parametrize("stds", [[0.001, 0.002, 0.3], [0.001, 0.3, 0.002, 1e30]], ids=str)
def test_tuning_shows_every_candidate_and_flags_an_edge(cli, stds):
    prior = f'{{ name = "gaussian", tune = {{ std = {stds} }} }}'
    fit = "{ epochs = 8, lr = 0.05, kl_weight = 0.01 }"
    (row,) = cli.run(write_suite(priors=f"[{prior}]", fit=fit), "--limit", 200)
    tried = dict(part.split(": ") for part in row["tried"].split("; "))
    assert len(tried) == len(stds)
    assert row["tuned"] == min(tried, key=lambda key: float(tried[key].replace("diverged", "inf")))
    chosen = float(row["tuned"].removeprefix("std="))
    assert ("grid-edge" in row["flags"]) == (chosen in (min(stds), max(stds)))
    assert "std=0.002: " in cli("results", "out").out.replace("\n ", "")
    assert f"best of {len(stds)}" in cli("compare", "out", "--format", "latex").out
    assert json.loads(cli("compare", "out", "--format", "json").out)[0]["candidates"] == len(stds)


def test_a_run_ends_in_a_sentence_and_its_latex_is_ready_to_paste(cli):
    rows = [(math.sin(row), 9 * math.sin(row) + math.cos(7 * row)) for row in range(60)]
    pd.DataFrame(rows, columns=["x", "y"]).to_csv("my data.csv", index=False)
    task = '{ name = "table", path = "my data.csv", target = "y" }'
    suite = write_suite(
        task=task, seeds="[0, 1]", baselines='["dense"]', dense="{ epochs = 30, lr = 0.03 }"
    )
    ending = " ".join(cli("run", suite, "--out", "out", "--jobs", 1).out.split("\n\n")[-1].split())
    best = pd.DataFrame(cli.rows()).groupby("label").nll.mean().idxmin()
    assert f"'{best}' has the lowest NLL" in ending
    latex = cli("compare", "out", "--format", "latex").out
    for wanted in (r"\label{tab:nll-against-gaussian}", "Dense network &", "my data.csv"):
        assert wanted in latex
