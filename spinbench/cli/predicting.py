"""The `predict` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from spinbench.cli.arguments import Data, Device, Only, Plugins, RunDir
from spinbench.store.folder import RunFolder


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
    from spinbench.cli.predicting_output import as_csv, check_destination, write_predictions
    from spinbench.contracts.registry import Registry
    from spinbench.data.catalog import Catalog, data_root
    from spinbench.run.device import choose_device
    from spinbench.run.loading import SavedRow
    from spinbench.run.predicting import choose_row, predictions
    from spinbench.suite.flags import parse_selection

    run, file, out = RunFolder(folder.expanduser()), _expanded(file), _expanded(out)
    row = choose_row(run, parse_selection(only or ()))
    if out:
        check_destination(out, file, row.settings.task.options)
    root = data_root(data)
    catalog = Catalog(root, recorded=run.fingerprints())
    saved = SavedRow(run, row, Registry(plugins or ()), catalog, choose_device(device))
    columns = predictions(saved, file, root)
    if out:
        write_predictions(columns, out)
    print(out or as_csv(columns))


def _expanded(path: Path | None) -> Path | None:
    return path and path.expanduser()
