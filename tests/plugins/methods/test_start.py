import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import spinbench
from spinbench.bayes.task_network import TaskNetwork
from spinbench_plugins.methods.mean_field import MeanField
from spinbench_plugins.methods.sghmc import Sghmc


class RandomNumbers(TorchFunctionMode):
    """Notes the device of each normal draw."""

    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.randn, torch.randn_like, torch.Tensor.normal_):
            self.devices.add(result.device.type)
        return result


@pytest.mark.parametrize("method", [MeanField(), Sghmc()], ids=["mean-field", "sghmc"])
def test_a_random_start_is_drawn_on_the_cpu(method):
    info = spinbench.DataInfo("classification", (3,), 2)
    setup = spinbench.FitSetup(
        spinbench.FitSettings(start="random"),
        spinbench.prior("gaussian"),
        lambda _: TaskNetwork(nn.Linear(3, 2), info).to("meta"),
        info,
    )
    with RandomNumbers() as watch:
        assert next(method.build(setup).parameters()).is_meta
    assert watch.devices == {"cpu"}
