"""Image data sets on the Hugging Face hub."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinbench import InputError
from spinbench_plugins.readers.images import Labelled
from spinbench_plugins.readers.parquet import choose_column, read_parquet


@dataclass(frozen=True)
class HubSet:
    """`images` and `labels` are the names that each column may have."""

    repository: str
    config: str | None
    images: Sequence[str]
    labels: Sequence[str]
    offline_advice: str

    def read(self, splits: Sequence[str], cache: Path) -> Labelled:
        """The first of `splits` that exists. After the first time it comes from `cache`."""
        request = json.dumps([self.repository, self.config, self.images, self.labels, splits])
        file = cache / f"{splits[0]}-{hashlib.sha256(request.encode()).hexdigest()[:16]}.v1.parquet"
        if not file.is_file():
            rows = self._download(splits)
            cache.mkdir(parents=True, exist_ok=True)
            scratch = file.with_suffix(f".{uuid.uuid4().hex}.part")
            _write(rows, scratch)
            scratch.replace(file)
        return read_parquet([file], self.images, self.labels)

    def _download(self, splits: Sequence[str]) -> Any:
        import datasets
        import huggingface_hub

        try:
            # One plain request first: `datasets` retries a dead connection at length, and loudly.
            huggingface_hub.dataset_info(self.repository, timeout=15)
            files = datasets.load_dataset_builder(self.repository, self.config).config.data_files
            split = next((name for name in splits if name in files), None)
            if split is None:
                raise InputError(
                    f"{self.repository}: has the splits {', '.join(files)}, not "
                    f"{' or '.join(splits)}. Name one in the task's options, or set test_share."
                )
            # Asked for a split by name, `datasets` would download all the others too.
            rows = datasets.load_dataset(
                self.repository,
                self.config,
                data_files={split: list(files[split])},
                split=split,
                verification_mode="no_checks",
            )
        except InputError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
            raise InputError(
                f"cannot get {self.repository} from the Hugging Face hub ({reason}). "
                f"Check the connection, or {self.offline_advice}."
            ) from error
        names = (self.images, self.labels)
        return rows.select_columns(
            [choose_column(rows.column_names, n, self.repository) for n in names]
        )


def _write(rows: Any, path: Path) -> None:
    import pyarrow.parquet as pq
    from datasets.table import embed_table_storage

    # Embedded, because a repository of loose files gives paths where Parquet gives bytes.
    with pq.ParquetWriter(path, rows.features.arrow_schema) as writer:
        for table in rows.with_format("arrow").iter(1024):
            writer.write_table(embed_table_storage(table).cast(rows.features.arrow_schema))
