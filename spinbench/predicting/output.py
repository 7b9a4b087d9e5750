"""Predictions as CSV or Parquet."""

from pathlib import Path

from spinbench.errors import InputError
from spinbench.predicting.columns import Columns
from spinbench.result_tables.formats import csv_text
from spinbench.store.files import replacing

_PARQUET = (".parquet", ".pq")


def check_destination(out: Path, source: Path | None) -> None:
    if out.is_dir() or out.suffix.lower() not in (".csv", *_PARQUET):
        raise InputError(f"--out: {out} must be a file that ends in .csv or .parquet.")
    if source and source.exists() and out.exists() and out.samefile(source):
        raise InputError(f"--out: {out} is the file to predict for. Name another.")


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
