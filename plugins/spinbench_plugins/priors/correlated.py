import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from spinbench import Gain, Posterior, Prior, Scale, State, Weights


class Correlated(Prior):
    """N(0, std²), with a correlation of exp(-distance / length) within each convolution filter.

    A filter is the kernel from one input channel to one output channel, and distances are in
    pixels. All other weights are independent. Fortuin et al., 2022.
    """

    version = "1"
    factorizes = False

    std: Scale = 1.0
    gain: Gain = 1.0
    length: Annotated[float, Field(gt=0, le=100)] = 1.0

    def setup(self, weights: Weights) -> State:
        filters: dict[torch.Size, list[Tensor]] = {}
        spans: dict[str, Tensor] = {}
        for tensor in weights:
            if (kernel := tensor.shape[2:]).numel() > 1:
                places = torch.arange(tensor.slice.start, tensor.slice.stop)
                filters.setdefault(kernel, []).append(places.view(-1, kernel.numel()))
                # An empty tensor's shape says where the filters are, with nothing to read from it.
                span = (tensor.slice.start, tensor.slice.stop, list(filters).index(kernel))
                spans[f"span_{len(spans)}"] = weights.values.new_empty(0, *span)

        like = weights.values
        state = {"std": weights.spread(weights.scales(self.std, self.gain))}
        # Per weight: its element of the precision's diagonal, and its share of log det / 2.
        diagonal, log_root = torch.ones_like(like), torch.zeros_like(like)
        for number, (kernel, parts) in enumerate(filters.items()):
            pixels = torch.ones(kernel).nonzero().double()
            root = torch.linalg.cholesky(torch.exp(-torch.cdist(pixels, pixels) / self.length))
            places, precision = torch.cat(parts), torch.cholesky_inverse(root).to(like)
            diagonal[places], log_root[places] = (
                precision.diagonal(),
                root.diagonal().log().to(like),
            )
            state |= {
                f"places_{number}": places,
                f"precision_{number}": precision,
                f"root_{number}": root.to(like),
            }
        return {**state, **spans, "diagonal": diagonal, "log_root": log_root}

    def joint_log_prob(self, w: Tensor, state: State) -> Tensor:
        z = w / state["std"]
        normalizer = state["std"].log() + state["log_root"] + math.log(math.tau) / 2
        return -(0.5 * z * _within_filters(z, "precision", state) + normalizer).sum(-1)

    def kl(self, q: Posterior, state: State) -> Tensor:
        q = q.divided(state["std"])
        quadratic = q.mean * _within_filters(q.mean, "precision", state)
        trace = q.std.square() * state["diagonal"]
        return 0.5 * (quadratic + trace - 1) - q.std.log() + state["log_root"]

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        return state["std"] * _within_filters(torch.randn_like(like), "root", state)


def _within_filters(flat: Tensor, matrix: str, state: State) -> Tensor:
    """Each filter multiplied by the named matrix of its kernel's shape. Indexing would sort."""
    parts, done = [], 0
    for name, span in state.items():
        if name.startswith("span_"):
            _, start, stop, number = span.shape
            factor = state[f"{matrix}_{number}"]
            filters = flat[..., start:stop].unflatten(-1, (-1, len(factor)))
            parts += [flat[..., done:start], (filters @ factor.T).flatten(-2)]
            done = stop
    return torch.cat([*parts, flat[..., done:]], -1)
