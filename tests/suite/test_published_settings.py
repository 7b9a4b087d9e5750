"""The bundled `paper` suites, held to the settings of the paper and of its authors' code."""

import math
import tomllib

import pytest
from torch import nn

from spinbench import DataInfo
from spinbench.suite.suite import load_suite
from spinbench_plugins.models.timm_model import Resnet18
from support.suites import ROOT

SUITES = [
    path.stem
    for path in sorted(ROOT.glob("suites/*.toml"))
    if tomllib.loads(path.read_text("utf-8")).get("protocol") == "paper"
]
PRIORS = {
    "gaussian": {"std": 1.0},
    "laplace": {"scale": 1.0},
    "student-t": {"df": 1.0, "scale": 1.0},
    "spike-and-slab": {"inclusion": 0.5, "slab_std": 1.0},
    "horseshoe": {"local_scale": 1.0, "global_scale": 1.0},
    "moped": {"std": 1.0, "delta": None},
    "spin": {"sigma": 0.001, "pruned_std": 1.0},
}
ON_RESNET18 = {"gaussian": {"std": 0.1}, "spike-and-slab": {"slab_std": 0.1}}
SGD = {"optimizer": "sgd", "momentum": 0.9, "epochs": 90, "batch_size": 128, "keep": "best"}
TABLES = {
    "dense": {**SGD, "lr": 0.1, "final_lr": 0.001, "weight_decay": 1e-4},
    "finetune": {**SGD, "lr": 0.001, "final_lr": 1e-5, "weight_decay": 0.0},
    "fit": {
        **SGD,
        "lr": 0.1,
        "final_lr": 0.001,
        "weight_decay": 0.0,
        "kl": "tensor-mean",
        "kl_weight": 1.0,
        "start": "random",
        "init_std": math.log1p(math.exp(-3)),
        "validation_samples": 30,
        "validation_average": "logits",
        "batch_norm": "running",
    },
    "prune": {"steps": [n / 10 for n in range(1, 10)], "tolerance": 0.0, "early_stop": True},
    "inputs": {"resize": 0},
    "augment": {"crop": 4, "flip": True},
    "evaluate": {"samples": 30, "average": "logits"},
}
ADAM = {"optimizer": "adam", "epochs": 50, "batch_size": 4, "lr": 1e-4, "weight_decay": 0.0}
STREETS = {
    "dense": {**ADAM, "final_lr": 1e-4},
    "finetune": {**ADAM, "final_lr": 1e-6},
    "fit": {**ADAM, "final_lr": 1e-4},
    "augment": {"crop": 0},
}
GANI = {"optimizer": "adamw", "epochs": 100, "batch_size": 256, "lr": 0.001, "warmup": 0.1}
GANI |= {"label_smoothing": 0.1, "mixup": 1.0, "cutmix": 1.0, "erase": 0.25}
TRANSFORMER = {"dense": {**GANI, "final_lr": 0.0, "weight_decay": 0.05}, "finetune": GANI}
ENLARGED = {"inputs": {"resize": 224}, "augment": {"crop": "resized"}}
# By suite, or by suite and model. Those of `california` and `controls` are ours, and documented.
EXCEPTIONS = {
    "camvid": STREETS,
    "cityscapes": STREETS,
    ("tiny-imagenet", "resnet18"): {**ENLARGED, "fit": {"init_std": math.log1p(math.exp(-9))}},
    ("tiny-imagenet", "mobilenet-v2"): ENLARGED,
    ("tiny-imagenet", "vit"): TRANSFORMER,
    ("tiny-imagenet", "cnn-vit"): TRANSFORMER,
    "subnetworks": {
        "dense": {"epochs": 1000, "lr": 0.001, "momentum": 0.99},
        "finetune": {"epochs": 111, "lr": 1e-4, "final_lr": 1e-6, "momentum": 0.99},
        "fit": {"lr": 0.001},
    },
    "california": {
        "dense": {"lr": 0.01},
        "fit": {"lr": 0.01},
        "augment": {"crop": 0, "flip": False},
    },
    "controls": {
        "dense": {"epochs": 20},
        "finetune": {"epochs": 5},
        "fit": {"epochs": 20},
        "prune": {"early_stop": False},
    },
}


@pytest.mark.parametrize("suite", SUITES)
def test_every_prior_of_a_paper_suite_has_the_published_settings(suite):
    rows = [row for row in load_suite(suite, only={"seed": [0]}).selected if row.prior]
    assert rows
    for row in rows:
        model, prior, where = row.model.name, row.prior.name, (row.benchmark, row.label)
        options = PRIORS[prior] | (ON_RESNET18.get(prior, {}) if model == "resnet18" else {})
        if suite == "cifar-sweep":
            options.pop("sigma", None)
        assert options.items() <= dict(row.prior.plugin).items(), where
        for name, usual in TABLES.items():
            wanted = usual | EXCEPTIONS.get((suite, model), EXCEPTIONS.get(suite, {})).get(name, {})
            if row.label == "gaussian, dense start":
                wanted.pop("start", None)
            for key, value in wanted.items():
                found = getattr(getattr(row.settings, name), key)
                assert found == pytest.approx(value), (*where, name, key)


def test_resnet18_starts_every_batch_norm_scale_at_one():
    network = Resnet18().build(DataInfo("classification", (3, 224, 224), 200))
    scales = [layer.weight for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    assert len(scales) == 20
    assert all((scale == 1).all() for scale in scales)
