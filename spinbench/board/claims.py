"""What a table shows, in words. Every claim follows from the table's own tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from spinbench.board.grouping import set_up_of
from spinbench.board.standings import Estimate, Standing, Table
from spinbench.board.titles import entry_title
from spinbench.results.significance import Difference, Rank
from spinbench.results.summary import spell_estimate

_MOST_FINDINGS = 3


@dataclass(frozen=True)
class Finding:
    """What one table says about the priors in it."""

    table: Table
    best: Standing
    """The ranked entry with a prior that has the lowest mean NLL."""
    rivals: int
    close_rivals: int
    """The other entries with a prior that it does not beat significantly."""

    @property
    def against_dense(self) -> Difference | None:
        return self.best.against.get("dense")

    @property
    def tries(self) -> int:
        """How many of the ranked entries have the same prior as the best, and so had a chance."""
        names = [prior.name for s in self.table.ranked if (prior := s.entry.plugins.prior)]
        return names.count(names[0])

    @property
    def certainty(self) -> str:
        if not self.close_rivals:
            return "It is significantly better than each of the others."
        if self.rivals == 1:
            return "With all pairs tested, it is not significantly better than the other one."
        beaten = self.rivals - self.close_rivals
        return (
            f"With all pairs tested, it is significantly better than {beaten or 'none'} "
            f"of the other {self.rivals}."
        )

    @property
    def against_plain_network(self) -> str:
        difference = self.against_dense
        if difference is None:
            return ""
        if difference.significant:
            word = "better" if difference.mean < 0 else "worse"
            return f"It is significantly {word} than the plain network."
        if difference.mean < 0:
            return "It is ahead of the plain network, but not significantly."
        return "It does not beat the plain network."


def spell(estimate: Estimate | Difference | None, signed: bool = False) -> str:
    if estimate is None:
        return "-"
    text = spell_estimate(estimate.mean, estimate.margin)
    return f"+{text}" if signed and estimate.mean > 0 else text


def spell_rank(rank: Rank | None) -> str:
    """Such as "2 (1-4)": the position, then its interval."""
    if rank is None:
        return "-"
    return f"{rank.position} ({rank.low}\N{EN DASH}{rank.high})"


def finding(table: Table) -> Finding | None:
    """None if the table ranks fewer than two entries with a prior."""
    with_prior = [standing for standing in table.ranked if standing.entry.plugins.prior]
    if len(with_prior) < 2:
        return None
    best, *rivals = with_prior
    return Finding(table, best, len(rivals), sum(not table.beats(best, rival) for rival in rivals))


def verdict(table: Table) -> str:
    """A sentence or three for the head of a table."""
    with_prior = [standing.entry for standing in table.standings if standing.entry.plugins.prior]
    if with_prior and all(entry.outdated_by for entry in with_prior):
        return "Every entry with a prior is outdated, so none is ranked until it is run again."
    if not table.ranked:
        return "No entry is ranked here. Each row says why."
    found = finding(table)
    if found is None:
        return "Fewer than two priors are ranked here, so this table compares none."
    best = f"Of the entries with a prior, {entry_title(found.best)} has the lowest mean NLL."
    return f"{best} {found.certainty} {found.against_plain_network}".rstrip()


def widest_findings(tables: Sequence[Table]) -> list[Finding]:
    """The findings of the tables that compare the most priors, whatever their results."""
    comparing = [table for table in tables if _distinct_priors(table) > 1]
    comparing.sort(key=lambda t: (t.example.partial, -_distinct_priors(t), t.shortened))
    return [found for table in comparing[:_MOST_FINDINGS] if (found := finding(table))]


def outdone(found: Finding, tables: Sequence[Table]) -> Finding | None:
    """The best finding with a lower NLL on the same data and network, under other terms of fit."""
    set_up = set_up_of(found.table.example)
    others = [finding(table) for table in tables if set_up_of(table.example) == set_up]
    lower = [other for other in others if other and other.best.score < found.best.score]
    return min(lower, key=lambda other: other.best.score, default=None)


def summary_of(findings: Sequence[Finding]) -> str:
    """What several findings come to, as counts."""
    if len(findings) < 2:
        return ""
    clear = sum(not found.close_rivals for found in findings)
    text = f"{clear or 'None'} of them {'has' if clear < 2 else 'have'} a clear winner."
    differences = [found.against_dense for found in findings]
    if all(differences):
        wins = sum(one.significant and one.mean < 0 for one in differences if one)
        text += f" In {wins or 'none'} of them, the best prior clearly beats the plain network."
    return text


def _distinct_priors(table: Table) -> int:
    return len({prior.name for s in table.ranked if (prior := s.entry.plugins.prior)})
