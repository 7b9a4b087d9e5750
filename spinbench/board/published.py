"""The figures of the SPIN paper, as it printed them. They are shown, and never ranked."""

import csv
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from statistics import fmean

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.standings import Table
from spinbench.reporting.names import TASKS

_WIDTHS = ("std", "scale", "slab_std", "pruned_std", "local_scale", "global_scale")
_PUBLISHED_OPTIONS = {**dict.fromkeys(_WIDTHS, 1.0), "df": 1.0, "inclusion": 0.5, "delta": None}


@cache
def reported() -> dict[tuple[str, str], list[dict[str, str]]]:
    """The paper's rows, by task and model. Cells that it left empty are left out."""
    rows: dict[tuple[str, str], list[dict[str, str]]] = {}
    text = files(__package__).joinpath("published.csv").read_text("utf-8")
    for row in csv.DictReader(text.splitlines()):
        filled = {key: value for key, value in row.items() if value}
        rows.setdefault((row["task"], row["model"]), []).append(filled)
    return rows


def repeats_the_paper(entry: Entry) -> bool:
    """Whether the entry ran one of the paper's benchmarks, under its recipe and at full length."""
    is_whole = entry.settings.train_share == 1 and not (entry.partial or entry.shortened)
    benchmark = (entry.plugins.task.name, entry.plugins.model.name)
    return entry.protocol == "paper" and is_whole and benchmark in reported()


def reported_figure(entry: Entry, metric: str) -> str | None:
    """What the paper printed for this prior at these settings. Where tables disagree, the first."""
    plugins = entry.plugins
    if plugins.prior is None or not repeats_the_paper(entry) or not _has_published_settings(entry):
        return None
    own = (plugins.prior.name, plugins.prior.options.get("sigma"), entry.sparsity)
    for row in reported()[plugins.task.name, plugins.model.name]:
        sigma, sparsity = (float(row[key]) if key in row else None for key in ("sigma", "sparsity"))
        if (row["prior"], sigma, sparsity) == own and metric in row:
            return row[metric]
    return None


def _has_published_settings(entry: Entry) -> bool:
    plugins = entry.plugins
    if plugins.prior is None:
        return False
    expected = _PUBLISHED_OPTIONS | rules.PAPER_NARROWER.get(
        (plugins.model.name, plugins.prior.name), {}
    )
    return (
        all(expected.get(key, value) == value for key, value in plugins.prior.options.items())
        and plugins.method.name == rules.PAPER_METHOD
        and (plugins.pruner is None or plugins.pruner.name == rules.PAPER_PRUNER)
        and (entry.fit_value("start"), entry.fit_value("kl_weight")) == ("random", 1)
        and entry.candidates == 1
    )


def reported_columns(table: Table) -> list[str]:
    """Those of the NLL and the first other metric for which the paper gives any entry's figure."""
    names = ["nll", *table.columns[:1]]
    return [n for n in names if any(reported_figure(s.entry, n) for s in table.standings)]


def agreement(entries: Sequence[Entry]) -> str:
    """Whether the paper reproduces, in a few sentences, from the accuracies that both have."""
    gaps = {
        entry.id: (entry, fmean(run.metrics["accuracy"] for run in entry.finished) - float(figure))
        for entry in entries
        if entry.finished and (figure := reported_figure(entry, "accuracy"))
    }
    whole = [(entry, gap) for entry, gap in gaps.values() if "shortened" not in entry.flags]
    # They are named, or a rival's agreement on the same data would pass for theirs.
    left_out = "".join(
        f" That leaves out {entry.label} on {_task(entry)}, whose training was cut short, "
        f"and which is {abs(100 * gap):.1f} points {'below' if gap < 0 else 'above'} the paper."
        for entry, gap in gaps.values()
        if "shortened" in entry.flags
    )
    if not whole:
        return "None of the paper's accuracies has been run here at full length."
    tasks = sorted({_task(entry) for entry, _ in whole})
    worst = max(abs(gap) for _, gap in whole)
    outdated = sum(bool(entry.outdated_by) for entry, _ in whole)
    how_many = "all" if outdated == len(whole) else outdated
    return (
        f"On {' and '.join(tasks)}, our {len(whole)} runs of the paper's settings come within "
        f"{math.ceil(1000 * worst) / 10} points of its accuracies"
        + (f", though {how_many} of them ran before a correction" if outdated else "")
        + f".{left_out} Its other accuracies have not been run at full length."
    )


def _task(entry: Entry) -> str:
    return TASKS.get(entry.plugins.task.name, entry.plugins.task.name)
