"""Choosing a device, computing on it, and describing it."""

import logging
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from spinbench.errors import InputError, summarize
from spinbench.run.backends import cuda_switches, repeatable_float32

_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class Runtime:
    """The device that stages run on, and whether they are compiled. Neither is in any key."""

    device: torch.device
    compiled: bool | None = None
    """None compiles the stages that repay it."""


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
