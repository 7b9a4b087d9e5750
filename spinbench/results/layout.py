"""Comparisons as text: a table for each benchmark, or one row for each entry in JSON and CSV."""

import json
from collections.abc import Sequence

from spinbench.board.claims import spell
from spinbench.results.formats import csv_text, render_summaries
from spinbench.results.marks import legend, marked
from spinbench.results.pairing import Comparison, Outcome, direction, which_is_better
from spinbench.results.paper import paper_tables
from spinbench.results.significance import MOST_SEEDS
from spinbench.results.summary import Summary


def render_comparisons(comparisons: Sequence[Comparison], style: str) -> str:
    if style == "latex":
        return paper_tables(comparisons)
    if style in ("json", "csv"):
        rows = [row for comparison in comparisons for row in comparison.flat_rows()]
        return json.dumps(rows, indent=1) if style == "json" else csv_text(rows)
    return render_summaries(list(map(summarize_comparison, comparisons)), style)


def summarize_comparison(comparison: Comparison) -> Summary:
    """One comparison as a table of text, which the report shows too."""
    metric, against, outcomes = comparison.metric, comparison.against, comparison.outcomes
    body = [
        [
            marked(outcome.label, outcome.marks),
            str(outcome.seeds),
            spell(outcome.estimate),
            spell(outcome.difference, signed=True),
            f"{outcome.difference.p:.2g}" if outcome.difference else "-",
            _verdict(comparison, outcome),
        ]
        for outcome in outcomes
    ]
    notes = [
        f"Means over n seeds, ± the half-width of the 95 % t interval. A difference is the entry "
        f"less '{against}', paired by seed.",
        "Verdicts are at 5 % after Holm's correction. The intervals and p are uncorrected.",
    ]
    if any(outcome.difference and not outcome.difference.significant for outcome in outcomes):
        notes.append(
            "An open verdict gives the seeds in all that would show a true difference of this size "
            "4 times in 5. It is a rough guide: choose the number once, before running them."
        )
    if comparison.widened:
        notes.append("Intervals and tests allow for the overlap of the seeds' splits.")
    if any(outcome.published for outcome in outcomes):
        own = ", ".join(f"'{outcome.label}'" for outcome in outcomes if not outcome.published)
        notes.append(f"From this run: {own}. The other entries are the board's.")
    notes += legend({mark for outcome in outcomes for mark in outcome.marks})
    labels_by_note: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.note:
            labels_by_note.setdefault(outcome.note, []).append(outcome.label)
    notes += [f"{', '.join(labels)}: {note}" for note, labels in labels_by_note.items()]
    title = f"{comparison.benchmark}: {metric}{which_is_better(metric)}, against {against}"
    if any(outcome.partial for outcome in outcomes):
        title += " (partial data)"
    return Summary(title, ["entry", "n", metric, "difference", "p", "verdict"], body, notes)


def conclusion(comparison: Comparison) -> str:
    """What a comparison of NLLs shows, in a sentence. Empty if it has no best entry."""
    best = next((outcome.label for outcome in comparison.outcomes if outcome.is_best), None)
    if best is None:
        return ""
    start = f"On {comparison.benchmark}, '{best}' has the lowest NLL"
    if not any(outcome.difference for outcome in comparison.outcomes):
        return f"{start}, but a test needs at least two seeds."
    found = []
    for verdict in ("better", "worse"):
        labels = [f"'{o.label}'" for o in comparison.outcomes if _verdict(comparison, o) == verdict]
        if labels:
            verb = "is" if len(labels) == 1 else "are"
            found.append(f"{', '.join(labels)} {verb} significantly {verdict}")
    if not found:
        return f"{start}, but no entry differs significantly from '{comparison.against}'."
    return f"{start}; beside '{comparison.against}', {' and '.join(found)}."


def _verdict(comparison: Comparison, outcome: Outcome) -> str:
    difference, sign = outcome.difference, direction(comparison.metric)
    if outcome.label == comparison.against:
        return "reference"
    if difference is None:
        return "no test"
    if difference.significant and sign:
        return "better" if sign * difference.mean < 0 else "worse"
    if difference.significant:
        return "lower" if difference.mean < 0 else "higher"
    if difference.mean == difference.spread == 0:
        return "identical"
    return f"open: {outcome.seeds_needed or f'over {MOST_SEEDS}'} seeds"
