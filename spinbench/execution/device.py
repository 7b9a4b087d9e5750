"""Choosing a device, and describing it."""

import platform
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from spinbench.errors import InputError
from spinbench.training.step import check_compiler


@dataclass(frozen=True)
class Runtime:
    """How stages are computed. None of it changes what they compute, so it is in no key."""

    device: torch.device
    compiled: bool = False


def choose_runtime(device: str, compiled: bool = False) -> Runtime:
    runtime = Runtime(choose_device(device), compiled)
    if compiled:
        check_compiler(runtime.device)
    return runtime


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise InputError(f"--device: '{name}' is not available. Use auto, {', '.join(present)}.")
    return torch.device(wanted)


def environment(device: torch.device) -> dict[str, Any]:
    """Where a stage ran. It is recorded, but is no part of a key."""
    on_cuda = device.type == "cuda"
    return {
        "spinbench": version("spinbench"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": device.type,
        "hardware": torch.cuda.get_device_name(device) if on_cuda else _processor(),
        "threads": torch.get_num_threads(),
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.is_file() and re.search(r"^model name\s*: (.+)", listing.read_text(), re.M)
    return named[1].strip() if named else platform.processor() or platform.machine()
