"""The paired differences within a lineup, by the board's own statistics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinbench.board import rules
from spinbench.board.standings import Estimate
from spinbench.results.flags import FLAGS
from spinbench.results.lineup import Lineup
from spinbench.results.marks import marks_of
from spinbench.results.rows import Row
from spinbench.results.significance import Difference, differences_from, seeds_needed
from spinbench.results.statistics import mean_and_margin

_LOWER_IS_BETTER = {"nll", "validation_nll", "rmse", "crps", "ece", "brier", "aurc", "fpr95"}
_HIGHER_IS_BETTER = {
    *("accuracy", "pixel_accuracy", "miou", "fwiou"),
    *("auroc_msp", "auroc_entropy", "auroc_mi"),
}


@dataclass(frozen=True)
class Outcome:
    """How one entry does on one metric, beside the reference."""

    label: str
    prior: str | None
    candidates: int
    """How many settings it was tuned over."""
    estimate: Estimate | None
    seeds: int
    """How many seeds its mean is over."""
    marks: frozenset[str]
    partial: bool
    published: bool
    difference: Difference | None
    seeds_needed: int | None
    """For a difference that is not significant, how many seeds in all would probably settle it."""
    incomplete: bool
    """Whether it lacks a seed that it declared, or that the reference has."""
    note: str
    is_best: bool = False


@dataclass(frozen=True)
class Comparison:
    """All the entries of one benchmark on one metric, from the best mean if there is a best."""

    benchmark: str
    metric: str
    against: str
    outcomes: list[Outcome]
    widened: bool
    """Whether the intervals allow for splits that overlap."""

    def flat_rows(self) -> list[dict[str, object]]:
        """The rows of the JSON, the CSV and the DataFrame."""
        rows = []
        for outcome in self.outcomes:
            difference = outcome.difference
            row: dict[str, object] = {
                "benchmark": self.benchmark,
                "label": outcome.label,
                "metric": self.metric,
                "mean": outcome.estimate and outcome.estimate.mean,
                "against": self.against,
                "difference": difference and difference.mean,
                "margin": difference and difference.margin,
                "p": difference and difference.p,
                "significant": bool(difference and difference.significant),
                "seeds": difference.seeds if difference else outcome.seeds,
                "seeds_needed": outcome.seeds_needed,
                "candidates": outcome.candidates,
                "published": outcome.published,
                "flags": ", ".join(flag for flag in FLAGS if flag in outcome.marks),
                "note": outcome.note,
            }
            rows.append(row)
        return rows


def direction(metric: str) -> int:
    """1 if lower values are better, -1 if higher ones are, and 0 if that is not known."""
    stem = metric.partition("/")[0].removesuffix("_shift").removesuffix("_scaled")
    if stem in _LOWER_IS_BETTER:
        return 1
    return -1 if stem in _HIGHER_IS_BETTER else 0


def which_is_better(metric: str) -> str:
    """Words to put after the metric's name."""
    return {1: " (lower is better)", -1: " (higher is better)", 0: ""}[direction(metric)]


def compare_lineup(lineup: Lineup, metric: str, against: str) -> Comparison:
    """Each entry less the entry labelled `against`, which the lineup need not have."""
    entries = lineup.entries
    test_ratio = max(row.test_ratio for row in lineup.rows)
    values = {label: _by_seed(rows, metric) for label, rows in entries.items()}
    differences = _differences(values, against, test_ratio)
    outcomes = []
    for label, rows in entries.items():
        own, difference = values[label], differences.get(label)
        needed = None
        if difference and not difference.significant:
            needed = seeds_needed(difference, len(differences), test_ratio)
        notes = [_pairing_note(label, values, against, metric), _failure_note(rows)]
        if rows[0].candidates > 1:
            notes.append(f"The best of {rows[0].candidates} by validation NLL.")
        if label in lineup.notes:
            notes.append(f"Not paired with the board: {lineup.notes[label]}")
        outcome = Outcome(
            label=label,
            prior=rows[0].prior,
            candidates=rows[0].candidates,
            estimate=Estimate(*mean_and_margin([*own.values()], test_ratio)) if own else None,
            seeds=len(own),
            marks=frozenset(marks_of(rows)),
            partial=any(row.partial for row in rows),
            published=label in lineup.published,
            difference=difference,
            seeds_needed=needed,
            incomplete=len(own) < len(rows) or not values.get(against, {}).keys() <= own.keys(),
            note=" ".join(filter(None, notes)),
        )
        outcomes.append(outcome)
    ordered = _best_first(outcomes, direction(metric))
    return Comparison(lineup.benchmark, metric, against, ordered, widened=test_ratio > 0)


def _by_seed(rows: Sequence[Row], metric: str) -> dict[int, float]:
    return {row.seed: row[metric] for row in rows if row.ok and row.get(metric) is not None}


def _differences(
    values: Mapping[str, Mapping[int, float]], against: str, test_ratio: float
) -> dict[str, Difference]:
    if not values.get(against):
        return {}
    scores = [[own.get(seed, math.nan) for seed in values[against]] for own in values.values()]
    found = differences_from(np.array(scores, float), list(values).index(against), test_ratio)
    return {label: one for label, one in zip(values, found, strict=True) if one}


def _pairing_note(
    label: str, values: Mapping[str, Mapping[int, float]], against: str, metric: str
) -> str:
    own = values[label]
    if not own:
        return f"It has no {metric}."
    if label == against:
        return ""
    if against not in values:
        return f"This benchmark has no '{against}' to pair it with."
    shared = len(own.keys() & values[against].keys())
    if shared < 2:
        return f"A test needs two seeds in common with '{against}', and it has {shared}."
    if own.keys() != values[against].keys():
        return f"Paired on the {shared} seeds that it has in common with '{against}'."
    return ""


def _failure_note(rows: Sequence[Row]) -> str:
    lacking = [str(row.seed) for row in rows if not row.ok]
    return f"No result for seed {', '.join(lacking)}." if lacking else ""


def _best_first(outcomes: Sequence[Outcome], sign: int) -> list[Outcome]:
    """As on the board, an entry that lacks seeds or is flagged as broken cannot be the best."""
    if not sign:
        return list(outcomes)

    def standing(outcome: Outcome) -> tuple[bool, float]:
        if outcome.estimate is None:
            return True, math.inf
        is_broken = not outcome.marks.isdisjoint(rules.DISQUALIFYING_FLAGS)
        return outcome.incomplete or is_broken, sign * outcome.estimate.mean

    ordered = sorted(outcomes, key=standing)
    is_barred, best = standing(ordered[0])
    if is_barred or len(ordered) == 1:
        return ordered
    return [replace(one, is_best=standing(one) == (False, best)) for one in ordered]
