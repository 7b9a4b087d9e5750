from pathlib import Path

import pytest

import spinbench
from spinbench.contracts.registry import KINDS, Registry
from support.files import (
    labelled_images,
    write_cityscapes,
    write_class_folders,
    write_mnist,
    write_parquet,
    write_svhn,
)
from support.suites import write_plugin

BUILT_IN = [
    pytest.param(kind, name, marks=pytest.mark.slow if name == "resnet18" else ())
    for registry in [Registry()]
    for kind in KINDS
    for name in registry.names(kind)
    if registry.origins(kind, name) == ["spinbench"]
]
OPTIONS = {
    "hmc": {"max_tree_depth": 1, "per_epoch": 8, "doublings": 0},
    "timm": {"architecture": "resnet10t"},
    "table": {"path": "rows.csv", "target": "y"},
    "text": {"path": "rows.csv", "column": "x", "target": "y"},
    "uci": {"dataset": "yacht"},
    "camvid": {"size": [64, 64]},
    "image-folder": {"path": "pictures"},
    "huggingface": {"path": "set", "test_share": 0.3},
}
MADE_UP = {
    "table": lambda: Path("rows.csv").write_text(
        "x,y\n" + "".join(f"{n},{n / 7}\n" for n in range(60))
    ),
    "text": lambda: Path("rows.csv").write_text(
        "x,y\n" + "".join(f"text {n},{n / 7}\n" for n in range(60))
    ),
    "svhn": lambda: write_svhn("data/svhn"),
    "cityscapes": lambda: write_cityscapes("data/cityscapes"),
    "fashion-mnist": lambda: write_mnist("data/fashion-mnist"),
    "image-folder": lambda: write_class_folders("data/pictures", *labelled_images(60, classes=3)),
    "huggingface": lambda: write_parquet("data/set/train.parquet", *labelled_images(60, classes=3)),
}


@pytest.mark.parametrize(("kind", "name"), BUILT_IN)
def test_every_built_in_conforms(kind, name, request):
    data = None
    if name in MADE_UP:
        (data := Path("data")).mkdir()
        MADE_UP[name]()
    elif kind == "task":
        data = request.getfixturevalue("real_data")
    assert spinbench.check(name, kind, options=OPTIONS.get(name), data=data) is None


