"""The layout of a run folder."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from spinbench.errors import InputError
from spinbench.store.files import is_locked, read_json, sealed, unsealed, write_json
from spinbench.store.listing import ListedRow, Listing
from spinbench.store.records import PlannedStage, Record, RecordT, SplitRecord, SubmittedJob
from spinbench.store.stage import StageFolder
from spinbench.store.upgrades import parents_by_record, upgraded_row

_TRAINED_ON = "trained-on.json"
_log = logging.getLogger("spinbench")


@dataclass(frozen=True)
class RunFolder:
    """The `--out` folder of a run, which is the only state that spinbench keeps.

    `run.json` lists the result rows, `data.json` the data read and `plan.json` the graph of stages.
    `trained-on.json` keeps the records of training data, which may since have changed.
    `stages/` holds the work, and `live/` says which stages running commands rely on.
    """

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path).expanduser())

    def create(self) -> None:
        try:
            (self.path / "stages").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self.path}: cannot be used as a folder ({error.strerror}). Choose another --out."
            ) from error

    def lock(self) -> FileLock:
        """Held while the folder's own files change, and while `clean` deletes."""
        return FileLock(self.path / ".lock")

    def stage(self, name: str) -> StageFolder:
        return StageFolder(self.path / "stages" / name)

    @property
    def features(self) -> Path:
        """What frozen layers computed. Whatever is missing there is computed again."""
        return self.path / "features"

    def parents_of(self, name: str) -> dict[str, str]:
        """The names of a finished stage's parents, by role."""
        return parents_by_record(self.path / "stages", self.stage(name).record())

    def rows(self) -> list[ListedRow]:
        return self.listing().rows

    def listing(self) -> Listing:
        if not (self.path / "run.json").exists():
            raise InputError(
                f"{self.path}: holds no run. Give the --out folder of `spinbench run`."
            )
        listing, damaged = self._salvaged_listing()
        if damaged:
            raise InputError(
                f"{self.path}: run.json is damaged. Run the suite again to mend it, which trains "
                "nothing that is finished."
            )
        return listing

    def update_listing(self, change: Callable[[Listing], Listing]) -> None:
        """Rows that are damaged are dropped, and the others kept."""
        with self.lock():
            earlier, damaged = self._salvaged_listing()
            if damaged:
                _log.warning(
                    "%s was damaged, and is written again. If rows of another suite are now "
                    "missing, repeat that suite's command: its stages are kept.",
                    self.path / "run.json",
                )
            listing = change(earlier)
            content = {"rows": [sealed(row.to_json()) for row in listing.rows]}
            if listing.set_aside:
                content["set_aside"] = [sealed(row.to_json()) for row in listing.set_aside]
            write_json(self.path / "run.json", content)

    def splits(self) -> dict[str, SplitRecord]:
        """By the id of their SplitRef."""
        return self._read_table("data.json", "splits", SplitRecord)

    def fingerprints(self) -> dict[str, str]:
        return {name: split.fingerprint for name, split in self.splits().items()}

    def update_splits(self, splits: Mapping[str, SplitRecord]) -> None:
        with self.lock():
            earlier = self.splits()
            # Folders of earlier releases have only data.json, so what it loses is kept first.
            displaced = {name: old for name, old in earlier.items() if splits.get(name, old) != old}
            if lost := _by_content(displaced):
                self._write_table(_TRAINED_ON, "splits", lost | self._trained_on())
            self._write_table("data.json", "splits", {**earlier, **splits})

    def keep_as_trained_on(self, splits: Mapping[str, SplitRecord]) -> None:
        self._update_table(_TRAINED_ON, "splits", SplitRecord, _by_content(splits))

    def trained_on(self, split_id: str, fingerprint: str) -> SplitRecord | None:
        """A training split as it was when a run began on it."""
        known = _by_content(self.splits()) | self._trained_on()
        return known.get(f"{split_id}-{fingerprint}")

    def graph(self) -> dict[str, PlannedStage]:
        """By stage name."""
        return self._read_table("plan.json", "stages", PlannedStage)

    def update_graph(self, stages: Mapping[str, PlannedStage]) -> None:
        self._update_table("plan.json", "stages", PlannedStage, stages)

    def jobs(self) -> dict[str, SubmittedJob]:
        """By Slurm's id."""
        return self._read_table("slurm/jobs.json", "jobs", SubmittedJob)

    def write_jobs(self, jobs: Mapping[str, SubmittedJob]) -> None:
        self._write_table("slurm/jobs.json", "jobs", jobs)

    @contextmanager
    def claiming(self, stages: Iterable[str]) -> Iterator[None]:
        """Keep `clean` from these stages. The claim ends with the process, however that ends."""
        claim = self.path / "live" / f"{uuid.uuid4().hex}.json"
        held = FileLock(claim.with_suffix(".lock"))
        with self.lock():
            write_json(claim, {"stages": list(stages)})
            held.acquire()
        try:
            yield
        finally:
            held.release()
            _remove_claim(claim)

    def claimed_stages(self) -> set[str]:
        """The stages that running commands rely on."""
        claims = filter(_is_live, self.path.glob("live/*.json"))
        return {name for claim in claims for name in (read_json(claim) or {}).get("stages", ())}

    def forget_dead_claims(self) -> None:
        """Those of killed commands. Hold the folder's lock."""
        for claim in self.path.glob("live/*.json"):
            if not _is_live(claim):
                _remove_claim(claim)

    def _trained_on(self) -> dict[str, SplitRecord]:
        return self._read_table(_TRAINED_ON, "splits", SplitRecord)

    def _salvaged_listing(self) -> tuple[Listing, bool]:
        """The rows that are whole, and whether anything else was there."""
        content = read_json(self.path / "run.json")
        if content is None:
            return Listing(), (self.path / "run.json").exists()
        rows, rows_damaged = self._whole_rows(content.pop("rows", None))
        set_aside, set_aside_damaged = self._whole_rows(content.pop("set_aside", []))
        return Listing(rows, set_aside), rows_damaged or set_aside_damaged or bool(content)

    def _whole_rows(self, stored: Any) -> tuple[list[ListedRow], bool]:
        if not isinstance(stored, list):
            return [], True
        contents, rows = list(filter(None, map(unsealed, stored))), []
        for content in contents:
            # An upgrade reads keys before they are checked, and a failed check is a ValueError.
            with suppress(KeyError, TypeError, ValueError):
                upgraded = upgraded_row(content, contents, lambda name: self.stage(name).record())
                rows.append(ListedRow.model_validate(upgraded))
        return rows, len(rows) < len(stored)

    def _read_table(self, file: str, key: str, kind: type[RecordT]) -> dict[str, RecordT]:
        """Without the records that are damaged, which the next run writes again."""
        stored = (read_json(self.path / file) or {}).get(key)
        if not isinstance(stored, dict):
            return {}
        return {name: record for name, each in stored.items() if (record := kind.parse(each))}

    def _update_table(
        self, file: str, key: str, kind: type[RecordT], records: Mapping[str, RecordT]
    ) -> None:
        with self.lock():
            self._write_table(file, key, {**self._read_table(file, key, kind), **records})

    def _write_table(self, file: str, key: str, records: Mapping[str, Record]) -> None:
        write_json(self.path / file, {key: {name: r.to_json() for name, r in records.items()}})


def _by_content(splits: Mapping[str, SplitRecord]) -> dict[str, SplitRecord]:
    """The training splits among them, by id and fingerprint."""
    return {
        f"{name}-{split.fingerprint}": split
        for name, split in splits.items()
        if split.split.startswith("train")
    }


def _is_live(claim: Path) -> bool:
    return is_locked(claim.with_suffix(".lock"))


def _remove_claim(claim: Path) -> None:
    for path in (claim, claim.with_suffix(".lock")):
        path.unlink(missing_ok=True)
