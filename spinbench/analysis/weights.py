"""The posterior of a fitted module, layer by layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor, nn

from spinbench.analysis.study import bayesian_part
from spinbench.bayes.layout import prunable_weights
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TaskNetwork
from spinbench.runner.context import FittedRow
from spinbench.runner.loading import SavedRow

_DRAWS = 200


@dataclass(frozen=True)
class LayerWeights:
    """The moments of a convolution or linear weight. `kept` is its pruning mask, if any."""

    name: str
    mean: Tensor
    std: Tensor
    kept: Tensor | None


@torch.no_grad()
def layers_of(subject: SavedRow, fitted: FittedRow) -> list[LayerWeights]:
    """From input to output. Empty unless the module is one network, or a posterior over one."""
    bnn = bayesian_part(fitted.module)
    if bnn is None and not isinstance(fitted.module, TaskNetwork):
        return []
    network = fitted.module if bnn is None else bnn.mean_network()
    moments = {
        name: (weight, torch.zeros_like(weight))
        for name, weight in prunable_weights(network).items()
    }
    if bnn is not None:
        moments |= _posterior_moments(fitted, bnn)
    masks = None
    if "pruned" in subject.parents:
        stored = subject.parent("pruned").get("masks", {})
        masks = subject.context.blank_network().current_masks(stored)
    layers = []
    for name, weight in network.named_parameters():
        if name in moments:
            mean, std = (values.detach().view(weight.shape).cpu() for values in moments[name])
            all_kept = torch.ones(weight.shape, dtype=torch.bool)
            kept = None if masks is None else masks.get(name, all_kept)
            short_name = name.removeprefix("model.").removesuffix(".weight")
            layers.append(LayerWeights(short_name, mean, std, kept))
    return layers


def _posterior_moments(fitted: FittedRow, bnn: BayesianNetwork) -> dict[str, tuple[Tensor, Tensor]]:
    """The mean and sd of each Bayesian weight tensor, by name."""
    tensors = [tensor for tensor in bnn.tensors() if not tensor.is_bias]
    if fitted.module is bnn and bnn.is_mean_field():
        q = bnn.posterior()
        return {tensor.name: (q.mean[tensor.slice], q.std[tensor.slice]) for tensor in tensors}
    names = [tensor.name for tensor in tensors]
    return dict(zip(names, _drawn_moments(fitted, bnn, names), strict=True))


def _drawn_moments(
    fitted: FittedRow, bnn: BayesianNetwork, names: list[str]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Watches the weights that the method's draws use, whatever their distribution."""
    totals: dict[str, Tensor] = {}

    def note(network: nn.Module, _: object) -> None:
        for name in names:
            weight = attrgetter(name)(network).cpu().double()
            totals[name] = totals.get(name, 0) + torch.stack([weight**0, weight, weight**2])

    torch.manual_seed(0)
    info, device = fitted.context.info, fitted.context.device
    blank = torch.zeros(1, *info.input_shape, dtype=getattr(torch, info.as_is or "float32"))
    with bnn.network.register_forward_pre_hook(note):
        for draw in fitted.method.draws(fitted.module, _DRAWS):
            draw(blank.to(device))
    for count, total, squares in totals.values():
        variance = (squares - total**2 / count).clamp(min=0) / (count - 1).clamp(min=1)
        yield (total / count).float(), variance.sqrt().float()
