import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spinbench import DataInfo, DataSize, DataSource, InputError, Split, Task
from spinbench_plugins.tasks.splitting import FewRows

ADDRESS = (
    "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de"
)
_FILE = "data_small.json"
_SHA256 = "050e17476e6b4fa88f8518edaf09921c8f5e3a86dc8b63615361102a20b2ac01"
_INTENTS, _ROWS = 150, {"train": 7500, "val": 3000, "test": 4500, "oos_test": 1000}


class Clinc150(FewRows, Task):
    """Queries to an assistant, in 150 intents. Those that are `out_of_scope` are its OOD set.

    The small version, of 50 training queries for each intent. Larson et al., 2019.
    """

    version = "1"
    folders = ("oos-eval", _FILE)

    out_of_scope: bool = False

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return {"ood": [{"name": "clinc150", "out_of_scope": True}]}

    def expected_size(self) -> DataSize | None:
        info = DataInfo("classification", (1,), _INTENTS, "int64", is_text=True)
        rows = min(_ROWS["train"], (self.shots or _ROWS["train"]) * _INTENTS)
        return DataSize(info, rows, self.test_rows or _ROWS["test"])

    def load(self, split: str, source: DataSource) -> Split:
        if self.out_of_scope and split == "train":
            raise InputError("clinc150: out_of_scope queries have no intent. List them under ood.")
        return self.fewer(split, _read("oos_test" if self.out_of_scope else split, source))

    def load_validation(self, source: DataSource) -> Split | None:
        """With few labels to train on, there would not be 3,000 more to validate on."""
        return None if self.shots else _read("val", source)


def _read(part: str, source: DataSource) -> Split:
    parts = json.loads(_file(source).read_bytes())
    names = sorted({intent for _, intent in parts["train"]})
    texts, intents = zip(*parts[part], strict=True)
    labels = [0 if part == "oos_test" else names.index(intent) for intent in intents]
    partial = len(texts) < _ROWS[part]
    return Split(
        np.array(texts, object), np.array(labels), len(names), partial, class_names=(*names,)
    )


def _file(source: DataSource) -> Path:
    if source.folder:
        for file in (source.folder / _FILE, source.folder / "data" / _FILE):
            if file.is_file():
                return file
        raise InputError(f"{source.folder}: has no {_FILE}. Add it, or leave this folder out.")
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        return Path(pooch.retrieve(f"{ADDRESS}/data/{_FILE}", _SHA256, _FILE, source.cache))
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise InputError(
            f"clinc150: cannot download {_FILE} ({reason}). Check the connection, or put it in "
            "DIR/clinc150/ and pass --data DIR."
        ) from error
