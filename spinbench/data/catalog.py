"""The splits that a suite reads, each read once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from spinbench.contracts.task import DataInfo, Split, Task
from spinbench.data import splits, statistics
from spinbench.data.location import locate
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest
from spinbench.registry.registry import Choice
from spinbench.settings import InputSettings
from spinbench.suite.experiment import Experiment


@dataclass(frozen=True)
class SplitRef:
    """Names a split without reading it. `ood` is another task, whose test inputs stand in."""

    task: Choice[Task]
    part: Literal["train", "validation", "test"]
    limit: int | None
    ood: Choice[Task] | None = None

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def id(self) -> str:
        tasks = [task.describe() for task in (self.task, self.ood) if task]
        return digest([tasks, self.part, self.limit])

    @property
    def title(self) -> str:
        return f"OOD {self.ood.title}" if self.ood else self.part


def splits_of(experiment: Experiment, limit: int | None) -> dict[str, SplitRef]:
    """All that an experiment reads, by role: train, validation, test, ood-0, ood-1 ..."""
    task = experiment.task
    return {
        "train": SplitRef(task, "train", limit),
        "validation": SplitRef(task, "validation", limit),
        "test": SplitRef(task, "test", limit),
        **{f"ood-{i}": SplitRef(task, "test", limit, ood) for i, ood in enumerate(experiment.ood)},
    }


class Catalog:
    """Reads splits on demand, and keeps them and what is measured on them."""

    def __init__(
        self,
        root: Path | None,
        suite_folder: Path = Path(),
        recorded: Mapping[str, str] | None = None,
    ) -> None:
        """`recorded` are the fingerprints that a run folder holds, by the id of their SplitRef."""
        self._root, self._suite_folder, self._recorded = root, suite_folder, recorded or {}
        self._splits: dict[str, Split] = {}
        self.standardization = cache(lambda ref: statistics.standardization(self.get(ref)))
        self.fingerprint = cache(lambda ref: self.summary(ref)["fingerprint"])
        self.observations = cache(lambda ref: statistics.observations(self.get(ref)))

    def get(self, ref: SplitRef) -> Split:
        if ref.id not in self._splits:
            if ref.part == "test":
                self._splits[ref.id] = splits.decoded_if_small(self._test_split(ref))
            else:
                train, validation = self._training_splits(ref.task)
                siblings = replace(ref, part="train"), replace(ref, part="validation")
                for sibling, split in zip(siblings, (train, validation), strict=True):
                    limited = splits.limited(split, ref.limit)
                    self._splits[sibling.id] = splits.decoded_if_small(limited)
        return self._splits[ref.id]

    def info(self, ref: SplitRef, inputs: InputSettings) -> DataInfo:
        """The data as a model sees them, after any resizing."""
        info = splits.info_of(self.get(ref))
        if not inputs.resize or len(info.input_shape) != 3:
            return info
        return replace(info, input_shape=(info.input_shape[0], inputs.resize, inputs.resize))

    def summary(self, ref: SplitRef) -> dict[str, Any]:
        """What the run folder records about a split."""
        split, name = self.get(ref), f"{ref.task.name} ({ref.title})"
        names = {"features": split.feature_names, "classes": split.class_names}
        return {
            "task": ref.task.title,
            "split": ref.title,
            "rows": len(split.inputs),
            "partial": bool(split.partial),
            "fingerprint": splits.fingerprint(split, name, labelled=ref.ood is None),
            **{key: list(value) for key, value in names.items() if value and ref.part == "train"},
        }

    def _training_splits(self, task: Choice[Task]) -> tuple[Split, Split]:
        train = self._read(task, "train")
        own = task.plugin.load_validation(locate(task, self._root, self._suite_folder))
        if own is None:
            return splits.hold_out(train, task.name)
        return train, splits.checked(own, f"{task.name} (validation)")

    def _test_split(self, ref: SplitRef) -> Split:
        info = splits.info_of(self.get(SplitRef(ref.task, "train", ref.limit)))
        if ref.ood is None:
            split = self._read(ref.task, "test")
            if splits.info_of(split) != info:
                raise InputError(
                    f"{ref.task.name}: the test split is {splits.info_of(split)} and the training "
                    f"split {info}. Check that both come from the same data set."
                )
            return splits.limited(split, ref.limit)
        if info.kind != "classification":
            raise InputError(f"ood: '{ref.task.name}' is not classification. Set ood = [].")
        try:
            split = splits.limited(self._read(ref.ood, "test"), ref.limit)
        except InputError as error:
            raise InputError(f"{error}\nIt is an OOD set: --set 'ood=[]' does without.") from error
        unlabelled = replace(split, targets=np.zeros(len(split.inputs), np.int64))
        return splits.shaped_like(unlabelled, info.input_shape, ref.ood.name)

    def _read(self, task: Choice[Task], part: Literal["train", "test"]) -> Split:
        name = f"{task.name} ({part})"
        try:
            source = locate(task, self._root, self._suite_folder)
            return splits.checked(task.plugin.load(part, source), name)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name}: could not be read ({summarize(error)}). Check its files and its plugin."
            ) from error
