"""Predictions as CSV or Parquet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spinbench.errors import InputError
from spinbench.metrics.by_row import Columns
from spinbench.results.formats import csv_text
from spinbench.store.files import replacing

_PARQUET = (".parquet", ".pq")
_COLUMNS_OF_PREDICTIONS = (
    {"mean", "std", "low", "high"},
    {"prediction", "entropy", "mutual_information"},
)


def check_destination(out: Path, source: Path | None, task_options: Mapping[str, Any]) -> None:
    """Only earlier predictions are ever overwritten."""
    if out.is_dir() or out.suffix.lower() not in (".csv", *_PARQUET):
        raise InputError(f"--out: {out} must be a file that ends in .csv or .parquet.")
    if not out.exists() or not out.stat().st_size:
        return
    if source and source.exists() and out.samefile(source):
        raise InputError(f"--out: {out} is the file to predict for. Name another.")
    named = {Path(value).name for value in task_options.values() if isinstance(value, str)}
    names = _column_names(out)
    if out.resolve().name in named or not any(own <= names for own in _COLUMNS_OF_PREDICTIONS):
        raise InputError(f"--out: {out} holds data that would be lost. Name another file.")


def _column_names(path: Path) -> set[str]:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    try:
        if path.suffix.lower() in _PARQUET:
            return set(pq.read_schema(path).names)
        with pyarrow.csv.open_csv(path) as reader:
            return set(reader.schema.names)
    except (pa.ArrowException, UnicodeError):
        return set()


def as_csv(columns: Columns) -> str:
    rows = zip(*columns.values(), strict=True)
    return csv_text([dict(zip(columns, row, strict=True)) for row in rows])


def write_predictions(columns: Columns, out: Path) -> None:
    with replacing(out) as scratch:
        if out.suffix.lower() in _PARQUET:
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(columns), scratch)
        else:
            scratch.write_text(as_csv(columns) + "\n", encoding="utf-8")
