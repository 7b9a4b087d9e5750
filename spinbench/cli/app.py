"""The commands. Whatever needs torch is imported inside the command that uses it."""

import io
import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from spinbench.errors import InputError

if TYPE_CHECKING:
    from spinbench.execution.session import Session

app = typer.Typer(
    help="Benchmark the priors of Bayesian neural networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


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
    Option(metavar="KEY=A,B", help="Select by task, model, prior, method, seed or label."),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=TOML", help="Override a key of the suite, as in fit.lr=0.01."),
]
Epochs = Annotated[int | None, Option(metavar="N", min=1, help="Epochs for every stage.")]
Limit = Annotated[
    int | None, Option(metavar="N", min=2, help="Rows per split. Results are marked partial.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"spinbench {version('spinbench')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    compiled: Annotated[
        bool, Option("--compile", help="Train through torch.compile, with CUDA graphs on a GPU.")
    ] = False,
) -> None:
    """Run a suite and print its results. Repeat the command to resume."""
    from spinbench.execution.device import choose_runtime
    from spinbench.report.formats import render
    from spinbench.report.progress import Progress

    try:
        session = _open_session(suite, out, data, only, assignments, epochs, limit)
        runtime = choose_runtime(device, compiled)
        session.warn_if_slow(runtime.device)
        session.prepare()
        where = f"on {runtime.device} in {session.folder.path}"
        print(f"Running {session.suite.path} {where}", file=sys.stderr)
        with Progress(session.outstanding()) as progress:
            rows = session.run(runtime, progress)
    except KeyboardInterrupt:
        print("Stopped. Repeat the command to resume from the last epoch.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(render(rows, "table"))
    if any(row["status"] != "ok" for row in rows):
        raise typer.Exit(1)


@app.command()
def plan(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
) -> None:
    """Show what would run, what is shared and what is cached."""
    from spinbench.cli.listings import describe_plan

    print(describe_plan(_open_session(suite, out, data, only, assignments, epochs, limit)))


@app.command()
def prepare(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
) -> None:
    """Fetch and check a suite's data, so that it can then run offline."""
    from spinbench.cli.listings import describe_splits

    session = _open_session(suite, out, data, only, assignments, epochs, limit)
    print(describe_splits(session.prepare()))


@app.command()
def results(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    style: Annotated[
        Format, Option("--format", help="csv and json have a row per seed; the rest aggregate.")
    ] = Format.table,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="The columns of an aggregated table.")
    ] = None,
) -> None:
    """Print the results in a run folder."""
    from spinbench.report.formats import render
    from spinbench.report.rows import read_rows
    from spinbench.store.folder import RunFolder

    columns = [name.strip() for name in (metrics or "").split(",") if name.strip()]
    print(render(read_rows(RunFolder(folder.expanduser())), style, columns))


@app.command()
def plugins() -> None:
    """List the installed plugins and their options."""
    from spinbench.cli.listings import describe_plugins
    from spinbench.registry.registry import Registry

    print(describe_plugins(Registry()))


def _open_session(
    suite: str,
    out: Path | None,
    data: Path | None,
    only: list[str] | None,
    assignments: list[str] | None,
    epochs: int | None,
    limit: int | None,
) -> "Session":
    from spinbench.execution.session import Session
    from spinbench.suite.flags import parse_assignments, parse_selection
    from spinbench.suite.suite import load_suite

    loaded = load_suite(
        suite,
        assignments=parse_assignments(assignments or ()),
        epochs=epochs,
        only=parse_selection(only or ()),
    )
    return Session(loaded, out, data, limit)


def main() -> None:
    """Exits with 0 when all succeeded, 1 when a stage failed, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="spinbench")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error}. Finished work is kept: mend this and repeat.", file=sys.stderr)
        sys.exit(1)
