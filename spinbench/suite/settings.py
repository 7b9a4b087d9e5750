"""The tables of a suite. A default here holds unless a protocol or a recipe says otherwise."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from spinbench.options import Options

Averaging = Literal["probabilities", "logits"]


class TrainingSettings(Options):
    """`[dense]` and `[finetune]`."""

    epochs: PositiveInt = 90
    batch_size: PositiveInt = 128
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: PositiveFloat = 0.1
    final_lr: NonNegativeFloat = 0.001
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    keep: Literal["best", "last"] = "best"


class FitSettings(TrainingSettings):
    """`[fit]`."""

    weight_decay: NonNegativeFloat = 0.0
    scale_lr: PositiveFloat | None = None
    kl: Literal["sum", "tensor-mean"] = "sum"
    kl_weight: NonNegativeFloat = 1.0
    start: Literal["dense", "random"] = "dense"
    init_std: PositiveFloat = 0.01
    validation_samples: PositiveInt = 3
    validation_average: Averaging = "probabilities"


class PruneSettings(Options):
    """`[prune]`."""

    steps: list[Annotated[float, Field(gt=0, lt=1)]] = [step / 10 for step in range(1, 10)]
    tolerance: NonNegativeFloat = 0.0
    early_stop: bool = True

    @field_validator("steps")
    @classmethod
    def _rising(cls, steps: list[float]) -> list[float]:
        if not steps or any(later <= earlier for earlier, later in pairwise(steps)):
            raise ValueError("must list sparsities in rising order, such as [0.3, 0.6, 0.9].")
        return steps


class AugmentSettings(Options):
    """`[augment]`."""

    crop: NonNegativeInt = 0
    flip: bool = False


class EvaluateSettings(Options):
    """`[evaluate]`."""

    samples: PositiveInt = 30
    average: Averaging = "probabilities"
    temperature: PositiveFloat | Literal["fit"] = "fit"
    batch_size: PositiveInt = 1024


class Settings(Options):
    """Every table, with nothing left open."""

    dense: TrainingSettings
    finetune: TrainingSettings
    fit: FitSettings
    prune: PruneSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings


TABLES: dict[str, type[Options]] = {
    "dense": TrainingSettings,
    "finetune": TrainingSettings,
    "fit": FitSettings,
    "prune": PruneSettings,
    "augment": AugmentSettings,
    "evaluate": EvaluateSettings,
}
