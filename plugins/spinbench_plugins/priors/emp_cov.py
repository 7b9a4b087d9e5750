import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from spinbench import Gain, InputError, Posterior, Prior, Scale, State, Weights, WeightTensor

_MOST_INPUTS, _ROWS_AT_ONCE = 5000, 64


class EmpCov(Prior):
    """N(0, std²), but a first-layer unit's weights have the covariance std² (alpha Σ + epsilon I).

    Σ is the covariance of the training inputs, or of their patches for a convolution. So the
    network hardly reads directions in which they never vary. Izmailov et al., 2021.
    """

    version = "1"
    factorizes = False

    alpha: PositiveFloat = 1.0
    epsilon: PositiveFloat = 0.01
    std: Scale = 1.0
    gain: Gain = 1.0

    def setup(self, weights: Weights) -> State:
        first, like = weights.tensors[0], weights.values
        covariance = self.alpha * _covariance(weights.inputs, first)
        root = torch.linalg.cholesky(covariance + self.epsilon * torch.eye(first.fan_in))
        precision, units = torch.cholesky_inverse(root).to(like), first.shape[0]
        # Per weight: its element of the precision's diagonal, and its share of log det / 2.
        diagonal, log_root = torch.ones_like(like), torch.zeros_like(like)
        diagonal[first.slice] = precision.diagonal().repeat(units)
        log_root[first.slice] = root.diagonal().log().repeat(units).to(like)
        return {
            "std": weights.spread(weights.scales(self.std, self.gain)),
            "first_layer": like.new_empty(0, units, first.fan_in),
            "root": root.to(like),
            "precision": precision,
            "diagonal": diagonal,
            "log_root": log_root,
        }

    def joint_log_prob(self, w: Tensor, state: State) -> Tensor:
        z = w / state["std"]
        normalizer = state["std"].log() + state["log_root"] + math.log(math.tau) / 2
        return -(0.5 * z * _within_units(z, "precision", state) + normalizer).sum(-1)

    def kl(self, q: Posterior, state: State) -> Tensor:
        q = q.divided(state["std"])
        quadratic = q.mean * _within_units(q.mean, "precision", state)
        trace = q.std.square() * state["diagonal"]
        return 0.5 * (quadratic + trace - 1) - q.std.log() + state["log_root"]

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return state["std"] * _within_units(torch.randn_like(like), "root", state)


def _covariance(inputs: Tensor, layer: WeightTensor) -> Tensor:
    """Of what one unit of the layer reads, in double precision on the CPU."""
    kernel = layer.shape[2:]
    width = inputs.shape[1] if kernel else inputs[0].numel()
    is_plain = layer.kind in ("linear", "convolution") and layer.unit_axis == 0
    has_their_form = layer.shape[1] == width and (not kernel or len(kernel) == inputs.dim() - 2)
    if not (layer.is_in_first_layer and is_plain and has_their_form and inputs.is_floating_point()):
        raise InputError(
            f"it needs a Bayesian linear layer or convolution that reads the inputs, and "
            f"'{layer.name}' is not one. Choose another model or prior."
        )
    if layer.fan_in > _MOST_INPUTS:
        raise InputError(f"it takes up to {_MOST_INPUTS:,} inputs a unit. Lower inputs.resize.")
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for rows in inputs.cpu().split(_ROWS_AT_ONCE):
        for axis, side in enumerate(kernel, 2):
            rows = rows.unfold(axis, side, 1)
        read = rows.movedim(1, 1 + len(kernel)).reshape(-1, layer.fan_in).double()
        count, total, products = count + len(read), total + read.sum(0), products + read.T @ read
    return (products - total.outer(total) / count) / max(1, count - 1)


def _within_units(flat: Tensor, matrix: str, state: State) -> Tensor:
    """Each first-layer unit's weights multiplied by the named matrix."""
    shape = state["first_layer"].shape[1:]
    first = flat[..., : shape.numel()].unflatten(-1, shape) @ state[matrix].T
    return torch.cat([first.flatten(-2), flat[..., shape.numel() :]], -1)
