"""The commands for those who write plugins."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spinbench.cli.arguments import Data, Plugins

_KIND_HELP = "prior, pruner, model, task or method."


def plugins() -> None:
    """List the installed plugins and their options."""
    from spinbench.cli.listings import describe_plugins
    from spinbench.contracts.registry import Registry

    print(describe_plugins(Registry()))


def new(
    kind: Annotated[str, Argument(metavar="KIND", help=_KIND_HELP)],
    name: Annotated[str, Argument(metavar="NAME", help="Such as my-prior.")],
) -> None:
    """Write an installable plugin, with a test and a suite, into ./NAME."""
    from spinbench.cli.scaffold import write_package

    source = write_package(kind, name, Path())
    steps = (
        ["pip", "install", "--editable", f"./{name}"],
        ["spinbench", "check", name, "--kind", kind],
        ["spinbench", "run", f"{name}/suite.toml"],
    )
    print(f"Wrote {name}/. Edit {source}, then:", *map(shlex.join, steps), sep="\n  ")


def check(
    name: Annotated[str, Argument(metavar="NAME", help="An installed plugin.")],
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="Where several kinds share the name.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=TOML", help="An option of the plugin.")
    ] = None,
    data: Data = None,
    plugins: Plugins = None,
) -> None:
    """Test that a plugin keeps its contract."""
    from spinbench.cli.conformance import check_plugin
    from spinbench.suite.flags import parse_assignments

    options, failed = parse_assignments(assignments or ()), False
    for finding in check_plugin(name, kind, options, data, tuple(plugins or ())):
        print(finding, flush=True)
        failed |= finding.verdict == "FAILED"
    if failed:
        raise typer.Exit(1)
