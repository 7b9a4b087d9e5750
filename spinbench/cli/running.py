"""The commands that take a suite."""

import sys
from collections.abc import Callable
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
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.formats import aligned, paragraph
from spinbench.reporting.lineup import lineups_of
from spinbench.reporting.tables import render
from spinbench.suite.flags import parse_assignments, parse_selection

if TYPE_CHECKING:
    from spinbench.runner.session import Session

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
            help="Compile every training step, or none.  [default: long stages of small networks]",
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
        from spinbench.board.comparing import verdicts_of
        from spinbench.runner.start import Resources, launch

        session = _open_session(suite, out, data, only, assignments, epochs, limit, plugins)
        resources = Resources(device, jobs, compiled, executor, machine)
        rows = launch(session, resources, say=lambda line: print(line, file=sys.stderr))
    except KeyboardInterrupt:
        print(_REJOIN if executor == "slurm" else _RESUME, file=sys.stderr)
        raise typer.Exit(130) from None
    print(render(rows, "table"))
    if verdicts := verdicts_of(session.folder, rows):
        print("", verdicts, sep="\n")
    elif sentences := [text for one in lineups_of(rows) if (text := Comparison(one).conclusion())]:
        print("", *map(paragraph, sentences), sep="\n")
    if not all(row.ok for row in rows):
        raise typer.Exit(1)


def _describing(describe: Callable[["Session"], str]) -> Callable[..., None]:
    """A command that takes a suite as `run` does, and prints something about it."""

    def command(
        suite: SuiteArgument,
        out: Out = None,
        data: Data = None,
        only: Only = None,
        assignments: Set = None,
        epochs: Epochs = None,
        limit: Limit = None,
        plugins: Plugins = None,
    ) -> None:
        print(describe(_open_session(suite, out, data, only, assignments, epochs, limit, plugins)))

    command.__name__, command.__doc__ = describe.__name__, describe.__doc__
    return command


@_describing
def plan(session: "Session") -> str:
    """Show what would run, what is shared and what is cached."""
    from spinbench.cli.listings import describe_plan

    return describe_plan(session)


@_describing
def prepare(session: "Session") -> str:
    """Fetch and check a suite's data, so that it can then run offline."""
    body = [
        [f"{s.task}: {s.split}", f"{s.rows}{' (partial)' * s.partial}", s.fingerprint[:16]]
        for s in session.prepare()
    ]
    return "\n".join(aligned(["split", "rows", "fingerprint"], body))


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
    from spinbench.runner.session import Request, Session

    selection, overrides = parse_selection(only or ()), parse_assignments(assignments or ())
    # Absolute, since a Slurm job's setup lines may change its working folder.
    files = tuple(file.expanduser().absolute() for file in plugins or ())
    return Session(Request(suite, out, data, selection, overrides, epochs, limit, files))
