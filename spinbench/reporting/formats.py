"""Results as text. In every format, what users wrote stays text."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from spinbench.reporting import latex

WIDTH = 100
_NARROWEST_LABEL = 20
_GAP = "  "


class TextTable(NamedTuple):
    """A table of plain text, which any of the formats can set."""

    title: str
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    notes: Sequence[str]
    key: str = ""
    """What LaTeX's label is made from, if not from the title."""


def render_tables(tables: Sequence[TextTable], style: str) -> str:
    """`style` is "table", "markdown" or "latex"."""
    if style == "latex":
        return latex.join_floats([part for table in tables for part in latex.floats(*table)])
    return "\n\n".join(map({"table": _plain, "markdown": _markdown}[style], tables))


def render_records(rows: Sequence[Mapping[str, object]], style: str) -> str:
    """`style` is "json" or "csv"."""
    return json.dumps(rows, indent=1) if style == "json" else csv_text(rows)


def aligned(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[str]:
    """A plain table within WIDTH. The first column wraps, and columns that overflow go below."""
    lines = [[_printable(cell) for cell in line] for line in (header, *body)]
    widths = [max(cell_len(line[i]) for line in lines) for i in range(len(header))]
    blocks: list[list[int]] = [[]]
    for column in range(1, len(header)):
        taken = sum(widths[i] + len(_GAP) for i in (*blocks[-1], column))
        if blocks[-1] and taken + min(widths[0], _NARROWEST_LABEL) > WIDTH:
            blocks.append([])
        blocks[-1].append(column)
    text: list[str] = []
    for block in blocks:
        rest = sum(widths[i] + len(_GAP) for i in block)
        first = min(widths[0], max(WIDTH - rest, _NARROWEST_LABEL))
        if text:
            text.append("")
        for number, line in enumerate(lines):
            start, *more = _wrapped(line[0], first, indent=" ") or [""]
            cells = [_pad(start, first), *(_pad(line[i], widths[i]) for i in block)]
            text += [_GAP.join(cells).rstrip(), *more]
            if number == 0:
                text.append("-" * min(first + rest, WIDTH))
    return text


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """The rows must have the same keys in the same order."""

    def inert(value: object) -> object:
        # A spreadsheet would run such a cell as a formula.
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    lines = [list(rows[0]), *(row.values() for row in rows)] if rows else []
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return text.getvalue().removesuffix("\n")


def paragraph(text: str) -> str:
    return "\n".join(_wrapped(_printable(text), WIDTH, indent="  "))


def _plain(table: TextTable) -> str:
    lines = aligned(table.header, table.body)
    return "\n".join([paragraph(table.title), "", *lines, "", *map(paragraph, table.notes)])


def _markdown(table: TextTable) -> str:
    def escaped(text: str) -> str:
        # An underscore within a word is never emphasis.
        return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    rule = "|---|" + "--:|" * (len(table.header) - 1)
    lines = [line(table.header), rule, *map(line, table.body)]
    notes = [f"- {escaped(note)}" for note in table.notes]
    return "\n".join([f"**{escaped(table.title)}**", "", *lines, "", *notes])


def _wrapped(text: str, width: int, indent: str) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
