"""Rebuilding a fitted network from a run folder, without its suite or its data."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from spinbench.contracts.method import FitSetup
from spinbench.contracts.task import DataInfo
from spinbench.errors import InputError, suggest
from spinbench.execution.fitting import restore
from spinbench.options import Place
from spinbench.registry.registry import Choice, Registry
from spinbench.result_tables.rows import as_tuned, resolve_row
from spinbench.settings import FitSettings
from spinbench.store.folder import RunFolder
from spinbench.store.tensors import read_tensors
from spinbench.training.task_network import TaskNetwork

_SELECTORS = ("suite", "benchmark", "task", "model", "method", "prior", "label", "sparsity", "seed")


def load_fit(run: RunFolder, wanted: Mapping[str, Any], registry: Registry) -> nn.Module:
    return load_row(run, as_tuned(run, _find_row(run, wanted)), registry)


def load_row(run: RunFolder, row: Mapping[str, Any], registry: Registry) -> nn.Module:
    folder = run.stage(row["fit"])
    record = folder.intact_record()
    if record is None:
        status = resolve_row(run, row)["status"]
        if status == "ok":
            status = "its weights are damaged or gone"
        raise InputError(f"{run.path}: no network for '{row['label']}' ({status}). Run it again.")

    def plugin(kind: str) -> Any:
        described = row["settings"][kind]
        return described and stored_choice(run, kind, described, registry).plugin

    data, model = record["data"], plugin("model")
    info = DataInfo(data["kind"], tuple(data["input_shape"]), data["outputs"])
    settings = FitSettings.model_validate(row["settings"]["fit"])
    precision = record["inputs"]["precision"]
    setup = FitSetup(
        settings, plugin("prior"), lambda _: TaskNetwork(model.build(info), info, precision), info
    )
    return restore(plugin("method"), setup, read_tensors(folder.weights)[0]["module"])


def stored_choice(
    run: RunFolder, kind: str, described: Mapping[str, Any], registry: Registry
) -> Choice[Any]:
    if described["name"] not in registry.names(kind):
        raise InputError(
            f"{run.path}: needs the {kind} '{described['name']}'. Install it, or name its file: "
            'with --plugins, or in Python plugins=["my_plugin.py"].'
        )
    return registry.choose(
        kind, described["name"], described["options"], Place(str(run.path), kind)
    )


def _find_row(run: RunFolder, wanted: Mapping[str, Any]) -> dict[str, Any]:
    rows = run.rows()
    for key, value in wanted.items():
        if key not in _SELECTORS:
            raise InputError(f"load: unknown argument '{key}'. {suggest(key, _SELECTORS)}")
        present = {str(row[key]) for row in rows if row[key] is not None}
        rows = [row for row in rows if row[key] == value]
        if not rows:
            raise InputError(
                f"{run.path}: no row has {key}={value!r}. {suggest(str(value), present)}"
            )
    if len({(row["prior"], row["method"]) for row in rows}) == 1:
        # As in a suite, a sparsity that is left out means the maximum.
        rows = [row for row in rows if row["sparsity"] == "max"] or rows
    if len(rows) != 1:
        choices = {key: list(dict.fromkeys(row[key] for row in rows)) for key in _SELECTORS}
        differing = "; ".join(f"{key} in {seen}" for key, seen in choices.items() if len(seen) > 1)
        raise InputError(f"{run.path}: {len(rows)} rows match. Choose among them: {differing}.")
    return rows[0]
