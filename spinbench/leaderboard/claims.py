"""What the tables say, in words."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from spinbench.leaderboard.standings import Estimate, Table
from spinbench.result_tables.summary import spell_estimate


@dataclass(frozen=True)
class Overall:
    """Mean ranks over several benchmarks, for the entries that are ranked in every one."""

    title: str
    tables: list[Table]
    mean_ranks: list[tuple[str, float]]
    left_out: int


def spell(estimate: Estimate | None, signed: bool = False) -> str:
    if estimate is None:
        return "-"
    return "+" * (signed and estimate.mean > 0) + spell_estimate(estimate.mean, estimate.margin)


def conditions(table: Table) -> list[str]:
    terms, entry = table.group.terms, table.example
    epochs = terms["epochs"]
    count, stage = (epochs, "fit") if epochs else (entry.settings.dense.epochs, "dense")
    words = [f"{count} {stage} epoch" + "s" * (count != 1)]
    words += [f"{terms['passes']} passes each"] * (terms["passes"] not in (None, 1))
    return words + [f"KL weight {terms['kl_weight']}"] * (terms["kl_weight"] is not None)


def cautions(table: Table) -> list[str]:
    return ["partial data"] * table.example.partial + ["shortened"] * table.example.shortened


def full_title(table: Table) -> str:
    return ", ".join([table.example.benchmark, *conditions(table), *cautions(table)])


def verdict(table: Table) -> str:
    ranked = table.ranked
    if not ranked:
        return "No claim: no entry has finished all of at least two seeds."
    first = ranked[0]
    rivals = [standing for standing in ranked if standing.score != first.score]
    if not rivals or table.lead is None:
        return f"No claim: {first.entry.label} has no rival to be ranked against."
    gap = spell(Estimate(-table.lead.mean, table.lead.margin))
    tied = sum(standing.rank == 1 for standing in rivals)
    if first.rank == 1 and not tied:
        return f"{first.entry.label} leads, by {gap} in NLL over {rivals[0].entry.label}."
    return (
        f"No clear leader: {tied + (first.rank == 1)} entries share rank 1. {first.entry.label} "
        f"has the lowest NLL, by {gap} over {rivals[0].entry.label}."
    )


def overall(tables: Sequence[Table]) -> list[Overall]:
    families: dict[str, list[Table]] = {}
    for table in tables:
        if len(table.ranked) > 1:
            words = [f"{table.example.protocol} protocol", *conditions(table), *cautions(table)]
            families.setdefault(", ".join(words), []).append(table)
    summaries = []
    for title, members in families.items():
        places = [{s.entry.label: s.rank or 0 for s in reversed(t.ranked)} for t in members]
        everywhere = set.intersection(*map(set, places))
        if len(members) > 1 and everywhere:
            means = [(label, statistics.fmean(p[label] for p in places)) for label in everywhere]
            means.sort(key=lambda pair: pair[::-1])
            labels = {standing.entry.label for table in members for standing in table.standings}
            summaries.append(Overall(title, members, means, len(labels - everywhere)))
    return summaries
