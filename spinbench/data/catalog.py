"""The splits that a suite reads, each read once."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from spinbench.contracts.registry import Choice
from spinbench.contracts.settings import InputSettings
from spinbench.contracts.task import DataInfo, DataSource, Split, Task
from spinbench.data import splits, statistics
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest
from spinbench.store.records import SplitRecord
from spinbench.suite.experiment import Experiment

_log = logging.getLogger("spinbench")

Arrange = Callable[[splits.RowNumbers | None], list[Split]]
"""Makes splits from rows in a given order, or for None in the order of their files."""


@dataclass(frozen=True)
class SplitRef:
    """A reference to a split, which names it without reading it.

    With `ood`, it is the test split of that other task, shaped like the inputs of `task`.
    """

    task: Choice[Task]
    part: Literal["train", "validation", "test"]
    limit: int | None
    ood: Choice[Task] | None = None
    share: float = 1.0
    """For a training split, the share that it keeps of the rows that `limit` leaves."""

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def id(self) -> str:
        tasks = [task.describe() for task in (self.task, self.ood) if task]
        return split_id(tasks, self.part, self.limit, self.share)

    @property
    def title(self) -> str:
        if self.ood:
            return f"OOD {self.ood.title}"
        return self.part if self.share == 1 else f"{self.part}, share {self.share}"


def split_id(tasks: list[dict[str, Any]], part: str, limit: int | None, share: float) -> str:
    """`tasks` are described as in a stored row."""
    parts = [tasks, part, limit]
    return digest(parts if share == 1 else [*parts, share])


def splits_of(experiment: Experiment, limit: int | None) -> dict[str, SplitRef]:
    return split_refs(experiment.task, experiment.ood, limit, experiment.settings.train_share)


def split_refs(
    task: Choice[Task], ood: Sequence[Choice[Task]], limit: int | None, train_share: float = 1.0
) -> dict[str, SplitRef]:
    """All the splits of a benchmark, by role: train, validation, test, ood-0, ood-1 ..."""
    return {
        "train": SplitRef(task, "train", limit, share=train_share),
        "validation": SplitRef(task, "validation", limit),
        "test": SplitRef(task, "test", limit),
        **{f"ood-{i}": SplitRef(task, "test", limit, other) for i, other in enumerate(ood)},
    }


class Catalog:
    """A cache of splits. It reads each on first use, and keeps it and what is measured on it.

    Where a task's row order varies between copies of its data, the rows are put in the order of
    their content. Version 0.1.0 left them in the order of their files. That order is still used
    for a split whose fingerprint in it is a recorded one, so that stored results stay valid.
    """

    def __init__(
        self,
        root: Path | None,
        suite_folder: Path = Path(),
        recorded: Mapping[str, str] | None = None,
    ) -> None:
        """`recorded` are the fingerprints that a run folder holds, by the id of their SplitRef."""
        self._root, self._suite_folder, self._recorded = root, suite_folder, recorded or {}
        self._known_fingerprints = set(self._recorded.values())
        self._splits: dict[str, Split] = {}
        self._fingerprints: dict[str, str] = {}
        self._shown_notes: set[str] = set()
        self.standardization = cache(lambda ref: statistics.standardization(self.get(ref)))
        self.observations = cache(lambda ref: statistics.observations(self.get(ref)))

    def recognize(self, fingerprints: Iterable[str]) -> None:
        """Treat more fingerprints as recorded, such as an entry's. Call it before any reading."""
        self._known_fingerprints.update(fingerprints)

    def get(self, ref: SplitRef) -> Split:
        if ref.id not in self._splits:
            if ref.part == "test":
                self._read_test(ref)
            elif ref.share < 1:
                self._read_share(ref)
            else:
                self._read_training(replace(ref, part="train"))
        return self._splits[ref.id]

    def fingerprint(self, ref: SplitRef) -> str:
        if ref.id not in self._fingerprints:
            self._fingerprints[ref.id] = _fingerprint(ref, self.get(ref))
        return self._fingerprints[ref.id]

    def info(self, ref: SplitRef, inputs: InputSettings) -> DataInfo:
        """The data as a model sees them, after any resizing."""
        return _resized(splits.info_of(self.get(ref)), inputs)

    def expected(self, ref: SplitRef, inputs: InputSettings) -> tuple[DataInfo, int]:
        """A training split's `info` and rows. If that would download, the task's word."""
        size = ref.task.plugin.expected_size()
        if size is None or locate(ref.task, self._root, self._suite_folder).folder:
            return self.info(ref, inputs), len(self.get(ref).inputs)
        rows = size.train_rows - splits.validation_rows(size.train_rows)
        return _resized(size.info, inputs), splits.rows_in_share(
            min(rows, ref.limit or rows), ref.share
        )

    def summary(self, ref: SplitRef) -> SplitRecord:
        """What the run folder records about a split. It also shows the task's notes, once."""
        split = self.get(ref)
        learned: dict[str, Any] = {}
        if ref.part == "train":
            self._show(split.notes)
            learned = {
                "features": split.feature_names,
                "classes": split.class_names,
                "shape": split.inputs.shape[1:],
                "reading": split.reading,
            }
        return SplitRecord(
            task=ref.task.title,
            split=ref.title,
            rows=len(split.inputs),
            partial=bool(split.partial),
            fingerprint=self.fingerprint(ref),
            **{key: value for key, value in learned.items() if value},
        )

    def _show(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._shown_notes:
                self._shown_notes.add(note)
                _log.warning("%s", note)

    def _read_training(self, ref: SplitRef) -> None:
        """Read the training split that `ref` names, and its validation split."""
        task = ref.task
        whole = self._load(task, "train")
        own = task.plugin.load_validation(locate(task, self._root, self._suite_folder))
        if own is not None:
            own = splits.checked(own, f"{task.name} (validation)", whole)
        if task.plugin.row_order_varies:
            whole = splits.decoded_if_small(whole)

        def divided(order: splits.RowNumbers | None) -> list[Split]:
            if own is None:
                parts = splits.hold_out(whole, task.name, order)
            elif order is None:
                parts = whole, own
            else:
                parts = splits.take(whole, order), splits.take(own, splits.content_order(own))
            return [splits.decoded_if_small(splits.limited(part, ref.limit)) for part in parts]

        train, validation = self._in_lasting_order(ref, whole, divided)
        self._splits[ref.id] = train
        self._splits[replace(ref, part="validation").id] = validation

    def _read_share(self, ref: SplitRef) -> None:
        whole = self.get(replace(ref, share=1.0))
        rows, fewest = len(whole.inputs), splits.FEWEST_TRAINING_ROWS
        # A trial under --limit goes on with the fewest rows, so that any suite can be tried.
        if round(ref.share * rows) < fewest and rows != ref.limit:
            raise InputError(
                f"{ref.task.title}: train_share = {ref.share} leaves fewer than {fewest} of its "
                f"{rows:,} training rows. Raise it."
            )
        self._splits[ref.id] = splits.decoded_if_small(splits.share_of(whole, ref.share))

    def _read_test(self, ref: SplitRef) -> None:
        train = self.get(SplitRef(ref.task, "train", ref.limit))
        info = splits.info_of(train)
        whole = self._load_ood(ref.task, ref.ood, train) if ref.ood else self._load_test(ref, train)
        source = ref.ood or ref.task
        if source.plugin.row_order_varies:
            whole = splits.decoded_if_small(whole)

        def prepared(order: splits.RowNumbers | None) -> list[Split]:
            split = splits.limited(whole if order is None else splits.take(whole, order), ref.limit)
            split = splits.shaped_like(split, info.input_shape, source.name)
            return [splits.decoded_if_small(split)]

        (self._splits[ref.id],) = self._in_lasting_order(ref, whole, prepared)

    def _in_lasting_order(self, ref: SplitRef, whole: Split, arrange: Arrange) -> list[Split]:
        """What `arrange` makes of the rows of `whole`, in the order that the class describes."""
        if not (ref.ood or ref.task).plugin.row_order_varies:
            return arrange(None)
        order = splits.content_order(whole)
        keeps_file_order = (
            bool(self._known_fingerprints)
            and _fingerprint(ref, arrange(order)[0]) != self._recorded.get(ref.id)
            # Under a train_share, only the validation rows have been recorded whole.
            and any(_fingerprint(ref, part) in self._known_fingerprints for part in arrange(None))
        )
        return arrange(None if keeps_file_order else order)

    def _load_test(self, ref: SplitRef, train: Split) -> Split:
        test = self._load(ref.task, "test", train)
        if splits.info_of(test) != splits.info_of(train):
            raise InputError(
                f"{ref.task.name}: the test split is {splits.info_of(test)} and the training "
                f"split {splits.info_of(train)}. Check that both come from the same data set."
            )
        return test

    def _load_ood(self, task: Choice[Task], ood: Choice[Task], train: Split) -> Split:
        info = splits.info_of(train)
        if info.kind != "classification":
            raise InputError(f"ood: '{task.name}' is not classification. Set ood = [].")
        try:
            split = self._load(ood, "test", train)
        except InputError as error:
            raise InputError(f"{error}\nIt is an OOD set: --set 'ood=[]' does without.") from error
        if (splits.info_of(split).as_is, splits.info_of(split).is_text) != (
            info.as_is,
            info.is_text,
        ):
            raise InputError(
                f"ood: '{ood.name}' has another form of input than '{task.name}'. Inputs that "
                "reach the model as they are need an OOD set of the same dtype. Change `ood`."
            )
        return replace(split, targets=np.zeros(len(split.inputs), np.int64))

    def _load(
        self, task: Choice[Task], part: Literal["train", "test"], train: Split | None = None
    ) -> Split:
        name = f"{task.name} ({part})"
        try:
            source = locate(task, self._root, self._suite_folder)
            return splits.checked(task.plugin.load(part, source), name, train)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name}: could not be read ({summarize(error)}). Check its files and its plugin."
            ) from error


