"""LaTeX tables that need no package, and that fit the page of a plain `article`.

Widths are estimated in ems of the table's font, and err on the wide side.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spinbench.store.files import slug

_LINE = 40.0
_GAP = 0.8
_NARROWEST_LABEL = 8.0
_BOLD = 1.16
_SIGN = 0.8
_LINES_ON_A_PAGE = 33
_LONGEST_CAPTION = 420.0
_SLACK = 0.5
_FLOATS_AT_ONCE = 10

_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")
_EXTRA_LETTERS = set("ßæÆøØłŁœŒ°µ×²³·\u2013\u2014\u2018\u2019\u201c\u201d…")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi "
    "psi omega"
)
_SPELLINGS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in _GREEK.split()
    },
}


@dataclass(frozen=True)
class Cell:
    """Plain text for a table. `signs` are raised after it."""

    text: str
    bold: bool = False
    signs: str = ""

    @property
    def width(self) -> float:
        return _width(self.text) * (_BOLD if self.bold else 1) + _SIGN * len(self.signs)

    @property
    def source(self) -> str:
        text = escape(self.text)
        if self.bold:
            text = rf"\textbf{{{text}}}"
        return rf"{text}\textsuperscript{{{escape(self.signs)}}}" if self.signs else text


def floats(
    title: str,
    notes: Sequence[str],
    header: Sequence[str],
    body: Sequence[Sequence[Cell]],
    key: str,
) -> list[str]:
    """One `table` environment, or several if the rows are too many for a page.

    The first column wraps, as do headings. Columns that do not fit go into a block below.
    `key` gives the first environment its `\\label`.
    """
    widths = [_column_width(header[i], [row[i] for row in body]) for i in range(len(header))]
    blocks = _blocks(widths)
    label_width = _LINE - max(_taken(widths, block) for block in blocks)
    heading_lines = max(len(_heading_pieces(heading)) for heading in header)
    lines_per_block = _LINES_ON_A_PAGE // len(blocks) - min(heading_lines, 6) - 1
    explanation, remarks = _split_notes(title, notes)
    environments = []
    for page, rows in enumerate(_pages(body, label_width, lines_per_block)):
        caption = " ".join([f"{title} (continued)." if page else f"{title}.", *explanation])
        tabulars = [_tabular(header, rows, widths, block) for block in blocks]
        lines = [
            r"\begin{table}",
            r"\sloppy\centering",
            rf"\caption{{{_breakable(caption)}}}",
            *([] if page else [rf"\label{{tab:{slug(key, 120)}}}"]),
            r"\smallskip\footnotesize\setlength{\tabcolsep}{0.4em}",
            r"\renewcommand{\arraystretch}{1.15}",
            "\n\\par\\medskip\n".join(tabulars),
            r"\end{table}",
        ]
        environments.append("\n".join(lines))
    if remarks:
        text = _breakable(" ".join([f"More notes on {title}.", *remarks]))
        environments[-1] += f"\n{{\\footnotesize\\raggedright {text}\\par}}"
    return environments


def join_floats(environments: Sequence[str]) -> str:
    """LaTeX can hold back only so many floats, so a long series clears the page now and then."""
    parts = []
    for number, environment in enumerate(environments):
        if number and number % _FLOATS_AT_ONCE == 0:
            parts.append(r"\clearpage")
        parts.append(environment)
    return "\n\n".join(parts)


def escape(text: str) -> str:
    return "".join(_SPELLINGS.get(character, character) for character in _typesettable(text))


def _tabular(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    widths: Sequence[float],
    block: Sequence[int],
) -> str:
    taken = _taken(widths, block)
    wraps = widths[0] + taken > 0.9 * _LINE
    first = rf"p{{\dimexpr\linewidth-{taken:.1f}em\relax}}" if wraps else "l"

    def line(label: Cell, cells: Sequence[str]) -> str:
        start = rf"\raggedright\hangindent1em {_breakable(label.text)}" if wraps else label.source
        return " & ".join([start, *cells]) + r" \\"

    headings = [_heading(header[column], widths[column]) for column in block]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}{first}{'r' * len(block)}@{{}}}}",
            r"\hline",
            line(Cell(header[0]), headings),
            r"\hline",
            *(line(row[0], [row[column].source for column in block]) for row in rows),
            r"\hline",
            r"\end{tabular}",
        ]
    )


def _heading(text: str, width: float) -> str:
    if _width(text) <= width:
        return escape(text)
    return rf"\parbox[b]{{{width:.1f}em}}{{\raggedleft\strut {_breakable(text)}\strut}}"


def _column_width(heading: str, cells: Sequence[Cell]) -> float:
    """Wide enough for its cells, and for each piece of its heading that cannot be broken."""
    return max([0.0, *(cell.width for cell in cells), *map(_width, _heading_pieces(heading))])


def _heading_pieces(heading: str) -> list[str]:
    return [piece for word in heading.split() for piece in _pieces(word)]


def _taken(widths: Sequence[float], block: Sequence[int]) -> float:
    return _SLACK + sum(widths[column] + _GAP for column in block)


def _blocks(widths: Sequence[float]) -> list[list[int]]:
    """The columns after the first, in as few blocks of about equal length as fit the line."""
    columns = list(range(1, len(widths)))
    room = _LINE - min(widths[0], _NARROWEST_LABEL)
    for count in range(1, len(columns)):
        size = math.ceil(len(columns) / count)
        blocks = [columns[start : start + size] for start in range(0, len(columns), size)]
        if all(_taken(widths, block) <= room for block in blocks):
            return blocks
    return [[column] for column in columns] or [[]]


def _pages(
    body: Sequence[Sequence[Cell]], label_width: float, most_lines: int
) -> Iterator[list[Sequence[Cell]]]:
    page: list[Sequence[Cell]] = []
    lines = 0
    for row in body:
        height = max(1, math.ceil(row[0].width / label_width))
        if page and lines + height > most_lines:
            yield page
            page, lines = [], 0
        page.append(row)
        lines += height
    yield page


def _split_notes(title: str, notes: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The notes for which the caption has room, and the rest, which follow the table as text."""
    length = _width(title)
    for number, note in enumerate(notes):
        length += _width(note)
        if length > _LONGEST_CAPTION:
            return notes[:number], notes[number:]
    return notes, []


