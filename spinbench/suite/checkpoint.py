"""A user's own weights, standing in for dense training. No code that their file names is run."""

import argparse
import hashlib
import json
import logging
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from spinbench.contracts.options import Place
from spinbench.contracts.text import read_text
from spinbench.errors import InputError
from spinbench.suite.checkpoint_names import SavedWeights, match_weights

_log = logging.getLogger("spinbench")

_SAVE_PRETRAINED_FILES = ("model.safetensors", "pytorch_model.bin")
# Settings of a transformers model that change what it computes, but not the shape of any tensor.
_SETTINGS_WITHOUT_SHAPE = ("num_attention_heads", "hidden_act")
_USUAL_KEYS = ("state_dict", "model_state_dict", "model")
_HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), ...), or as .safetensors."


@dataclass(frozen=True)
class Checkpoint:
    """The weights that `dense.checkpoint` names: a file, or a folder from `save_pretrained`."""

    path: Path
    place: Place
    _shown_notes: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.path.is_dir() and not self._file.is_file():
            self.place.fail(
                f"{self.path} is a folder without {' or '.join(_SAVE_PRETRAINED_FILES)}. "
                "Name the file that holds the weights."
            )
        if not self._file.is_file():
            self.place.fail(f"there is no file {self.path}. Paths are relative to the suite file.")

    @cached_property
    def sha256(self) -> str:
        with self._file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def load_into(self, model: nn.Module) -> None:
        """Load the weights, and say once how they were matched unless that was plain."""
        try:
            weights = match_weights(read_weights(self._file), model)
            self._check_config(model)
        except InputError as error:
            self.place.fail(f"{self._file} {error}")
        model.load_state_dict(weights.tensors, strict=False)
        note = "; ".join(weights.notes)
        if note and note not in self._shown_notes:
            self._shown_notes.add(note)
            _log.warning("%s: %s.", self._file, note)

    @cached_property
    def _file(self) -> Path:
        inside = (self.path / name for name in _SAVE_PRETRAINED_FILES)
        return next((file for file in inside if file.is_file()), self.path)

    def _check_config(self, model: nn.Module) -> None:
        """Compare a transformers model with the config.json that `save_pretrained` wrote."""
        path = self._file.with_name("config.json")
        if self._file.name not in _SAVE_PRETRAINED_FILES or not path.is_file():
            return
        try:
            saved = dict(json.loads(read_text(path)))
        except (TypeError, ValueError) as error:
            raise InputError("has a damaged config.json beside it. Save it again.") from error
        for module in model.modules():
            for key in saved.keys() & _SETTINGS_WITHOUT_SHAPE:
                own = getattr(getattr(module, "config", None), key, saved[key])
                if own != saved[key]:
                    raise InputError(
                        f"is for another network: its config.json has {key} = {saved[key]!r}, "
                        f"and the model {own!r}. Check `model`."
                    )


class _Ignored:
    """A stand-in for every other kind of object in a checkpoint. It keeps nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_weights(path: Path) -> SavedWeights:
    """The message of an InputError continues a sentence that begins with the file's name."""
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
