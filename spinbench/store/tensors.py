"""Tensors on disk, as safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, contiguous_format

from spinbench.store.files import FORMAT, check_format, replacing

Groups = Mapping[str, Mapping[str, Tensor]]


def write_tensors(path: Path, groups: Groups, notes: Mapping[str, Any] | None = None) -> None:
    """Store named groups of tensors, with `notes` as JSON in the file's header."""
    # Copied, because safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True, memory_format=contiguous_format)
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    header = {"spinbench": json.dumps({"format": FORMAT, **(notes or {})})}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, header))


def read_tensors(path: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    groups: dict[str, dict[str, Tensor]] = {}
    with safe_open(path, framework="pt") as file:
        notes = json.loads(file.metadata()["spinbench"])
        check_format(notes["format"], path)
        for key in file.keys():  # noqa: SIM118 - not a dict
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    return groups, notes
