"""The `sample` of a loaded module that is not a BayesianNetwork."""

import copy
import pickle
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, nn

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.bayes.network import checked_count, evaluating
from spinbench.bayes.stacking import as_input, stack_outputs
from spinbench.contracts.method import Method
from spinbench.contracts.wrapper import ModelWrapper
from spinbench.errors import InputError
from spinbench.run.fitted import FittedRow


def with_sample(fitted: FittedRow) -> nn.Module:
    """The row's module, with a `sample` unless it has one. Its type and state stay as they are."""
    module, method = fitted.module, fitted.method
    if not hasattr(module, "sample"):
        # A method that keeps the default draws need not be importable where a pickle is opened.
        has_own_draws = type(method).draws is not Method.draws
        vars(module)["sample"] = Sampler(
            module, method if has_own_draws else None, fitted.draws_vary_in_statistics
        )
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
        network = next((m for m in module.modules() if isinstance(m, ModelWrapper)), module)
        tensors = chain(module.parameters(), module.buffers())
        like = next((each for each in tensors if each.is_floating_point()), torch.empty(0))
        converted = partial(as_input, network=network, like=like)
        x = converted(x)
        wanted = isinstance(x, Tensor) and x.requires_grad
        with torch.set_grad_enabled(wanted and torch.is_grad_enabled()), evaluating(module):
            draws = islice(self._draws(count), count)
            if normalize_on is None or not self._measures:
                outputs = [draw(x) for draw in draws]
            else:
                statistics = PerDrawStatistics(module, lambda: [converted(normalize_on)])
                outputs = [draw(x) for draw in statistics.applied_to(draws)]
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
