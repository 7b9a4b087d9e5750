"""The static site, and its downloads."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from spinbench.board import published, rules, titles
from spinbench.board.contest import Contender, contenders, handicap
from spinbench.board.entry import COMMAND_START, Entry
from spinbench.board.rendering import GENERATOR, asset, render_page
from spinbench.board.standings import Placing, Table, rank_entries
from spinbench.contracts.settings import TABLES
from spinbench.errors import InputError
from spinbench.reporting import names
from spinbench.reporting.columns import METRICS
from spinbench.reporting.flags import DISQUALIFYING_FLAGS, MARKS
from spinbench.reporting.formats import TextTable, render_records, render_tables
from spinbench.reporting.lineup import Standing
from spinbench.reporting.rows import with_all_columns
from spinbench.reporting.statistics import spell
from spinbench.reporting.tables import table_of

_ASSETS = ("style.css", "tables.js", "copy.js")
_GUIDES = ("install.html", "submit.html", "cite.html", "reported.html")
_PAGES_OF_TABLES = ("contest.html", "standard.html", "paper.html", "studies.html")
_PADDING = 0.06
_PLACE_COLUMNS = ("table", "position", "rank_low", "rank_high")


def build_site(entries: Sequence[Entry], out: Path, repository: str | None = None) -> None:
    """Writes the site into `out`. `repository` is the web address of the project's source.

    An earlier site stays whole until the new one is complete. Other files in `out` stay.
    """
    if repository and not re.fullmatch(r"https?://[\w.:-]+(/[\w.~%/-]*)?", repository):
        raise InputError(f"--repository: '{repository}' is not a web address. Give https://...")
    _refuse_foreign(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".building-") as name:
        scratch = Path(name)
        (scratch / "entries").mkdir()
        for path, text in _files(entries, (repository or "").rstrip("/")):
            (scratch / path).write_text(text + "\n", encoding="utf-8")
        shutil.rmtree(out / "entries", ignore_errors=True)
        for made in scratch.iterdir():
            made.replace(out / made.name)


def _refuse_foreign(out: Path) -> None:
    index = out / "index.html"
    if index.is_file() and GENERATOR.encode() in index.read_bytes():
        return
    ours = (
        "index.html",
        "entries",
        "results.*",
        *_GUIDES,
        *_PAGES_OF_TABLES,
        "verdicts.json",
        *_ASSETS,
    )
    if out.is_file() or any(any(out.glob(pattern)) for pattern in ours):
        raise InputError(f"{out}: holds files that the site would overwrite. Choose another --out.")


def _files(entries: Sequence[Entry], repository: str) -> Iterator[tuple[str, str]]:
    """The path and the text of each file."""
    tables = rank_entries(entries)
    shared = {
        "names": names,
        "spell": spell,
        "nll_axis": nll_axis,
        "gain_axis": gain_axis,
        "metrics": METRICS,
        "disqualifying": DISQUALIFYING_FLAGS,
        "published": published,
        "rules": rules,
        "titles": titles,
        "marks": MARKS,
        "repository": repository,
        "version": version("spinbench"),
    }
    found = contenders(entries)
    pages = {name: [t for t in tables if _page_of(t) == name] for name in _PAGES_OF_TABLES}
    paper = published.agreement(entries)
    verdicts = {"contenders": found, "handicap": handicap(found)}
    yield "index.html", render_page("board.html", **shared, **verdicts, pages=pages, paper=paper)
    yield "verdicts.json", render_records([one.record() for one in found if one.overall], "json")
    for name, shown in pages.items():
        filters = _filters([standing.entry for table in shown for standing in table.standings])
        values = {
            "page": name,
            "tables": _suite_by_suite(shown),
            "filters": filters,
            "paper": paper,
        }
        yield name, render_page("tables.html", **shared, **values)
    for name in _GUIDES:
        yield name, render_page(name, **shared, year=date.today().year)
    places: dict[str, list[tuple[str, str, Table, Placing]]] = {}
    for table in tables:
        title = titles.title(table)  # once, as it reads every row of the table
        for standing in table.standings:
            places.setdefault(standing.entry.id, []).append(
                (title, _page_of(table), table, standing)
            )
    for entry in entries:
        own = {"places": places[entry.id], "settings": _settings(entry), "command": _command(entry)}
        page = render_page("entry.html", **shared, **own, entry=entry, root="../")
        yield f"entries/{entry.file_stem}.html", page
    yield from ((name, asset(name)) for name in _ASSETS)
    yield from downloads(tables).items()


def _page_of(table: Table) -> str:
    if table.suite in (rules.CONTEST, rules.STANDARD):
        return f"{table.suite}.html"
    return "paper.html" if published.repeats_the_paper(table.example) else "studies.html"


def _suite_by_suite(tables: Sequence[Table]) -> list[Table]:
    """The tables in their order, except that those of one suite follow its first."""
    suites = [table.suite for table in tables]
    return sorted(tables, key=lambda table: suites.index(table.suite))


def _filters(entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    """For each field that a reader can filter by, the names on the board and their titles."""
    filters = {}
    for kind, words in (("task", names.TASKS), ("prior", names.PRIORS), ("method", {})):
        present = {plugin.name for entry in entries if (plugin := getattr(entry.plugins, kind))}
        filters[kind] = {name: words.get(name, name) for name in sorted(present)}
    return filters


def _settings(entry: Entry) -> Mapping[str, Mapping[str, object]]:
    """The settings that the entry used, under the headings of its page."""
    plugins = {
        kind: {"name": plugin.name, **plugin.options, "version": plugin.version}
        for kind, plugin in entry.plugins
        if plugin and kind != "ood"
    }
    tables = {name: dict(getattr(entry.settings, name)) for name in TABLES}
    tables["fit"] = {key: entry.fit_value(key) for key in tables["fit"] if key in entry.fit_keys}
    if not entry.plugins.pruner:
        del tables["finetune"], tables["prune"]
    general = {
        "numerics": entry.numerics,
        "protocol": entry.protocol,
        **{name: value for name, value in entry.settings if name not in TABLES},
        "sparsity": entry.sparsity,
        "ood": [task.name for task in entry.plugins.ood],
    }
    tuned = {f"tune ({kind})": table for kind, table in entry.tune.items()}
    return {"general": general, **plugins, **tuned, **tables}


def _command(entry: Entry) -> str:
    """The entry's command, with an option on each line."""
    options = [shlex.join(option) for option in entry.command_options]
    return " \\\n  ".join([shlex.join(COMMAND_START), *options])


