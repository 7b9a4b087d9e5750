"""A plain perceptron's NLL and its gradient on a CPU, for many sets of weights at once.

A sampler does little else. For so small a network, torch's compiler spends most of its time on
moving numbers, so `perceptron.cpp` keeps a block of rows in the cache for the whole pass.
"""

import ctypes
import math
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TaskNetwork
from spinbench.torch_private import has_hooks

# Lines whose length is a power of two would push each other out of the cache.
_BLOCK, _WIDEST_TILE = 288, 32
_FLAGS = ("-O3", "-march=native", "-ffp-contract=fast", "-std=c++17", "-shared", "-fPIC", "-w")


def perceptron_nll(
    bnn: BayesianNetwork, inputs: Tensor, targets: Tensor
) -> Callable[[Tensor, Tensor], Tensor] | None:
    """The mean NLL as a function of rows of weights and of log factors on the noise.

    None unless the network is nothing but Bayesian linear layers, with tanh or ReLU between them.
    """
    network = bnn.network
    assert isinstance(network, TaskNetwork)
    is_plain = network.precision == "float32" and bnn.mean.dtype == torch.float32
    form = _form(bnn, network) if is_plain and inputs.is_cpu else None
    if form is None or _kernel(form) is None:
        return None
    rows, x = len(inputs), network.for_model(inputs).flatten(1)
    x = F.pad(x, (0, 0, 0, -rows % _BLOCK)).unflatten(0, (-1, _BLOCK)).mT.contiguous()
    is_regression = network.info.kind == "regression"
    if is_regression:
        offset = 0.0 if network.target_offset is None else network.target_offset
        targets = (targets.double() - offset - network.target_mean) / network.target_std
    y = F.pad(targets.float(), (0, -rows % _WIDEST_TILE), value=math.nan)

    def mean_nll(weights: Tensor, log_factor: Tensor) -> Tensor:
        found = torch.ops.spinbench.perceptron_losses(weights.detach(), x, y, form)
        # It has the loss's value, and its gradient.
        loss: Tensor = (found[:, -1] + ((weights - weights.detach()) * found[:, :-1]).sum(1)) / rows
        if not is_regression:
            return loss
        log_noise = network.log_noise.detach() + log_factor
        constant = network.target_std.log() + math.log(math.tau) / 2
        return loss * (-2 * log_noise).exp() + log_noise + constant

    return mean_nll


def _form(bnn: BayesianNetwork, network: TaskNetwork) -> str | None:
    """What the compiler has to know of the network."""
    model = network.model
    if type(model) is not nn.Sequential or any(map(has_hooks, network.modules())):
        return None
    flatten, *layers = [*model] or [model]
    activations = {type(layer) for layer in layers[1::2]}
    shapes = [tensor.shape for tensor in bnn.tensors()]
    is_perceptron = (
        repr(flatten) == repr(nn.Flatten())
        and type(flatten) is nn.Flatten
        and all(type(layer) is nn.Linear for layer in layers[::2])
        and activations in (set(), {nn.Tanh}, {nn.ReLU})
        and len(shapes) == len(layers) + 1 == 2 * len(layers[::2])
    )
    if not is_perceptron:
        return None
    widths = ",".join(map(str, [shapes[0][1], *(shape[0] for shape in shapes[::2])]))
    has_classes = network.info.kind != "regression"
    return f"-DWIDTHS={widths} -DIS_TANH={nn.Tanh in activations:d} -DHAS_CLASSES={has_classes:d}"


@cache
def _kernel(form: str) -> Callable[..., None] | None:
    """Building takes under a second, so nothing is kept. None if this compiler can't build it."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = files(__package__) / "perceptron.cpp", f"{folder}/perceptron.so"
        command = [os.environ.get("CXX", "g++"), *_FLAGS, f"-DBLOCK={_BLOCK}", *form.split()]
        try:
            subprocess.run([*command, str(source), "-o", library], check=True, capture_output=True)
            kernel = ctypes.CDLL(library).losses
        except (OSError, subprocess.CalledProcessError):
            return None
    address, number = ctypes.c_void_p, ctypes.c_int
    kernel.argtypes = [address, number, number, address, address, number, address]
    return kernel


def _results(weights: Tensor, *_: object) -> Tensor:
    return weights.new_empty(weights.shape[0], weights.shape[1] + 1)


def _losses(weights: Tensor, x: Tensor, y: Tensor, form: str) -> Tensor:
    weights, results, kernel = weights.contiguous(), _results(weights), _kernel(form)
    assert kernel
    kernel(
        weights.data_ptr(),
        *weights.shape,
        x.data_ptr(),
        y.data_ptr(),
        y.shape[0],
        results.data_ptr(),
    )
    return results


# As one of torch's operations, it can be a part of compiled code.
_OPERATION = "spinbench::perceptron_losses"
torch.library.define(_OPERATION, "(Tensor weights, Tensor x, Tensor y, str form) -> Tensor")
torch.library.impl(_OPERATION, "cpu", _losses)
torch.library.register_fake(_OPERATION, _results)
