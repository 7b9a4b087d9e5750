"""The `leaderboard` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spinbench.board.folder import add_entries, read_board, read_entry
from spinbench.board.submission import entries_of, shortfalls
from spinbench.board.verification import (
    agreement,
    changes_of_environment,
    changes_of_scores,
    discrepancies,
)
from spinbench.cli.arguments import Data, Device, Plugins, RunDir
from spinbench.errors import InputError
from spinbench.reporting.formats import aligned
from spinbench.store.folder import RunFolder
from spinbench.suite.flags import parse_assignments, parse_selection

app = typer.Typer(
    help="Submit, check and publish results.", no_args_is_help=True, rich_markup_mode=None
)
Board = Annotated[Path, Option(metavar="DIR", help="The folder of entries.")]
_BOARD = Path("leaderboard")


@app.command()
def add(
    folder: RunDir,
    board: Board = _BOARD,
    only: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Select by task, model, prior, method or label."),
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Overwrite other results under the same settings and label.")
    ] = False,
) -> None:
    """Write a run's results as entries, ready for a pull request."""

    entries = entries_of(RunFolder(folder), parse_selection(only or ()))
    outcomes = add_entries(board.expanduser(), entries, replace)
    for outcome, path in outcomes:
        print(f"{outcome:9}  {path}")
    on_board = read_board(board.expanduser())
    for sentence in shortfalls([*on_board.values()], {on_board[path].id for _, path in outcomes}):
        print(sentence, file=sys.stderr)


@app.command()
def validate(board: Board = _BOARD) -> None:
    """Check every entry's format, figures, seeds and command, and look for duplicates."""

    entries = list(read_board(board.expanduser()).values())
    lacking = shortfalls(entries, {entry.id for entry in entries})
    ending = "well formed, but some lack what a rank needs" if lacking else "valid"
    print(f"{board}: {len(entries)} entries, all {ending}.", *lacking, sep="\n")


@app.command()
def build(
    board: Board = _BOARD,
    out: Annotated[Path, Option(metavar="DIR", help="Where the site goes.")] = Path("site"),
    repository: Annotated[
        str | None,
        Option(
            metavar="URL",
            envvar="SPINBENCH_REPOSITORY",
            help="The address of the source, for the pages on installing and citing.",
        ),
    ] = None,
) -> None:
    """Write the board as a static site."""
    from spinbench.board.site import build_site

    board, out = board.expanduser(), out.expanduser()
    if out.resolve().is_relative_to(board.resolve()):
        raise InputError(f"--out: {out} is within the board. Choose a folder beside it.")
    build_site(list(read_board(board).values()), out, repository)
    print(out / "index.html")


@app.command()
def verify(
    file: Annotated[Path, Argument(metavar="ENTRY", help="An entry's JSON file.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder.  [default: runs/verify-<entry>]")
    ] = None,
    data: Data = None,
    seed: Annotated[
        list[int] | None, Option(metavar="N", help="A seed to run.  [default: all with a result]")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            min=0,
            help="The relative difference that still agrees.  [default: by the seeds' spread]",
        ),
    ] = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Run an entry again, and report the difference."""
    from spinbench.runner.session import Request, Session
    from spinbench.runner.start import Resources, launch

    claimed = read_entry(file.expanduser())
    options = claimed.command_options
    ran = [run.seed for run in claimed.runs if run.status != "missing"]
    if not ran or not {*(seed or ())} <= {*ran}:
        raise InputError(f"{file}: has results for the seeds {ran}. Choose among them.")
    assignments = parse_assignments(value for option, value in options if option == "--set")
    request = Request(
        file,
        out or Path("runs", f"verify-{claimed.file_stem}"),
        data,
        {"seed": seed or ran},
        # A name of its own, so that a run folder keeps the rows that it has.
        {**assignments, "name": f"verify-{claimed.id}"},
        limit=next((int(value) for option, value in options if option == "--limit"), None),
        plugins=tuple(plugins or ()),
        document={},
    )
    session = Session(request)
    # An older entry may have read the same rows in another order.
    session.catalog.recognize(value for run in claimed.runs for value in run.data.values())
    launch(session, Resources(device))
    again = next(e for e in entries_of(session.folder) if e.suite == session.suite.name)
    print(
        *aligned(["seed", "entry", "now", "difference"], changes_of_scores(claimed, again)),
        sep="\n",
    )
    problems = list(discrepancies(claimed, again, tolerance))
    verdict = problems or [agreement(claimed, again)]
    print("", *changes_of_environment(claimed, again), *verdict, sep="\n")
    if problems:
        raise typer.Exit(1)
