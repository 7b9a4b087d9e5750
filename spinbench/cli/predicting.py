"""The `predict` command, and its output as CSV or Parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spinbench.cli.arguments import Data, Device, Only, Plugins, RunDir
from spinbench.errors import InputError
from spinbench.reporting.formats import csv_text
from spinbench.reporting.rows import resolve_row
from spinbench.store.files import replacing
from spinbench.store.folder import RunFolder
from spinbench.suite.flags import parse_selection

_PARQUET = (".parquet", ".pq")
_COLUMNS_OF_PREDICTIONS = (
    {"mean", "std", "low", "high"},
    {"prediction", "entropy", "mutual_information"},
)


def predict(
    folder: RunDir,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A table, or a folder of images.  [default: the test set]"),
    ] = None,
    only: Only = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .csv or .parquet file.  [default: print CSV]")
    ] = None,
    data: Data = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Predict, with uncertainty, by one entry of a finished run."""
    from spinbench.data.catalog import data_root
    from spinbench.runner.loading import open_rows, seeds_of_one_entry
    from spinbench.runner.predicting import predictions

    file, out = (path and path.expanduser() for path in (file, out))
    run, root = RunFolder(folder), data_root(data)
    seeds = seeds_of_one_entry(run, parse_selection(only or ()), "--only")
    row = min(seeds, key=lambda row: (not resolve_row(run, row).ok, row.seed))
    if out:
        check_destination(out, file, row.settings.task.options)
    (saved,) = open_rows(run, [row], root, plugins or (), device)
    columns = predictions(saved, file, root)
    if out:
        write_predictions(columns, out)
    print(out or as_csv(columns))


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


def as_csv(columns: Mapping[str, Sequence[Any]]) -> str:
    rows = zip(*columns.values(), strict=True)
    return csv_text([dict(zip(columns, row, strict=True)) for row in rows])


def write_predictions(columns: Mapping[str, Sequence[Any]], out: Path) -> None:
    with replacing(out) as scratch:
        if out.suffix.lower() in _PARQUET:
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(columns), scratch)
        else:
            scratch.write_text(as_csv(columns) + "\n", encoding="utf-8")
