import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import spinbench
from spinbench import DataInfo
from spinbench.bayes.layout import prunable_weights
from spinbench.suite.suite import load_suite
from spinbench_plugins.models.convolutional import Densenet30, Lenet
from spinbench_plugins.models.vit import Vit
from support.files import write_cityscapes, write_svhn
from support.suites import records, stages, write_suite

CIFAR = DataInfo("classification", (3, 32, 32), 10)
SMALLEST = [
    *("--epochs", "1", "--limit", "4", "--only", "seed=0", "--set", "evaluate.samples=2"),
    *("--set", 'priors=[{ name = "spin", sparsity = 0.1 }]', "--set", "baselines=[]"),
]


@pytest.mark.parametrize(
    ("suite", "task", "model"),
    [
        ("cifar", "cifar10", "resnet20"),
        ("cifar", "cifar100", "densenet30"),
        ("cifar", "cifar10", "vit"),
        pytest.param("tiny-imagenet", "tiny-imagenet", "resnet18", marks=pytest.mark.slow),
        *(("tiny-imagenet", "tiny-imagenet", m) for m in ("mobilenet-v2", "cnn-vit")),
        ("svhn", "svhn", "resnet20"),
        ("cityscapes", "cityscapes", "unet"),
    ],
)
def test_shipped_suites_go_from_dense_to_a_scored_spin(cli, real_data, suite, task, model):
    write_svhn("data/svhn")
    write_cityscapes("data/cityscapes")
    for folder in real_data.iterdir():
        if not Path("data", folder.name).exists():
            Path("data", folder.name).symlink_to(folder)
    only = ["--only", f"task={task}", "--only", f"model={model}"]
    (row,) = cli.run(suite, "--data", "data", *only, *SMALLEST)
    assert (row["status"], row["sparsity"], row["partial"]) == ("ok", 0.1, True)
    assert spinbench.load("out").sample(torch.rand(1, 3, 64, 64), 2).isfinite().all()


@pytest.mark.parametrize("suite", ["cifar", "tiny-imagenet"])
def test_no_published_model_has_a_tensor_small_enough_to_make_spin_diverge(suite):
    shapes = {"tiny-imagenet": (3, 64, 64)}
    for experiment in load_suite(suite, only={"seed": 0, "prior": "spin"}).selected:
        info = DataInfo("classification", shapes.get(suite, (3, 32, 32)), 10)
        weights = prunable_weights(experiment.model.plugin.build(info))
        assert min(weight.numel() for weight in weights.values()) > 206


def test_densenet30_has_the_published_shape():
    model = Densenet30().build(CIFAR)
    grown = [weight for weight in prunable_weights(model).values() if weight.shape == (8, 32, 3, 3)]
    assert (len(grown), model[-1].in_features) == (30, ((16 + 80) // 2 + 80) // 2 + 80)


def test_the_vit_computes_what_transformers_does():
    from transformers import ViTForImageClassification

    ours, x = Vit(layers=1).build(CIFAR).eval(), torch.randn(2, 3, 32, 32)
    theirs = ViTForImageClassification(ours.vit.config).eval()
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(x), theirs(x).logits)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ('"timm"', "model.architecture: this key is required"),
        ('{ name = "timm", architecture = "resnet_18" }', "Did you mean 'resnet18'?"),
        ('{ name = "timm", architecture = "resnet18.nope" }', "timm.list_pretrained()"),
        ('{ name = "timm", architecture = "vgg11" }', "cannot take inputs of shape (1, 8, 8)"),
        ('{ name = "vit", patch = 3 }', "does not divide the image size"),
        ('{ name = "vit", heads = 5 }', "must divide width"),
        ('"unet"', "cannot do classification"),
    ],
)
def test_a_model_that_cannot_work_is_refused(cli, model, message):
    assert message in cli.refusal("run", write_suite(model=model))


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_any_timm_model(cli, architecture):
    model = f'{{ name = "timm", architecture = "{architecture}" }}'
    suite = write_suite(model=model, inputs="{ resize = 32 }", priors='["spin"]')
    assert cli.run(suite, "--limit", "16")[0]["status"] == "ok"


def test_pretrained_weights_start_the_dense_network_and_are_not_needed_to_load(cli, monkeypatch):
    import timm

    create = timm.create_model

    def without_the_hub(name, pretrained=False, **options):
        model = create(name, **options)
        if pretrained:
            if Path("offline").exists():
                raise ConnectionError("no route")
            torch.nn.init.constant_(model.fc.weight, 0.25)
        return model

    monkeypatch.setattr(timm, "create_model", without_the_hub)
    model = '{ name = "timm", architecture = "test_resnet", pretrained = true }'
    suite = write_suite(model=model, dense="{ epochs = 1, lr = 1e-30 }", baselines='["dense"]')
    Path("offline").touch()
    assert "cannot get pretrained weights" in cli.refusal("run", suite)
    Path("offline").unlink()
    cli.run(suite, "--limit", "16")
    Path("offline").touch()
    assert (spinbench.load("out", method="dense").model.fc.weight == 0.25).all()


def own_network():
    return (
        load_suite(write_suite())
        .experiments[0]
        .model.plugin.build(DataInfo("classification", (64,), 8))
    )


@pytest.mark.parametrize("file", ["net.pt", "net.safetensors"])
def test_a_checkpoint_stands_in_for_dense_training(cli, file):
    state = own_network().state_dict()
    save_file(state, "net.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, "net.pt")
    suite = write_suite(
        dense=f'{{ checkpoint = "{file}", epochs = 1 }}',
        inputs="{ mean = [0.5], std = [0.25] }",
        priors='["spin"]',
        baselines='["dense"]',
    )
    cli.run(suite)
    network, stored = spinbench.load("out", method="dense"), stages()
    torch.testing.assert_close(network.model.state_dict(), state, atol=0, rtol=0)
    assert (network.input_mean.item(), network.input_std.item()) == (0.5, 0.25)
    assert records(kind="dense")[0]["training"] == []

    Path(file).rename(f"other-{file}")
    cli.run(suite, "--set", f"dense.checkpoint=other-{file}")
    assert stages() == stored


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "there is no file net.pt"),
        (
            lambda: Path("net.pt").write_text("this is not one"),
            "is damaged, or holds more than tensors",
        ),
        (
            lambda: torch.save({"weight": Trap()}, "net.pt"),
            "is damaged, or holds more than tensors",
        ),
        (
            lambda: torch.save({"1.weight": torch.ones(3)}, "net.pt"),
            "should be (16, 64) and is (3,)",
        ),
    ],
)
def test_a_wrong_checkpoint(cli, write, message):
    write()
    error = cli.refusal("run", write_suite(dense='{ checkpoint = "net.pt" }'))
    assert "suite.toml: dense.checkpoint: " in error
    assert message in error
    assert not Path("sprung").exists()


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (1, 15, 13), (2, 4, 5)])
def test_lenet_predicts_to_the_last_digit_as_with_torchs_own_pooling(shape):
    torch.manual_seed(0)
    lenet = Lenet().build(DataInfo("classification", shape, 10))
    images = torch.randn(5, *shape)
    images[0], images[1, 0, 0, 0] = 0, torch.nan
    trained_on = lenet(images).detach()
    with torch.no_grad():
        torch.testing.assert_close(lenet(images), trained_on, rtol=0, atol=0, equal_nan=True)
