"""Choosing a device, and describing it."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from spinbench.errors import InputError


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
        "hardware": torch.cuda.get_device_name(device) if on_cuda else platform.machine(),
        "threads": torch.get_num_threads(),
    }
