"""torch's global switches, set for the length of a run and then given back to the caller."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_Value = TypeVar("_Value")

TF32_CONVOLUTIONS = True
"""As torch has it by default, and so as the published runs had it."""


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    # Setting any number, even the present one, stops MKL from choosing fewer for small products.
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable_float32(device: torch.device) -> Iterator[None]:
    """Computes matrix products in full float32, and on CUDA with kernels that repeat their results.

    An operation that has no such kernel still runs, and torch warns of it.
    """
    with ExitStack() as undo:
        _set_full_matmul_precision(undo)
        if device.type == "cuda":
            _set_cudnn_precision(undo)
            _set_deterministic_kernels(undo)
        yield


def cuda_switches() -> dict[str, bool]:
    """The switches as they stand, for a stage's record."""
    cudnn = torch.backends.cudnn
    return {
        "tf32": all(operation.fp32_precision == "tf32" for operation in _cudnn_operations()),
        "tf32_matmul": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "fused_attention": torch.backends.cuda.mem_efficient_sdp_enabled(),
        "cudnn_benchmark": cudnn.benchmark,
        "deterministic": cudnn.deterministic and torch.are_deterministic_algorithms_enabled(),
    }


# torch has an old and a new interface to TF32. Its compiler still reads the old one, which raises
# when the two disagree. So both are set here, and both are restored, the old one first.


def _set_full_matmul_precision(undo: ExitStack) -> None:
    backends: Any = torch.backends
    for operation in (backends.cuda.matmul, backends.mkldnn.matmul):
        undo.callback(_restore_precision, operation, operation.fp32_precision)
    before = _old_setting(torch.get_float32_matmul_precision, default="highest")
    undo.callback(torch.set_float32_matmul_precision, before)
    torch.set_float32_matmul_precision("highest")


def _set_cudnn_precision(undo: ExitStack) -> None:
    cudnn = torch.backends.cudnn
    for operation in _cudnn_operations():
        undo.callback(_restore_precision, operation, operation.fp32_precision)
    before = _old_setting(lambda: cudnn.allow_tf32, default=True)
    undo.callback(setattr, cudnn, "allow_tf32", before)
    cudnn.allow_tf32 = TF32_CONVOLUTIONS
    for operation in _cudnn_operations():
        operation.fp32_precision = "tf32" if TF32_CONVOLUTIONS else "ieee"


def _set_deterministic_kernels(undo: ExitStack) -> None:
    for owner, name, value in (
        (torch.backends.cudnn, "benchmark", False),
        (torch.backends.cudnn, "deterministic", True),
        # Deterministic mode would otherwise fill every new tensor with NaN, at a kernel each.
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ):
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    # Under `warn_only`, the fused attention kernels add up their gradients in no fixed order.
    undo.enter_context(sdpa_kernel(SDPBackend.MATH))


def _cudnn_operations() -> list[Any]:
    cudnn: Any = torch.backends.cudnn
    return [cudnn.conv, cudnn.rnn]


def _old_setting(read: Callable[[], _Value], default: _Value) -> _Value:
    """A caller who uses only the new interface has left the old one at its default."""
    try:
        return read()
    except RuntimeError:
        return default


def _restore_precision(operation: Any, precision: str) -> None:
    """An operation that inherited its precision from the global setting goes on inheriting it."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
