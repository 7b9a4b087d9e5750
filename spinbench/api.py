"""The functions that scripts call. Each imports what it needs, so `results` needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinbench.contracts.options import Place
from spinbench.errors import InputError
from spinbench.reporting.rows import read_rows, with_all_columns
from spinbench.store.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from spinbench.bayes.network import BayesianNetwork
    from spinbench.contracts.prior import Prior
    from spinbench.contracts.registry import PluginSource

_Kind = tuple[str, Callable[[Any], bool]]
_PATH: _Kind = "a path", lambda value: isinstance(value, str | PathLike | None)
_COUNT: _Kind = (
    "a whole number",
    lambda n: isinstance(n, Integral | None) and not isinstance(n, bool),
)
_TEXT: _Kind = "text", lambda value: isinstance(value, str)
_SWITCH: _Kind = "True or False", lambda value: value in (True, False, None)
_DICT: _Kind = (
    "a dict with text as its keys",
    lambda keys: keys is None or (isinstance(keys, Mapping) and all(map(_TEXT[1], keys))),
)


def prior(name: str, /, **options: Any) -> Prior:
    """An installed prior with its options checked, such as `prior("spin", sigma=1e-3)`."""
    from spinbench.contracts.registry import Registry, registry_in_use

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
    learn_scale: bool = False,
    inputs: Any = None,
) -> BayesianNetwork:
    """A Bayesian copy of `model`, whose means start at its weights with an sd of `init_std`.

    A prior that needs a dense or a pruned network takes `model` for it. `layers` are shell patterns
    on module names. Only those layers become Bayesian, and they may be recurrent layers or
    embeddings too. `learn_scale` is a suite's `fit.learn_scale`, and `inputs` are the training
    inputs, for a prior that reads them.
    """
    from torch import Tensor, nn

    from spinbench.bayes.learned_scale import with_learned_scale
    from spinbench.bayes.network import BayesianNetwork
    from spinbench.bayes.sampling import as_input
    from spinbench.contracts.prior import Prior

    if not isinstance(model, nn.Module):
        raise InputError(f"bayesianize takes a torch.nn.Module, not {type(model).__name__}.")
    if not isinstance(prior, str | Prior):
        raise InputError(f"prior must be a name or an instance of spinbench.Prior, not {prior!r}.")
    chosen = _named_prior(prior) if isinstance(prior, str) else prior
    _require(_SWITCH, learn_scale=learn_scale)
    if inputs is not None:
        inputs = as_input(inputs, model, next(model.parameters()))
        if not isinstance(inputs, Tensor):
            raise InputError(f"inputs must be a tensor or an array, not {type(inputs).__name__}.")
    scaled = with_learned_scale(chosen, learn_scale) or chosen
    return BayesianNetwork(model, scaled, init_std=init_std, layers=layers, inputs=inputs)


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
) -> pd.DataFrame:
    """Run a suite as `spinbench run` does, and return a row for each entry and seed.

    `suite` is a file, a bundled suite's name, or a dict of a suite's keys. `plugins` are local
    files or plugin classes.

    `only={"seed": [0, 1]}` and `overrides={"fit.lr": 0.01}` stand for `--only` and `--set`.
    Bad input raises `InputError`. A failed fit raises nothing: see the `status` column.
    """
    import pandas as pd

    from spinbench.runner.device import own_randomness
    from spinbench.runner.session import Request, Session
    from spinbench.runner.start import Resources, launch

    _require(_PATH, out=out, data=data, machine=machine)
    _require(_COUNT, epochs=epochs, limit=limit, jobs=jobs)
    _require(_TEXT, device=device, executor=executor)
    _require(_SWITCH, progress=progress, compile=compile)
    _require(_DICT, only=only, overrides=overrides)
    sources = _sources(plugins)
    session = Session(Request(suite, out, data, only, overrides, epochs, limit, sources))
    with own_randomness():
        rows = launch(session, Resources(device, jobs, compile, executor, machine), progress)
    return pd.DataFrame(with_all_columns(rows))


def results(folder: str | Path, *, only: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The results in a run folder, with a row for each entry and seed.

    `only={"prior": ["gaussian", "spin"]}` stands for `--only`. Bad input raises `InputError`.
    """
    import pandas as pd

    _require(_DICT, only=only)
    return pd.DataFrame(with_all_columns(read_rows(_run_folder(folder), only)))


