"""One finished row, as the analyses see it."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.task import Split
from spinbench.data.batches import DeviceSplit
from spinbench.data.splits import limited
from spinbench.errors import InputError
from spinbench.execution.loading import SavedRow
from spinbench.metrics.draws import SplitDraws
from spinbench.store.tensors import read_tensors
from spinbench.training.prediction import Predictor
from spinbench.training.task_network import TaskNetwork


class Subject(SavedRow):
    """A saved row that is being analysed, with the networks that its fit started from."""

    @property
    def label(self) -> str:
        return self.row.label

    @cached_property
    def parents(self) -> dict[str, str]:
        """The stages of the "dense" and the "pruned" network, where the fit was given them."""
        return self.run.parents_of(self.listed.fit)

    def parent(self, role: str) -> dict[str, dict[str, Tensor]]:
        folder = self.run.stage(self.parents[role])
        if folder.intact_record() is None:
            raise InputError(
                f"{folder.path}: its weights are damaged or gone. Run the suite again."
            )
        return read_tensors(folder.weights)[0]

    def parent_network(self, role: str) -> TaskNetwork:
        return self.context.stored_network(self.parent(role)["module"]).eval()

    def split(self, role: str, most: int | None = None) -> Split:
        """The rows that the run read, or `most` from all over them."""
        return limited(self.context.data.split(role), most)

    def draws_on(self, predictor: Predictor, split: Split) -> SplitDraws:
        return predictor.over([DeviceSplit(split, self.device)])[0]

    def outputs(self, predictor: Predictor, inputs: Any) -> Tensor:
        """Every draw's outputs at once, for a few inputs that have no targets."""
        rows = np.asarray(inputs)
        # Not float64, which some devices lack.
        unlabelled = Split(rows, np.zeros(len(rows), np.uint8))
        return predictor.outputs([DeviceSplit(unlabelled, self.device)])[0]


def bayesian_part(module: nn.Module) -> BayesianNetwork | None:
    return next((part for part in module.modules() if isinstance(part, BayesianNetwork)), None)
