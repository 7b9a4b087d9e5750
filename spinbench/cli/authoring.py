"""The commands for those who write plugins: `plugins`, `new` and `check`."""

import re
import shlex
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

import typer
from typer import Argument, Option

from spinbench.cli.arguments import Data, Plugins
from spinbench.errors import InputError, suggest
from spinbench.suite.flags import parse_assignments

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

    options, failed = parse_assignments(assignments or ()), False
    for finding in check_plugin(name, kind, options, data, tuple(plugins or ())):
        print(finding, flush=True)
        failed |= finding.verdict == "FAILED"
    if failed:
        raise typer.Exit(1)


def write_package(kind: str, name: str, parent: Path) -> Path:
    """From the templates. Returns the path of the plugin's source."""
    from spinbench.contracts.registry import KINDS, Registry

    if kind not in KINDS:
        raise InputError(f"new: there is no kind '{kind}'. {suggest(kind, KINDS)}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise InputError(
            f"new: '{name}' cannot name a package. Start with a letter, and use up to 60 letters, "
            "digits and single hyphens, as in my-prior."
        )
    words, folder = re.split("[-_]", name), parent / name
    module = "_".join(["spinbench", *words]).lower()
    if folder.exists():
        raise InputError(f"{folder}: already exists. Choose another name, or move it away.")
    if name in Registry().names(kind) or find_spec(module):
        raise InputError(f"new: '{name}' is taken by what is installed. Choose another name.")

    title = "".join(word.capitalize() for word in words)
    title = title.removesuffix(kind.capitalize()) + kind.capitalize()
    values = {"kind": kind, "name": name, "module": module, "title": title}
    folder.mkdir()
    for template, target in (
        ("pyproject.toml", "pyproject.toml"),
        ("test.py", f"test_{module}.py"),
        (f"{kind}.py", f"{module}.py"),
        (f"{kind}.toml", "suite.toml"),
    ):
        text = files(__package__).joinpath("templates", f"{template}.in").read_text("utf-8")
        (folder / target).write_text(Template(text).substitute(values), encoding="utf-8")
    return folder / f"{module}.py"
