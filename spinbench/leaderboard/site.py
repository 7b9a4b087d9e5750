"""The static site."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from spinbench.errors import InputError
from spinbench.leaderboard import claims, plots, rules
from spinbench.leaderboard.downloads import columns_of, downloads
from spinbench.leaderboard.entry import COMMAND_START, Entry
from spinbench.leaderboard.published import reported
from spinbench.leaderboard.standings import Standing, Table, rank_entries
from spinbench.pages.rendering import GENERATOR, asset, render_page

_ASSETS = ("style.css", "tables.js")


def build_site(entries: Sequence[Entry], out: Path) -> None:
    """An earlier site stays whole until the new one is complete. Other files in `out` stay."""
    _refuse_foreign(out)
    tables = rank_entries(entries)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".building-") as name:
        scratch = Path(name)
        (scratch / "entries").mkdir()
        for path, text in _files(entries, tables):
            (scratch / path).write_text(text + "\n", encoding="utf-8")
        shutil.rmtree(out / "entries", ignore_errors=True)
        for made in scratch.iterdir():
            made.replace(out / made.name)


def _refuse_foreign(out: Path) -> None:
    index = out / "index.html"
    if index.is_file() and GENERATOR in index.read_text("utf-8", "replace"):
        return
    ours = ("index.html", "reported.html", "entries", "results.*", *_ASSETS)
    if out.is_file() or any(any(out.glob(pattern)) for pattern in ours):
        raise InputError(f"{out}: holds files that the site would overwrite. Choose another --out.")


def _files(entries: Sequence[Entry], tables: Sequence[Table]) -> Iterator[tuple[str, str]]:
    helpers = {"claims": claims, "rules": rules, "plots": plots, "columns_of": columns_of}
    overview = {"tables": tables, "overall": claims.overall(tables), "entries": entries}
    yield "index.html", render_page("board.html", **helpers, **overview, reported=reported())
    yield "reported.html", render_page("reported.html", **helpers, reported=reported())
    places: dict[str, list[tuple[Table, Standing]]] = {}
    for table in tables:
        for standing in table.standings:
            places.setdefault(standing.entry.id, []).append((table, standing))
    for entry in entries:
        details = {"places": places[entry.id], "settings": _settings(entry), "root": "../"}
        page = render_page("entry.html", **helpers, **details, entry=entry, command=_lines(entry))
        yield f"entries/{entry.file_stem}.html", page
    yield from ((name, asset(name)) for name in _ASSETS)
    yield from downloads(entries, tables).items()


def _settings(entry: Entry) -> Mapping[str, Mapping[str, object]]:
    plugins = {
        kind: {"name": plugin.name, **plugin.options, "version": plugin.version}
        for kind, plugin in entry.plugins
        if plugin and kind != "ood"
    }
    tables = {name: dict(table) for name, table in entry.settings if name != "precision"}
    tables["fit"] = {key: entry.fit_value(key) for key in tables["fit"] if key in entry.fit_keys}
    if not entry.plugins.pruner:
        del tables["finetune"], tables["prune"]
    general = {
        "protocol": entry.protocol,
        "precision": entry.settings.precision,
        "sparsity": entry.sparsity,
        "ood": [task.name for task in entry.plugins.ood],
    }
    tuned = {f"tune ({kind})": table for kind, table in entry.tune.items()}
    return {"general": general, **plugins, **tuned, **tables}


def _lines(entry: Entry) -> str:
    flags = [shlex.join(flag) for flag in entry.command_options]
    return " \\\n  ".join([shlex.join(COMMAND_START), *flags])
