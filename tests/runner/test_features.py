"""What frozen layers compute is computed once a row, and changes no result."""

import json
from pathlib import Path

import pytest
import torch

import spinbench
from spinbench.runner import features
from support.suites import write_plugin, write_suite

MODELS = """
    from torch import nn

    class Residual(nn.Module):
        def __init__(self, outputs):
            super().__init__()
            self.body = nn.Sequential(nn.Flatten(), nn.Linear(64, 17), nn.BatchNorm1d(17))
            self.squash = nn.ReLU(inplace=True)
            self.inner, self.fc = nn.Linear(17, 17), nn.Linear(17, outputs)
        def forward(self, x, unused=None):
            x = self.body(x).tanh()
            return self.fc(self.squash(x + self.inner(x)))

    class Noisy(Residual):
        def forward(self, x):
            return self.fc(nn.functional.dropout(self.body(x), 0.5, self.training))

    class Dropping(Residual):
        def __init__(self, outputs):
            super().__init__(outputs)
            self.inner = nn.Dropout(0.5)

    class Counting(Residual):
        steps = 0
        def forward(self, x):
            self.steps += self.training
            return self.fc(self.body(x) * min(1, self.steps / 9 if self.training else 1))

    class Tied(Residual):
        def __init__(self, outputs):
            super().__init__(outputs)
            self.body.append(nn.Linear(17, outputs)).append(nn.Linear(outputs, 17))
            self.body[3].weight = self.fc.weight

    class Branching(Residual):
        def forward(self, x):
            return self.fc(self.body(x if x.mean() > 0 else -x))

    class Backbone(spinbench.Model):
        version = "1"
        form: str = "Residual"
        def build(self, data):
            return globals()[self.form](data.outputs)
        def initialize(self, model, data):
            model.body[1].weight.data.copy_(torch.eye(64)[10:61:3])
            model.body[1].bias.data.zero_()
"""


def suite_of(form="Residual", layers=("fc",), **keys):
    part = f"{{ epochs = 2, layers = {json.dumps(layers)}, freeze = true }}"
    model = f'{{ name = "backbone", form = "{form}" }}'
    return write_suite(
        **{"plugins": write_plugin(MODELS), "model": model, "dense": part, "fit": part, **keys}
    )


def assert_same_without_features(cli, monkeypatch, suite):
    rows = cli.run(suite, "--jobs", "1")
    monkeypatch.setattr(features.FeatureStore, "features", lambda *_: features.Features())
    for row, plain in zip(rows, cli.run(suite, "--jobs", "1", out="plain"), strict=True):
        scores, expected = ([each[c] or 0 for c in ("nll", "brier", "kl")] for each in (row, plain))
        assert scores == pytest.approx(expected, rel=2e-3), row["label"]


def test_every_method_gives_the_same_on_features(cli, monkeypatch):
    suite = suite_of(
        layers=("inner", "fc"),
        priors='["gaussian", { name = "spin", sparsity = 0.3, method = "pruned-bnn" }]',
        methods='["mean-field", "sghmc", { name = "hmc", max_tree_depth = 2, doublings = 0 }]',
        baselines='["dense", "ensemble", "mc-dropout", { name = "subnetwork-laplace", size = 9 }]',
        pruner='"fisher"',
    )
    assert_same_without_features(cli, monkeypatch, suite)
    assert len(list(Path("out/features").glob("*.safetensors"))) == 4


@pytest.mark.parametrize(
    ("form", "is_cut"),
    [
        ("Noisy", False),
        ("Counting", False),
        ("Branching", False),
        ("Dropping", True),
        ("Tied", True),
    ],
)
def test_an_awkward_model_gives_the_same_and_is_cut_only_if_safe(
    cli, monkeypatch, caplog, form, is_cut
):
    assert_same_without_features(cli, monkeypatch, suite_of(form, baselines='["dense"]'))
    assert Path("out/features").exists() == is_cut
    assert ("frozen layers run for every step" in caplog.text) != is_cut


def test_augmented_rows_pass_through_the_frozen_layers_each_time(cli, monkeypatch):
    assert_same_without_features(cli, monkeypatch, suite_of(augment="{ crop = 1 }"))
    assert len(list(Path("out/features").glob("*.safetensors"))) == 3


def test_a_backbone_that_each_seed_trained_has_features_of_its_own(cli, monkeypatch):
    suite = suite_of(seeds="[0, 1]", dense="{ epochs = 2 }")
    assert_same_without_features(cli, monkeypatch, suite)
    assert len(list(Path("out/features").glob("*.safetensors"))) == 8


def test_a_suite_of_heads_runs_the_backbone_once_a_row(cli):
    seen = []

    def count(layer, inputs):
        if isinstance(layer, torch.nn.Flatten) and not inputs[0].is_meta:
            seen.append(len(inputs[0]))

    suite = suite_of(
        layers=("inner", "fc"),
        seeds="[0, 1]",
        methods='[{ name = "mean-field", fit.batch_norm = "running" }]',
        priors='["gaussian", "laplace", { name = "spin", sparsity = 0.6 }]',
        baselines='["dense", "ensemble"]',
    )
    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        cli.run(suite, "--jobs", "1")
        rows = sum(
            s["rows"] for s in json.loads(Path("out/data.json").read_text())["splits"].values()
        )
        assert rows <= sum(seen) <= 1.1 * rows
        seen.clear()
        printed = cli("predict", "out", "--only", "prior=laplace", "--plugins", "mine.py").out
    assert sum(seen) <= 1.1 * len(printed.splitlines())


def test_damaged_features_are_computed_again(cli):
    (first,) = cli.run(suite_of(), "--jobs", "1")
    for number, file in enumerate(Path("out/features").glob("*.safetensors")):
        file.write_bytes(file.read_bytes()[:-40] + b"\x01" * 40 * (number % 2))
    Path("again").mkdir()
    Path("out/features").rename("again/features")
    assert cli.run("suite.toml", out="again")[0]["nll"] == first["nll"]


def test_only_the_bayesian_layers_are_pruned_unless_the_suite_names_others(cli):
    for layers, pruned in ((None, "fc"), ('["inner"]', "inner")):
        prune = f"{{ steps = [0.5]{f', layers = {layers}' if layers else ''} }}"
        cli.run(
            suite_of(priors="[]", baselines='[{ name = "sparse", sparsity = 0.5 }]', prune=prune)
        )
        model = spinbench.load("out", plugins=["mine.py"]).model
        for name in ("fc", "inner"):
            share = (model.get_submodule(name).weight == 0).float().mean()
            assert share == pytest.approx(0.5 if name == pruned else 0, abs=0.01)


def test_a_wrong_name_in_prune_layers_is_refused(cli):
    assert "prune.layers: 'fx'" in cli.refusal("run", suite_of(prune='{ layers = ["fx"] }'))
