"""Recording a function of tensors as a graph that serves other weights and other settings too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from spinbench import torch_private

_aten = torch.ops.aten
_ARITHMETIC = {_aten.add.Tensor, _aten.sub.Tensor, _aten.mul.Tensor, _aten.div.Tensor}
_COPIES_TO_PYTHON = {"tolist", "numpy", "__array__"}
_READS_A_VALUE = "it reads a tensor's value in Python"
# Polynomials in x² whose ratio is tanh(x) / x, fitted to single precision up to where tanh is 1.
_TANH_ABOVE = (1.52924309e-08, 2.19391036e-05, 0.00357431209, 0.134467943, 1.0)
_TANH_BELOW = (8.54768241e-07, 0.000341571658, 0.0261747991, 0.467801236, 1.0)
_TANH_IS_ONE = 8.0


@dataclass(frozen=True)
class Trace:
    """A graph of the function's own arguments, followed by `captured`."""

    graph: fx.GraphModule
    captured: list[Tensor]
    """The tensors that the function reached by itself, such as weights, and last its numbers."""


def trace(function: Callable[..., Tensor], arguments: Sequence[Tensor]) -> Trace:
    """Calls the function once and undoes the call. Raises if a graph could not stand for it."""
    device, undo = arguments[0].device, _Undo()
    faster = _CPU_REWRITES if device.type == "cpu" else {}
    rewrites = {operation: partial(_if_float32, form) for operation, form in faster.items()}

    def watched(*given: Tensor) -> Tensor:
        with _NoCopiesToPython(), undo:
            return function(*given)

    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch_private.unvalidated_distributions(),
        ):
            recorded = torch_private.record_operations(watched, arguments, rewrites)
    finally:
        undo.restore()
    return _with_everything_as_arguments(recorded, device)


class _NoCopiesToPython(TorchFunctionMode):
    """Refuses the reads that bypass torch's operations. Their values would become constants."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _COPIES_TO_PYTHON:
            raise ValueError(_READS_A_VALUE)
        return function(*args, **kwargs or {})


class _Undo(torch_private.DispatchMode):
    """Saves each tensor from outside the call at its first use, and refuses reads of values."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._known: dict[int, Tensor] = {}
        self._saved: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _depends_on_values(operation, args, kwargs or {}):
            raise ValueError(_READS_A_VALUE)
        for tensor in _tensors((args, kwargs)):
            if id(tensor) not in self._known:
                self._known[id(tensor)] = tensor
                with torch_private.outside_dispatch_modes():
                    self._saved.append((tensor, tensor.detach().clone()))
        result = operation(*args, **kwargs or {})
        self._known.update({id(tensor): tensor for tensor in _tensors(result)})
        return result

    def restore(self) -> None:
        for tensor, value in reversed(self._saved):
            if not torch.equal(tensor, value):
                tensor.detach().copy_(value)


