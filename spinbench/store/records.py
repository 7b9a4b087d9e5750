"""The records that a run folder keeps about its data and its stages."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

RecordT = TypeVar("RecordT", bound="Record")


class Record(BaseModel):
    """An immutable piece of stored JSON. An unknown key in it is a sign of damage."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())

    @classmethod
    def parse(cls, stored: object) -> Self | None:
        """None if `stored` is missing or damaged."""
        try:
            return cls.model_validate(stored)
        except ValidationError:
            return None

    def to_json(self) -> dict[str, Any]:
        """Only the keys that it was given, so that a record is written as it was read."""
        return self.model_dump(mode="json", exclude_unset=True)


class SplitRecord(Record):
    """A split that was read, in `data.json`."""

    task: str
    split: str
    rows: int
    partial: bool
    fingerprint: str
    features: list[str] = []
    classes: list[str] = []
    shape: list[int] = []
    """Of one training input, before any resizing."""
    reading: dict[str, Any] = {}
    """What the task needs to read new inputs as it read these."""


class PlannedStage(Record):
    """A stage of some command's plan, in `plan.json`."""

    title: str
    epochs: int
    earlier: list[str]
    """The names of the stages that it may need."""


class SubmittedJob(Record):
    """A Slurm job, in `slurm/jobs.json`."""

    name: str
    stages: list[str]
    root: str | None
    """If it makes a dense network and prunes it, the name of that dense stage."""
    after: list[str] = []
    """The ids of the jobs that it waits for."""


class Failure(Record):
    """Why a stage has no result, in its `failure.json`."""

    status: str
    """A sentence for people. Nothing parses it."""
    attempt: str
    """Names the command that saw it. Only another command tries the stage again."""
    inherited: bool = False
    """True if it is a stage before this one that failed."""
    diverged_in: str | None = None
    """The kind of stage whose training blew up, if that was the cause."""


class Chance(Record):
    """What the best prediction that ignores the inputs scores on the test rows."""

    accuracy: float | None = None
    nll: float | None = None
    rmse: float | None = None

    @classmethod
    def of_counts(cls, counts: Sequence[int]) -> Self:
        """From the number of test rows, or pixels, in each class."""
        total = sum(counts)
        shares = [count / total for count in counts if count]
        return cls(accuracy=max(shares), nll=-sum(share * math.log(share) for share in shares))

    @classmethod
    def of_classes(cls, classes: int) -> Self:
        """For equally common classes."""
        return cls(accuracy=1 / classes, nll=math.log(classes))


class NetworkResult(Record):
    """The result of a dense, prune or search stage."""

    sparsity: float
    validation_nll: float
    dense_validation_nll: float
    tried: list["NetworkResult"] = []
    """For a search, the pruning steps that it looked at."""


class FitResult(Record):
    """The result of a fit stage. Its other keys are the columns that the method reported."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    sparsity: float | None
    still_improving: bool | None = None
    data_dependent: bool = False
    """True if the prior has parameters without a hyperprior, on the network that was fitted."""
    model_outputs: list[float] = []
    """What a user's model computed from fixed weights and inputs. See `runner/models.py`."""

    @property
    def columns(self) -> dict[str, float | None]:
        return dict(self.__pydantic_extra__)


class TuneResult(Record):
    """The result of a tune stage. Fits go by their stage names."""

    chosen: str
    validation_nll: float
    tried: dict[str, float | None]
    """Each fit's validation NLL, or None if it diverged."""


class ScoreResult(Record):
    """The result of an evaluate stage."""

    metrics: dict[str, float | None]
    fit: FitResult
    chance: Chance | None = None
    chosen: str | None = None
    """After tuning, the name of the fit that was scored."""
    candidates: int = 1


Result = NetworkResult | FitResult | TuneResult | ScoreResult
_RESULTS: dict[object, type[Result]] = {
    "dense": NetworkResult,
    "prune": NetworkResult,
    "search": NetworkResult,
    "fit": FitResult,
    "tune": TuneResult,
    "evaluate": ScoreResult,
}


class StageInputs(Record):
    """What a stage's key is the digest of. Its other keys are settings, which vary by kind."""

    model_config = ConfigDict(extra="allow")

    kind: str
    data: dict[str, str]
    """The fingerprints of the splits that it read, by role."""
    parents: dict[str, str]
    """Their keys, by role."""
    fit: dict[str, Any] = {}
    """The `[fit]` settings that the method reads."""
    noise_std: float | None = None
    unstandardized: bool = False


class DataShape(Record):
    """The data as the model saw them: a stored `DataInfo`."""

    kind: Literal["classification", "regression", "segmentation"]
    input_shape: tuple[int, ...]
    outputs: int
    as_is: Literal["float32", "int64"] | None = None
    is_text: bool = False


class Training(Record):
    """One run of the training loop: each epoch's losses, and the index of the one that was kept."""

    kept: int
    epochs: list[dict[str, float]]


class StageRecord(Record):
    """A finished stage, in its `record.json`."""

    key: str
    inputs: StageInputs
    data: DataShape
    result: Result
    seconds: dict[str, float]
    """Of this stage and of each one that it needed, by key."""
    training: list[Training]
    environment: dict[str, str | bool | int | float | None]
    sha256: str | None = None
    """Of the weights, if it has any."""

    @field_validator("result", mode="before")
    @classmethod
    def _of_its_kind(cls, result: object, known: ValidationInfo) -> Result:
        inputs = known.data.get("inputs")
        if inputs is None or inputs.kind not in _RESULTS:
            raise ValueError("is of no known kind of stage")
        return _RESULTS[inputs.kind].model_validate(result)

    def result_as(self, expected: type[RecordT]) -> RecordT:
        if not isinstance(self.result, expected):
            raise TypeError(f"a {self.inputs.kind} stage has no {expected.__name__}")
        return self.result

    def headline_values(self) -> dict[str, float]:
        """The numbers that observers are told when the stage finishes."""
        result = self.result
        values = result.metrics if isinstance(result, ScoreResult) else dict(result)
        return {name: value for name, value in values.items() if isinstance(value, float)}
