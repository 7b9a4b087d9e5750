"""Writing a new plugin's package from the templates."""

import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from spinbench.contracts.registry import Registry
from spinbench.contracts.sources import KINDS
from spinbench.errors import InputError, suggest


def write_package(kind: str, name: str, parent: Path) -> Path:
    """Returns the path of the plugin's source."""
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