PRIOR = """
    import math, random
    class Wrong(spinbench.Prior):
        def log_prob(self, w, state):
            return -w.square() / 2 - math.log(math.tau) / 2
"""
CHAIN = """
    import math
    class Wrong(spinbench.Prior):
        def log_prob(self, w, state):
            before = torch.nn.functional.pad(w[..., :-1], (1, 0))
            return -(w - 0.9 * before).square() / 0.38 - math.log(0.19 * math.tau) / 2
"""
JOINT = """
    import math
    class Wrong(spinbench.Prior):
        def joint_log_prob(self, w, state):
            half = (3 + w.shape[-1]) / 2
            peak = math.lgamma(half) - math.lgamma(1.5) - w.shape[-1] * math.log(3 * math.pi) / 2
            return peak - half * (w.square().sum(-1) / 3).log1p()
"""
WRONG = {
    "correlated, and off": (CHAIN.replace("return -", "return 5 -"), "off by about +5 nats"),
    "joint, and off": (JOINT.replace("3 * math.pi", "math.pi"), "off by about +0.5"),
    "joint, and summed": (JOINT.replace(".sum(-1)", ".sum()"), "one value per draw"),
    "wrong on convolutions": (
        PRIOR.replace("return -", 'return state["shift"] -')
        + """
        def setup(self, weights):
            return {"shift": weights.spread(0.5 * (t.kind == "convolution") for t in weights)}
        """,
        "on a convolution, it integrates to 1.65",
    ),
    "other draws": (
        PRIOR
        + """
        def draw_weights(self, like, state):
            return 1.3 * torch.randn_like(like)
        """,
        "another spread",
    ),
    "hyperprior": (
        PRIOR.replace("-w.square()", '-(w - state["mean"]).square()')
        + """
        def setup(self, weights):
            return {"mean": torch.nn.Parameter(torch.zeros(()))}
        def log_hyperprior(self, state):
            return {"mean": -state["mean"].square() / 2}
        """,
        "the hyperprior of mean integrates to 2.51",
    ),
    "reversed KL": (
        PRIOR
        + """
        def kl(self, q, state):
            return q.std.log() + (1 + q.mean.square()) / (2 * q.std.square()) - 0.5
        """,
        "One of them is wrong",
    ),
    "no constant": (PRIOR.replace(" - math.log(math.tau) / 2", ""), "integrates to 2.51"),
    "underflow": (
        PRIOR.replace("return -w.square() / 2", "return (-w.square() / 2).exp().log()"),
        "weight of 50",
    ),
    "summed": (PRIOR.replace("-w.square() / 2", "-w.square().sum() / 2"), "one value per element"),
    "detached": (PRIOR.replace("-w.square()", "-w.detach().square()"), "no gradient for the means"),
    "float64": (PRIOR.replace("-w.square()", "-w.double().square()"), "FAILED   dtype"),
    "on the host": (
        PRIOR.replace("-w.square()", "-(w - torch.zeros(w.shape)).square()"),
        "CPU tensor",
    ),
    "unseeded": (
        PRIOR.replace("-w.square()", "-(w + random.random() / 1e3).square()"),
        "one seed differ",
    ),
    "state of its own": (
        """
        CENTRE = {}
        class Wrong(spinbench.Prior):
            def setup(self, weights):
                CENTRE["mean"] = weights.values
                return {}
            def kl(self, q, state):
                return q.kl_to_normal(CENTRE["mean"].to(q.mean), 1.0)
        """,
        "Return from setup",
    ),
    "pruner": (
        """
        class Wrong(spinbench.Pruner):
            def masks(self, step):
                return {name: weight.abs() > 0.01 for name, weight in step.weights.items()}
        """,
        "reached sparsity",
    ),
    "model": (
        """
        class Wrong(spinbench.Model):
            def build(self, data):
                return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10))
        """,
        "returned (2, 10), not (2, 3)",
    ),
    "leaking task": (
        """
        import numpy as np
        class Wrong(spinbench.Task):
            def load(self, split, source):
                x = np.random.RandomState(0).normal(size=(50, 2))
                return spinbench.Split(x, x[:, 0])
        """,
        "50 of 50 test rows",
    ),
    "unseeded task": (
        """
        import numpy as np
        class Wrong(spinbench.Task):
            def load(self, split, source):
                x = np.random.default_rng().normal(size=(50, 2))
                return spinbench.Split(x, x[:, 0])
        """,
        "two reads of the train split differ",
    ),
    "forgetful method": (
        """
        class Wrong(spinbench.Method):
            takes_prior = False
            def build(self, setup):
                return setup.network("fresh")
            def fit(self, module, setup, trainer):
                module.shift = 1.0
            def draws(self, module, count):
                yield lambda x: module(x + getattr(module, "shift", 0))
        """,
        "in its state_dict",
    ),
    "restless method": (
        """
        class Wrong(spinbench.Method):
            takes_prior = False
            def build(self, setup):
                return setup.network("fresh")
            def draws(self, module, count):
                yield lambda x: module(x + torch.randn(()))
        """,
        "batch size changes",
    ),
    "no density": ("class Wrong(spinbench.Prior): pass", "neither log_prob nor kl"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_plugin_fails_with_the_reason(cli, fault):
    source, reason = WRONG[fault]
    write_plugin(source)
    lines = cli("check", "wrong", "--plugins", "mine.py", status=1).out.splitlines()
    assert any(reason in line and line.startswith("FAILED") for line in lines), lines


def test_the_same_prior_without_a_fault_passes_and_pytest_sees_a_failure(cli):
    write_plugin(PRIOR)
    assert "FAILED" not in cli("check", "wrong", "--plugins", "mine.py").out
    write_plugin(WRONG["no constant"][0])
    with pytest.raises(AssertionError, match="normalising constant"):
        spinbench.check("wrong", plugins="mine.py")


@pytest.mark.parametrize("source", [CHAIN, JOINT], ids=["AR(1)", "multivariate t"])
def test_a_normalised_density_of_dependent_weights_passes(cli, source):
    write_plugin(source)
    assert "ok       the density integrates" in cli("check", "wrong", "--plugins", "mine.py").out


def test_a_prior_from_torch_distributions_passes():
    write_plugin("""
        class Cauchy(spinbench.Prior):
            def log_prob(self, w, state):
                return torch.distributions.Cauchy(0.0, 0.1).log_prob(w)
    """)
    assert spinbench.check("cauchy", plugins="mine.py") is None


def test_unknown_names_and_options_are_bad_input(cli):
    assert "Did you mean 'spin'" in cli.refusal("check", "spinn")
    assert "sigma" in cli.refusal("check", "spin", "--set", "sigma=-1")
