"""What a model's code computes from fixed weights and inputs.

A declared version stays the same when its author forgets to raise it. These numbers don't.
"""

import math

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo
from spinbench.execution.device import own_randomness

_OUTPUTS_KEPT = 16
# Far above the rounding of another processor, and below the gap between two activations.
_TOLERANCE = 1e-3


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
