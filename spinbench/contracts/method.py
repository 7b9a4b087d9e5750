"""The contract of a method: how a predictive distribution is fitted."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from torch import Tensor, nn

from spinbench.contracts.plugin import PluginWithRecipe
from spinbench.contracts.prior import Prior
from spinbench.contracts.settings import FitSettings
from spinbench.contracts.task import DataInfo

NetworkName = Literal["fresh", "dense", "pruned", "pretrained"]


@dataclass(frozen=True)
class FitSetup:
    """What a method builds its module from."""

    settings: FitSettings
    prior: Prior | None
    """Under `fit.learn_scale`, it is a prior that holds the suite's, and adds the scales."""
    network: Callable[[NetworkName], nn.Module]
    """A new copy of an untrained network, or of one that the method or its prior `needs`."""
    data: DataInfo
    rows: int | None = None
    """For `check_setup`: the number of training rows."""


Update = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""A method's own step: `update(inputs, targets, step, steps)`.

It moves the module, and returns two numbers in one tensor: the batch's mean NLL, and the rest of
the loss per observation. All that it remembers must be in the module's `state_dict`. `step` counts
from 0, and is a tensor so that the update can be compiled, as it is if it reads no value.
"""


class Trainer(Protocol):
    """The core's training loop, under the `[fit]` settings, resuming where it was stopped."""

    @property
    def observations(self) -> int:
        """The number of training observations: rows, or for segmentation labelled pixels."""

    def train(
        self,
        module: nn.Module,
        *,
        penalty: Callable[[], Tensor] | None = None,
        output_penalty: Callable[[Tensor], Tensor] | None = None,
        scales: Iterable[Tensor] = (),
        update: Update | None = None,
        epoch: Callable[[int], tuple[float, float]] | None = None,
        after_step: Callable[[int, int], None] | None = None,
        steps_per_batch: int = 1,
        rate_share: float = 1.0,
    ) -> None:
        """Minimise the mean NLL plus `penalty()`. The parameters in `scales` get `scale_lr`.

        `output_penalty(outputs)` is a further part of the penalty, from the batch's outputs.
        An `update` takes the place of the loss and the optimiser, and its last epoch is kept.
        So does `epoch(number)`, which reads no batches and returns the same two numbers.
        `after_step(step, steps)` is called after each step, of either kind. `rate_share`
        multiplies the learning rates, as a second training from a first one's optimum may need.
        """

    def compiles(self, calls: int) -> bool:
        """Whether to compile a function that will be called so often. The user may have said."""

    def compiled(
        self, function: Callable[..., Tensor], examples: Sequence[Tensor]
    ) -> Callable[..., Tensor]:
        """A function of tensors like `examples`: compiled if that is safe, and else as written."""

    def batches(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The training inputs and targets, in order and unaugmented, on the device."""

    def validation_inputs(self, rows: int) -> Tensor:
        """Up to that many inputs that are not trained on, for diagnostics."""

    def nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean negative log-likelihood of a batch under a network's outputs."""


class Method(PluginWithRecipe):
    """A way of fitting a network: it builds a module, fits it, and draws predictors from it."""

    takes_prior: ClassVar[bool] = True
    """False for a method that is listed under `baselines`."""

    reads: ClassVar[Collection[str] | None] = None
    """The `[fit]` keys that the result depends on. None means all of them."""

    trains_like_dense: ClassVar[bool] = False
    """True if `[fit]` takes its defaults from `[dense]`, and not from the protocol.

    Its fresh networks then start as the dense one does, pretrained if the model is.
    """

    fits_output_terms: ClassVar[bool] = False
    """True if it counts a prior's `output_log_prob`. If not, the core refuses such a prior."""

    runs_on_features: ClassVar[bool] = False
    """True if it only hands inputs on to its networks, and leaves their frozen layers alone.

    It may then be given what those layers computed, once for all, in place of the inputs.
    """

    def check_setup(self, setup: FitSetup) -> None:
        """Raise `InputError` for what it cannot fit. Nothing is trained yet, nor is any network."""

    def needs(self, settings: FitSettings) -> Collection[str]:
        """The trained networks that `build` asks for: "dense", "pruned", both or neither."""
        return ()

    @abstractmethod
    def build(self, setup: FitSetup) -> nn.Module:
        """The module before fitting. All that a fit changes must be in its `state_dict`."""

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        """Fit `module` in place."""

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        """Fixed functions from inputs to outputs, whose mixture predicts.

        `count` of them if they are sampled. A finite mixture may yield all that it has.
        """
        yield module

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        """Columns of the result that describe the fitted module, such as `kl`."""
        return {}
