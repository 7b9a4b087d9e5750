"""A run's results, comparisons, sweeps and cheap analyses as one page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spinbench.analysis.exhibit import Exhibit
from spinbench.analysis.study import Effort, Study, exhibits_of
from spinbench.analysis.sweep import sweeps
from spinbench.board.rendering import asset, render_page
from spinbench.contracts.settings import FitSettings
from spinbench.errors import InputError
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.lineup import lineups_of
from spinbench.reporting.rows import read_rows
from spinbench.reporting.tables import comparison_table, results_table
from spinbench.store.folder import RunFolder

_METRIC = "nll"
# Sparsity has a figure of its own under each benchmark.
_SHOWN_BELOW = f"sweep-sparsity-{_METRIC}"
_CHEAP = {
    "curves": "Training curves",
    "sparsity": "Sparsity",
    "calibration": "Calibration",
    "layers": "Layers",
    "overpruning": "Overpruning",
    "segmentation": "Segmentation",
}


@dataclass(frozen=True)
class _Picture:
    """A figure as the page embeds it."""

    name: str
    png: str
    width: int
    caption: str


@dataclass(frozen=True)
class _Section:
    """The figures of one benchmark, and the reasons for those that it lacks, by their titles."""

    title: str
    facts: list[str]
    pictures: Mapping[str, list[_Picture]]
    omitted: Mapping[str, str]


def report_page(
    run: RunFolder, only: Mapping[str, Any], studies: Sequence[Study], size: int | None
) -> str:
    rows = read_rows(run, only)
    comparisons = map(Comparison, lineups_of(rows))
    return render_page(
        "report.html",
        name=", ".join(dict.fromkeys(row.suite for row in rows)),
        summaries=list(map(results_table, lineups_of(rows))),
        comparisons=[comparison_table(each) for each in comparisons if each.differences],
        sweeps=[_picture(each) for each in sweeps(run, only, _METRIC) if each.name != _SHOWN_BELOW],
        sections=[_section(study) for study in studies],
        style=asset("style.css"),
        script=asset("tables.js"),
        size=size,
    )


def _section(study: Study) -> _Section:
    pictures, omitted = {}, {}
    for kind, title in _CHEAP.items():
        # For segmentation the size counts images to show, not rows to score.
        own = replace(study, effort=Effort()) if kind == "segmentation" else study
        try:
            pictures[title] = list(map(_picture, exhibits_of(kind, own)))
        except InputError as reason:
            omitted[title] = str(reason).rstrip(".")
    return _Section(study.title, _kl_weights(study), pictures, omitted)


def _picture(exhibit: Exhibit) -> _Picture:
    png = base64.b64encode(exhibit.picture("png")).decode()
    return _Picture(exhibit.name, png, round(110 * exhibit.figure.get_figwidth()), exhibit.caption)


def _kl_weights(study: Study) -> list[str]:
    """A sentence for each way in which the entries weigh their prior against the data."""
    labels: dict[str, dict[str, None]] = {}
    for subject in study.subjects:
        listed = subject.listed
        if listed.prior and "kl_weight" in listed.declared.fit_keys:
            labels.setdefault(_kl_weight(listed.settings.fit), {})[subject.label] = None
    if len(labels) == 1:
        return [f"The {sentence}" for sentence in labels]
    return [f"For {', '.join(named)}, the {sentence}" for sentence, named in labels.items()]


def _kl_weight(fit: FitSettings) -> str:
    if fit.kl != "sum":
        meaning = (
            "The KL is averaged within each tensor and not summed, so the prior counts for far "
            "less than in Bayes' rule."
        )
    elif fit.kl_weight == 1:
        meaning = "The prior counts in full, as in Bayes' rule."
    else:
        meaning = "At 1 the prior would count as in Bayes' rule, so this posterior is tempered."
    return f"KL weight is {fit.kl_weight:g}. {meaning}"
