"""LaTeX tables that need no package, and that fit the page of a plain `article`.

Widths are estimated in ems of the table's font, and err on the wide side.
"""

import math
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby
from typing import Self

import jinja2

from spinbench.store.files import slug

_LINE, _GAP, _NARROWEST_LABEL, _WIDEST_PIECE = 39.5, 0.8, 8.0, 7.0
_WIDTHS = {".,:;!'il[]|": 0.28, " -()fjrst": 0.39, "0123456789/_*aceogz": 0.5, "bdhknpquvxy": 0.56}
_LINES_ON_A_PAGE, _LONGEST_CAPTION, _FLOATS_AT_ONCE = 33, 420.0, 10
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


class Cell(str):
    """The text of a cell that may be bold, and have `signs` raised after it."""

    bold: bool
    signs: str

    def __new__(cls, text: str, bold: bool = False, signs: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.bold, cell.signs = bold, signs
        return cell


def floats(
    title: str, header: Sequence[str], body: Sequence[Sequence[str]], notes: Sequence[str], key: str
) -> Iterator[str]:
    """One `table` environment, or several if the rows are too many for a page.

    The first column wraps, as do headings. Columns that do not fit go into a block below. Notes
    for which the caption has no room follow the table as text.
    """
    pieces = [[piece for word in text.split() for piece in _pieces(word)] for text in header]
    widths = [
        max(map(_width, ["", *own, *(row[i] for row in body)])) for i, own in enumerate(pieces)
    ]
    blocks = _blocks(widths)
    most_lines = _LINES_ON_A_PAGE // len(blocks) - min(max(map(len, pieces)), 6) - 1
    label_width = _LINE - max(taken for taken, _ in blocks)
    lines = accumulate(max(1, math.ceil(_width(row[0]) / label_width)) for row in body)
    pages = [
        [*rows] for _, rows in groupby(body, lambda _: (next(lines) - 1) // max(1, most_lines))
    ]
    fitting = bisect(list(accumulate(map(_width, notes))), _LONGEST_CAPTION - _width(title))
    for number, rows in enumerate(pages):
        yield _template().render(
            caption=" ".join(
                [f"{title} (continued)." if number else f"{title}.", *notes[:fitting]]
            ),
            label=None if number else slug(key or title, 120),
            header=header,
            rows=rows,
            widths=widths,
            blocks=[(taken, widths[0] + taken > 0.9 * _LINE, own) for taken, own in blocks],
            remarks=notes[fitting:] if rows is pages[-1] else (),
        )


def join_floats(environments: Sequence[str]) -> str:
    """LaTeX can hold back only so many floats, so a long series clears the page now and then."""
    parts = []
    for number, environment in enumerate(environments):
        if number and number % _FLOATS_AT_ONCE == 0:
            parts.append(r"\clearpage")
        parts.append(environment)
    return "\n\n".join(parts)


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


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment("<%", "%>", "<<", ">>", "<#", "#>", "%%", loader=loader)
    environment.filters |= {"text": _escape, "breakable": _breakable, "width": _width}
    return environment.get_template("table.tex")


def _escape(text: str) -> str:
    return "".join(_SPELLINGS.get(character, character) for character in _typesettable(text))


def _blocks(widths: Sequence[float]) -> list[tuple[float, range]]:
    """The columns after the first, in as few even blocks as fit, each with the width it takes."""
    columns, room = range(1, len(widths)), _LINE - min(widths[0], _NARROWEST_LABEL)
    for count in columns:
        size = math.ceil(len(columns) / count)
        parts = [columns[start : start + size] for start in range(0, len(columns), size)]
        blocks = [(sum(widths[column] + _GAP for column in part), part) for part in parts]
        if all(taken <= room for taken, _ in blocks):
            break
    return blocks


def _breakable(text: str) -> str:
    """Escaped, and with places at which a long word may be broken."""
    words = _typesettable(text).split(" ")
    return " ".join(r"\allowbreak{}".join(map(_escape, _pieces(word))) for word in words)


def _pieces(word: str) -> list[str]:
    """A long word is cut after its punctuation, and then anywhere if it is still too wide."""
    parts = [word] if _width(word) <= _WIDEST_PIECE else re.split(r"(?<=[_=/,@-])", word)
    return [each for part in parts for each in ([part] if _width(part) <= _WIDEST_PIECE else part)]


def _width(text: str) -> float:
    width = sum(map(_character_width, _typesettable(text)))
    if isinstance(text, Cell):
        return width * (1.16 if text.bold else 1) + 0.8 * len(text.signs)
    return width


@cache
def _character_width(character: str) -> float:
    is_widest = character in "mMW%#" or not (character.isascii() or character in "±\N{MINUS SIGN}")
    usual = 1.1 if is_widest else 0.79
    return next((width for group, width in _WIDTHS.items() if character in group), usual)
