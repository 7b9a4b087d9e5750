"""The command that reproduces an entry. It spells out every setting, and needs no suite file."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from spinbench.leaderboard.entry import COMMAND_START
from spinbench.settings import TABLES, Settings
from spinbench.store.files import slug


def reproducing_command(entry: Mapping[str, Any], limit: int | None) -> str:
    plugins, tune = entry["plugins"], entry["tune"]
    settings = Settings.model_validate(entry["settings"], strict=False)
    tables = {name: dict(getattr(settings, name)) for name in TABLES}
    method = {**_table(plugins["method"]), "tune": tune.get("method") or None}
    # In the entry and not at the top, where a flag would override what is tuned.
    own = {
        "label": entry["label"],
        "sparsity": entry["sparsity"],
        "pruner": plugins["pruner"] and _table(plugins["pruner"]),
    }
    fit = tables.pop("fit")
    method["fit"] = {key: fit[key] for key in entry["fit_keys"]} or None
    if plugins["prior"]:
        prior = {**_table(plugins["prior"]), "tune": tune.get("prior") or None}
        method |= {"pruner": own.pop("pruner")}
        listed = {"priors": [{**prior, **own, "method": method}]}
    else:
        listed = {"baselines": [method | own]}
    if not plugins["pruner"]:
        del tables["finetune"], tables["prune"]
    keys = {
        # Not the suite's own name, whose run folder it would take over.
        "name": f"reproduce-{slug(entry['label'])}",
        "protocol": entry["protocol"],
        "precision": settings.precision,
        "seeds": entry["seeds"],
        "task": _table(plugins["task"]),
        "model": _table(plugins["model"]),
        "ood": list(map(_table, plugins["ood"])),
        **listed,
        **tables,
    }
    flags = [word for key, value in keys.items() for word in ("--set", f"{key}={_toml(value)}")]
    return shlex.join([*COMMAND_START, *flags, *(["--limit", str(limit)] if limit else [])])


def _table(plugin: Mapping[str, Any]) -> dict[str, Any]:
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
