"""The functions that scripts call."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.prior import Prior
from spinbench.errors import InputError
from spinbench.execution.device import choose_runtime
from spinbench.execution.loading import load_fit
from spinbench.execution.session import Session
from spinbench.options import Place
from spinbench.registry.registry import Registry
from spinbench.report.progress import Progress
from spinbench.report.rows import with_all_columns
from spinbench.store.folder import RunFolder
from spinbench.suite.suite import load_suite

if TYPE_CHECKING:
    import pandas as pd


def prior(name: str, /, **options: Any) -> Prior:
    """An installed prior with its options checked, such as `prior("spin", sigma=1e-3)`."""
    chosen: Prior = Registry().choose("prior", name, options, Place(f"prior({name!r})")).plugin
    return chosen


_named_prior = prior


def bayesianize(
    model: nn.Module, prior: str | Prior = "gaussian", *, init_std: float = 0.01
) -> BayesianNetwork:
    """A Bayesian copy of `model`, whose means start at its weights with an sd of `init_std`.

    A prior that needs a dense or a pruned network takes `model` for it.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"bayesianize takes a torch.nn.Module, not {type(model).__name__}.")
    if not isinstance(prior, str | Prior):
        raise InputError(f"prior must be a name or an instance of spinbench.Prior, not {prior!r}.")
    chosen = _named_prior(prior) if isinstance(prior, str) else prior
    return BayesianNetwork(model, chosen, init_std=init_std)


def run(
    suite: str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    only: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    limit: int | None = None,
    device: str = "auto",
    progress: bool = True,
    compile: bool = False,
) -> "pd.DataFrame":
    """Run a suite as `spinbench run` does, and return a row for each entry and seed.

    `only={"seed": [0, 1]}` and `overrides={"fit.lr": 0.01}` stand for `--only` and `--set`.
    Bad input raises `InputError`. A failed fit raises nothing: see the `status` column.
    """
    import pandas as pd

    loaded = load_suite(suite, assignments=overrides, epochs=epochs, only=only)
    session, runtime = Session(loaded, out, data, limit), choose_runtime(device, compile)
    with _own_randomness(runtime.device):
        session.warn_if_slow(runtime.device)
        session.prepare()
        silent = nullcontext(lambda _: None)
        with Progress(session.outstanding()) if progress else silent as observer:
            rows = session.run(runtime, observer)
    return pd.DataFrame(with_all_columns(rows))


def load(folder: str | Path, /, *, plugins: Iterable[str | Path] = (), **row: Any) -> nn.Module:
    """The fitted network of one row of a run, on the CPU and in evaluation mode.

    Choose the row by `prior`, `method`, `label`, `sparsity`, `seed`, `task`, `model`, `benchmark`
    or `suite`. Nothing in the folder is ever executed, so name local plugin files in `plugins`.
    """
    files = [plugins] if isinstance(plugins, str | Path) else plugins
    with _own_randomness(torch.device("cpu")):
        return load_fit(RunFolder(Path(folder).expanduser()), row, Registry(map(Path, files)))


def _own_randomness(device: torch.device) -> AbstractContextManager[None]:
    """Gives the caller's random state back, since stages seed torch's global generator."""
    uses_cuda = device.type == "cuda" or torch.cuda.is_initialized()
    forked: AbstractContextManager[None] = torch.random.fork_rng(
        devices=range(torch.cuda.device_count()) if uses_cuda else []
    )
    return forked
