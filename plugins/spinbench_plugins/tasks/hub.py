"""Image data sets on the Hugging Face hub, and in its Parquet layout."""

import hashlib
import json
import logging
import re
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spinbench import InputError
from spinbench_plugins.tasks.images import Embedded, Labelled

_log = logging.getLogger("spinbench")

_RATE_LIMITED = 429
_BUSY = (_RATE_LIMITED, 500, 502, 503, 504)
_REFUSED = (401, 403, 404)
_SECONDS_BEFORE_RETRIES = (1, 3, 10, 30)
_LONGEST_WAIT = 600


@dataclass(frozen=True)
class HubSet:
    """A data set on the hub. `images` and `labels` list the names that each column may have."""

    repository: str
    config: str | None
    images: Sequence[str]
    labels: Sequence[str]
    offline_advice: str
    """How to do without the hub, as the end of an error message."""

    def read(self, splits: Sequence[str], cache: Path) -> Labelled:
        """Read the first of `splits` that the set has, and keep it in `cache` for next time."""
        request = json.dumps([self.repository, self.config, self.images, self.labels, splits])
        file = cache / f"{splits[0]}-{hashlib.sha256(request.encode()).hexdigest()[:16]}.v1.parquet"
        files = [file] if file.is_file() else self._download_or_find(splits, file)
        return read_parquet(files, self.images, self.labels)

    def _download_or_find(self, splits: Sequence[str], file: Path) -> list[Path]:
        """Download the split into `file`, or without a hub find it in Hugging Face's cache."""
        from datasets.exceptions import DatasetNotFoundError

        try:
            rows = self._download_with_retries(splits)
        except InputError:
            raise
        except Exception as error:
            status = getattr(_response(error), "status_code", None)
            if status in _REFUSED or isinstance(error, DatasetNotFoundError):
                raise InputError(
                    f"{self.repository}: the Hugging Face hub refuses it, so the name is "
                    "mistyped, or the set is gated or private. Check the name, or accept the "
                    "set's terms on its page and put your token in HF_TOKEN."
                ) from error
            if shards := self._in_hugging_face_cache(splits):
                return shards
            reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
            advice = "Try again later" if status in _BUSY else "Check the connection"
            raise InputError(
                f"cannot get {self.repository} from the Hugging Face hub ({reason}). "
                f"{advice}, or {self.offline_advice}."
            ) from error
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch = file.with_suffix(f".{uuid.uuid4().hex}.part")
        _write(rows, scratch)
        scratch.replace(file)
        return [file]

    def _download_with_retries(self, splits: Sequence[str]) -> Any:
        for seconds in _SECONDS_BEFORE_RETRIES:
            try:
                return self._download(splits)
            except Exception as error:
                response = _response(error)
                if response is None or response.status_code not in _BUSY:
                    raise
                wait = min(_seconds_to_wait(response, usual=seconds), _LONGEST_WAIT)
                _log.warning(
                    "The hub answers %d. Trying again in %d s.", response.status_code, wait
                )
                time.sleep(wait)
        return self._download(splits)

    def _download(self, splits: Sequence[str]) -> Any:
        import datasets
        import huggingface_hub

        # One plain request first: `datasets` retries a dead connection at length, and loudly.
        huggingface_hub.dataset_info(self.repository, timeout=15)
        files = datasets.load_dataset_builder(self.repository, self.config).config.data_files
        split = self._first_present(splits, files)
        # Given only the name of a split, `datasets` would download all the others too.
        rows = datasets.load_dataset(
            self.repository,
            self.config,
            data_files={split: list(files[split])},
            split=split,
            verification_mode="no_checks",
        )
        names = (self.images, self.labels)
        columns = [choose_column(rows.column_names, name, self.repository) for name in names]
        return rows.select_columns(columns)

    def _in_hugging_face_cache(self, splits: Sequence[str]) -> list[Path]:
        """The split's Parquet shards, if another program has downloaded them.

        The set's card says which files they are. Other formats are left alone, as only the names
        of Parquet shards tell whether a download was finished.
        """
        from huggingface_hub import DatasetCard, try_to_load_from_cache

        card = try_to_load_from_cache(self.repository, "README.md", repo_type="dataset")
        if not isinstance(card, str):
            return []
        patterns = _split_patterns(DatasetCard.load(card).data.get("configs") or [], self.config)
        if not patterns:
            return []
        shards = sorted(Path(card).parent.glob(patterns[self._first_present(splits, patterns)]))
        if not shards or any(shard.suffix != ".parquet" for shard in shards):
            return []
        check_complete(shards)
        return shards

    def _first_present(self, splits: Sequence[str], present: Collection[str]) -> str:
        for split in splits:
            if split in present:
                return split
        raise InputError(
            f"{self.repository}: has the splits {', '.join(present)}, not "
            f"{' or '.join(splits)}. Name one in the task's options, or set test_share."
        )


