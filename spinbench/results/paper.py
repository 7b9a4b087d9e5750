"""Comparisons as LaTeX for a paper: entries as rows, and benchmarks as columns."""

import math
from collections.abc import Sequence

from spinbench.board import rules
from spinbench.board.standings import Estimate
from spinbench.board.titles import label_in_words, short_titles
from spinbench.results.latex import Cell, floats, join_floats
from spinbench.results.pairing import Comparison, Outcome, which_is_better
from spinbench.results.summary import spell_estimate

_METRICS = {"nll": "NLL", **rules.COLUMNS}
_MARKS = {
    "data-dependent": ("*", "the prior has seen the training data"),
    "shortened": ("s", "training was cut short"),
    "still improving": ("i", "the ELBO was still improving when the fit ended"),
    "unconverged": ("u", "unconverged: the sampler's chains disagree, or run too hot"),
    "chance-level": ("c", "chance-level predictions"),
    "negative-kl": ("n", "negative KL, so the prior is probably not normalised"),
    "unpruned": ("p", "on some seed nothing was pruned"),
    "grid-edge": ("e", "tuning chose an end of its grid"),
    "outdated": ("o", "from before a correction that changes such results"),
    "incomplete": ("m", "some seeds are missing or failed"),
    "partial": ("d", "only part of the data was used"),
}


def paper_tables(comparisons: Sequence[Comparison]) -> str:
    """A table for each metric and reference."""
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in comparisons:
        groups.setdefault((comparison.metric, comparison.against), []).append(comparison)
    return join_floats([part for columns in groups.values() for part in _table(columns)])


def _table(columns: Sequence[Comparison]) -> list[str]:
    by_label = [{outcome.label: outcome for outcome in column.outcomes} for column in columns]
    outcomes = [outcome for column in columns for outcome in column.outcomes]
    labels = dict.fromkeys([columns[0].against, *(outcome.label for outcome in outcomes)])
    titles = _titles(outcomes)
    decimals = list(map(_decimals, columns))
    body = [
        [
            Cell(titles.get(label, label)),
            *map(_cell, (column.get(label) for column in by_label), decimals),
        ]
        for label in labels
    ]
    header = ["", *short_titles([column.benchmark for column in columns])]
    metric = columns[0].metric
    title = _METRICS.get(metric, metric) + which_is_better(metric)
    notes = _explanation(columns, outcomes, titles.get(columns[0].against, columns[0].against))
    return floats(title, notes, header, body, f"{metric} against {columns[0].against}")


def _titles(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """What a reader of the paper sees for each label."""
    titles = {one.label: label_in_words(one.label, one.prior) for one in outcomes}
    if len(set(titles.values())) < len(titles):
        titles = {label: label for label in titles}
    tuned = {one.label: one.candidates for one in outcomes if one.candidates > 1}
    return titles | {label: f"{titles[label]}, best of {count}" for label, count in tuned.items()}


def _explanation(
    columns: Sequence[Comparison], outcomes: Sequence[Outcome], reference: str
) -> list[str]:
    counts = [outcome.seeds for outcome in outcomes if outcome.seeds] or [0]
    fewest, most = min(counts), max(counts)
    seeds = str(most) if fewest == most else f"{fewest} to {most}"
    notes = [f"Means over {seeds} seeds, ± the half-width of the 95% t interval."]
    if most < 2:
        notes = ["From one seed, so with no intervals and no tests."]
    if any(outcome.is_best for outcome in outcomes):
        notes.append("The best mean of each column is in bold.")
    if any(outcome.difference for outcome in outcomes):
        notes.append(
            f"↓ and ↑ mark a value significantly lower or higher than that of {reference} "
            "(paired t tests at 5%, with Holm's correction within the column)."
        )
    if any(column.widened for column in columns):
        notes.append("Where splits overlap, both have Nadeau and Bengio's correction.")
    used = {mark for outcome in outcomes if outcome.estimate for mark in _marks(outcome)}
    notes += [f"({sign}) {text}." for mark, (sign, text) in _MARKS.items() if mark in used]
    return notes


def _marks(outcome: Outcome) -> set[str]:
    applying = {"incomplete": outcome.incomplete, "partial": outcome.partial}
    return {*outcome.marks, *(mark for mark, applies in applying.items() if applies)}


def _decimals(column: Comparison) -> int:
    """Enough for two digits of the column's narrowest interval, and at most four."""
    margins = [o.estimate.margin for o in column.outcomes if o.estimate and o.estimate.margin]
    return min(max(1 - math.floor(math.log10(min(margins))), 0), 4) if margins else 4


def _cell(outcome: Outcome | None, decimals: int) -> Cell:
    if outcome is None or outcome.estimate is None:
        return Cell("\N{EN DASH}")
    signs = "".join(sign for mark, (sign, _) in _MARKS.items() if mark in _marks(outcome))
    if outcome.difference and outcome.difference.significant:
        signs = ("↓" if outcome.difference.mean < 0 else "↑") + signs
    text = _spelled(outcome.estimate, decimals)
    return Cell(text, bold=outcome.is_best, signs=signs)


def _spelled(estimate: Estimate, decimals: int) -> str:
    mean, margin = estimate.mean, estimate.margin
    if max(abs(mean), margin or 0) >= 1e4:
        return spell_estimate(mean, margin)
    text = f"{mean:.{decimals}f}".replace("-", "\N{MINUS SIGN}")
    return text if margin is None else f"{text}±{margin:.{decimals}f}"
