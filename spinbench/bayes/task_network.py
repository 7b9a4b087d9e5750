"""A model together with its task's preprocessing and likelihood."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.cut import Cut
from spinbench.contracts.task import DataInfo
from spinbench.data.pixels import as_float, resized
from spinbench.errors import InputError

# No noise or attack takes a pixel from 1 to here.
_BRIGHTEST_FLOAT = 16
_STAND_IN_ROWS, _STAND_IN_VALUES = 1024, 2**22


class TaskNetwork(nn.Module):
    """A model that takes a task's raw inputs, and gives logits or a mean and a noise sd.

    Images may be uint8, or floats from 0 to 1. A feature that is NaN counts as its training mean.
    The mean and the noise sd of a regression are in the target's units.

    Data that lie too far from zero for float32 have an `input_offset` or a `target_offset`. Such
    features must be given as float64, and such a regression's outputs are float64.

    Under bfloat16 only the model runs in it: weights are drawn before it, and scored after.
    """

    input_mean: Tensor
    input_std: Tensor
    input_offset: Tensor | None
    target_mean: Tensor
    target_std: Tensor
    target_offset: Tensor | None
    feature_names: tuple[str, ...] = ()
    """Of a loaded network, where its task named them."""
    tokenize: Callable[[Sequence[str]], Any] | None = None
    """Of a loaded network that reads text."""
    cut: Cut | None = None
    """Within a run, once the network also takes what `features` returns in place of inputs."""

    def __init__(self, model: nn.Module, info: DataInfo, precision: str = "float32") -> None:
        super().__init__()
        self.model, self.info, self.precision = model, info, precision
        per_channel = (info.input_shape[0], *[1] * (len(info.input_shape) - 1))
        self.register_buffer("input_mean", torch.zeros(() if info.as_is else per_channel))
        self.register_buffer("input_std", torch.ones(() if info.as_is else per_channel))
        self.register_buffer("input_offset", None)
        if info.kind == "regression":
            self.register_buffer("target_mean", torch.zeros(()))
            self.register_buffer("target_std", torch.ones(()))
            self.register_buffer("target_offset", None)
            self.log_noise = nn.Parameter(torch.zeros(()))
        self.register_load_state_dict_pre_hook(_make_room_for_offsets)  # type: ignore[no-untyped-call]

    def forward(self, inputs: Tensor) -> Tensor:
        if self.cut and self.are_features(inputs.shape):
            # A copy, as the back may work in place.
            inputs = inputs.flatten(0, len(self.info.input_shape)).clone()
            outputs = self._at_its_precision(partial(self.cut.back, self.model), inputs)
        else:
            outputs = self._at_its_precision(self.model, inputs := self.for_model(inputs))
        if self.info.kind != "regression":
            return outputs
        mean = outputs.reshape(len(inputs)) * self.target_std
        std = self.log_noise.exp() * self.target_std
        if self.target_offset is None:
            mean = mean + self.target_mean
        else:
            mean, std = mean.double() + self.target_mean + self.target_offset, std.double()
        return torch.stack([mean, std.expand_as(mean)], dim=1)

    def features(self, inputs: Tensor) -> Tensor:
        """What the front of `cut` computes. They get further axes, which tell them from inputs."""
        assert self.cut
        found = self._at_its_precision(partial(self.cut.front, self.model), self.for_model(inputs))
        return found.reshape(len(found), *[1] * len(self.info.input_shape), *found.shape[1:])

    def are_features(self, shape: Sequence[int]) -> bool:
        return len(shape) > 1 + len(self.info.input_shape)

    def accepted(self, inputs: Any) -> Any:
        """A DataFrame's columns, or a Series of one row, are matched to the features by name."""
        if self.tokenize and not isinstance(inputs, Tensor) and np.ravel(inputs).dtype.kind in "OU":
            return self.tokenize(np.ravel(inputs).tolist())[0]
        names = self.feature_names
        given = list(inputs.keys()) if names and hasattr(inputs, "iloc") else []
        if any(isinstance(name, str) for name in given):
            if missing := [name for name in names if given.count(name) != 1]:
                raise InputError(
                    f"The network needs one column called '{missing[0]}'. Its features are: "
                    f"{', '.join(names)[:500]}. Rename the columns, or give an array in this order."
                )
            return inputs[list(names)]
        is_float = "float" in str(getattr(inputs, "dtype", ""))
        if self.info.is_image and is_float and len(inputs) and inputs.max() > _BRIGHTEST_FLOAT:
            raise InputError("Pixels must be uint8, or floats from 0 to 1. Divide these by 255.")
        return inputs

    def fix_noise(self, std: float) -> None:
        self.log_noise.requires_grad_(False).copy_((std / self.target_std).log())

    def current_masks(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Stored pruning masks, under the names that the parameters have now.

        A library may have renamed them since. A model translates old names when it loads weights,
        so the masks are loaded into a copy as if they were weights.
        """
        if stored.keys() <= dict(self.named_parameters()).keys():
            return dict(stored)
        probe = copy.deepcopy(self)
        missing, unknown = probe.load_state_dict(stored, strict=False)
        if unknown:
            raise ValueError(f"a stored mask is for {unknown[0]}, which the model does not have")
        return {name: p.bool().cpu() for name, p in probe.named_parameters() if name not in missing}

    def for_model(self, inputs: Tensor) -> Tensor:
        """Raw inputs as the model receives them."""
        shape, dtype = self.info.input_shape, self.input_mean.dtype
        if inputs.dim() != 1 + len(shape):
            if math.prod(shape) not in (inputs.numel(), math.prod(inputs.shape[1:])):
                raise self._wrong_shape(inputs)
            inputs = inputs.reshape(-1, *shape)
        if self.info.as_is:
            return inputs.to(torch.int64 if self.info.as_is == "int64" else dtype)
        # Grey images may stand for coloured ones. Nothing else may be broadcast.
        if inputs.shape[1] not in (shape[0], 1 if self.info.is_image else None):
            raise self._wrong_shape(inputs)
        if self.info.is_image:
            return self._standardized_images(inputs)
        if self.input_offset is None:
            centred = inputs.to(dtype) - self.input_mean
        else:
            centred = (inputs.double() - self.input_offset - self.input_mean).to(dtype)
        return (centred / self.input_std).nan_to_num()

    def _at_its_precision(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        lowered = self.precision == "bfloat16"
        with torch.autocast(inputs.device.type, torch.bfloat16) if lowered else nullcontext():
            return function(inputs).to(self.input_mean.dtype)

    def _wrong_shape(self, inputs: Tensor) -> InputError:
        wanted = ", ".join(map(str, self.info.input_shape))
        return InputError(f"The network takes (rows, {wanted}), not {tuple(inputs.shape)}.")

    def _standardized_images(self, images: Tensor) -> Tensor:
        if not images.is_floating_point() and images.dtype not in (torch.uint8, torch.bool):
            raise InputError(
                f"Pixels must be uint8, or floats from 0 to 1, not {images.dtype}. Convert them."
            )
        shape, dtype = self.info.input_shape, self.input_mean.dtype
        has_size = images.shape[2:] == shape[1:] or self.info.kind == "segmentation"
        if has_size and images.dtype == torch.uint8 and images.shape[1] == shape[0]:
            return images.to(dtype).sub_(255 * self.input_mean).div_(255 * self.input_std)
        images = as_float(images).to(dtype)
        if not has_size:
            images = resized(images, shape[1:])
        return (images - self.input_mean) / self.input_std


def _make_room_for_offsets(
    network: TaskNetwork, state: Mapping[str, Tensor], prefix: str, *_: Any
) -> None:
    """Few data have offsets, so a network gets those buffers only from a state that holds them."""
    for name in ("input", "target"):
        key = f"{name}_offset"
        if prefix + key in state and getattr(network, key) is None:
            setattr(network, key, torch.zeros_like(network.get_buffer(f"{name}_mean")))


class TrainingInputs:
    """Where a prior's `weights.inputs` come from, within `with inputs.offered()`.

    Without `batches`, noise stands in: for a check, or for a state that is about to be loaded.
    """

    def __init__(self, batches: Callable[[], Iterable[Tensor]] | None = None) -> None:
        self._batches, self.were_read = batches, False

    @contextmanager
    def offered(self) -> Iterator[None]:
        token = offered_inputs.set(self)
        try:
            yield
        finally:
            offered_inputs.reset(token)

    @torch.no_grad()
    def of(self, network: nn.Module) -> Tensor:
        self.were_read = True
        if not isinstance(network, TaskNetwork):
            raise InputError("This prior reads the training inputs. Give them, as inputs=x.")
        if self._batches:
            device = network.input_mean.device
            return torch.cat([network.for_model(batch.to(device)) for batch in self._batches()])
        shape = network.info.input_shape
        rows = min(_STAND_IN_ROWS, max(2, _STAND_IN_VALUES // math.prod(shape)))
        noise = torch.randn(rows, *shape, generator=torch.Generator().manual_seed(0))
        return (noise > 0).long() if network.info.as_is == "int64" else noise


offered_inputs: ContextVar[TrainingInputs | None] = ContextVar("offered_inputs", default=None)
"""A method builds its own `BayesianNetwork`, and need not hand the inputs on."""