def _fingerprint(ref: SplitRef, split: Split) -> str:
    return splits.fingerprint(split, f"{ref.task.name} ({ref.title})", labelled=ref.ood is None)


def _resized(info: DataInfo, inputs: InputSettings) -> DataInfo:
    if not inputs.resize or not info.is_image:
        return info
    return replace(info, input_shape=(info.input_shape[0], inputs.resize, inputs.resize))


def data_root(given: str | Path | None) -> Path | None:
    """The folder named by `--data`, else by SPINBENCH_DATA, else none."""
    chosen = given or os.environ.get("SPINBENCH_DATA")
    if not chosen:
        return None
    root = Path(chosen).expanduser()
    if not root.is_dir():
        origin = "--data" if given else "SPINBENCH_DATA"
        raise InputError(f"{origin}: {root} is not a folder. Name the one that holds the data.")
    return root


def locate(task: Choice[Task], root: Path | None, suite_folder: Path) -> DataSource:
    bases = tuple(base for base in (suite_folder, root, Path()) if base is not None)
    folder = root and _own_folder(root, (task.name, *task.plugin.folders))
    return DataSource(folder, _cache_root() / task.name, bases, task.stored_version)


def _own_folder(root: Path, names: tuple[str, ...]) -> Path | None:
    for name in names:
        if (root / name).is_dir():
            return root / name
    is_archive_here = any((root / name).is_file() for name in names)
    return root if is_archive_here or root.resolve().name in names else None


def _cache_root() -> Path:
    if chosen := os.environ.get("SPINBENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spinbench"
