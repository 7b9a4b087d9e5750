"""A lineup's entries beside one of them, on one metric."""

from collections.abc import Iterator

from spinbench.reporting.columns import metric_named
from spinbench.reporting.flags import DISQUALIFYING_FLAGS
from spinbench.reporting.lineup import Lineup, Standing, differences
from spinbench.reporting.names import USUAL_REFERENCE
from spinbench.reporting.statistics import MOST_SEEDS, seeds_needed


class Comparison:
    """The paired differences from the entry labelled `against`, which the lineup need not have.

    By default that is the run's first prior if the board is there too, or else the usual reference.
    """

    def __init__(self, lineup: Lineup, metric: str = "nll", against: str | None = None) -> None:
        self.lineup, self.metric = lineup, metric
        by_label = {standing.label: standing for standing in lineup.standings}
        own = [standing for standing in lineup.standings if not standing.published]
        if against is None and len(own) == len(by_label) and USUAL_REFERENCE in by_label:
            against = USUAL_REFERENCE
        self.against = against or next((s for s in own if s.rows[0].prior), own[0]).label
        self._reference = reference = by_label.get(self.against)
        self._reference_seeds = reference.scores(metric).keys() if reference else set()
        self.differences = differences(lineup.standings, reference, metric) if reference else {}
        self._direction = metric_named(metric).direction
        self.standings = list(lineup.standings)
        """From the best mean, if the metric has a better direction."""
        if self._direction:
            self.standings.sort(key=self._place)

    def is_incomplete(self, standing: Standing) -> bool:
        """Whether it lacks a seed that it declared, or that the reference has."""
        seeds = standing.scores(self.metric).keys()
        return len(seeds) < len(standing.rows) or not self._reference_seeds <= seeds

    def is_best(self, standing: Standing) -> bool:
        best = (False, self.standings[0].score(self.metric))
        return bool(self._direction) and len(self.standings) > 1 and self._place(standing) == best

    def seeds_needed(self, standing: Standing) -> int | None:
        """For a difference that is open, how many seeds in all would probably settle it."""
        difference = self.differences.get(standing)
        if difference is None or difference.significant:
            return None
        return seeds_needed(difference, len(self.differences), self.lineup.test_ratio)

    def verdict(self, standing: Standing) -> str:
        difference = self.differences.get(standing)
        if difference is None:
            return "reference" if standing is self._reference else "no test"
        if difference.significant and self._direction:
            return "better" if self._direction * difference.mean < 0 else "worse"
        if difference.significant:
            return "lower" if difference.mean < 0 else "higher"
        if difference.mean == difference.spread == 0:
            return "identical"
        return f"open: {self.seeds_needed(standing) or f'over {MOST_SEEDS}'} seeds"

    def notes(self, standing: Standing) -> Iterator[str]:
        """Why it lacks a test or some seeds, and then its own notes."""
        seeds = standing.scores(self.metric).keys()
        shared = len(seeds & self._reference_seeds)
        if not seeds:
            yield f"It has no {self.metric}."
        elif self._reference is None:
            yield f"This benchmark has no '{self.against}' to pair it with."
        elif shared < 2 and standing is not self._reference:
            yield f"A test needs two seeds in common with '{self.against}', and it has {shared}."
        elif seeds != self._reference_seeds:
            yield f"Paired on the {shared} seeds that it has in common with '{self.against}'."
        yield from standing.notes()

    def flat_rows(self) -> Iterator[dict[str, object]]:
        """The rows of the JSON, the CSV and the DataFrame."""
        for standing in self.standings:
            difference, estimate = self.differences.get(standing), standing.estimate(self.metric)
            yield {
                "benchmark": self.lineup.title,
                "label": standing.label,
                "metric": self.metric,
                "mean": estimate and estimate.mean,
                "against": self.against,
                "difference": difference and difference.mean,
                "margin": difference and difference.margin,
                "p": difference and difference.p,
                "significant": bool(difference and difference.significant),
                "seeds": difference.seeds if difference else len(standing.scores(self.metric)),
                "seeds_needed": self.seeds_needed(standing),
                "candidates": standing.rows[0].candidates,
                "published": standing.published,
                "flags": ", ".join(standing.flags),
                "note": " ".join(self.notes(standing)),
            }

    def conclusion(self) -> str:
        """What it shows, in words. Empty if it has no best entry."""
        if not self.is_best(best := self.standings[0]):
            return ""
        title = metric_named(self.metric).title
        start = f"On {self.lineup.title}, '{best.label}' has the lowest {title}"
        if not self.differences:
            return f"{start}, but a test needs at least two seeds."
        found = [
            f"Significantly {verdict} than '{self.against}': {', '.join(labels)}."
            for verdict in ("better", "worse")
            if (labels := [f"'{s.label}'" for s in self.standings if self.verdict(s) == verdict])
        ]
        if not found:
            return f"{start}, but no entry differs significantly from '{self.against}'."
        return " ".join([f"{start}.", *found])

    def _place(self, standing: Standing) -> tuple[bool, float]:
        """As on the board, an entry that lacks seeds or is flagged as broken cannot be the best."""
        is_broken = any(flag in DISQUALIFYING_FLAGS for flag in standing.flags)
        return is_broken or self.is_incomplete(standing), standing.score(self.metric)
