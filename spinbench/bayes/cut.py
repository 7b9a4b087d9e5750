"""Cutting a network in two: a frozen front, and a back that holds every layer which varies.

What the front computes from a row are the row's *features*. They need computing only once.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from torch import Tensor, fx, nn

Half = Callable[[nn.Module, Tensor], Tensor]
_DROPOUT = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


@dataclass(frozen=True)
class Cut:
    """Two functions of a model and a batch. They hold no weights, and so serve any copy of it."""

    front: Half
    back: Half


def with_sharing_layers(model: nn.Module, layers: Collection[nn.Module]) -> set[nn.Module]:
    """These layers, and those that are tied to one of them by a weight."""
    own = {id(parameter) for layer in layers for parameter in layer.parameters(False)}
    tied = (m for m in model.modules() if any(id(p) in own for p in m.parameters(False)))
    return {part for layer in (*layers, *tied) for part in layer.modules()}


def find_cut(model: nn.Module, varying: set[nn.Module]) -> Cut | None:
    """The latest cut that only one tensor crosses. It raises unless the model has one trace.

    Such a model may have a method `cut_before(varying)`, which returns the two halves or None.
    """
    if own := getattr(type(model), "cut_before", None):
        halves = own(model, varying)
        return Cut(*halves) if halves else None
    varying = varying | {m for m in model.modules() if isinstance(m, _DROPOUT) and m.p}
    graph, in_training = (_Tracer(varying).trace(_Called(model.train(on))) for on in (False, True))
    if str(graph) != str(in_training):
        raise ValueError("the model takes other steps in training")
    nodes, last, has_weights = list(graph.nodes), None, False
    live: set[fx.Node] = set()
    for number, node in enumerate(nodes):
        if node.op in ("call_module", "get_attr"):
            path = node.target if node.op == "call_module" else node.target.rpartition(".")[0]
            if (layer := _Called(model).get_submodule(path)) in varying:
                break
            has_weights |= any(True for _ in layer.parameters())
        later = set(nodes[number + 1 :])
        live = {each for each in (*live, node) if later & each.users.keys()}
        if has_weights and live == {node}:
            last = number
    if last is None:
        return None
    return Cut(_function_of(nodes[: last + 1]), _function_of(nodes[last:]))


class _Called(nn.Module):
    """A model as it is called: with one argument, whatever others it may take."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Any:
        return self.model(inputs)


class _Tracer(fx.Tracer):
    """It looks only into modules that are partly frozen, so the others may run any code."""

    def __init__(self, varying: set[nn.Module]) -> None:
        super().__init__()
        self._varying = varying

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return m in self._varying or self._varying.isdisjoint(m.modules())


def _function_of(nodes: list[fx.Node]) -> Half:
    """From the value of the first node to that of the last."""

    def half(model: nn.Module, inputs: Tensor) -> Tensor:
        values: dict[fx.Node, Any] = {nodes[0]: inputs}
        for node in nodes[1:]:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = _value_of(node, model, args, kwargs)
        result: Tensor = values[nodes[-1]]
        return result

    return half


def _value_of(node: Any, model: nn.Module, args: Any, kwargs: Any) -> Any:
    if node.op == "output":
        return args[0]
    if node.op == "call_function":
        return node.target(*args, **kwargs)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    found = attrgetter(node.target.removeprefix("model."))(model)
    return found(*args, **kwargs) if node.op == "call_module" else found