def _breakable(text: str) -> str:
    """Escaped, and with places at which a long word may be broken."""
    words = _typesettable(text).split(" ")
    return " ".join(r"\allowbreak{}".join(map(escape, _pieces(word))) for word in words)


def _pieces(word: str) -> list[str]:
    """A long word is cut after its punctuation, and then anywhere if it is still too wide."""
    if _width(word) <= _NARROWEST_LABEL - 1:
        return [word]
    pieces = []
    for part in re.split(r"(?<=[_=/,@-])", word):
        if _width(part) <= _NARROWEST_LABEL - 1:
            pieces.append(part)
        else:
            pieces += list(part)
    return pieces


def _typesettable(text: str) -> str:
    """A character that plain pdfLaTeX lacks is named by its number, and so stops no paper."""

    def replacement(character: str) -> str:
        if not character.isprintable():
            return " "
        base, *accents = list(unicodedata.normalize("NFD", character))
        is_latin = base.isascii() and ord(character) < 0x180 and {*accents} <= _ACCENTS
        is_known = is_latin or character in _SPELLINGS or character in _EXTRA_LETTERS
        return character if is_known else f"(U+{ord(character):04X})"

    return "".join(map(replacement, unicodedata.normalize("NFC", text)))


def _width(text: str) -> float:
    return sum(map(_character_width, _typesettable(text)))


def _character_width(character: str) -> float:
    if character in ".,:;!'il[]|":
        return 0.28
    if character in " -()fjrst":
        return 0.39
    if character in "0123456789/_*aceogz\u2013":
        return 0.5
    if character in "bdhknpquvxy":
        return 0.56
    if character in "w±+=@\N{MINUS SIGN}" or (character.isascii() and character not in "mMW%#"):
        return 0.79
    return 1.1
