"""The posterior of a fitted module, layer by layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor, nn

from spinbench.analysis.subject import Subject, bayesian_part
from spinbench.bayes.layout import prunable_weights
from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.prior import Prior
from spinbench.execution.fitted import FittedRow
from spinbench.training.task_network import TaskNetwork

_DRAWS = 200


@dataclass(frozen=True)
class LayerWeights:
    """The moments of a convolution or linear weight. `kept` is its pruning mask, if any."""

    name: str
    mean: Tensor
    std: Tensor
    kept: Tensor | None


@torch.no_grad()
def layers_of(subject: Subject, fitted: FittedRow) -> list[LayerWeights]:
    """Empty for a module that is neither one network nor a posterior over one."""
    module, bnn = fitted.module, bayesian_part(fitted.module)
    if bnn is None and not isinstance(module, TaskNetwork):
        return []
    shapes = prunable_weights(module if bnn is None else bnn.mean_network())
    if bnn is None:
        moments = [(weight.detach(), torch.zeros_like(weight)) for weight in shapes.values()]
    elif module is bnn and type(bnn.prior).sample is Prior.sample:
        q, names = bnn.posterior(), bnn.variational_names()
        parts = dict(
            zip(names, zip(q.mean.split(q.sizes), q.std.split(q.sizes), strict=True), strict=True)
        )
        moments = [parts[name] for name in shapes]
    else:
        moments = list(_drawn_moments(fitted, bnn, list(shapes)))
    masks = None
    if "pruned" in subject.parents:
        stored = subject.parent("pruned").get("masks", {})
        masks = subject.context.blank_network().current_masks(stored)
    return [
        LayerWeights(
            name.removeprefix("model.").removesuffix(".weight"),
            mean.detach().view(like.shape).cpu(),
            std.view(like.shape).cpu(),
            None if masks is None else masks.get(name, torch.ones(like.shape, dtype=torch.bool)),
        )
        for (name, like), (mean, std) in zip(shapes.items(), moments, strict=True)
    ]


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
