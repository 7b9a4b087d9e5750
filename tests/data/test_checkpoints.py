"""`dense.checkpoint` in the ways that people save weights."""

import argparse
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from spinbench import DataInfo, InputError
from spinbench.contracts.options import Place
from spinbench.suite.checkpoint import Checkpoint
from spinbench_plugins.models.convolutional import Resnet20
from spinbench_plugins.models.vit import Vit

INFO = DataInfo("classification", (3, 8, 8), 3)
IMAGES = torch.linspace(-1, 1, 2 * 3 * 8 * 8).view(2, 3, 8, 8)
VIT = {"width": 8, "layers": 2, "heads": 2}


def resnet():
    network = Resnet20().build(INFO)
    network(torch.randn(4, 3, 8, 8))
    return network.eval()


def loaded(model, path="net.pt"):
    Checkpoint(Path(path), Place("suite.toml")).load_into(model)
    return model.eval()


def renamed(state):
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in state))
    parts = ((*name.rpartition("."), value) for name, value in state.items())
    return {f"module.part{layers.index(layer)}.{role}": value for layer, _, role, value in parts}


class Settings:
    def __init__(self):
        self.lr = 0.1


SAVED = {
    "other names": (renamed, "were matched by order and shape, from module.part0.weight as 0.w"),
    "other names and no counters": (
        lambda state: {k: v for k, v in renamed(state).items() if "num_batches" not in k},
        "its 97 tensors were matched by order",
    ),
    "under net": (lambda state: {"net": state, "acc": 91.0}, "took the weights under 'net'"),
    "beside an optimiser": (
        lambda state: {"weights": state, "sgd": {"state": {0: {"momentum": torch.ones(1)}}}},
        "under 'weights'",
    ),
    "any prefix": (lambda state: {f"model.backbone.{k}": v for k, v in state.items()}, ""),
    "a Namespace": (lambda state: {"model": state, "args": argparse.Namespace(out=Path())}, ""),
    "other objects": (lambda state: {"model": state, "best": np.float64(1), "s": Settings()}, ""),
}


@pytest.mark.parametrize("form", SAVED)
def test_weights_are_found_and_it_says_how(form, caplog):
    (convert, note), source = SAVED[form], resnet()
    torch.save(convert(source.state_dict()), "net.pt")
    assert torch.equal(loaded(resnet())(IMAGES), source(IMAGES))
    assert note in caplog.text
    assert bool(note) == bool(caplog.text)


def test_a_namespace_in_the_format_before_torch_1_6():
    source = resnet()
    content = {"state_dict": source.state_dict(), "args": argparse.Namespace(lr=1)}
    torch.save(content, "net.pt", _use_new_zipfile_serialization=False)
    assert torch.equal(loaded(resnet())(IMAGES), source(IMAGES))
    torch.save({**content, "more": Settings()}, "net.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"holds more than tensors \(.*Settings\)"):
        loaded(resnet())


@pytest.mark.parametrize("convert", [dict, renamed])
def test_a_network_pruned_by_torch(convert, caplog):
    source = resnet()
    for layer in source.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            prune.l1_unstructured(layer, "weight", 0.5)
    torch.save(convert(source.state_dict()), "net.pt")
    assert torch.equal(loaded(resnet())(IMAGES), source(IMAGES))
    assert "multiplied 20 pruned tensors by their masks" in caplog.text


def named_layers(*names):
    return nn.Sequential(OrderedDict((name, nn.Linear(2, 2)) for name in names))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (named_layers("k", "q", "out").state_dict(), "k.weight stands where the model has q.w"),
        (named_layers("a", "b").state_dict(), "4 tensors where the model has 6"),
        (named_layers("q", "k").state_dict(), r"o.weight should be \(2, 2\) and is missing"),
        (nn.Linear(3, 2).state_dict(), r"model has q.weight \(2, 2\) it has weight \(2, 3\)"),
        ({"a": {"w": torch.ones(1)}, "b": {"w": torch.ones(1)}}, "under 'a' and 'b'"),
        (named_layers("q", "k", "o"), r"holds more than tensors \(torch.nn.modules"),
    ],
)
def test_a_doubtful_match_is_refused(content, message):
    torch.save(content, "net.pt")
    with pytest.raises(InputError, match=message):
        loaded(named_layers("q", "k", "o"))


def test_safetensors_are_never_matched_by_order():
    save_file(named_layers("c", "b", "a").state_dict(), "net.safetensors")
    with pytest.raises(InputError, match="does not keep the order"):
        loaded(named_layers("q", "k", "o"), "net.safetensors")


@pytest.mark.parametrize("path", ["saved", "saved/model.safetensors"])
def test_a_vit_from_save_pretrained(path):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "intermediate_size": 16, "image_size": 8, "patch_size": 4}
    config = ViTConfig(**sizes, num_hidden_layers=2, num_attention_heads=2, num_labels=3)
    source = ViTForImageClassification(config).eval()
    for parameter in source.parameters():
        nn.init.normal_(parameter)
    source.save_pretrained("saved")
    torch.testing.assert_close(loaded(Vit(**VIT).build(INFO), path)(IMAGES), source(IMAGES).logits)
    with pytest.raises(InputError, match="num_attention_heads = 2, and the model 4"):
        loaded(Vit(**VIT | {"heads": 4}).build(INFO), path)
