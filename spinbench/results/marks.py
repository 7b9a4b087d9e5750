"""What follows an entry's label in a table, and the notes that explain it.

A mark is a flag, which is written out, or one of two lesser remarks, which have signs.
"""

from collections.abc import Collection, Iterable

from spinbench.results.flags import FLAGS
from spinbench.results.rows import Row

SIGNS = {"data-dependent": "*", "still improving": "~"}
MEANINGS = {
    "data-dependent": "the prior has seen the training data",
    "still improving": "the ELBO was still improving when the fit ended",
    **FLAGS,
}


def marks_of(rows: Iterable[Row]) -> set[str]:
    """The marks that any of the rows has."""
    marks: set[str] = set()
    for row in rows:
        marks.update(row.flags)
        if row.data_dependent:
            marks.add("data-dependent")
        if row.still_improving:
            marks.add("still improving")
    return marks


def marked(label: str, marks: Collection[str]) -> str:
    """Such as "spin@0.5 *~ [shortened]"."""
    signs = "".join(sign for mark, sign in SIGNS.items() if mark in marks)
    flags = ", ".join(flag for flag in FLAGS if flag in marks)
    return " ".join(filter(None, [label, signs, flags and f"[{flags}]"]))


def legend(marks: Collection[str]) -> list[str]:
    """A note for each of the marks."""
    return [
        f"{SIGNS.get(mark, f'[{mark}]')} {meaning}."
        for mark, meaning in MEANINGS.items()
        if mark in marks
    ]
