"""The functions that scripts call."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from spinbench import api_arguments as arguments
from spinbench.bayes.network import BayesianNetwork
from spinbench.cli.conformance import check_plugin
from spinbench.contracts.options import Place
from spinbench.contracts.prior import Prior
from spinbench.contracts.registry import PluginSource, Registry, registry_in_use
from spinbench.errors import InputError
from spinbench.results.rows import with_all_columns
from spinbench.run.device import own_randomness
from spinbench.run.loading import load_fit
from spinbench.run.session import Request, Session
from spinbench.run.start import Resources, launch
from spinbench.store.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


def prior(name: str, /, **options: Any) -> Prior:
    """An installed prior with its options checked, such as `prior("spin", sigma=1e-3)`."""
    registry = registry_in_use.get() or Registry()
    chosen: Prior = registry.choose("prior", name, options, Place(f"prior({name!r})")).plugin
    return chosen


_named_prior = prior


def bayesianize(
    model: nn.Module,
    prior: str | Prior = "gaussian",
    *,
    init_std: float = 0.01,
    layers: Iterable[str] | None = None,
) -> BayesianNetwork:
    """A Bayesian copy of `model`, whose means start at its weights with an sd of `init_std`.

    A prior that needs a dense or a pruned network takes `model` for it. `layers` are shell patterns
    on module names. Only those layers become Bayesian, and they may be recurrent layers or
    embeddings too.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"bayesianize takes a torch.nn.Module, not {type(model).__name__}.")
    if not isinstance(prior, str | Prior):
        raise InputError(f"prior must be a name or an instance of spinbench.Prior, not {prior!r}.")
    chosen = _named_prior(prior) if isinstance(prior, str) else prior
    return BayesianNetwork(model, chosen, init_std=init_std, layers=layers)


def run(
    suite: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    only: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    limit: int | None = None,
    device: str = "auto",
    progress: bool = True,
    compile: bool | None = None,
    jobs: int | None = None,
    executor: str = "local",
    machine: str | Path | None = None,
    plugins: Iterable[str | PluginSource] = (),
) -> "pd.DataFrame":
    """Run a suite as `spinbench run` does, and return a row for each entry and seed.

    `suite` is a file, a bundled suite's name, or a dict of a suite's keys. `plugins` are local
    files or plugin classes.

    `only={"seed": [0, 1]}` and `overrides={"fit.lr": 0.01}` stand for `--only` and `--set`.
    Bad input raises `InputError`. A failed fit raises nothing: see the `status` column.
    """
    import pandas as pd

    arguments.check_paths(out=out, data=data, machine=machine)
    arguments.check_counts(epochs=epochs, limit=limit, jobs=jobs)
    arguments.check_texts(device=device, executor=executor)
    arguments.check_switches(progress=progress, compile=compile)
    arguments.check_dict("only", only, "{'prior': 'gaussian'}")
    arguments.check_dict("overrides", overrides, "{'fit.lr': 0.01}")
    sources = arguments.plugin_sources(plugins)
    session = Session(Request(suite, out, data, only, overrides, epochs, limit, sources))
    with own_randomness():
        rows = launch(session, Resources(device, jobs, compile, executor, machine), progress)
    return pd.DataFrame(with_all_columns(rows))


def load(
    folder: str | Path, /, *, plugins: Iterable[str | PluginSource] = (), **row: Any
) -> nn.Module:
    """The fitted network of one row of a run, on the CPU and in evaluation mode.

    Choose the row by `prior`, `method`, `label`, `sparsity`, `seed`, `task`, `model`, `benchmark`
    or `suite`, or by an option of the task or a key of a grid. Nothing in the folder is ever
    executed, so give local plugins in `plugins`, as files or classes.

    Whatever the method, `sample(x, 30)` stacks the outputs of 30 draws.
    """
    if folder is None:
        raise InputError("folder must be the path of a run folder, not None.")
    arguments.check_paths(folder=folder)
    with own_randomness():
        registry = Registry(arguments.plugin_sources(plugins))
        return load_fit(RunFolder(Path(folder).expanduser()), row, registry)


def check(
    name: str,
    /,
    kind: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
) -> None:
    """Test a plugin as `spinbench check` does. Raises AssertionError with what is wrong."""
    arguments.check_texts(name=name, kind=kind or "")
    arguments.check_paths(data=data)
    arguments.check_dict("options", options, "{'scale': 0.5}")
    sources = arguments.plugin_sources(plugins)
    files = tuple(source for source in sources if isinstance(source, Path))
    if len(files) < len(sources):
        raise InputError("check takes plugins as files. Put the class in one, and name that.")
    with own_randomness():
        findings = check_plugin(name, kind, options or {}, data, files)
        wrong = [str(finding) for finding in findings if finding.verdict == "FAILED"]
    if wrong:
        raise AssertionError("\n".join([f"'{name}' does not conform:", *wrong]))
