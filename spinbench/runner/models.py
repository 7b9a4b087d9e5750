"""What is measured on a model without data: its size, and what its code computes."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo
from spinbench.runner.device import own_randomness

# An MLP of a million weights. The MLP on MNIST does 0.4 million, and ResNet-20 on CIFAR 81 million.
_MOST_OPERATIONS_OF_A_SMALL_MODEL = 2_000_000
# A larger model is not built to be measured, as it may not fit in memory.
_MOST_WEIGHTS_BUILT = 10**8
_OUTPUTS_KEPT = 16
# Far above the rounding of another processor, and below the gap between two activations.
_TOLERANCE = 1e-3


def operations_per_row(model: Model, info: DataInfo) -> int | None:
    """Floating-point operations in a forward pass. None for a model that cannot run without data.

    Drawing a weight is work too, so every weight counts even where the pass skips it.
    """
    dtype = torch.int64 if info.as_is == "int64" else torch.float32
    if (weights := weight_count(model, info)) > _MOST_WEIGHTS_BUILT:
        return 2 * weights
    try:
        with own_randomness():
            network = model.build(info).eval().to("meta")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            network(torch.empty(1, *info.input_shape, dtype=dtype, device="meta"))
    except (Exception, SystemExit):
        # If the model is at fault, its stages will fail in the same way, with a log.
        return None
    weights = sum(parameter.numel() for parameter in network.parameters())
    return max(int(counter.get_total_flops()), 2 * weights)


def weight_count(model: Model, info: DataInfo) -> int:
    """Without allocating them. 0 for a model that cannot be built in that way."""
    try:
        with own_randomness(), torch.device("meta"):
            return sum(parameter.numel() for parameter in model.build(info).parameters())
    except (Exception, SystemExit):
        return 0


@torch.no_grad()
def as_it_came(model: Model, info: DataInfo) -> nn.Module:
    """The model with its pretrained weights. Those that are new, and so differ by seed, are 0."""
    with own_randomness():
        first, second = model.build(info), model.build(info)
        model.initialize(first, info)
        model.initialize(second, info)
    for own, other in zip(first.parameters(), second.parameters(), strict=True):
        if not own.equal(other):
            own.zero_()
    return first


def is_small(operations: int | None) -> bool:
    """Whether a model gains more from running beside others than from further threads."""
    return operations is not None and operations <= _MOST_OPERATIONS_OF_A_SMALL_MODEL


def model_outputs(model: Model, info: DataInfo) -> list[float]:
    """Empty for a model whose outputs don't repeat, or that refuses made-up inputs."""
    try:
        first, second = (_outputs(model, info, seed) for seed in (0, 1))
    except Exception:
        return []
    return first if first == second and all(map(math.isfinite, first)) else []


def computes(model: Model, info: DataInfo, stored: list[float]) -> bool:
    """Whether the model still gives what `model_outputs` gave."""
    now = model_outputs(model, info)
    return len(now) == len(stored) and math.dist(now, stored) <= _TOLERANCE * math.hypot(*stored)


def _outputs(model: Model, info: DataInfo, seed: int) -> list[float]:
    # RandomState is the one NumPy generator whose stream is promised never to change.
    random = np.random.RandomState(0)

    def noise(*shape: int) -> Tensor:
        return torch.tensor(random.standard_normal(shape), dtype=torch.float32)

    with own_randomness(), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        network = model.build(info).eval()
        for tensor in network.state_dict().values():
            if tensor.is_floating_point() and tensor.dim() > 1:
                tensor.copy_(noise(*tensor.shape) / math.sqrt(tensor[0].numel()))
            elif tensor.is_floating_point():
                # It may be a variance, so it is positive.
                tensor.copy_(0.5 + 0.1 * noise(*tensor.shape).abs())
        inputs = noise(2, *info.input_shape)
        outputs = network((inputs > 0).long() if info.as_is == "int64" else inputs).flatten()
        return list(outputs[:: max(1, len(outputs) // _OUTPUTS_KEPT)].tolist())
