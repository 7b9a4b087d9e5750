"""The contract of a pruner."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from spinbench.contracts.plugin import Plugin


@dataclass(frozen=True)
class PruneStep:
    """One pruning decision. Masks are boolean, true where a weight is kept."""

    network: nn.Module
    weights: Mapping[str, Tensor]
    """The prunable parameters of `network` by name: the weights of `prune.layers`."""
    kept: Mapping[str, Tensor]
    """The masks of the step before."""
    sparsity: float
    """The share of all prunable weights that is to be zero after this step."""
    losses: Callable[[], Iterator[Tensor]]
    """One pass over the training data: the differentiable NLL of `network` on each batch."""
    reference: Mapping[str, Tensor] | None = None
    """The masks of the pruner named in `follows_pruner`, at the same sparsity."""

    def keep_highest(self, scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Masks that reach `sparsity` over the given tensors by dropping the lowest scores.

        What was pruned stays pruned, and among equal scores the earliest weight goes first.
        """
        ranked = torch.cat(
            [
                torch.where(self.kept[name], score.detach(), -torch.inf).flatten()
                for name, score in scores.items()
            ]
        )
        keep = torch.ones_like(ranked, dtype=torch.bool)
        keep[ranked.argsort(stable=True)[: round(self.sparsity * len(ranked))]] = False
        parts = keep.split([score.numel() for score in scores.values()])
        return {
            name: part.view(scores[name].shape) & self.kept[name]
            for name, part in zip(scores, parts, strict=True)
        }


class Pruner(Plugin):
    """Chooses which weights to remove. The core holds the masks and fine-tunes."""

    follows_pruner: ClassVar[str | None] = None
    """The name of another pruner, whose steps are run too and shown as `step.reference`."""

    @abstractmethod
    def masks(self, step: PruneStep) -> Mapping[str, Tensor]:
        """A mask for each of `step.weights`, keeping nothing that `step.kept` has dropped."""
