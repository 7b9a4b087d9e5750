"""Finding the weights in a checkpoint file, without running any code that it names.

The message of an InputError raised here continues a sentence that begins with the file's name.
"""

import argparse
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from spinbench.errors import InputError

_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), ...), or as .safetensors."


@dataclass(frozen=True)
class SavedWeights:
    """The tensors of a checkpoint, by name."""

    tensors: Mapping[str, Tensor]
    in_layer_order: bool
    """False for safetensors, which sorts its tensors by name."""
    notes: tuple[str, ...] = ()
    """What was done to find and match them, for the user to check."""


class _Ignored:
    """A stand-in for every other kind of object in a checkpoint. It keeps nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_weights(path: Path) -> SavedWeights:
    is_safetensors = path.suffix == ".safetensors"
    objects: list[str] = []
    content: Any = None
    try:
        if is_safetensors:
            content = load_file(path)
        else:
            # torch can list the objects only in the zip format, which it has written since 1.6.
            if zipfile.is_zipfile(path):
                objects = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            stand_ins: list[Any] = [(_Ignored, name) for name in objects]
            with torch.serialization.safe_globals(stand_ins or [argparse.Namespace]):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # an unpickler fed other bytes can raise anything
        objects = re.findall(r"GLOBAL ([\w.]+)", str(error))[:1] or objects

    found = _find_weights(content)
    if found is None:
        named = f" ({', '.join(objects[:3])})" if objects else ""
        raise InputError(f"is damaged, or holds more than tensors{named}. {_HOW_TO_SAVE}")
    keys, tensors = found
    notes = []
    if not {*keys} <= {*_USUAL_KEYS}:
        notes.append(f"took the weights under '{'.'.join(keys)}'")
    return SavedWeights(tensors, not is_safetensors, tuple(notes))


def _find_weights(content: Any, depth: int = 4) -> tuple[list[str], dict[str, Tensor]] | None:
    """The state_dict within `content`, and the keys that lead to it."""
    if not isinstance(content, Mapping) or not content or not depth:
        return None
    if all(isinstance(k, str) and isinstance(v, Tensor) for k, v in content.items()):
        return [], dict(content)
    usual = [key for key in _USUAL_KEYS if isinstance(content.get(key), Mapping)]
    # An optimiser's state is keyed by numbers, and is no candidate.
    keys = usual[:1] or [key for key in content if isinstance(key, str)]
    candidates = {key: found for key in keys if (found := _find_weights(content[key], depth - 1))}
    if len(candidates) > 1:
        raise InputError(
            f"holds several sets of tensors, under {' and '.join(map(repr, candidates))}. "
            "Save the network's alone, or under 'state_dict'."
        )
    for key, (inner_keys, tensors) in candidates.items():
        return [key, *inner_keys], tensors
    return None
