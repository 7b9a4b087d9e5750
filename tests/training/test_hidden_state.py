"""Models and priors that keep state where a trace cannot see it, trained with no flag."""

import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from spinbench.training import compiling
from spinbench.training.compiling import discard_cut_libraries
from support.suites import records, stages, write_plugin, write_suite

COMMON = """
import functools, itertools, os, random
import numpy as np
import {helper} as helper
from torch import nn

def counter():
    count = 0
    def tick():
        nonlocal count
        count += 1
        return count
    return tick

tick, ticks, ARRAY = counter(), itertools.count(), np.zeros(1)
GENERATOR, RANDOM = (n for n in range(10**6)), random.Random(0)

class Layer(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_buffer("seen", torch.zeros(()))
        self.calls, self.loose = 0, torch.zeros(())

    def forward(self, x):
        if self.training:
            {in_training}
        return super().forward(x)

class Odd(spinbench.Model):
    def build(self, info):
        return nn.Sequential(nn.Flatten(), Layer(64, 4), nn.Tanh(), nn.Linear(4, info.outputs))

class Strange(spinbench.Prior):
    def kl(self, q, state):
        return (q.mean.square() + q.std.square() - q.std.log()) * ({scale})
"""
HELPER = """
calls = 0
def tick():
    global calls
    calls += 1
    return calls
"""
MODELS = {
    "max-norm": "self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.3)",
    "clamped in place": "self.weight.detach().clamp_(-0.05, 0.05)",
    "a buffer in place": "x = x / self.seen.add_(1)",
    "a buffer replaced": "self.seen = self.seen + 1; x = x / self.seen",
    "a loose tensor": "self.loose = 0.5 * self.loose + x.detach().mean(); x = x - self.loose",
    "an attribute": "self.calls += 1; x = x / self.calls",
    "a branch on the data": "x = x if x.mean() > 0 else -x",
    "a size from the data": "x = x * len(x[x > 0]) / x.numel()",
    "a skipped layer": "x = x * (RANDOM.random() < 0.5)",
}
PRIORS = {
    "a helper module": "1 / helper.tick()",
    "a closure": "1 / tick()",
    "a counter in C": "1 / (1 + next(ticks))",
    "a generator": "1 / (1 + next(GENERATOR))",
    "an array": "1 / float(np.add(ARRAY, 1, out=ARRAY)[0])",
    "the environment": "len(os.environ.update(N=os.getenv('N') + '.') or os.getenv('N'))",
}


def weights_after_training(cli, monkeypatch, out, *flags, in_training="pass", scale="1"):
    """Each run gets modules of its own, so that both start from the same state."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, f"helper_{out}", raising=False)
    monkeypatch.setenv("N", "")
    Path(f"helper_{out}.py").write_text(HELPER)
    source = COMMON.format(helper=f"helper_{out}", in_training=in_training, scale=scale)
    training = "{ epochs = 3, batch_size = 20, lr = 0.05 }"
    suite = write_suite(
        plugins=write_plugin(source, f"{out}.py"),
        model='"odd"',
        priors='["strange"]' if scale != "1" else "[]",
        baselines='["dense"]',
        dense=training,
        fit=training,
        ood="[]",
        evaluate="{ samples = 1 }",
    )
    cli.run(suite, "--limit", 80, "--jobs", 1, *flags, out=out)
    fits = [Path(out, "stages", name) for name in stages(out, "fit")]
    fits.sort(
        key=lambda fit: json.loads((fit / "record.json").read_text())["inputs"]["method"]["name"]
    )
    return [load_file(fit / "weights.safetensors") for fit in fits]


@pytest.fixture(autouse=True)
def _every_stage_is_long(monkeypatch):
    monkeypatch.setattr(compiling, "_BAYESIAN_STEPS_THAT_REPAY", 1)
    monkeypatch.setattr(compiling, "_PLAIN_STEPS_THAT_REPAY", 1)


@pytest.mark.parametrize("name", [*MODELS, *PRIORS])
def test_no_flag_gives_what_no_compile_gives(cli, monkeypatch, graphs, name):
    code = {"in_training": MODELS[name]} if name in MODELS else {"scale": PRIORS[name]}
    plain = weights_after_training(cli, monkeypatch, "plain", "--no-compile", **code)
    unasked = weights_after_training(cli, monkeypatch, "unasked", **code)
    torch.testing.assert_close(unasked, plain, atol=1e-4, rtol=1e-3)


def test_plain_code_of_a_user_is_still_compiled(cli, monkeypatch, graphs, caplog):
    weights_after_training(cli, monkeypatch, "out", in_training="x = x.tanh()", scale="0.5")
    assert "cannot be compiled" not in caplog.text
    assert all(r["environment"]["compiled"] for r in records() if r["training"])


def test_sgd_trains_a_model_that_skips_a_layer(cli):
    plugins = write_plugin("""
        class Net(torch.nn.Module):
            def __init__(self, outputs):
                super().__init__()
                self.rare, self.last = torch.nn.Linear(64, 64), torch.nn.Linear(64, outputs)
                self.calls = 0
            def forward(self, x):
                self.calls += self.training
                return self.last(x.flatten(1) if self.calls % 2 else self.rare(x.flatten(1)))
        class Skipping(spinbench.Model):
            def build(self, info):
                return Net(info.outputs)
    """)
    suite = write_suite(plugins=plugins, model='"skipping"', priors="[]", baselines='["dense"]')
    assert cli.run(suite, "--no-compile")[0]["status"] == "ok"


def test_a_library_that_was_cut_short_is_discarded(monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("cache").resolve()))
    whole = Path(torch._C.__file__).read_bytes()
    Path("cache/ab").mkdir(parents=True)
    for name, content in (("whole", whole), ("half", whole[: len(whole) // 2]), ("empty", b"")):
        Path(f"cache/ab/{name}.so").write_bytes(content)
    discard_cut_libraries()
    assert [path.stem for path in Path("cache/ab").iterdir()] == ["whole"]


def test_a_cache_folder_that_cannot_be_made_is_named(cli, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("file/cache").resolve()))
    assert "TORCHINDUCTOR_CACHE_DIR" in cli.refusal("run", write_suite(), "--no-compile")
