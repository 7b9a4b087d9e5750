"""Telling the entries of one table apart: unique names, and notes on unusual settings."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from spinbench.board.entry import Entry
from spinbench.contracts.options import show

_MOST_SETTINGS_NAMED = 3


def unique_names(entries: Sequence[Entry], keeping: Collection[str] = ()) -> dict[str, str]:
    """By entry id, its label, extended by what sets it apart from others of the same label.

    The entries whose ids are in `keeping` keep their labels as they are. An outdated entry leaves
    its label to a current one.
    """
    by_label: dict[str, list[Entry]] = {}
    current = {entry.label for entry in entries if not entry.outdated_by}
    for entry in entries:
        is_superseded = entry.outdated_by and entry.label in current
        label = f"{entry.label} (numerics {entry.numerics})" if is_superseded else entry.label
        by_label.setdefault(label, []).append(entry)
    names = {}
    for label, namesakes in by_label.items():
        if len(namesakes) == 1:
            names[namesakes[0].id] = label
            continue
        settings = [_flat_settings(entry) for entry in namesakes]
        for entry, own in zip(namesakes, settings, strict=True):
            differing = [
                f"{key}={value}"
                for key, value in own.items()
                if any(other.get(key) != value for other in settings)
            ]
            detail = ", ".join(differing[:_MOST_SETTINGS_NAMED]) or entry.id
            names[entry.id] = label if entry.id in keeping else f"{label} ({detail})"
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} [{key}]" for key, name in names.items()}


def unusual_settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """By entry id, the settings that split no table but differ from those of most of its rivals."""
    budgets = {entry.id: _budget(entry) for entry in entries}
    notes: dict[str, list[str]] = {key: [] for key in budgets}
    for name in sorted({name for budget in budgets.values() for name in budget}):
        values = {key: budget[name] for key, budget in budgets.items() if name in budget}
        (usual, count), *_ = Counter(values.values()).most_common()
        for key, value in values.items():
            if value != usual or 2 * count <= len(values):
                notes[key].append(f"{name} = {value}")
    return notes


def _budget(entry: Entry) -> dict[str, str]:
    settings = entry.settings
    budget: dict[str, Any] = {"precision": settings.precision}
    if entry.plugins.pruner:
        budget["finetune.epochs"] = settings.finetune.epochs
    if entry.plugins.prior:
        budget["fit.layers"] = entry.fit_value("layers") or "all"
    elif "epochs" in entry.fit_keys:
        # The draws of an entry with a prior are among the terms of its table.
        budget["evaluate.samples"] = settings.evaluate.samples
    return {name: show(value) for name, value in budget.items()}


def _flat_settings(entry: Entry) -> dict[str, str]:
    flat: dict[str, Any] = {}
    for kind in ("prior", "method", "pruner"):
        if plugin := getattr(entry.plugins, kind):
            flat |= {kind: plugin.name, **plugin.options, f"{kind} version": plugin.version}
    flat |= {"sparsity": entry.sparsity}
    flat |= {f"fit.{key}": entry.fit_value(key) for key in entry.fit_keys}
    return {key: show(value) for key, value in flat.items()}
