"""A run's results, curves and cheap analyses as one page that needs no other file."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spinbench.analysis.kinds import exhibits_of
from spinbench.analysis.study import Effort, Study
from spinbench.errors import InputError
from spinbench.pages.rendering import asset, render_page
from spinbench.result_tables.rows import Row
from spinbench.result_tables.summary import summarize_rows

_CHEAP = {
    "curves": "Training curves",
    "sparsity": "Sparsity",
    "calibration": "Calibration",
    "layers": "Layers",
    "overpruning": "Overpruning",
    "segmentation": "Segmentation",
}


def report_page(rows: Sequence[Row], studies: Sequence[Study], size: int | None) -> str:
    return render_page(
        "report.html",
        name=", ".join(dict.fromkeys(row.suite for row in rows)),
        summaries=summarize_rows(rows),
        sections=[_section(study) for study in studies],
        style=asset("style.css"),
        script=asset("tables.js"),
        size=size,
    )


def _section(study: Study) -> dict[str, Any]:
    pictures, omitted = {}, {}
    for kind, title in _CHEAP.items():
        # For segmentation the size counts images to show, not rows to score.
        own = replace(study, effort=Effort()) if kind == "segmentation" else study
        try:
            pictures[title] = [
                {
                    "name": exhibit.name,
                    "png": base64.b64encode(exhibit.picture("png")).decode(),
                    "width": round(110 * exhibit.figure.get_figwidth()),
                }
                for exhibit in exhibits_of(kind, own)
            ]
        except InputError as reason:
            omitted[title] = str(reason).rstrip(".")
    return {"title": study.title, "pictures": pictures, "omitted": omitted}
