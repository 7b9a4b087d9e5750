"""Image data sets on the Hugging Face hub."""

import hashlib
import json
import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinbench import InputError
from spinbench_plugins.readers.images import Labelled
from spinbench_plugins.readers.parquet import check_complete, choose_column, read_parquet

_log = logging.getLogger("spinbench")

_BUSY = (429, 500, 502, 503, 504)
_REFUSED = (401, 403, 404)
_SECONDS_BEFORE_RETRIES = (1, 3, 10, 30)
_LONGEST_WAIT = 300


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
        if not file.is_file():
            rows = self._download_or_find(splits)
            cache.mkdir(parents=True, exist_ok=True)
            scratch = file.with_suffix(f".{uuid.uuid4().hex}.part")
            names = (self.images, self.labels)
            columns = [choose_column(rows.column_names, name, self.repository) for name in names]
            _write(rows.select_columns(columns), scratch)
            scratch.replace(file)
        return read_parquet([file], self.images, self.labels)

    def _download_or_find(self, splits: Sequence[str]) -> Any:
        from datasets.exceptions import DatasetNotFoundError

        try:
            return self._download_with_retries(splits)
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
            if (rows := self._from_hugging_face_cache(splits)) is not None:
                return rows
            reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
            advice = "Try again later" if status in _BUSY else "Check the connection"
            raise InputError(
                f"cannot get {self.repository} from the Hugging Face hub ({reason}). "
                f"{advice}, or {self.offline_advice}."
            ) from error

    def _download_with_retries(self, splits: Sequence[str]) -> Any:
        for seconds in _SECONDS_BEFORE_RETRIES:
            try:
                return self._download(splits)
            except Exception as error:
                response = _response(error)
                if response is None or response.status_code not in _BUSY:
                    raise
                asked = response.headers.get("Retry-After", "")
                wait = min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else seconds
                _log.warning(
                    "The hub answers %d. Trying again in %d s.", response.status_code, wait
                )
                time.sleep(wait)
        return self._download(splits)

    def _download(self, splits: Sequence[str]) -> Any:
        import huggingface_hub

        # One plain request first: `datasets` retries a dead connection at length, and loudly.
        huggingface_hub.dataset_info(self.repository, timeout=15)
        return self._load(self.repository, self._files(self.repository, splits))

    def _from_hugging_face_cache(self, splits: Sequence[str]) -> Any:
        """The split from Parquet files that another program has downloaded, or None."""
        import huggingface_hub

        card = huggingface_hub.try_to_load_from_cache(
            self.repository, "README.md", repo_type="dataset"
        )
        if not isinstance(card, str):
            return None
        folder = str(Path(card).parent)
        try:
            files = self._files(folder, splits)
        except (FileNotFoundError, ValueError):
            return None
        paths = [Path(name) for names in files.values() for name in names]
        # Only the names of Parquet shards tell whether the download was finished.
        if any(path.suffix != ".parquet" for path in paths):
            return None
        check_complete(paths)
        return self._load(folder, files)

    def _files(self, source: str, splits: Sequence[str]) -> dict[str, list[str]]:
        """The first of `splits` that the set has, with its files."""
        import datasets

        files = datasets.load_dataset_builder(source, self.config).config.data_files
        for split in splits:
            if split in files:
                return {split: list(files[split])}
        raise InputError(
            f"{self.repository}: has the splits {', '.join(files)}, not "
            f"{' or '.join(splits)}. Name one in the task's options, or set test_share."
        )

    def _load(self, source: str, files: Mapping[str, list[str]]) -> Any:
        import datasets

        # Given only the name of a split, `datasets` would download all the others too.
        (split,) = files
        return datasets.load_dataset(
            source, self.config, data_files=files, split=split, verification_mode="no_checks"
        )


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
