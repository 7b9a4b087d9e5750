"""Every use of a name that torch keeps private. Check this file when torch is upgraded."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.autograd import forward_ad
from torch.distributions import Distribution
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import prune
from torch.utils import _python_dispatch, _pytree

BatchNorm = _BatchNorm
"""The base of every BatchNorm layer."""

DispatchMode = _python_dispatch.TorchDispatchMode
"""The base of objects that see each of torch's low-level operations."""

tree_leaves, tree_map = _pytree.tree_leaves, _pytree.tree_map


def runs_eagerly() -> bool:
    """False while a compiler, or a transform such as `torch.func.vmap`, follows the operations."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        or forward_ad._current_level >= 0
    )


def graph_is_retained() -> bool:
    """Within a backward pass: whether its saved tensors may be needed again."""
    return torch._C._autograd._get_current_graph_task_keep_graph()


def put_in_place_of_parameter(layer: nn.Module, name: str, tensor: Any) -> None:
    """What `torch.func.functional_call` does, without looking up every name on every call."""
    layer._parameters[name] = tensor


def refresh_recurrent_weights(layer: nn.RNNBase) -> None:
    """A recurrent layer computes with a list of its weights, which it keeps beside them."""
    layer._flat_weights = [getattr(layer, name) for name in layer._flat_weights_names]
    layer._flat_weight_refs = [None] * len(layer._flat_weights)


def forward_pre_hooks(layer: nn.Module) -> list[Any]:
    return list(layer._forward_pre_hooks.values())


def has_hooks(layer: nn.Module) -> bool:
    """Whether a call may do more than its class's `forward`."""
    hooks = (layer._forward_pre_hooks, layer._forward_hooks, layer._backward_hooks)
    return any(hooks) or "forward" in vars(layer)


def pruned_names(layer: nn.Module) -> list[str]:
    """The layer's tensors that `torch.nn.utils.prune` masks."""
    hooks = forward_pre_hooks(layer)
    return [hook._tensor_name for hook in hooks if isinstance(hook, prune.BasePruningMethod)]


def multiply_each(tensors: list[Tensor], factors: list[Tensor]) -> None:
    """In place, and on a GPU in one call."""
    torch._foreach_mul_(tensors, factors)


def outside_dispatch_modes() -> AbstractContextManager[object]:
    """Operations in this block are not seen by `record_operations`, or by any `DispatchMode`."""
    disabled: AbstractContextManager[object] = _python_dispatch._disable_current_modes()
    return disabled


def record_operations(
    function: Callable[..., Tensor],
    arguments: Sequence[Tensor],
    rewrites: Mapping[Any, Callable[..., Any]],
) -> fx.GraphModule:
    """Calls the function, and returns every operation that it ran, backward passes included.

    An operation in `rewrites` is replaced by those that its function runs.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(lambda *given: function(*given), dict(rewrites))(*arguments)


def compile_cache() -> Path:
    """The folder of compiled code, which this makes if it is not there."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


def compile_graph(graph: fx.GraphModule, examples: Sequence[Tensor]) -> Callable[..., Tensor]:
    """Machine code for a graph, which torch keeps on disk for later runs."""
    from torch import _inductor
    from torch._inductor.lowering import lowerings, needs_realized_inputs

    # torch notes this of an unknown operation only on meeting it. A process's first graph with one
    # would then be fused, and so rounded, differently from the later ones.
    for node in graph.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target not in lowerings:
            needs_realized_inputs.add(node.target)
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_news)
    options = {
        # The compiler's own random numbers are far slower on a CPU than torch's.
        "fallback_random": True,
        # Calls between kernels are then C++ too. On a GPU, the CUDA graph saves those calls.
        "cpp_wrapper": not examples[0].is_cuda,
        "cpp.enable_floating_point_contract_flag": "fast",
    }
    if examples[0].is_cuda:
        # With these, torch 2.11 makes a step's random draws in another order than as written.
        options |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}
    with torch.no_grad(), warnings.catch_warnings():
        # A stage multiplies matrices in full float32 on purpose, whatever its user has set.
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
        compiled: Callable[..., Tensor] = _inductor.compile(graph, list(examples), options)
    return compiled


def _is_news(record: logging.LogRecord) -> bool:
    """A CUDA build of torch warns that there is no GPU, even while it compiles for the CPU."""
    return not record.getMessage().startswith("No CUDA runtime is found")


@contextmanager
def unvalidated_distributions() -> Iterator[None]:
    """Distributions read their arguments' values to validate them, unless told not to."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
