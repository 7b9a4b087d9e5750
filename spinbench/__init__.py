"""A benchmark suite for the priors of Bayesian neural networks.

The names in `__all__` are the whole public interface; every submodule is private. They are
imported on first use, so that `import spinbench` does not import torch.
"""

import ast
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spinbench.api import bayesianize as bayesianize
    from spinbench.api import check as check
    from spinbench.api import compare as compare
    from spinbench.api import load as load
    from spinbench.api import prior as prior
    from spinbench.api import results as results
    from spinbench.api import run as run
    from spinbench.bayes.coordinates import Coordinates as Coordinates
    from spinbench.bayes.log_posterior import LogPosterior as LogPosterior
    from spinbench.bayes.network import BayesianNetwork as BayesianNetwork
    from spinbench.bayes.selection import select_layers as select_layers
    from spinbench.contracts.lazy import LazyArray as LazyArray
    from spinbench.contracts.method import FitSetup as FitSetup
    from spinbench.contracts.method import Method as Method
    from spinbench.contracts.method import Trainer as Trainer
    from spinbench.contracts.model import Model as Model
    from spinbench.contracts.plugin import Predictions as Predictions
    from spinbench.contracts.plugin import StageEvent as StageEvent
    from spinbench.contracts.plugin import hookimpl as hookimpl
    from spinbench.contracts.posterior import Posterior as Posterior
    from spinbench.contracts.posterior import with_slopes as with_slopes
    from spinbench.contracts.prior import Prior as Prior
    from spinbench.contracts.prior import State as State
    from spinbench.contracts.pruner import Pruner as Pruner
    from spinbench.contracts.pruner import PruneStep as PruneStep
    from spinbench.contracts.settings import FitSettings as FitSettings
    from spinbench.contracts.task import VOID as VOID
    from spinbench.contracts.task import DataInfo as DataInfo
    from spinbench.contracts.task import DataSize as DataSize
    from spinbench.contracts.task import DataSource as DataSource
    from spinbench.contracts.task import Split as Split
    from spinbench.contracts.task import Task as Task
    from spinbench.contracts.task import held_out as held_out
    from spinbench.contracts.text import read_text as read_text
    from spinbench.contracts.weights import Gain as Gain
    from spinbench.contracts.weights import Scale as Scale
    from spinbench.contracts.weights import Weights as Weights
    from spinbench.contracts.weights import WeightTensor as WeightTensor
    from spinbench.contracts.weights import spread_groups as spread_groups
    from spinbench.errors import InputError as InputError
    from spinbench.metrics.draws import mixing_of as mixing_of
    from spinbench.reporting.flags import converged as converged

if not TYPE_CHECKING:
    # The imports above, which only a type checker runs, are the one list of the names.
    _HOME = {
        node.names[0].asname: node.module
        for node in ast.walk(ast.parse(__spec__.loader.get_source(__name__)))
        if isinstance(node, ast.ImportFrom) and node.names[0].asname
    }
    __all__ = sorted(_HOME)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOME:
            raise AttributeError(f"module 'spinbench' has no attribute '{name}'")
        return getattr(import_module(_HOME[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
