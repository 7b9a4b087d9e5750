from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PrivateAttr, model_validator
from torch import nn

import spinbench
from spinbench import DataSource, Prior, Split, Task
from spinbench_plugins.tasks.uci import FIFTY_TANH_UNITS, FULL_BATCH

_UNITS = 50
_STREAMS = ("weights", "train", "validation", "test")
_VALIDATION_ROWS, _TEST_ROWS = 100, 1000


class PriorSample(Task):
    """Noisy values of a 1-50-1 tanh network whose weights are drawn from a prior.

    That is `prior`, written as in a suite, or else N(0, weight_std²).

    Inputs are standard normal. Seed k uses function k, whatever `rows` and `noise` are. The true
    weights are the dense network, and the noise is known. Trippe and Turner, arXiv 1801.06230.
    """

    version = "1"
    model_options = FIFTY_TANH_UNITS
    keeps_own_units = True

    rows: Annotated[int, Field(ge=1, le=FULL_BATCH)] = 25
    noise: PositiveFloat = 3.0
    weight_std: PositiveFloat = 5.0
    function: Annotated[int, Field(ge=0, lt=2**32)] | Literal["seed"] = "seed"
    prior: str | dict[str, Any] | None = Field(default=None, exclude_if=lambda prior: prior is None)
    _generator: Prior | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _find_the_prior(self) -> Self:
        if self.prior is None:
            return self
        if "weight_std" in self.model_dump(exclude_defaults=True):
            raise ValueError("takes prior or weight_std, not both. Remove one.")
        options = {"name": self.prior} if isinstance(self.prior, str) else dict(self.prior)
        self._generator = spinbench.prior(str(options.pop("name", "")), **options)
        if self._generator.needs:
            raise ValueError("prior: is built from a trained network. Name one that is not.")
        return self

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        adam = {"optimizer": "adam", "lr": 0.01, "final_lr": 0.01}
        steps = {"batch_size": FULL_BATCH, "epochs": 100, "passes": 100}
        return {"dense": adam | steps, "fit": {**adam, **steps, "init_std": 0.05}}

    def for_seed(self, seed: int) -> Self:
        return self.model_copy(update={"function": seed}) if self.function == "seed" else self

    def known_noise_std(self) -> float:
        return self.noise

    def generating_weights(self) -> NDArray[Any]:
        if self._generator is not None:
            return _drawn_from(self._generator, int(self._random("weights").randint(2**31)))
        return self._random("weights").normal(0, self.weight_std, 3 * _UNITS + 1)

    def load(self, split: str, source: DataSource) -> Split:
        return self._sample(split, self.rows if split == "train" else _TEST_ROWS)

    def load_validation(self, source: DataSource) -> Split:
        return self._sample("validation", _VALIDATION_ROWS)

    def _sample(self, split: str, rows: int) -> Split:
        x, noise = self._random(split).normal(size=(rows, 2)).T
        slopes, offsets, heights, bias = np.split(
            self.generating_weights(), np.arange(1, 4) * _UNITS
        )
        y = np.tanh(np.outer(x, slopes) + offsets) @ heights + bias
        return Split(x[:, None], y + self.noise * noise)

    def _random(self, stream: str) -> np.random.RandomState:
        number = 0 if self.function == "seed" else self.function
        return np.random.RandomState([number % 2**32, _STREAMS.index(stream)])


def _drawn_from(prior: Prior, seed: int) -> NDArray[Any]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = nn.Sequential(nn.Linear(1, _UNITS), nn.Tanh(), nn.Linear(_UNITS, 1)).double()
        (weights,) = spinbench.bayesianize(network, prior).prior_weights(1)
    return weights.numpy()
