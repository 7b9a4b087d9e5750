"""The splits that a suite reads, each read once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from spinbench.contracts.task import Split, Task
from spinbench.data import splits
from spinbench.data.location import locate
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest
from spinbench.registry.registry import Choice
from spinbench.suite.experiment import Experiment


@dataclass(frozen=True)
class SplitRef:
    """Names a split without reading it. `ood` is another task, whose test inputs stand in."""

    task: Choice[Task]
    part: Literal["train", "validation", "test"]
    limit: int | None
    ood: Choice[Task] | None = None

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
    """Reads splits on demand and keeps them."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._splits: dict[str, Split] = {}

    def get(self, ref: SplitRef) -> Split:
        if ref.id not in self._splits:
            if ref.part == "test":
                self._splits[ref.id] = self._test_split(ref)
            else:
                whole = self._read(ref.task, "train")
                train, validation = splits.hold_out(whole, ref.task.name)
                for part, split in (("train", train), ("validation", validation)):
                    sibling = SplitRef(ref.task, part, ref.limit)  # type: ignore[arg-type]
                    self._splits[sibling.id] = splits.limited(split, ref.limit)
        return self._splits[ref.id]

    def summary(self, ref: SplitRef) -> dict[str, Any]:
        """What the run folder records about a split."""
        split = self.get(ref)
        return {
            "task": ref.task.title,
            "split": ref.title,
            "rows": len(split.inputs),
            "partial": bool(split.partial),
            "fingerprint": splits.fingerprint(split, labelled=ref.ood is None),
        }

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
        return splits.shaped_like(split, info.input_shape, ref.ood.name)

    def _read(self, task: Choice[Task], part: Literal["train", "test"]) -> Split:
        name = f"{task.name} ({part})"
        try:
            return splits.checked(task.plugin.load(part, locate(task, self._root)), name)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name}: could not be read ({summarize(error)}). Check its files and its plugin."
            ) from error
