import pytest
import torch
from torch import nn

import spinbench
from spinbench import DataInfo
from spinbench.training.folding import folding_batch_norm
from spinbench_plugins.models.densenet30 import Densenet30
from spinbench_plugins.models.mlp import Mlp
from spinbench_plugins.models.resnet20 import Resnet20

INFO = DataInfo("classification", (3, 8, 8), 4)


class Leaky(nn.Sequential):
    def forward(self, x):
        between = self[0](x)
        return self[1](between) + between


def shared():
    layer = nn.Conv2d(3, 3, 1)
    return nn.Sequential(layer, nn.BatchNorm2d(3), layer)


def hooked():
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))
    model[0].register_forward_hook(lambda _, __, output: output.relu())
    return model


MODELS = {
    "resnet20": (lambda: Resnet20().build(INFO), 0),
    "mlp": (lambda: Mlp().build(INFO), 0),
    "densenet30": (lambda: Densenet30().build(INFO), None),
    "grouped": (lambda: nn.Sequential(nn.Conv2d(3, 6, 3, groups=3), nn.BatchNorm2d(6)), 0),
    "own forward": (lambda: Leaky(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)), 1),
    "shared": (shared, 1),
    "hooked": (hooked, 1),
    "other axis": (lambda: nn.Sequential(nn.Flatten(2), nn.Linear(64, 3), nn.BatchNorm1d(3)), 1),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_folding_changes_no_draw(name, monkeypatch):
    build, norms_left = MODELS[name]
    bnn, x = spinbench.bayesianize(build(), init_std=0.05), torch.randn(5, 3, 8, 8)
    for parameter in bnn.network.parameters():
        parameter.uniform_(0.5, 1)
    bnn(2 * x + 1)
    draws = [bnn.eval().draw() for _ in range(2)]
    expected = [draw(x) for draw in draws]

    calls, batch_norm = [], nn.functional.batch_norm
    monkeypatch.setattr(nn.functional, "batch_norm", lambda *a: calls.append(1) or batch_norm(*a))
    with folding_batch_norm(bnn):
        folded = [draw(x) for draw in draws]
    assert norms_left is None or len(calls) == 2 * norms_left
    for ours, theirs in zip(folded, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max())
    assert torch.equal(draws[0](x), expected[0])


def test_a_method_may_draw_in_inference_mode():
    bnn, x = spinbench.bayesianize(Mlp().build(INFO)).eval(), torch.randn(5, 3, 8, 8)
    with torch.inference_mode():
        draw = bnn.draw()
        with folding_batch_norm(bnn):
            folded = draw(x)
        torch.testing.assert_close(folded, draw(x))
