"""The layout of a run folder."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from spinbench.errors import InputError
from spinbench.store.files import read_record, replacing, write_record

_FREED = "freed"
_BULKY = ("*.safetensors", ".*.part")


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
        """None if it is missing, or no longer what was written."""
        record = read_record(self.path / "record.json")
        if record is None or not {"inputs", "result", "seconds"} <= record.keys():
            return None
        # The first release sealed no records.
        return record if record.get("seal", _seal(record)) == _seal(record) else None

    def intact_record(self) -> dict[str, Any] | None:
        """The record, if the weights are still the ones that it was written for."""
        record = self.record()
        return record if record and record.get("sha256") == self._checksum() else None

    def is_freed(self) -> bool:
        return (self.path / _FREED).exists()

    def is_damaged(self) -> bool:
        finished = (self.path / "record.json").exists() and not self.is_freed()
        return finished and self.intact_record() is None

    def failure(self) -> dict[str, Any] | None:
        return read_record(self.path / "failure.json")

    def lock(self, timeout: float = -1) -> FileLock:
        """The system's lock, which ends with the process that holds it."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock", timeout)

    def is_running(self) -> bool:
        if not (self.path / ".lock").exists():
            return False
        try:
            with self.lock(timeout=0):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def begin(self) -> None:
        self._remove("record.json", _FREED, "failure.*", ".*.part")

    def finish(self, record: Mapping[str, Any]) -> dict[str, Any]:
        complete = json.loads(json.dumps({**record, "sha256": self._checksum()}))
        write_record(self.path / "record.json", {**complete, "seal": _seal(complete)})
        self._remove("checkpoint-*")
        return dict(complete)

    def fail(self, status: str, log: str, attempt: str, inherited: bool = False) -> None:
        """Note why the stage has no result. Only a later `attempt` tries it again."""
        with replacing(self.log) as scratch:
            scratch.write_text(log, encoding="utf-8", errors="replace")
        failure = {"status": status, "attempt": attempt, "inherited": inherited}
        write_record(self.path / "failure.json", failure)

    def forget_failure(self) -> None:
        self._remove("failure.*")

    def bulky_files(self) -> list[Path]:
        return [file for pattern in _BULKY for file in sorted(self.path.glob(pattern))]

    def free(self) -> None:
        """Delete the weights and keep the record. The stage runs again if they are ever needed."""
        (self.path / _FREED).touch()
        self._remove(*_BULKY)

    def _checksum(self) -> str | None:
        if not self.weights.is_file():
            return None
        with self.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _remove(self, *patterns: str) -> None:
        for pattern in patterns:
            for file in self.path.glob(pattern):
                file.unlink(missing_ok=True)


def _seal(record: Mapping[str, Any]) -> str:
    sealed = {key: value for key, value in record.items() if key not in ("format", "seal")}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()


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

    def fingerprints(self) -> dict[str, str]:
        return {name: split["fingerprint"] for name, split in self.splits().items()}

    def graph(self) -> dict[str, Any]:
        """By stage name: its `title`, its `epochs`, and the `earlier` stages that it may need."""
        return dict((read_record(self.path / "plan.json") or {}).get("stages", {}))

    def update_graph(self, stages: Mapping[str, Any]) -> None:
        with FileLock(self.path / ".lock"):
            write_record(self.path / "plan.json", {"stages": {**self.graph(), **stages}})

    def update_rows(self, change: Callable[[list[Any]], list[Any]]) -> None:
        with FileLock(self.path / ".lock"):
            earlier = (read_record(self.path / "run.json") or {}).get("rows", [])
            write_record(self.path / "run.json", {"rows": change(earlier)})

    def update_splits(self, splits: Mapping[str, Any]) -> None:
        with FileLock(self.path / ".lock"):
            write_record(self.path / "data.json", {"splits": {**self.splits(), **splits}})
