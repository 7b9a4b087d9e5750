"""A fitted row, which scoring, `load` and the analyses all predict with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

from torch import Tensor, nn

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.contracts.method import FitSetup, Method
from spinbench.contracts.prior import Prior
from spinbench.contracts.settings import FitSettings
from spinbench.run.context import RowContext
from spinbench.torch_private import BatchNorm
from spinbench.training.prediction import Predictor

_BATCHES_FOR_STATISTICS = 8
_ROUGH_ROWS = 128


@dataclass(frozen=True)
class FittedRow:
    """A method's module, with all that is needed to draw predictions from it."""

    module: nn.Module
    method: Method
    settings: FitSettings
    context: RowContext

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Tensor],
        method: Method,
        prior: Prior | None,
        settings: FitSettings,
        context: RowContext,
    ) -> Self:
        """As a fit stage stored it, on the context's device. This reads no data."""
        device = context.device
        setup = FitSetup(
            settings, prior, lambda _: context.blank_network().to(device), context.info
        )
        return cls(restore(method, setup, state).to(device), method, settings, context)

    @property
    def draws_vary_in_statistics(self) -> bool:
        """False without BatchNorm, and for a method whose networks keep their own statistics."""
        reads_batch_norm = self.method.reads is None or "batch_norm" in self.method.reads
        return reads_batch_norm and any(isinstance(m, BatchNorm) for m in self.module.modules())

    def predictor(self, count: int | None = None, *, rough: bool = False) -> Predictor:
        """By `count` draws. By default, they are the very draws that the row is scored by.

        A `rough` one measures BatchNorm statistics on fewer batches. It must decide nothing.
        """
        count = count or self.context.settings.evaluate.samples
        draws = partial(self.method.draws, self.module, count)
        if self.settings.batch_norm == "running" or not self.draws_vary_in_statistics:
            return self.context.predictor(self.module, draws, count)

        epoch = self.context.batches(self.settings).epoch(self.context.seed("statistics"))
        measured = _BATCHES_FOR_STATISTICS
        if rough:
            measured = min(measured, math.ceil(_ROUGH_ROWS / self.settings.batch_size))
        batches = [inputs for inputs, _ in islice(epoch, measured)]
        per_draw = PerDrawStatistics(self.module, lambda: batches)
        return self.context.predictor(self.module, lambda: per_draw.applied_to(draws()), count)


def restore(method: Method, setup: FitSetup, state: Mapping[str, Tensor]) -> nn.Module:
    """A fitted module. `setup` may hand out untrained networks, as `state` overwrites them."""
    module = method.build(setup)
    module.load_state_dict(state)
    return module.eval()