def _depends_on_values(operation: Any, args: Any, kwargs: Any) -> bool:
    """Whether it gives Python a tensor's value, be it only as the size of its result."""
    if operation is _aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    is_sized = kwargs.get("output_size") is not None
    has_open_size = torch.Tag.dynamic_output_shape in operation.tags and not is_sized
    return has_open_size or torch.Tag.data_dependent_output in operation.tags


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in torch_private.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _with_everything_as_arguments(recorded: fx.GraphModule, device: torch.device) -> Trace:
    """A copy of the graph that holds no tensor, and no number that it adds or multiplies by.

    Otherwise each seed, and each value of a prior's scale or the KL's weight, would need its own.
    """
    old, graph = recorded.graph, fx.Graph()
    nodes = {node: graph.placeholder(node.name) for node in old.find_nodes(op="placeholder")}
    captured: dict[int, tuple[Tensor, fx.Node]] = {}
    for node in old.find_nodes(op="get_attr"):
        tensor = attrgetter(node.target)(recorded)
        if id(tensor) not in captured:
            captured[id(tensor)] = tensor.detach(), graph.placeholder(f"captured_{len(captured)}")
        nodes[node] = captured[id(tensor)][1]

    numbers: list[float] = []
    vector = graph.placeholder("numbers")
    for node in old.nodes:
        if node in nodes:
            continue
        args, kwargs = fx.map_arg((node.args, node.kwargs), nodes.__getitem__)
        if node.target in _ARITHMETIC and isinstance(number := args[1], float):
            result = node.meta["val"]
            if result.dtype == torch.float32 and result.device == device:
                args = (args[0], graph.call_function(_aten.select.int, (vector, 0, len(numbers))))
                numbers.append(number)
        nodes[node] = graph.create_node(node.op, node.target, args, kwargs)
    tensors = [tensor for tensor, _ in captured.values()]
    tensors.append(torch.tensor(numbers, dtype=torch.float32, device=device))
    return Trace(fx.GraphModule(torch.nn.Module(), graph), tensors)


def _tanh(x: Tensor) -> Tensor:
    x = x.clamp(-_TANH_IS_ONE, _TANH_IS_ONE)
    square = x * x
    above, below = (
        reduce(lambda total, factor: total * square + factor, rest, first * square + second)
        for first, second, *rest in (_TANH_ABOVE, _TANH_BELOW)
    )
    return x * above / below


def _log1p(x: Tensor) -> Tensor:
    """The plain logarithm, which is several times as fast, and what rounding 1 + x took from it."""
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    # It is NaN where the logarithm is infinite.
    return rounded.log() + torch.where(lost.abs() < 1, lost, 0)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    return torch.where(x > threshold, x, _log1p(x.exp())) if beta == 1 else NotImplemented


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    apart = torch.where(a == b, 0, a - b).abs()
    return a.maximum(b) + _log1p((-apart).exp())


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """With what torch's backward pass takes from it."""
    decayed = (-x.abs()).exp()
    return x.clamp(max=0) - _log1p(decayed), decayed


def _product(left: Tensor, right: Tensor) -> Any:
    """A product in which either side is a vector."""
    if 1 not in (*left.shape, *right.shape):
        return NotImplemented
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _product_plus_bias(bias: Tensor, left: Tensor, right: Tensor, **factors: float) -> Any:
    product = NotImplemented if factors else _product(left, right)
    return product if product is NotImplemented else product + bias


def _batched_product(left: Tensor, right: Tensor) -> Any:
    """A layer of many networks at once. On the same inputs, that is one large product."""
    if 1 in (*left.shape[1:], *right.shape[1:]):
        return (left.unsqueeze(3) * right.unsqueeze(1)).sum(2)
    if left.stride(0):
        return NotImplemented
    (count, inner, units), shared = right.shape, left[0]
    stacked = right.transpose(1, 2).reshape(count * units, inner)
    # The rows go on the last axis of whichever side has them, where vectors run over them.
    if len(shared) < inner:
        return (shared @ stacked.T).view(-1, count, units).transpose(0, 1)
    return (stacked @ shared.T).view(count, units, -1).transpose(1, 2)


def _if_float32(rewrite: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    applies = all(tensor.dtype == torch.float32 for tensor in _tensors(args))
    return rewrite(*args, **kwargs) if applies else NotImplemented


_CPU_REWRITES: dict[Any, Callable[..., Any]] = {
    _aten.tanh.default: _tanh,
    _aten.log1p.default: _log1p,
    _aten.softplus.default: _softplus,
    _aten.logaddexp.default: _logaddexp,
    _aten.log_sigmoid_forward.default: _log_sigmoid,
    _aten.mm.default: _product,
    _aten.addmm.default: _product_plus_bias,
    _aten.bmm.default: _batched_product,
}
"""Faster forms for float32 on a CPU. NotImplemented leaves an operation as it is."""
