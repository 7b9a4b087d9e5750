"""The layout of a run folder."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from spinbench.errors import InputError
from spinbench.store.files import read_record, replacing, write_record


@dataclass(frozen=True)
class StageFolder:
    """One stage's files. It is finished once its record exists, which is written last."""

    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def log(self) -> Path:
        return self.path / "failure.log"

    def checkpoint(self, number: int) -> Path:
        return self.path / f"checkpoint-{number}.safetensors"

    def record(self) -> dict[str, Any] | None:
        return read_record(self.path / "record.json")

    def intact_record(self) -> dict[str, Any] | None:
        """The record, if the weights are still the ones that it was written for."""
        record = self.record()
        return record if record and record.get("sha256") == self._checksum() else None

    def failure(self) -> dict[str, Any] | None:
        return read_record(self.path / "failure.json")

    def lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def begin(self) -> None:
        self._remove("record.json", "failure.*", ".*.part")

    def finish(self, record: Mapping[str, Any]) -> dict[str, Any]:
        complete = {**record, "sha256": self._checksum()}
        write_record(self.path / "record.json", complete)
        self._remove("checkpoint-*")
        return complete

    def fail(self, status: str, log: str) -> None:
        """Note why the stage has no result. The next run tries it again all the same."""
        with replacing(self.log) as scratch:
            scratch.write_text(log, encoding="utf-8", errors="replace")
        write_record(self.path / "failure.json", {"status": status})

    def _checksum(self) -> str | None:
        if not self.weights.is_file():
            return None
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _remove(self, *patterns: str) -> None:
        for pattern in patterns:
            for file in self.path.glob(pattern):
                file.unlink()


@dataclass(frozen=True)
class RunFolder:
    """`run.json` lists the result rows, `data.json` the data read, and `stages/` holds the work."""

    path: Path

    def create(self) -> None:
        try:
            (self.path / "stages").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be used as a folder ({error.strerror}). Choose another --out."
            ) from error

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / "stages" / name)

    def rows(self) -> list[dict[str, Any]]:
        record = read_record(self.path / "run.json")
        if record is not None:
            return list(record["rows"])
        if (self.path / "run.json").exists():
            raise InputError(f"{self.path}: run.json is damaged. Run the suite again to mend it.")
        raise InputError(f"{self.path}: holds no run. Give the --out folder of `spinbench run`.")

    def splits(self) -> dict[str, Any]:
        return dict((read_record(self.path / "data.json") or {}).get("splits", {}))

    def update_rows(self, change: Callable[[list[Any]], list[Any]]) -> None:
        with FileLock(self.path / ".lock"):
            earlier = (read_record(self.path / "run.json") or {}).get("rows", [])
            write_record(self.path / "run.json", {"rows": change(earlier)})

    def update_splits(self, splits: Mapping[str, Any]) -> None:
        with FileLock(self.path / ".lock"):
            write_record(self.path / "data.json", {"splits": {**self.splits(), **splits}})
