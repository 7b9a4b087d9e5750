"""The arguments that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SuiteArgument = Annotated[
    str, Argument(metavar="SUITE", help="A TOML file, or a bundled suite such as `quick`.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder.  [default: runs/<suite name>]")
]
Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="Holds a folder for each task.  [default: $SPINBENCH_DATA]"),
]
Only = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=A,B",
        help="Select by task, model, prior, method, seed, label, a task's option or a grid's key.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=TOML", help="Override a key of the suite, as in fit.lr=0.01."),
]
Epochs = Annotated[int | None, Option(metavar="N", min=1, help="Epochs for every stage.")]
Limit = Annotated[
    int | None, Option(metavar="N", min=2, help="Rows per split. Results are marked partial.")
]
RunDir = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Device = Annotated[
    str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N; for run, also a list.")
]
Plugins = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A local plugin file, which is executed.")
]


def names_in(values: Iterable[str]) -> list[str]:
    """Of an option that may be repeated, and that may list names with commas."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]
