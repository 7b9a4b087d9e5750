"""Results as text. In every format, what users wrote stays text."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from spinbench.results import latex
from spinbench.results.rows import Row, with_all_columns
from spinbench.results.summary import Summary, summarize_rows

WIDTH = 100
_NARROWEST_LABEL = 20
_GAP = "  "


def render(rows: Sequence[Row], style: str, metrics: Sequence[str] = ()) -> str:
    """JSON and CSV have a row for each seed. The other styles aggregate `metrics` over seeds."""
    if style == "json":
        return json.dumps(with_all_columns(rows), indent=1)
    if style == "csv":
        return csv_text(with_all_columns(rows))
    return render_summaries(summarize_rows(rows, metrics), style)


def render_summaries(summaries: Sequence[Summary], style: str) -> str:
    """`style` is "table", "markdown" or "latex"."""
    if style == "latex":
        return latex.join_floats([part for summary in summaries for part in _latex(summary)])
    return "\n\n".join(map({"table": _table, "markdown": _markdown}[style], summaries))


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


def _table(summary: Summary) -> str:
    table = aligned(summary.header, summary.body)
    return "\n".join([paragraph(summary.title), "", *table, "", *map(paragraph, summary.notes)])


def _markdown(summary: Summary) -> str:
    def escaped(text: str) -> str:
        # An underscore within a word is never emphasis.
        return re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    rule = "|---|" + "--:|" * (len(summary.header) - 1)
    table = [line(summary.header), rule, *map(line, summary.body)]
    notes = [f"- {escaped(note)}" for note in summary.notes]
    return "\n".join([f"**{escaped(summary.title)}**", "", *table, "", *notes])


def _latex(summary: Summary) -> list[str]:
    body = [list(map(latex.Cell, line)) for line in summary.body]
    return latex.floats(summary.title, summary.notes, summary.header, body, summary.title)


def _wrapped(text: str, width: int, indent: str) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
