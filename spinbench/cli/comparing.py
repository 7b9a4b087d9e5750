"""The `compare` command. It imports no torch."""

from typing import Annotated

from typer import Option

from spinbench.cli.arguments import Only, RunDir
from spinbench.cli.folders import Format


def compare(
    folder: RunDir,
    against: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="The entry to compare the others with.  "
            "[default: gaussian; with --published, the run's first prior]",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="A metric, or several.  [default: nll]")
    ] = None,
    only: Only = None,
    published: Annotated[
        bool, Option("--published", help="Add the entries of the board that ships with spinbench.")
    ] = False,
    style: Annotated[
        Format, Option("--format", help="latex is one table, with the benchmarks as columns.")
    ] = Format.table,
) -> None:
    """Test the differences between a run's entries, paired by seed."""
    from spinbench.board.request import compare_run
    from spinbench.results.layout import render_comparisons
    from spinbench.store.folder import RunFolder
    from spinbench.suite.flags import parse_selection

    metrics = [name.strip() for names in metric or ["nll"] for name in names.split(",")]
    run, selection = RunFolder(folder.expanduser()), parse_selection(only or ())
    print(render_comparisons(compare_run(run, against, metrics, selection, published), style))
