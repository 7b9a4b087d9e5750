"""Filling in the templates. Whatever is not a template or an asset is escaped."""

import operator
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from spinbench.contracts.options import show
from spinbench.errors import counted

GENERATOR = '<meta name="generator" content="spinbench">'


def render_page(template: str, **values: Any) -> str:
    """`root` among the values is the way from the page to the site's top folder."""
    return _environment().get_template(template).render({"root": "", **values})


def asset(name: str) -> str:
    """The text of a style sheet or a script."""
    return files(__package__).joinpath("templates", name).read_text("utf-8")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spinbench.board"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"duration": _duration, "toml": show}
    environment.tests["containing"] = operator.contains
    environment.globals["counted"] = counted
    return environment