@dataclass(frozen=True)
class Axis:
    """A linear scale from values to per cent of a plot's width."""

    low: float
    high: float
    most_ticks: int
    whole_ticks: bool = False

    @classmethod
    def around(cls, values: Sequence[float], most_ticks: int, whole_ticks: bool = False) -> "Axis":
        low, high = min(values), max(values)
        padding = _PADDING * (high - low or abs(high) or 1.0)
        return cls(low - padding, high + padding, most_ticks, whole_ticks)

    def place(self, value: float) -> float:
        return round(min(100, max(0, 100 * (value - self.low) / (self.high - self.low))), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The place and the text of each tick."""
        locator = MaxNLocator(self.most_ticks, steps=[1, 2, 5, 10], integer=self.whole_ticks)
        values = locator.tick_values(self.low, self.high)
        return [(self.place(tick), f"{tick:.6g}") for tick in values if self.low < tick < self.high]


def nll_axis(table: Table) -> Axis:
    """An axis that holds the NLL's interval for each ranked entry, or for all if few are."""
    ends = [
        nll.mean + side * (nll.margin or 0)
        for standing in (table.ranked if len(table.ranked) > 2 else table.standings)
        if (nll := standing.estimate("nll"))
        for side in (-1, 1)
    ]
    return Axis.around(ends or [0.0], most_ticks=3)


def gain_axis(found: Sequence[Contender]) -> Axis:
    """An axis that holds zero, and every overall interval."""
    gains = [one.overall for one in found if one.overall]
    ends = [gain.mean + side * gain.margin for gain in gains for side in (-1, 1)]
    return Axis.around([-2 * rules.EQUIVALENT_GAIN, 2 * rules.EQUIVALENT_GAIN, *ends], most_ticks=5)


def downloads(tables: Sequence[Table]) -> dict[str, str]:
    """The text of each file, by its name."""
    rows, places = [], []
    for table in tables:
        definition = titles.definition(table)
        for standing in table.standings:
            entry = standing.entry
            own_sets = next((run.ood_set for run in entry.finished), None), entry.settings.shifts
            for row in entry.rows(standing.label, *own_sets):
                rank = standing.rank if row.seed in table.seeds else None
                place = astuple(rank) if rank else (None, None, None)
                rows.append(row)
                places.append(dict(zip(_PLACE_COLUMNS, (definition, *place), strict=True)))
    records = [row | place for row, place in zip(with_all_columns(rows), places, strict=True)]
    texts = list(map(_as_text, tables))
    return {
        "results.json": render_records(records, "json"),
        "results.csv": render_records(records, "csv"),
        "results.md": render_tables(texts, "markdown"),
        "results.tex": render_tables(texts, "latex"),
    }


def _as_text(table: Table) -> TextTable:
    cells: dict[Standing, dict[str, str]] = {
        standing: {"rank": str(standing.rank or "-")}
        | {name: spell(standing.estimate(name)) for name in ("nll", *table.columns[:2])}
        for standing in table.standings
    }
    details = [*titles.model_options(table), *titles.conditions(table)]
    details += ["provisional"] * table.provisional
    explanation = ["A rank is the position by mean NLL, with its 95 % interval."]
    return table_of(table, f"{titles.title(table)} ({', '.join(details)})", cells, explanation)
