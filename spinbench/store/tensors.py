"""Tensors on disk, as safetensors."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, contiguous_format, uint8

from spinbench.store.files import FORMAT, check_format, replacing

Groups = Mapping[str, Mapping[str, Tensor]]


def write_tensors(path: Path, groups: Groups, notes: Mapping[str, Any] | None = None) -> None:
    """Store named groups of tensors, with `notes` as JSON in the file's header.

    A file with notes stands alone, without a record, so it carries a checksum of its own.
    """
    # Copied, because safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True, memory_format=contiguous_format)
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    checked = {**notes, "crc32": _crc32(tensors, notes)} if notes else {}
    header = {"spinbench": json.dumps({"format": FORMAT, **checked})}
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
    if "crc32" in notes:
        tensors = {f"{g}/{name}": t for g, members in groups.items() for name, t in members.items()}
        given = {key: value for key, value in notes.items() if key not in ("format", "crc32")}
        if notes["crc32"] != _crc32(tensors, given):
            raise SafetensorError(f"{path} was altered")
    return groups, notes


def checksum_of(tensors: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {(*tensor.shape,)}".encode())
        hashed.update(tensor.detach().cpu().reshape(-1).view(uint8).numpy().data)
    return hashed.hexdigest()


def _crc32(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> int:
    total = zlib.crc32(json.dumps([notes, sorted(tensors)], sort_keys=True).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(uint8).numpy().data, total)
    return total
