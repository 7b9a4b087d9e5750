import difflib
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spinbench import DataSource, InputError, Split, Task
from spinbench_plugins.readers.tables import read_table, typed_column
from spinbench_plugins.tasks.splitting import TestShare, rows_of

_MOST_CATEGORIES = 100
_MOST_NUMBERED_CLASSES = 20
_log = logging.getLogger("spinbench")


class Table(Task):
    """Your own CSV or Parquet table. Text columns become indicators, and cells may be blank."""

    version = "1"

    path: str
    target: str
    kind: Literal["regression", "classification"] | None = None
    drop: list[str] = []
    text: list[str] = []
    test_share: TestShare = 0.2

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Nobody has tuned a rate for this table, and Adam forgives more than SGD at 0.1.
        dense = {"optimizer": "adam", "lr": 0.003, "final_lr": 0.0}
        return {"dense": dense, "fit": {"lr": 0.01} if protocol == "paper" else {}}

    def load(self, split: str, source: DataSource) -> Split:
        path = source.find(self.path)
        table = read_table(path)
        target = _column_called(self.target, table.columns, path)
        dropped, text = (
            {_column_called(n, table.columns, path) for n in names}
            for names in (self.drop, self.text)
        )
        columns = {
            name: typed_column(table, name, path, text)
            for name in table.columns
            if name == target or name not in dropped
        }
        values = columns.pop(target)
        labelled = np.flatnonzero(values != "" if values.dtype == object else ~np.isnan(values))
        targets, classes = self._targets(values[labelled], path)

        own, training = (rows_of(part, len(labelled), self.test_share) for part in (split, "train"))
        features = dict(_features(columns, labelled[training], labelled[own]))
        if not features:
            raise InputError(f"{path}: has no usable column beside '{target}'. Add some features.")
        if split == "train":
            self._tell(path, len(values) - len(labelled), classes, guessed=values.dtype != object)
        inputs = np.column_stack(list(features.values()))
        return Split(inputs, targets[own], len(classes) or None, False, tuple(features), classes)

    def _targets(self, values: NDArray[Any], path: Path) -> tuple[NDArray[Any], tuple[str, ...]]:
        distinct, numbers = np.unique(values, return_inverse=True)
        is_text = values.dtype == object
        if len(distinct) < 2:
            raise InputError(f"{path}: '{self.target}' never varies. Choose another target.")
        if is_text and self.kind == "regression":
            raise InputError(f"{path}: '{self.target}' is text. Set kind = \"classification\".")
        few = not is_text and len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct % 1 == 0).all()
        if self.kind == "regression" or not (self.kind or is_text or few):
            return values, ()
        return numbers, tuple(name if is_text else f"{name:g}" for name in distinct)

    def _tell(self, path: Path, unlabelled: int, classes: tuple[str, ...], guessed: bool) -> None:
        if unlabelled:
            _log.warning("%s: rows left out for having no %s: %d.", path, self.target, unlabelled)
        if classes and guessed and not self.kind:
            _log.warning(
                '%s: taking %s as %d classes. If it is a quantity, set kind = "regression".',
                *(path, self.target, len(classes)),
            )


def _features(
    columns: Mapping[str, NDArray[Any]], training: NDArray[Any], rows: NDArray[Any]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Blanks stay NaN for the core to fill. A category needs two training rows to count."""
    for name, values in columns.items():
        if values.dtype != object:
            yield name, values[rows]
            continue
        common = Counter(values[training]).most_common(_MOST_CATEGORIES)
        for category in sorted(category for category, count in common if count > 1):
            yield f"{name}={category}", (values[rows] == category).astype(np.float32)


def _column_called(name: str, columns: Collection[str], path: Path) -> str:
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    if name in columns or len(alike) == 1:
        return name if name in columns else alike[0]
    nearest = difflib.get_close_matches(name, columns, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Its header is: {', '.join(columns)}."
    raise InputError(f"{path}: has no column '{name}'. {hint}")
