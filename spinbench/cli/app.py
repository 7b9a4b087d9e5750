"""The command. Whatever needs torch is imported inside the subcommand that uses it."""

import atexit
import gc
import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from typer import Option

from spinbench.cli import analyses, authoring, board, folders, predicting, running
from spinbench.errors import InputError
from spinbench.store.files import is_out_of_space

app = typer.Typer(
    help="Benchmark the priors of Bayesian neural networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(running.run, running.plan, running.prepare),
    *(folders.results, folders.compare, folders.status, folders.clean),
    *(predicting.predict, analyses.analyze, analyses.report),
    *(authoring.plugins, authoring.new, authoring.check),
):
    app.command()(command)
app.add_typer(board.app, name="leaderboard")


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


def main() -> None:
    """Exits with 0 when all succeeded, 1 when a stage failed, and 2 for bad input."""
    # Searching torch's million objects for cycles would hold up the exit by a second.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="spinbench")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        advice = "free some disk space" if is_out_of_space(error) else "mend this"
        print(f"error: {error}. Finished work is kept: {advice} and repeat.", file=sys.stderr)
        sys.exit(1)
