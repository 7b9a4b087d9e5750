"""Choosing a device, and describing it."""

import platform
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from spinbench.errors import InputError


@dataclass(frozen=True)
class Runtime:
    """How stages are computed. None of it changes what they compute, so it is in no key."""

    device: torch.device
    compiled: bool = False


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise InputError(f"--device: '{name}' is not available. Use auto, {', '.join(present)}.")
    return torch.device(wanted)


def own_randomness(cuda: bool) -> AbstractContextManager[None]:
    """Gives the caller's random state back, since stages seed torch's global generator."""
    forked: AbstractContextManager[None] = torch.random.fork_rng(
        devices=range(torch.cuda.device_count()) if cuda or torch.cuda.is_initialized() else []
    )
    return forked


def environment(device: torch.device) -> dict[str, Any]:
    """Where a stage ran. It is recorded, but is no part of a key."""
    on_cuda = device.type == "cuda"
    return {
        "spinbench": version("spinbench"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": device.type,
        "hardware": torch.cuda.get_device_name(device) if on_cuda else _processor(),
        # Virtual machines give one name to processors whose kernels round differently.
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.is_file() and re.search(r"^model name\s*: (.+)", listing.read_text(), re.M)
    return named[1].strip() if named else platform.processor() or platform.machine()
