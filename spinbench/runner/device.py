"""Choosing a device, computing on it with repeatable settings, and describing it."""

import logging
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from spinbench.errors import InputError, summarize

_log = logging.getLogger("spinbench")
_Value = TypeVar("_Value")

TF32_CONVOLUTIONS = True
"""As torch has it by default, and so as the published runs had it."""


def choose_device(name: str) -> torch.device:
    """A device on which a kernel has just run. `auto` takes CUDA, then MPS, then the CPU."""
    if name == "auto":
        return _first_usable_device()
    device = named_device(name)
    if device.type != "cpu" and (problem := kernel_problem(device)):
        raise InputError(
            f"--device: torch cannot use {device} ({problem}). Install a torch that suits the "
            "card and its driver, or use --device cpu."
        )
    return device


def named_device(name: str) -> torch.device:
    """The device of that name, if the machine lists it. The device itself is not touched."""
    listed = [*_listed_accelerators(), "cpu"]
    wanted = {"auto": listed[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in listed:
        raise InputError(f"--device: '{name}' is not available. Use auto, {', '.join(listed)}.")
    return torch.device(wanted)


def kernel_problem(device: torch.device) -> str | None:
    """Why one small kernel fails on the device, or None if it runs.

    It fails on a card that the driver lists and this torch does not support. It also fails for
    the rest of a process's life after a device-side assert.
    """
    try:
        torch.ones(1, device=device).add(1).item()
    except Exception as error:
        return summarize(error)
    return None


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Sets torch up as every stage expects it, and afterwards restores the caller's state."""
    with _current(device), repeatable_float32(device), own_randomness():
        yield


@contextmanager
def own_randomness() -> Iterator[None]:
    """Gives the caller's random state back, since stages seed torch's global generators.

    It never starts CUDA, and it reads the generators on the host, so it touches no GPU.
    """
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            # A device that a failed kernel has ruined refuses even this.
            with suppress(torch.AcceleratorError):
                generator.set_state(state)


def environment(device: torch.device) -> dict[str, str | int | bool]:
    """Where a stage ran. It is recorded, but is no part of a key."""
    described: dict[str, str | int | bool] = {
        "spinbench": version("spinbench"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": device.type,
        "hardware": _processor(),
        # Virtual machines give one name to processors whose kernels round differently.
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
    }
    if device.type == "cuda":
        described.update(cuda_switches(), hardware=torch.cuda.get_device_name(device))
    return described


def _listed_accelerators() -> list[str]:
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        names.append("mps")
    return names


def _first_usable_device() -> torch.device:
    chosen, problems = torch.device("cpu"), {}
    for device in map(torch.device, _listed_accelerators()):
        if (problem := kernel_problem(device)) is None:
            chosen = device
            break
        problems[device] = problem
    for device, problem in problems.items():
        _log.warning("torch cannot use %s (%s). Using %s instead.", device, problem, chosen)
    return chosen


@contextmanager
def _current(device: torch.device) -> Iterator[None]:
    """Pinned memory and CUDA graphs go to the current GPU, which is otherwise GPU 0."""
    if device.type != "cuda" or (device.index == 0 and not torch.cuda.is_initialized()):
        yield
        return
    switch = torch.cuda.device(device)
    switch.__enter__()
    try:
        yield
    finally:
        # After a device-side assert, any call to CUDA may raise.
        with suppress(RuntimeError):
            switch.__exit__(None, None, None)


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.is_file() and re.search(r"^model name\s*: (.+)", listing.read_text(), re.M)
    return named[1].strip() if named else platform.processor() or platform.machine()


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
