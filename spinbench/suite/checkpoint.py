"""A user's own weights, standing in for dense training."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from spinbench.options import Place

_CONTAINERS = ("state_dict", "model_state_dict", "model")
# What DataParallel, torch.compile and a Lightning module put before every name.
_PREFIXES = ("module.", "_orig_mod.", "model.")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    place: Place

    def __post_init__(self) -> None:
        if not self.path.is_file():
            self.place.fail(f"there is no file {self.path}. Paths are relative to the suite file.")

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def load_into(self, model: nn.Module) -> None:
        state, wanted = self._read(), model.state_dict()
        for prefix in _PREFIXES:
            if not state.keys() & wanted.keys():
                state = {name.removeprefix(prefix): value for name, value in state.items()}
        for name, value in wanted.items():
            found = tuple(state[name].shape) if name in state else "missing"
            if found != tuple(value.shape) and not name.endswith("num_batches_tracked"):
                self._mismatch(f"{name} should be {tuple(value.shape)} and is {found}")
        if surplus := sorted(state.keys() - wanted.keys()):
            self._mismatch(f"the model has no {surplus[0]}")
        model.load_state_dict(state, strict=False)

    def _read(self) -> dict[str, Tensor]:
        state: Any
        try:
            if self.path.suffix == ".safetensors":
                state = load_file(self.path)
            else:
                state = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # an unpickler fed other bytes can raise anything
            state = None
        for container in _CONTAINERS:
            if isinstance(state, Mapping) and isinstance(state.get(container), Mapping):
                state = state[container]
        if not isinstance(state, Mapping) or not all(isinstance(v, Tensor) for v in state.values()):
            self.place.fail(
                f"{self.path} is damaged, or holds more than tensors. "
                "Save it with torch.save(model.state_dict(), ...), or as .safetensors."
            )
        return dict(state)

    def _mismatch(self, problem: str) -> None:
        self.place.fail(f"{self.path} is for another network: {problem}. Check `model`.")
