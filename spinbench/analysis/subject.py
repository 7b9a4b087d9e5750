"""One finished row, with its network and its data brought back."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.method import Method
from spinbench.contracts.task import Split
from spinbench.data import splits
from spinbench.data.batches import DeviceSplit
from spinbench.data.catalog import Catalog, splits_of
from spinbench.errors import InputError
from spinbench.execution.device import Runtime
from spinbench.execution.fitting import method_predictor
from spinbench.execution.job import Job
from spinbench.execution.loading import load_row, stored_choice
from spinbench.execution.plan import Stage
from spinbench.registry.registry import Registry
from spinbench.result_tables.rows import as_tuned, resolve_row
from spinbench.settings import Settings
from spinbench.store.folder import RunFolder
from spinbench.store.survey import parents_of
from spinbench.store.tensors import read_tensors
from spinbench.suite.experiment import Declared, Experiment
from spinbench.training.prediction import Predictor
from spinbench.training.task_network import TaskNetwork


class Subject:
    """Whatever needs plugins, weights or data is read only when it is asked for."""

    def __init__(
        self,
        run: RunFolder,
        listed: Mapping[str, Any],
        registry: Registry,
        catalog: Catalog,
        device: torch.device,
    ) -> None:
        self.run, self.listed, self.device = run, as_tuned(run, listed), device
        self.row = resolve_row(run, listed)
        self.label: str = listed["label"]
        self.seed: int = listed["seed"]
        self._registry, self._catalog = registry, catalog
        self._scored = run.stage(listed["evaluate"]).record() or {}

    @property
    def kind(self) -> str:
        return str(self._scored["data"]["kind"])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self._scored["data"]["input_shape"])

    @cached_property
    def settings(self) -> Settings:
        stored = self.listed["settings"]
        return Settings.model_validate({key: stored[key] for key in Settings.model_fields})

    @cached_property
    def parents(self) -> dict[str, str]:
        return parents_of(self.run, self.listed["fit"])

    def method(self) -> Method:
        described = self.listed["settings"]["method"]
        method: Method = stored_choice(self.run, "method", described, self._registry).plugin
        return method

    def module(self) -> nn.Module:
        return load_row(self.run, self.listed, self._registry).to(self.device)

    def parent(self, role: str) -> dict[str, dict[str, Tensor]]:
        """The tensors of the "dense" or the "pruned" network that the fit was given."""
        folder = self.run.stage(self.parents[role])
        if folder.intact_record() is None:
            raise InputError(
                f"{folder.path}: its weights are damaged or gone. Run the suite again."
            )
        return read_tensors(folder.weights)[0]

    def parent_network(self, role: str) -> TaskNetwork:
        network = self.job.network()
        network.load_state_dict(self.parent(role)["module"])
        return network.eval()

    def split(self, role: str, most: int | None = None) -> Split:
        """The rows that the run read, or `most` from all over them."""
        ref = self.job.stage.splits[role]
        try:
            fingerprint = self._catalog.fingerprint(ref)
        except InputError as error:
            hint = "A run folder holds no paths: give the folder with the run's data as --data."
            raise InputError(f"{error}\n{hint}") from error
        if fingerprint != self._scored["inputs"]["data"][role]:
            raise InputError(
                f"{ref.task.name} ({ref.title}): is not the data that the run read. Give the "
                "run's --data."
            )
        return splits.limited(self._catalog.get(ref), most)

    def predictor(self, module: nn.Module, draws: int | None = None) -> Predictor:
        """With all its draws, the very one that the row was scored by."""
        self.split("train")
        count = draws or self.settings.evaluate.samples
        return method_predictor(self.job, self.job.stage.experiment, module, count)

    def outputs(self, predictor: Predictor, inputs: Any) -> Tensor:
        rows = np.asarray(inputs)
        return predictor.outputs([DeviceSplit(Split(rows, np.zeros(len(rows))), self.device)])[0]

    @cached_property
    def job(self) -> Job:
        """As the stage that scored the row had it, so that random streams are the same."""
        stored = self.listed["settings"]

        def choice(kind: str, described: Any) -> Any:
            return described and stored_choice(self.run, kind, described, self._registry)

        task = choice("task", stored["task"])
        experiment = Experiment(
            **{
                key: self.listed[key] for key in ("suite", "benchmark", "protocol", "label", "seed")
            },
            **{kind: choice(kind, stored[kind]) for kind in ("model", "method", "prior")},
            task=task,
            ood=tuple(choice("task", each) for each in stored["ood"]),
            pruner=choice("pruner", None),
            networks=frozenset(self.parents),
            sparsity=self.listed["sparsity"],
            settings=self.settings,
            checkpoint=None,
            declared=Declared(task, (self.seed,), self.settings),
        )
        refs = splits_of(experiment, self.listed["limit"])
        stage = Stage("evaluate", self.label, self._scored["inputs"], experiment, refs)
        runtime = Runtime(self.device)
        return Job(stage, self.run, self._catalog, runtime, None, _never, _never)


def _never(_: object) -> Any:
    raise RuntimeError("an analysis trains nothing")


def bayesian_part(module: nn.Module) -> BayesianNetwork | None:
    return next((part for part in module.modules() if isinstance(part, BayesianNetwork)), None)
