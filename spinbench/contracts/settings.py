"""The tables of a suite. A default here holds unless a protocol or a recipe says otherwise.

Give a new key its default by `added`, so that stored stages keep their keys and entries their ids.
"""

from itertools import pairwise
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from spinbench.contracts.options import Options

Averaging = Literal["probabilities", "logits"]
Precision = Literal["float32", "bfloat16"]
Share = Annotated[float, Field(ge=0, lt=1)]
Chance = Annotated[float, Field(ge=0, le=1)]
TrainShare = Annotated[float, Field(gt=0, le=1)]
Shift = Literal["noise", "blur", "rotate", "translate", "contrast"]
SHIFTS: tuple[Shift, ...] = get_args(Shift)
SEVERITIES = (1, 2, 3, 4, 5)


def added(default: Any) -> Any:
    """The default of a key that the first release lacked. At that value, dumps leave it out."""
    return Field(default=default, exclude_if=lambda value: value == default)


class TrainingSettings(Options):
    """How a network is trained: the table `[finetune]`, and the base of `[dense]` and `[fit]`."""

    epochs: PositiveInt = 90
    batch_size: PositiveInt = 128
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: PositiveFloat = 0.1
    final_lr: NonNegativeFloat = 0.001
    warmup: Share = 0.0
    momentum: Share = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    keep: Literal["best", "last"] = "best"
    label_smoothing: Share = 0.0
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0
    mix_probability: Chance = 0.5
    erase: Chance = 0.0
    passes: PositiveInt = added(1)
    layers: Annotated[list[str], Field(min_length=1)] | None = added(None)
    freeze: bool = added(False)
    noise: Literal["training", "validation"] = added("training")


class DenseSettings(TrainingSettings):
    """How the dense network is trained: the table `[dense]`."""

    checkpoint: str | None = None


class FitSettings(TrainingSettings):
    """How a method fits its posterior: the table `[fit]`."""

    weight_decay: NonNegativeFloat = 0.0
    scale_lr: PositiveFloat | None = None
    kl: Literal["sum", "tensor-mean"] = "sum"
    kl_weight: NonNegativeFloat = 1.0
    kl_warmup: Share = added(0.0)
    learn_scale: bool = added(False)
    noise_rows: NonNegativeFloat = added(0.0)
    start: Literal["dense", "random"] = "dense"
    init_std: PositiveFloat = 0.01
    batch_norm: Literal["running", "per-draw"] = "running"
    validation_samples: PositiveInt = 3
    validation_average: Averaging = "probabilities"


class PruneSettings(Options):
    """The pruning steps, and when a step counts as recovered: the table `[prune]`."""

    steps: list[Annotated[float, Field(gt=0, lt=1)]] = [step / 10 for step in range(1, 10)]
    tolerance: NonNegativeFloat = 0.0
    early_stop: bool = True
    layers: Annotated[list[str], Field(min_length=1)] | None = added(None)

    @field_validator("steps")
    @classmethod
    def _rising(cls, steps: list[float]) -> list[float]:
        if not steps or any(later <= earlier for earlier, later in pairwise(steps)):
            raise ValueError("must list sparsities in rising order, such as [0.3, 0.6, 0.9].")
        return steps


class InputSettings(Options):
    """How images are resized and normalised: the table `[inputs]`."""

    resize: NonNegativeInt = 0
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None


class AugmentSettings(Options):
    """The random changes made to training images: the table `[augment]`."""

    crop: NonNegativeInt | Literal["resized"] = 0
    flip: bool = False
    jitter: Chance = 0.0


class EvaluateSettings(Options):
    """How a fitted network is scored: the table `[evaluate]`."""

    samples: PositiveInt = 30
    average: Averaging = "probabilities"
    temperature: PositiveFloat | Literal["fit"] = "fit"
    batch_size: PositiveInt | None = None


class GeneralSettings(Options):
    """The settings that stand in no table."""

    precision: Precision = "float32"
    train_share: TrainShare = added(1.0)
    shifts: list[Shift] = added([])

    @field_validator("shifts")
    @classmethod
    def _in_one_order(cls, shifts: list[Shift]) -> list[Shift]:
        return [shift for shift in SHIFTS if shift in shifts]


class Settings(GeneralSettings):
    """All the settings of an experiment, with every default filled in."""

    dense: DenseSettings
    finetune: TrainingSettings
    fit: FitSettings
    prune: PruneSettings
    inputs: InputSettings
    augment: AugmentSettings
    evaluate: EvaluateSettings


TABLES: dict[str, Any] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if name not in GeneralSettings.model_fields
}