def _split_patterns(configs: Sequence[Mapping[str, Any]], name: str | None) -> dict[str, str]:
    """The file pattern of each split of a config, if the card lists them as the hub writes it."""
    for config in configs:
        is_default = config.get("default") or len(configs) == 1
        if config["config_name"] == (name or "default") or (name is None and is_default):
            entries = config.get("data_files", [])
            if all(isinstance(each, dict) and isinstance(each["path"], str) for each in entries):
                return {each["split"]: each["path"] for each in entries}
    return {}


def _seconds_to_wait(response: Any, usual: int) -> int:
    """The hub's client waits by itself when it downloads a file, but not in its other requests."""
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    if response.status_code == _RATE_LIMITED and (
        limit := parse_ratelimit_headers(response.headers)
    ):
        # A second more, in case the header's are rounded down.
        return int(limit.reset_in_seconds) + 1
    asked = response.headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else usual


def _response(error: BaseException | None) -> Any:
    """The HTTP response behind an error, which `datasets` may have wrapped in others, or None."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return response
        error = error.__cause__ or error.__context__
    return None


def _write(rows: Any, path: Path) -> None:
    import pyarrow.parquet as pq
    from datasets.table import embed_table_storage

    # Embedded, because a repository of loose files gives paths where Parquet gives bytes.
    with pq.ParquetWriter(path, rows.features.arrow_schema) as writer:
        for table in rows.with_format("arrow").iter(1024):
            writer.write_table(embed_table_storage(table).cast(rows.features.arrow_schema))


def find_parquet(folder: Path, split: str) -> list[Path]:
    """A split's shards, in the folder or in the one subfolder of a hub repository."""
    for within in ("", "*/"):
        patterns = (f"{split}.parquet", f"{split}-*.parquet", f"{split}/*.parquet")
        files = sorted(file for pattern in patterns for file in folder.glob(within + pattern))
        if files:
            check_complete(files)
            return files
    return []


def read_parquet(files: Sequence[Path], images: Sequence[str], labels: Sequence[str]) -> Labelled:
    """Read shards. `images` and `labels` list the names that each column may have."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    found: list[Embedded] = []
    values: list[Any] = []
    for file in files:
        try:
            with pq.ParquetFile(file) as source:
                schema = source.schema_arrow
                columns = [choose_column(schema.names, wanted, file) for wanted in (images, labels)]
                table = source.read(columns)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file}: is truncated or not Parquet. Download it again.") from error
        for row, cell in enumerate(table[columns[0]].to_pylist()):
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            found.append(
                Embedded(f"{file}, row {row}", content if isinstance(content, bytes) else b"")
            )
        if table[columns[1]].null_count:
            raise InputError(f"{file}: some rows have no {columns[1]}. Remove or label them.")
        values += table[columns[1]].to_pylist()
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(columns[1], {}).get("names", ())
    return Labelled(found, np.array(values), tuple(names))


def choose_column(present: Sequence[str], wanted: Sequence[str], source: object) -> str:
    for name in wanted:
        if name in present:
            return name
    raise InputError(
        f"{source}: has the columns {', '.join(present)}, and needs {' or '.join(wanted)}. "
        "Check that these are the right data."
    )


def check_complete(files: Sequence[Path]) -> None:
    """Refuse shards from two folders, or fewer or more of them than their names count."""
    folders = sorted({str(file.parent) for file in files})
    if len(folders) > 1:
        raise InputError(f"Both {folders[0]} and {folders[1]} hold this split. Remove one.")
    counted = re.search(r"-\d+-of-(\d+)", files[0].name)
    if counted and int(counted[1]) != len(files):
        raise InputError(
            f"{folders[0]}: has {len(files)} files for a split of {int(counted[1])} shards "
            f"({files[0].name}). Download the missing ones, or remove the extra ones."
        )
