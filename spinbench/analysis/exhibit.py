"""A figure with its numbers, and the style that all figures share."""

import io
import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from spinbench.reporting.formats import csv_text
from spinbench.store.files import replacing

# For entries: Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Three more, so that ten lines differ before their dashes have to tell them apart.
_LINE_COLOURS = (*COLOURS, "#8C510A", "#9933CC", "#004D40")
# For what is not an entry, such as kept and pruned weights: Tol's indigo, olive and wine.
CONTRASTS = ("#332288", "#999933", "#882255")
GREY, SCALE = "#767676", "cividis"
_MARKERS, _DASHES = "osD^vP", ("-", (0, (5, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (2, (3, 3)))
_MARKERS_PER_LINE = 6
_STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "figure.titlesize": 9.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "savefig.dpi": 200,
    # Publishers refuse matplotlib's default Type 3 fonts.
    "pdf.fonttype": 42,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Exhibit:
    """A figure, and the numbers that it shows."""

    name: str
    figure: Figure
    numbers: Sequence[dict[str, Any]]
    caption: str = ""
    """How to read it, for the report."""

    def picture(self, form: str) -> bytes:
        buffer = io.BytesIO()
        undated = {"CreationDate": None} if form == "pdf" else {}
        self.figure.savefig(buffer, format=form, metadata=undated)
        return buffer.getvalue()

    def write(self, folder: Path, stem: str) -> Path:
        columns = dict.fromkeys(key for row in self.numbers for key in row)
        table = csv_text([{key: row.get(key) for key in columns} for row in self.numbers]) + "\n"
        contents = {"png": self.picture("png"), "pdf": self.picture("pdf"), "csv": table.encode()}
        for suffix, content in contents.items():
            with replacing(folder / f"{stem}.{suffix}") as scratch:
                scratch.write_bytes(content)
        return folder / f"{stem}.png"


def styled() -> AbstractContextManager[None]:
    return mpl.rc_context(_STYLE)


def panels(
    title: str, count: int, columns: int = 4, size: tuple[float, float] = (2.6, 2.3), **shared: Any
) -> tuple[Figure, list[Any]]:
    """`count` axes in rows of `columns`, each of about `size` inches."""
    columns = min(columns, count)
    rows, width = math.ceil(count / columns), max(columns * size[0], 3.6)
    figure = Figure((width, rows * size[1] + 0.5), layout="constrained")
    figure.suptitle(plain(title, round(13 * width)))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.set_visible(False)
    return figure, axes[:count]


def legend_below(figure: Figure, *axes: Any) -> None:
    """Of all that these axes show, each label once. The figure grows to make room for it."""
    by_label: dict[str, Any] = {}
    for axis in axes:
        by_label |= dict(zip(*reversed(axis.get_legend_handles_labels()), strict=True))
    handles, labels = list(by_label.values()), list(by_label)
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.55 + 0.065 * max(map(len, labels), default=1))))
    figure.set_size_inches(width, height + 0.18 * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def note_under_title(figure: Figure, note: str) -> None:
    """The figure grows to make room for it."""
    width, height = figure.get_size_inches()
    wrapped = plain(note, round(13 * width))
    figure.suptitle(f"{figure.get_suptitle()}\n{wrapped}")
    figure.set_size_inches(width, height + 0.17 * len(wrapped.splitlines()))


def series(index: int, label: str, points: int = 0) -> dict[str, Any]:
    """The look of a line with this many points.

    Each has its own dashes and open markers, so that lines on one path all show, in print too.
    """
    every = max(1, points // _MARKERS_PER_LINE)
    return {
        "color": _LINE_COLOURS[index % len(_LINE_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "fillstyle": "none",
        "markersize": 4.5,
        "markevery": (index % every, every),
        "linestyle": _DASHES[(index + index // len(_LINE_COLOURS)) % len(_DASHES)],
        "label": legend_text(label),
    }


def legend_text(label: str) -> str:
    # A legend leaves out a label that starts with an underscore.
    return plain(f" {label}" if label.startswith("_") else label, 200)


def plain(text: str, width: int = 32) -> str:
    """Users' text, which matplotlib would take for mathematics between dollar signs."""
    return textwrap.fill(text, width).replace("$", r"\$")
