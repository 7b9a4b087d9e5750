"""The files of one stage."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from spinbench.store.files import is_locked, read_json, replacing, sealed, unsealed, write_json
from spinbench.store.records import Failure, StageRecord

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

    def record(self) -> StageRecord | None:
        """None if it is missing, or no longer what was written."""
        content = unsealed(read_json(self.path / "record.json"))
        return None if content is None else StageRecord.parse(content)

    def intact_record(self) -> StageRecord | None:
        """The record, if the weights are still the ones that it was written for."""
        record = self.record()
        return record if record and record.sha256 == self._checksum() else None

    def is_freed(self) -> bool:
        return (self.path / _FREED).exists()

    def is_damaged(self) -> bool:
        finished = (self.path / "record.json").exists() and not self.is_freed()
        return finished and self.intact_record() is None

    def failure(self) -> Failure | None:
        return Failure.parse(read_json(self.path / "failure.json"))

    def lock(self, timeout: float = -1) -> FileLock:
        """The system's lock, which ends with the process that holds it."""
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock", timeout)

    def is_running(self) -> bool:
        return is_locked(self.path / ".lock")

    def begin(self) -> None:
        """Make it unfinished. Its checkpoints stay, to be resumed from."""
        self._remove("record.json", _FREED, "failure.*", ".*.part")

    def finish(self, record: StageRecord) -> StageRecord:
        complete = record.model_copy(update={"sha256": self._checksum()})
        write_json(self.path / "record.json", sealed(complete.to_json()))
        self._remove("checkpoint-*")
        return complete

    def fail(
        self,
        status: str,
        log: str,
        attempt: str,
        inherited: bool = False,
        diverged_in: str | None = None,
    ) -> Failure:
        """Note why the stage has no result. Only a later `attempt` tries it again."""
        with replacing(self.log) as scratch:
            scratch.write_text(log, encoding="utf-8", errors="replace")
        failure = Failure(
            status=status, attempt=attempt, inherited=inherited, diverged_in=diverged_in
        )
        # Not through pydantic's JSON, which refuses the lone surrogates of an odd file name.
        write_json(self.path / "failure.json", dict(failure))
        return failure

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
