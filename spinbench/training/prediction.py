"""Running a module's draws over splits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.sampling import evaluating, seed_generators
from spinbench.data.batches import Batch, DeviceSplit
from spinbench.metrics.draws import Block, SplitDraws
from spinbench.training.memory import explaining_out_of_memory

# The outputs that one pass over the draws may collect: 64 MB, and all of CIFAR-10's at 30 draws.
_VALUES_PER_PASS = 2**24
# The outputs in a block. Metrics make several float64 copies of each.
_VALUES_PER_BLOCK = 2**20


@dataclass(frozen=True)
class Predictor:
    """A module and the draws that it predicts with.

    The same draws, from `seed`, serve every row, so the batch size cannot change a result.
    """

    module: nn.Module
    draws: Callable[[], Iterable[Callable[[Tensor], Tensor]]]
    seed: int
    batch_size: int
    values_per_row: int = 1
    """About how many outputs all the draws give for one row. It sizes the pieces of `over`."""
    prepared: Callable[[DeviceSplit], DeviceSplit] = lambda split: split
    """The split as the draws take it. Doing that twice changes nothing more."""

    def outputs(self, splits: Sequence[DeviceSplit]) -> list[Tensor]:
        """For each split, all the outputs at once: `(draws, rows, ...)` on the CPU."""
        sources = [partial(self.prepared(split).in_order, self.batch_size) for split in splits]
        return self._one_pass(sources, splits[0].device)

    def over(self, splits: Sequence[DeviceSplit]) -> list[SplitDraws]:
        """For each split, the outputs in pieces of a bounded size. They are computed when read.

        Small splits share one pass over the draws. Large ones draw the same weights again for each
        range of rows. Either way, reading a split runs each draw on each row once.
        """
        splits = list(map(self.prepared, splits))
        rows_per_pass = max(1, _VALUES_PER_PASS // self.values_per_row)
        if rows_per_pass > self.batch_size:
            rows_per_pass -= rows_per_pass % self.batch_size
        together = cache(lambda: self.outputs(splits))

        def blocks(index: int) -> Iterator[Block]:
            split = splits[index]
            if sum(map(len, splits)) <= rows_per_pass:
                yield from _blocks_of(together()[index], split, 0)
                return
            for start in range(0, len(split), rows_per_pass):
                rows = torch.arange(start, min(start + rows_per_pass, len(split)))
                sizes = [len(batch) for batch in rows.split(self.batch_size)]
                (outputs,) = self._one_pass([partial(split.shuffled, rows, sizes)], split.device)
                yield from _blocks_of(outputs, split, start)

        return [
            SplitDraws(partial(blocks, index), partial(self._draw_by_draw, split))
            for index, split in enumerate(splits)
        ]

    def _one_pass(
        self, sources: Sequence[Callable[[], Iterable[Batch]]], device: torch.device
    ) -> list[Tensor]:
        outputs: list[list[Tensor]] = [[] for _ in sources]
        with self._predicting():
            seed_generators(self.seed, device)
            for draw in self.draws():
                for collected, batches in zip(outputs, sources, strict=True):
                    collected.append(torch.cat([draw(x) for x, _ in batches()]).cpu())
        return [torch.stack(collected) for collected in outputs]

    def _draw_by_draw(self, split: DeviceSplit) -> Iterator[tuple[Iterator[Tensor], Tensor]]:
        for inputs, targets in split.in_order(self.batch_size):
            seed_generators(self.seed, split.device)
            yield map(partial(self._apply, inputs), self._draws_without_gradients()), targets

    @torch.no_grad()
    def _draws_without_gradients(self) -> Iterator[Callable[[Tensor], Tensor]]:
        with evaluating(self.module):
            yield from self.draws()

    def _apply(self, inputs: Tensor, draw: Callable[[Tensor], Tensor]) -> Tensor:
        with self._predicting():
            return draw(inputs)

    @contextmanager
    def _predicting(self) -> Iterator[None]:
        explaining = explaining_out_of_memory("evaluate", self.batch_size)
        with evaluating(self.module), torch.no_grad(), explaining:
            yield


def _blocks_of(outputs: Tensor, split: DeviceSplit, start: int) -> Iterator[Block]:
    """Cut the outputs of the rows from `start` on into blocks, each with its targets."""
    rows = max(1, _VALUES_PER_BLOCK // outputs[:, 0].numel())
    targets = torch.from_numpy(np.asarray(split.split.targets[start : start + outputs.shape[1]]))
    return zip(outputs.split(rows, 1), targets.split(rows), strict=True)