def compare(
    folder: str | Path,
    against: str | None = None,
    *,
    metric: str | Sequence[str] = "nll",
    only: Mapping[str, Any] | None = None,
    published: bool = False,
) -> pd.DataFrame:
    """Compare a run's entries as `spinbench compare` does: a row per benchmark, metric and entry.

    `difference` is the entry's mean less that of the entry labelled `against`, paired by seed.
    `published=True` adds the entries of the board. Bad input raises `InputError`.
    """
    import pandas as pd

    from spinbench.board.comparing import compare_run

    metrics: Any = metric if metric and isinstance(metric, list | tuple) else [metric]
    for name in metrics:
        _require(_TEXT, metric=name, against="" if against is None else against)
    _require(_DICT, only=only)
    _require(_SWITCH, published=published)
    comparisons = compare_run(_run_folder(folder), against, metrics, only or {}, published)
    frame = pd.DataFrame([row for comparison in comparisons for row in comparison.flat_rows()])
    return frame.astype(dict.fromkeys(("mean", "difference", "margin", "p", "seeds_needed"), float))


def load(
    folder: str | Path, /, *, plugins: Iterable[str | PluginSource] = (), **row: Any
) -> nn.Module:
    """The fitted network of one row of a run, on the CPU and in evaluation mode.

    Choose the row by `prior`, `method`, `label`, `sparsity`, `seed`, `task`, `model`, `benchmark`
    or `suite`, or by an option of the task or a key of a grid. Nothing in the folder is ever
    executed, so give local plugins in `plugins`, as files or classes.

    Whatever the method, `sample(x, 30)` stacks the outputs of 30 draws.
    """
    from spinbench.runner.device import own_randomness
    from spinbench.runner.loading import load_fit

    with own_randomness():
        return load_fit(_run_folder(folder), row, _sources(plugins))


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
    from spinbench.cli.conformance import check_plugin
    from spinbench.runner.device import own_randomness

    _require(_TEXT, name=name, kind=kind or "")
    _require(_PATH, data=data)
    _require(_DICT, options=options)
    sources = _sources(plugins)
    files = tuple(source for source in sources if isinstance(source, Path))
    if len(files) < len(sources):
        raise InputError("check takes plugins as files. Put the class in one, and name that.")
    with own_randomness():
        findings = check_plugin(name, kind, options or {}, data, files)
        wrong = [str(finding) for finding in findings if finding.verdict == "FAILED"]
    if wrong:
        raise AssertionError("\n".join([f"'{name}' does not conform:", *wrong]))


def _require(kind: _Kind, /, **given: object) -> None:
    """No parser has checked a script's arguments."""
    for name, value in given.items():
        if not kind[1](value):
            raise InputError(f"{name} must be {kind[0]}, not {repr(value)[:100]}.")


def _run_folder(folder: object) -> RunFolder:
    if not isinstance(folder, str | PathLike):
        raise InputError(f"folder must be the path of a run folder, not {folder!r}.")
    return RunFolder(Path(folder))


def _sources(plugins: Any) -> tuple[PluginSource, ...]:
    """One file or class, or any number of them."""
    is_several = isinstance(plugins, Iterable) and not isinstance(plugins, str | type)
    given = list(plugins) if is_several else [plugins]
    if not all(isinstance(each, str | PathLike | type) for each in given):
        raise InputError(f"plugins: takes plugin classes and Python files, not {plugins!r}.")
    return tuple(each if isinstance(each, type) else Path(each) for each in given)
