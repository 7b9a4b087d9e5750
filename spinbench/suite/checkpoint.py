"""A user's own weights, standing in for dense training."""

import hashlib
import json
import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from torch import nn

from spinbench.contracts.options import Place
from spinbench.contracts.text import read_text
from spinbench.errors import InputError
from spinbench.suite.checkpoint_file import read_weights
from spinbench.suite.checkpoint_names import match_weights

_log = logging.getLogger("spinbench")

_SAVE_PRETRAINED_FILES = ("model.safetensors", "pytorch_model.bin")
# Settings of a transformers model that change what it computes, but not the shape of any tensor.
_SETTINGS_WITHOUT_SHAPE = ("num_attention_heads", "hidden_act")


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
