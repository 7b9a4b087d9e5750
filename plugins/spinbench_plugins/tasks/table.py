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
        labelled = values != "" if values.dtype == object else ~np.isnan(values)
        own, training = (rows_of(part, len(values), self.test_share) for part in (split, "train"))
        own, training = own[labelled[own]], training[labelled[training]]
        classes = self._classes(values[training], path)
        targets = values[own] if classes is None else self._numbered(values[own], classes, path)

        features = dict(_features(columns, training, own))
        if not features:
            raise InputError(f"{path}: has no usable column beside '{target}'. Add some features.")
        if split == "train":
            used = {name for name, _ in features}
            self._tell(path, int((~labelled).sum()), [n for n in columns if n not in used], classes)
        return Split(
            np.column_stack(list(features.values())),
            targets,
            classes=None if classes is None else len(classes),
            feature_names=tuple(name + suffix for name, suffix in features),
            class_names=() if classes is None else tuple(map(_spelled, classes)),
        )

    def _classes(self, training: NDArray[Any], path: Path) -> NDArray[Any] | None:
        """None for regression. The training rows alone decide."""
        distinct, is_text = np.unique(training), training.dtype == object
        if len(distinct) < 2:
            raise InputError(f"{path}: '{self.target}' never varies. Choose another target.")
        if is_text and self.kind == "regression":
            raise InputError(f"{path}: '{self.target}' is text. Set kind = \"classification\".")
        few = not is_text and len(distinct) <= _MOST_NUMBERED_CLASSES and (distinct % 1 == 0).all()
        if self.kind == "regression" or not (self.kind or is_text or few):
            return None
        return distinct

    def _numbered(self, values: NDArray[Any], classes: NDArray[Any], path: Path) -> NDArray[Any]:
        if unseen := sorted(set(values) - set(classes)):
            raise InputError(
                f"{path}: '{self.target}' is {_spelled(unseen[0])} in a test row and in no "
                "training row. Correct it, or merge or remove so rare a class."
            )
        return np.searchsorted(classes, values)

    def _tell(self, path: Path, unlabelled: int, unused: list[str], classes: Any) -> None:
        if unlabelled:
            _log.warning("%s: rows left out for having no %s: %d.", path, self.target, unlabelled)
        if unused:
            _log.warning("%s: ignoring text that never repeats: %s.", path, ", ".join(unused))
        if classes is not None and classes.dtype != object and not self.kind:
            _log.warning(
                '%s: taking %s as %d classes. If it is a quantity, set kind = "regression".',
                *(path, self.target, len(classes)),
            )


def _spelled(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def _features(
    columns: Mapping[str, NDArray[Any]], training: NDArray[Any], rows: NDArray[Any]
) -> Iterator[tuple[tuple[str, str], NDArray[Any]]]:
    """Blanks stay NaN for the core to fill. A category needs two training rows to count."""
    for name, values in columns.items():
        if values.dtype != object:
            yield (name, ""), values[rows]
            continue
        common = Counter(values[training]).most_common(_MOST_CATEGORIES)
        for category in sorted(category for category, count in common if count > 1):
            yield (name, f"={category}"), (values[rows] == category).astype(np.float32)


def _column_called(name: str, columns: Collection[str], path: Path) -> str:
    alike = [column for column in columns if column.casefold() == name.strip().casefold()]
    if name in columns or len(alike) == 1:
        return name if name in columns else alike[0]
    nearest = difflib.get_close_matches(name, columns, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Its header is: {', '.join(columns)}."
    raise InputError(f"{path}: has no column '{name}'. {hint}")
