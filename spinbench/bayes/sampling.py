"""Sampling a module: what goes into and comes out of several draws of its network."""

import copy
import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.bayes.layout import kind_of
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.method import Method
from spinbench.errors import InputError
from spinbench.torch_private import tree_leaves, tree_map


def as_input(value: Any, network: nn.Module, like: Tensor) -> Any:
    """An array or a DataFrame as a tensor beside `like`. Anything else is left as it is."""
    if isinstance(network, TaskNetwork):
        value = network.accepted(value)
    if isinstance(value, Tensor) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    try:
        tensor = torch.tensor(array.astype(float) if array.dtype == object else array.copy())
    except (TypeError, ValueError):
        raise InputError(
            f"The {type(value).__name__} holds more than numbers. Encode its text first."
        ) from None
    takes_ids = any(kind_of(layer) == "embedding" for layer in network.modules())
    stays_whole = tensor.dtype == torch.uint8 or (takes_ids and not tensor.is_floating_point())
    # A run's network centres its inputs before it casts them.
    if stays_whole or isinstance(network, TaskNetwork):
        return tensor.to(like.device)
    return tensor.to(like)


def outputs_of(
    module: nn.Module,
    draws: Iterable[Callable[..., Any]],
    converted: Callable[[Any], Any],
    normalize_on: Any,
    x: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> list[Any]:
    """Of each draw of `module`, in evaluation mode, with gradients only if an input wants them."""
    x = converted(x)
    wanted = any(getattr(leaf, "requires_grad", False) for leaf in tree_leaves((x, args, kwargs)))
    with torch.set_grad_enabled(wanted and torch.is_grad_enabled()), evaluating(module):
        if normalize_on is not None:
            draws = PerDrawStatistics(module, lambda: [converted(normalize_on)]).applied_to(draws)
        return [draw(x, *args, **kwargs) for draw in draws]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule has its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def checked_count(count: Any) -> int:
    is_number = isinstance(count, Integral) or (isinstance(count, Tensor) and count.dim() == 0)
    if not is_number:
        raise InputError(
            f"The second argument is the number of draws, not a {type(count).__name__}. "
            "Give the model's other arguments after it, as in sample(x, 30, attention_mask=mask)."
        )
    if count < 1:
        raise InputError(f"The number of draws must be at least 1, not {count}.")
    return int(count)


def stack_outputs(*outputs: Any) -> Any:
    """The outputs of several draws as one, in which each tensor has a new first axis."""
    return tree_map(_stack_leaves, *outputs)


def _stack_leaves(*leaves: Any) -> Any:
    first = leaves[0]
    if isinstance(first, Tensor):
        return torch.stack(leaves)
    if dataclasses.is_dataclass(first):
        stacked = copy.copy(first)
        for field in dataclasses.fields(first):
            values = stack_outputs(*(getattr(leaf, field.name) for leaf in leaves))
            object.__setattr__(stacked, field.name, values)
        return stacked
    if isinstance(first, str | int | float | None) and all(leaf == first for leaf in leaves):
        return first
    # Such as a distribution, which cannot be stacked in general.
    return list(leaves)


def with_sample(module: nn.Module, method: Method, measures: bool) -> nn.Module:
    """The module, with a `sample` unless it has one. Its type and state stay as they are."""
    if not hasattr(module, "sample"):
        # A method that keeps the default draws need not be importable where a pickle is opened.
        has_own_draws = type(method).draws is not Method.draws
        vars(module)["sample"] = Sampler(module, method if has_own_draws else None, measures)
    return module


class Sampler:
    """`sample(x, count=30, normalize_on=None)`: the outputs of `count` draws, on a new first axis.

    A method that has fewer networks than that, as an ensemble may, repeats them in turn. Given a
    batch of training inputs as `normalize_on`, each draw measures its BatchNorm statistics there,
    unless the method's networks have statistics of their own, as a dense one does.
    """

    def __init__(self, module: nn.Module, method: Method | bytes | None, measures: bool) -> None:
        """`method` is None if the module is its own only draw, and bytes once it was pickled."""
        self._module, self._method, self._measures = module, method, measures

    def __call__(self, x: Any, count: int = 30, *, normalize_on: Any = None) -> Any:
        count, module = checked_count(count), self._module
        network = next((m for m in module.modules() if isinstance(m, TaskNetwork)), module)
        tensors = chain(module.parameters(), module.buffers())
        like = next((each for each in tensors if each.is_floating_point()), torch.empty(0))
        draws = islice(self._draws(count), count)
        converted = partial(as_input, network=network, like=like)
        outputs = outputs_of(module, draws, converted, normalize_on if self._measures else None, x)
        return stack_outputs(*(outputs[number % len(outputs)] for number in range(count)))

    def _draws(self, count: int) -> Iterable[Callable[[Tensor], Tensor]]:
        if isinstance(self._method, bytes):
            try:
                self._method = pickle.loads(self._method)
            except (EOFError, ImportError, AttributeError) as error:
                raise InputError(
                    "This copy of the network cannot find its method's class, which draws the "
                    "samples. Get it from spinbench.load again."
                ) from error
        if isinstance(self._method, Method):
            return self._method.draws(self._module, count)
        return [self._module]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sampler":
        return Sampler(copy.deepcopy(self._module, memo), self._method, self._measures)

    def __getstate__(self) -> dict[str, Any]:
        """The method is pickled apart, so that the module survives where its class is missing."""
        if not isinstance(self._method, Method):
            return vars(self)
        try:
            method = pickle.dumps(self._method)
        except (pickle.PicklingError, AttributeError, TypeError):
            method = b""
        return {**vars(self), "_method": method}


def seed_generators(seed: int, device: torch.device) -> None:
    """Seeding an idle GPU takes longer than a small network's step, so a CPU run leaves it out."""
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
