"""Results as text. In every format, what users wrote stays text."""

import csv
import io
import json
import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from rich.cells import cell_len

from spinbench.result_tables.rows import Row, with_all_columns
from spinbench.result_tables.summary import Summary, summarize_rows

WIDTH = 100
_NARROWEST_LABEL = 20
_FLOATS_AT_ONCE = 10
_LATEX_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")
_LATEX_EXTRAS = set("ßæÆøØłŁœŒ°µ×²³·\u2013\u2014\u2018\u2019\u201c\u201d…")
_GAP = "  "
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi "
    "psi omega"
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in _GREEK.split()
    },
}


def render(rows: Sequence[Row], style: str, metrics: Sequence[str] = ()) -> str:
    if style == "json":
        return json.dumps(with_all_columns(rows), indent=1)
    if style == "csv":
        return csv_text(with_all_columns(rows))
    return render_summaries(summarize_rows(rows, metrics), style)


def render_summaries(summaries: Sequence[Summary], style: str) -> str:
    texts = list(map(_AGGREGATED[style], summaries))
    if style == "latex":
        # LaTeX can hold back only so many floats.
        for index in range(_FLOATS_AT_ONCE, len(texts), _FLOATS_AT_ONCE):
            texts[index] = f"\\clearpage\n{texts[index]}"
    return "\n\n".join(texts)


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
        text += [""] * bool(text)
        for number, line in enumerate(lines):
            start, *more = textwrap.wrap(line[0], first, subsequent_indent=" ") or [""]
            cells = [_pad(start, first), *(_pad(line[i], widths[i]) for i in block)]
            text += [_GAP.join(cells).rstrip(), *more]
            if number == 0:
                text.append("-" * min(first + rest, WIDTH))
    return text


def _table(summary: Summary) -> str:
    def wrapped(text: str) -> str:
        return textwrap.fill(_printable(text), WIDTH, subsequent_indent="  ")

    table = aligned(summary.header, summary.body)
    return "\n".join([wrapped(summary.title), "", *table, "", *map(wrapped, summary.notes)])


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


def _latex(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return "".join(map(_latex_character, unicodedata.normalize("NFC", _printable(text))))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(' '.join([summary.title + '.', *summary.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(summary.header) - 1)}}}",
            *(r"\hline", line(summary.header), r"\hline", *map(line, summary.body), r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _latex_character(character: str) -> str:
    """One that plain pdfLaTeX has no letter for is named by its number, and so stops no paper."""
    if character in _LATEX:
        return _LATEX[character]
    base, *accents = list(unicodedata.normalize("NFD", character))
    latin = base.isascii() and ord(character) < 0x180 and {*accents} <= _LATEX_ACCENTS
    return character if latin or character in _LATEX_EXTRAS else f"(U+{ord(character):04X})"


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    def inert(value: object) -> object:
        # A spreadsheet would run such a cell as a formula.
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    text = io.StringIO()
    lines = [list(rows[0]), *(row.values() for row in rows)] if rows else []
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return text.getvalue().removesuffix("\n")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _pad(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


_AGGREGATED: dict[str, Callable[[Summary], str]] = {
    "table": _table,
    "markdown": _markdown,
    "latex": _latex,
}
