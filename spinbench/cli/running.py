"""The commands that take a suite."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from spinbench.cli.arguments import (
    Data,
    Device,
    Epochs,
    Limit,
    Only,
    Out,
    Plugins,
    Set,
    SuiteArgument,
)

if TYPE_CHECKING:
    from spinbench.run.session import Session

_RESUME = "Stopped. Repeat the command to resume from the last epoch."
_REJOIN = "Stopped watching. Submitted jobs go on: repeat the command to follow or resume them."


def run(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
    plugins: Plugins = None,
    device: Device = "auto",
    jobs: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Worker processes.  [default: one per core for small models, else one]",
        ),
    ] = None,
    compiled: Annotated[
        bool | None,
        Option(
            "--compile/--no-compile",
            help="Compile every training step, or none.  [default: long stages on a CPU]",
            show_default=False,
        ),
    ] = None,
    executor: Annotated[str, Option(metavar="NAME", help="local or slurm.")] = "local",
    machine: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Slurm's settings.  [default: ~/.config/spinbench/machine.toml]"
        ),
    ] = None,
) -> None:
    """Run a suite and print its results. Repeat the command to resume."""
    try:
        from spinbench.results.formats import paragraph, render
        from spinbench.results.layout import conclusion
        from spinbench.results.lineup import lineups_of
        from spinbench.results.pairing import compare_lineup
        from spinbench.run.start import Resources, launch

        session = _open_session(suite, out, data, only, assignments, epochs, limit, plugins)
        resources = Resources(device, jobs, compiled, executor, machine)
        rows = launch(session, resources, say=lambda line: print(line, file=sys.stderr))
    except KeyboardInterrupt:
        print(_REJOIN if executor == "slurm" else _RESUME, file=sys.stderr)
        raise typer.Exit(130) from None
    print(render(rows, "table"))
    comparisons = (compare_lineup(one, "nll", one.usual_reference) for one in lineups_of(rows))
    if sentences := list(filter(None, map(conclusion, comparisons))):
        print("", *map(paragraph, sentences), sep="\n")
    if not all(row.ok for row in rows):
        raise typer.Exit(1)


def plan(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
    plugins: Plugins = None,
) -> None:
    """Show what would run, what is shared and what is cached."""
    from spinbench.cli.listings import describe_plan

    session = _open_session(suite, out, data, only, assignments, epochs, limit, plugins)
    print(describe_plan(session))


def prepare(
    suite: SuiteArgument,
    out: Out = None,
    data: Data = None,
    only: Only = None,
    assignments: Set = None,
    epochs: Epochs = None,
    limit: Limit = None,
    plugins: Plugins = None,
) -> None:
    """Fetch and check a suite's data, so that it can then run offline."""
    from spinbench.cli.listings import describe_splits

    session = _open_session(suite, out, data, only, assignments, epochs, limit, plugins)
    print(describe_splits(session.prepare()))


def _open_session(
    suite: str,
    out: Path | None,
    data: Path | None,
    only: list[str] | None,
    assignments: list[str] | None,
    epochs: int | None,
    limit: int | None,
    plugins: list[Path] | None,
) -> "Session":
    from spinbench.run.session import Request, Session
    from spinbench.suite.flags import parse_assignments, parse_selection

    selection, overrides = parse_selection(only or ()), parse_assignments(assignments or ())
    # Absolute, since a Slurm job's setup lines may change its working folder.
    files = tuple(file.expanduser().absolute() for file in plugins or ())
    return Session(Request(suite, out, data, selection, overrides, epochs, limit, files))
