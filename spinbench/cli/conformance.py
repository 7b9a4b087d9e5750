"""The checks of `spinbench check` for any kind of plugin, and the tiny run around it."""

import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from torch import nn

from spinbench.cli import sample
from spinbench.cli.contract_checks import (
    Checks,
    Finding,
    accepted_form,
    attempt,
    method_checks,
    model_checks,
    require,
    task_checks,
)
from spinbench.cli.prior_checks import fits_tiny_networks, prior_checks
from spinbench.contracts.options import Place
from spinbench.contracts.registry import KINDS, Choice, Registry
from spinbench.data import splits
from spinbench.data.catalog import data_root, locate
from spinbench.errors import InputError, suggest
from spinbench.reporting.rows import Row
from spinbench.runner.loading import load_fit
from spinbench.runner.session import Request, Session
from spinbench.runner.start import Resources, launch

_FILE = tomllib.loads(files(__package__).joinpath("tiny.toml").read_text("utf-8"))
COMPANIONS: Mapping[str, Any] = _FILE["with"]
_ROWS = 4


def sample_task(form: sample.Form) -> dict[str, str]:
    return {"name": "conformance-sample", "form": form}


@dataclass(frozen=True)
class TinyRun:
    """A run of a few rows around the plugin under test.

    `keys` are those of a suite. Everything is written under `scratch`.
    """

    keys: Mapping[str, Any]
    scratch: Path
    data: str | Path | None
    plugins: tuple[Path, ...]

    def session(self, out: str = "first") -> Session:
        request = Request(
            "check",
            self.scratch / out,
            self.data,
            limit=_ROWS,
            plugins=(Path(sample.__file__), *self.plugins),
            document={**_FILE["suite"], "task": sample_task("numbers"), **self.keys},
        )
        return Session(request)

    def row(self, out: str = "first") -> Row:
        (row,) = launch(self.session(out), Resources("cpu"), progress=False)
        require(row.ok, row.status)
        return replace(row, seconds=None)

    def repeats(self) -> None:
        require(
            self.row() == self.row("second"),
            "two runs with one seed differ. Draw from torch's global generator, or a fixed seed",
        )

    def loaded(self) -> nn.Module:
        return load_fit(self.session().folder, {}, (Path(sample.__file__), *self.plugins))


def check_plugin(
    name: str,
    kind: str | None,
    options: Mapping[str, Any],
    data: str | Path | None,
    plugins: tuple[Path, ...],
) -> Iterator[Finding]:
    registry, place = Registry(plugins), Place(f"check {name}")
    kind = _kind_of(name, kind, registry, place)
    try:
        registry.plugin_class(kind, name, Place(""))
    except InputError as error:
        yield Finding("FAILED", "import", str(error))
        return
    choice = registry.choose(kind, name, options, place)
    with tempfile.TemporaryDirectory() as scratch:
        blank = TinyRun({}, Path(scratch), data, plugins)
        run, checks = _plan(kind, choice, {"name": name, **options}, blank)
        for title, check in checks.items():
            yield attempt(title, check)
        ran = attempt("a tiny run", run.row)
        if ran.verdict == "FAILED" and kind == "prior" and not fits_tiny_networks(choice.plugin):
            run, ran = _on_a_real_network(run) or (run, ran)
        yield ran
        if ran.verdict == "ok":
            yield attempt("the same result for the same seed", run.repeats)
            yield attempt("the run's network loads", run.loaded)


def _on_a_real_network(tiny: TinyRun) -> tuple[TinyRun, Finding] | None:
    """The run on the first of some built-in networks that the prior works on."""
    for model in COMPANIONS["real_networks"]:
        keys = {**tiny.keys, "task": COMPANIONS["real_task"], "model": model}
        run = replace(tiny, keys=keys, scratch=tiny.scratch / model)
        if (ran := attempt(f"a tiny run, on {model}", run.row)).verdict == "ok":
            return run, ran
    return None


def _kind_of(name: str, kind: str | None, registry: Registry, place: Place) -> str:
    if kind is not None and kind not in KINDS:
        place.fail(f"there is no kind '{kind}'. {suggest(kind, KINDS)}")
    among = [kind] if kind else list(KINDS)
    kinds = [each for each in among if name in registry.names(each)]
    if not kinds:
        known = [other for each in among for other in registry.names(each)]
        place.fail(
            f"no such plugin is installed; for a file, add --plugins. {suggest(name, known)}"
        )
    if len(kinds) > 1:
        place.fail(f"it names a {' and a '.join(kinds)}. Choose with --kind.")
    return kinds[0]


def _plan(
    kind: str, choice: Choice[Any], table: Mapping[str, Any], run: TinyRun
) -> tuple[TinyRun, Checks]:
    """The suite that exercises the plugin, and the checks of its kind."""
    plugin, with_prior = choice.plugin, {"priors": [COMPANIONS["prior"]]}
    if kind == "prior":
        entry = {**table, "sparsity": 0.6} if plugin.needs == "pruned" else table
        keys: dict[str, Any] = {"priors": [entry]}
        if plugin.needs == "pretrained":
            keys |= {"model": "conformance-tokens", "task": sample_task("text")}
        return replace(run, keys=keys), prior_checks(plugin)
    if kind == "pruner":
        return replace(run, keys={"pruner": table, "baselines": [COMPANIONS["pruned"]]}), {}
    if kind == "model":
        form = accepted_form(plugin)
        keys = {**with_prior, "model": table, "task": sample_task(form)}
        return replace(run, keys=keys), model_checks(plugin, form)
    if kind == "method":
        keys = {**with_prior, "methods": [table]} if plugin.takes_prior else {"baselines": [table]}
        run = replace(run, keys=keys)
        return run, method_checks(run.session("unstored"))

    task, source = plugin.for_seed(0), locate(choice, data_root(run.data), Path())
    keys = {**with_prior, "task": table}
    try:
        test = splits.checked(task.load("test", source), choice.name)
    except InputError:
        raise
    except Exception:
        # The checks meet it again, and report it.
        test = None
    if test and splits.info_of(test).kind == "segmentation":
        keys["model"] = "conformance-pixels"
    elif test and splits.info_of(test).as_is == "int64":
        keys["model"] = "conformance-tokens"
    elif task.model_options and task.generating_weights() is not None:
        keys["model"] = next(iter(task.model_options))
    return replace(run, keys=keys), task_checks(task, source)
