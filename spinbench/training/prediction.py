"""Running a module's draws over whole splits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spinbench.bayes.network import evaluating
from spinbench.data.batches import DeviceSplit
from spinbench.metrics.segmentation import PooledScores
from spinbench.settings import Averaging
from spinbench.training.folding import folding_batch_norm
from spinbench.training.memory import blaming


@dataclass(frozen=True)
class Predictor:
    """The same draws, from `seed`, serve every row, so the batch size cannot change a result."""

    module: nn.Module
    draws: Callable[[], Iterable[Callable[[Tensor], Tensor]]]
    seed: int
    batch_size: int

    def outputs(self, splits: Sequence[DeviceSplit]) -> list[Tensor]:
        """For each split, outputs of shape `(draws, rows, ...)` on the CPU."""
        outputs: list[list[Tensor]] = [[] for _ in splits]
        with self._predicting():
            torch.manual_seed(self.seed)
            for draw in self.draws():
                with folding_batch_norm(self.module):
                    for collected, split in zip(outputs, splits, strict=True):
                        batches = split.in_order(self.batch_size)
                        collected.append(torch.cat([draw(inputs) for inputs, _ in batches]).cpu())
        return [torch.stack(collected) for collected in outputs]

    def segment(self, split: DeviceSplit, classes: int, average: Averaging) -> dict[str, float]:
        """Segmentation metrics, holding one batch and one draw at a time."""
        scores = PooledScores(classes, average)
        with self._predicting():
            for inputs, targets in split.in_order(self.batch_size):
                torch.manual_seed(self.seed)
                scores.add((self._folded(draw, inputs) for draw in self.draws()), targets)
        return scores.metrics()

    def _folded(self, draw: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with folding_batch_norm(self.module):
            return draw(inputs)

    @contextmanager
    def _predicting(self) -> Iterator[None]:
        with evaluating(self.module), torch.no_grad(), blaming("evaluate", self.batch_size):
            yield
