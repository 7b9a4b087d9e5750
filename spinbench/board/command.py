"""The command that reproduces an entry. It spells out every setting, and needs no suite file."""

import json
import re
import shlex
import tomllib
from collections.abc import Mapping
from typing import Any

from spinbench.board.entry import ALWAYS_STATED, COMMAND_START, Entry
from spinbench.contracts.settings import Settings
from spinbench.store.files import slug


def reproducing_command(entry: Mapping[str, Any], limit: int | None) -> str:
    """`entry` holds the fields of an `Entry`, as plain data."""
    words = list(COMMAND_START)
    for key, value in _suite_keys(entry).items():
        words += ["--set", f"{key}={_toml(value)}"]
    if limit:
        words += ["--limit", str(limit)]
    return shlex.join(words)


def command_disagreement(entry: Entry) -> str | None:
    """The first setting that the entry's command gives otherwise than the entry does, if any."""
    given: dict[str, Any] = {}
    for option, text in entry.command_options:
        if option == "--set":
            key, _, value = text.partition("=")
            given[key] = _meaning(value)
        elif not entry.partial:
            return option
    keys = _suite_keys(entry.model_dump())
    expected = {key: _meaning(_toml(value)) for key, value in keys.items()}
    # A name or a label changes no result, and seeds are checked against the table's.
    for key in sorted({*given, *expected} - {"name", "seeds"}):
        if given.get(key) != expected.get(key):
            return key
    return None


def _meaning(text: str) -> Any:
    """The value of a `--set`, without the label of any row in it. Text that is not TOML stays."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
    if not isinstance(value, list):
        return value
    return [{**item, "label": None} if isinstance(item, dict) else item for item in value]


def _suite_keys(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The suite that holds this entry alone."""
    plugins, tune = entry["plugins"], entry["tune"]
    settings = _stated(Settings.model_validate(entry["settings"], strict=False))
    if not plugins["pruner"]:
        del settings["finetune"], settings["prune"]
    # These go into the row itself. At the top of the suite they would override what is tuned.
    fit = settings.pop("fit")
    method = {
        **_plugin_table(plugins["method"]),
        "tune": tune.get("method") or None,
        "fit": {key: fit[key] for key in entry["fit_keys"] if key in fit} or None,
    }
    pruner = plugins["pruner"] and _plugin_table(plugins["pruner"])
    naming = {"label": entry["label"], "sparsity": entry["sparsity"]}
    if plugins["prior"]:
        prior = {**_plugin_table(plugins["prior"]), "tune": tune.get("prior") or None}
        row = {"priors": [{**prior, **naming, "method": {**method, "pruner": pruner}}]}
    else:
        row = {"baselines": [{**method, **naming, "pruner": pruner}]}
    return {
        # Not the suite's own name, whose run folder it would take over.
        "name": f"reproduce-{slug(entry['label'])}",
        "protocol": entry["protocol"],
        "precision": settings.pop("precision"),
        "seeds": entry["seeds"],
        "task": _plugin_table(plugins["task"]),
        "model": _plugin_table(plugins["model"]),
        "ood": list(map(_plugin_table, plugins["ood"])),
        **row,
        **settings,
    }


def _stated(settings: Settings) -> dict[str, Any]:
    """Every setting but the later additions that are at their defaults."""
    stated = settings.model_dump()
    for name in ("dense", "finetune", "fit"):
        table = getattr(settings, name)
        stated[name] = {
            key: value for key, value in table if key in {*stated[name], *ALWAYS_STATED}
        }
    return stated


def _plugin_table(plugin: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": plugin["name"], **plugin["options"]}


def _toml(value: Any) -> str:
    """On one line. TOML has no null, so a key that holds None is left out."""
    if isinstance(value, Mapping):
        pairs = (f"{_key(key)}={_toml(item)}" for key, item in value.items() if item is not None)
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key)
