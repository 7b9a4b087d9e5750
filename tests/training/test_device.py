"""The GPU path, as far as it can be shown without one."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import spinbench
from spinbench import VOID, DataInfo, Split
from spinbench.bayes.task_network import TaskNetwork
from spinbench.data.pixels import resized
from spinbench.metrics.likelihoods import Segmentation
from spinbench.runner.device import repeatable_float32
from spinbench.training.loop import Loop, Objective
from spinbench_plugins.models.convolutional import ChannelsLast, ResidualBlock
from spinbench_plugins.models.mlp import Mlp
from support.batches import training_batches
from support.suites import PRIORS, stages, write_plugin, write_suite

# Under deterministic mode, CUDA carries these out by sorting.
SORTING = re.compile("sort|index_add|index_put|index_select_backward|scatter_add|scatter_reduce")
IMAGES = np.zeros((12, 3, 8, 8), np.uint8)
EVERY_AUGMENTATION = {"crop": 1, "flip": True, "jitter": 0.2}
CASES = {
    "classification": lambda: (
        training_batches(
            Split(IMAGES, np.zeros(12, np.int64), 2),
            EVERY_AUGMENTATION,
            "meta",
            DataInfo("classification", (3, 16, 16), 2),
            batch_size=4,
            mixup=1.0,
            cutmix=1.0,
            erase=0.5,
            label_smoothing=0.1,
        ),
        ChannelsLast(ResidualBlock(3, 5), nn.Flatten(), nn.Linear(5 * 64, 2)),
    ),
    "segmentation": lambda: (
        training_batches(
            Split(IMAGES, IMAGES[:, 0], 2),
            EVERY_AUGMENTATION,
            "meta",
            batch_size=4,
            optimizer="adam",
        ),
        nn.Conv2d(3, 2, 1),
    ),
    "regression": lambda: (
        training_batches(
            Split(np.zeros((12, 3), "f"), np.zeros(12, "f")), None, "meta", batch_size=4
        ),
        Mlp().build(DataInfo("regression", (3,), 1)),
    ),
}


class HostWatch(TorchDispatchMode):
    """Lists the operations that touch a CPU tensor. Reading a meta tensor raises by itself."""

    def __init__(self):
        super().__init__()
        self.operations, self.on_host, self.dtypes = [], [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations.append(str(function))
        # The fused optimisers work in place, and not all of them have a meta kernel.
        result = None if "_fused_" in str(function) else function(*args, **kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        self.dtypes.update(tensor.dtype for tensor in tensors)
        if any(tensor.device.type == "cpu" for tensor in tensors):
            self.on_host.append(str(function))
        return result


def watch_a_step(case, prior, monkeypatch):
    """Everything from the end of the first step to the end of the second."""
    for optimizer in ("adam", "sgd"):
        module = sys.modules[f"torch.optim.{optimizer}"]
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda *_: None)
    batches, model = CASES[case]()
    bnn, watch = (
        spinbench.bayesianize(TaskNetwork(model, batches.info), prior).to("meta"),
        HostWatch(),
    )
    steps = []

    def after_step(*_):
        steps.append(1)
        if len(steps) == 2:
            raise StopIteration
        watch.on_host.clear()
        watch.operations.clear()
        watch.dtypes.clear()

    objective = Objective(
        lambda: 0.0, lambda: bnn.kl_of_weights("tensor-mean"), [bnn.rho], None, after_step
    )
    with watch, pytest.raises(StopIteration):
        Loop(batches, (0,), Path("checkpoint"), lambda _: None).train(bnn, objective)
    return watch


@pytest.mark.parametrize(
    ("prior", "case"),
    [(p, case) for p in PRIORS for case in CASES if p != "dirclip" or case == "classification"],
)
def test_a_training_step_has_no_cpu_tensor_host_read_sort_or_float64(prior, case, monkeypatch):
    watch = watch_a_step(case, prior, monkeypatch)
    assert len(watch.operations) > 50
    assert watch.on_host == []
    assert list(filter(SORTING.search, watch.operations)) == []
    assert torch.float64 not in watch.dtypes


@pytest.mark.parametrize("prior", ["ard", "horseshoe"])
def test_the_gradient_of_a_samplers_scales_needs_no_sort(prior):
    bnn = spinbench.bayesianize(nn.Linear(3, 2), prior)
    with HostWatch() as watch:
        bnn.prior.weight_scales(bnn.state()).sum().backward()
    assert watch.operations
    assert list(filter(SORTING.search, watch.operations)) == []


def test_enlarging_images_is_one_kernel_in_deterministic_mode():
    images = torch.rand(2, 3, 64, 64)
    on_device = images.to("meta")
    with repeatable_float32(torch.device("cuda")), HostWatch() as watch:
        resized(on_device, (224, 224))
    assert len(watch.operations) == 1
    expected = nn.functional.interpolate(images, (224, 224), mode="bilinear")
    assert torch.equal(resized(images, (224, 224)), expected)


def test_the_watch_catches_a_careless_prior(monkeypatch):
    class OnHost(spinbench.Prior):
        def log_prob(self, w, state):
            return -w * torch.ones(())

    class Reading(spinbench.Prior):
        def log_prob(self, w, state):
            return -w * w.max().item()

    assert watch_a_step("regression", OnHost(), monkeypatch).on_host
    with pytest.raises(RuntimeError, match="meta"):
        watch_a_step("regression", Reading(), monkeypatch)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_reaches_the_layers_and_nothing_else(device):
    suite, arguments = write_suite(), {"device": device, "progress": False}
    (full,) = spinbench.run(suite, "out", **arguments).nll
    (lowered,) = spinbench.run(suite, "out", overrides={"precision": "bfloat16"}, **arguments).nll
    assert len(stages(kind="dense")) == 2
    assert 0 < abs(lowered - full) < 0.05

    bnn, seen = spinbench.load("out"), []
    bnn.network.model[1].register_forward_hook(lambda *call: seen.append(call[2].dtype))
    assert {bnn(torch.rand(2, 64)).dtype, bnn.kl().dtype, bnn.rho.dtype} == {torch.float32}
    assert seen == [torch.bfloat16]


@pytest.mark.parametrize(
    ("when", "failure", "advice"),
    [
        (
            "self.training",
            "torch.empty(2**60, dtype=torch.uint8)",
            "Lower dense.batch_size, now 128",
        ),
        (
            "not self.training",
            "raise torch.OutOfMemoryError('CUDA out of memory')",
            "Lower evaluate.",
        ),
    ],
)
def test_running_out_of_memory_names_the_setting(cli, when, failure, advice):
    plugins = write_plugin(f"""
        class Greedy(torch.nn.Linear):
            def forward(self, x):
                if {when}:
                    {failure}
                return super().forward(x.flatten(1))
        class Big(spinbench.Model):
            def build(self, data):
                return Greedy(64, data.outputs)
    """)
    assert advice in cli.run(write_suite(plugins=plugins, model='"big"'), status=1)[0]["status"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loss_is_torchs_mean_by_kernels_that_repeat(device):
    torch.manual_seed(0)
    outputs, targets = torch.randn(4, 3, 96, 96), torch.randint(3, (4, 96, 96))
    targets[:, :10] = VOID
    expected = nn.functional.cross_entropy(outputs.double(), targets, ignore_index=VOID)
    with repeatable_float32(torch.device(device)):
        if device == "cuda":
            torch.use_deterministic_algorithms(True, warn_only=False)
        loss = Segmentation().loss(outputs.to(device).requires_grad_(), targets.to(device))
        loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
