"""The format of an entry: one row of a suite, with all its seeds."""

import re
import shlex
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from spinbench.hashing import digest
from spinbench.leaderboard import rules
from spinbench.leaderboard.privacy import local_paths
from spinbench.options import Options
from spinbench.settings import Settings
from spinbench.store.files import slug

FORMAT = 1
COMMAND_START = ["spinbench", "run", "blank"]

Text = Annotated[str, Field(min_length=1, max_length=2000)]
Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Number = Annotated[float, Field(gt=-1e100, lt=1e100)]


class Plugin(Options):
    name: Text
    options: dict[str, Any]
    version: Text


class Plugins(Options):
    task: Plugin
    ood: list[Plugin]
    model: Plugin
    method: Plugin
    prior: Plugin | None
    pruner: Plugin | None


class Run(Options):
    """One seed. `status` is "ok", "missing", or the failure."""

    seed: NonNegativeInt
    status: Text
    metrics: dict[Text, Number] = {}
    still_improving: bool | None = None
    tuned: Text | None = None
    seconds: Annotated[NonNegativeFloat, Field(lt=1e12)] | None = None
    data: dict[Text, Fingerprint] = {}
    environment: dict[Text, Text | int | bool] = {}

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if self.status != "ok":
            if self.metrics:
                raise ValueError(f"seed {self.seed} has metrics, but is not ok. Remove them.")
            return self
        if rules.RANKED_BY not in self.metrics or self.seconds is None or not self.data:
            raise ValueError(f"seed {self.seed} lacks its nll, seconds or data. Add the run again.")
        not_negative = rules.NOT_NEGATIVE | ({"nll"} if "rmse" not in self.metrics else set())
        for name, value in self.metrics.items():
            stem = name.partition("/")[0]
            most = 1 if stem in rules.SHARES else 2 if stem == "brier" else value
            if stem in rules.SHARES | not_negative and not -1e-6 <= value <= most + 1e-6:
                raise ValueError(
                    f"seed {self.seed} has {name} = {value}, out of range. Add the run again."
                )
        return self


class Entry(Options):
    format: Literal[1]
    label: Text
    suite: Text
    benchmark: Text
    protocol: Text
    plugins: Plugins
    sparsity: Annotated[float, Field(ge=0, lt=1)] | Literal["max"] | None
    settings: Settings
    fit_keys: list[Text]
    """The `[fit]` keys that the method reads."""
    tune: dict[Literal["method", "prior"], dict[str, list[Any]]]
    candidates: PositiveInt
    data_dependent: bool | None
    partial: bool
    shortened: bool
    data_differ_by_seed: bool
    test_ratio: Annotated[float, Field(ge=0, le=1e6)]
    """Test rows over training rows where the seeds' splits overlap, and otherwise 0."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1, max_length=1000)]
    runs: list[Run]
    command: Annotated[str, Field(max_length=100_000)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({*self.seeds}) < len(self.seeds) or [run.seed for run in self.runs] != self.seeds:
            raise ValueError(
                f"runs: must hold each of the declared seeds once, {self.seeds}, failed or not."
            )
        if not self.data_differ_by_seed and len({digest(r.data) for r in self.runs if r.data}) > 1:
            raise ValueError("runs: the seeds read different data. Run them again on the same.")
        if paths := local_paths([self.plugins.model_dump(), self.settings.dense.checkpoint]):
            raise ValueError(f"holds the local path {min(paths)}. Keep only the file's name.")
        if not self.flags:
            raise ValueError(
                "command: is not one that `leaderboard add` writes. Add the run again."
            )
        return self

    @cached_property
    def flags(self) -> list[tuple[str, str]]:
        """The command's flags, or none if it does anything else: readers paste it into a shell."""
        try:
            words = shlex.split(self.command)
        except ValueError:
            words = []
        start, rest = words[: len(COMMAND_START)], words[len(COMMAND_START) :]
        flags = list(zip(rest[::2], rest[1::2], strict=False))
        harmless = all(
            (flag == "--limit" and value.isdecimal())
            or (flag == "--set" and re.match(r"(?!plugins|benchmarks)[a-z]+=", value))
            for flag, value in flags
        )
        whole = start == COMMAND_START and len(rest) % 2 == 0 and shlex.join(words) == self.command
        return flags if whole and harmless else []

    def fit_value(self, key: str) -> Any:
        """None where the method does not read the key, and "tuned" where it was."""
        if any(f"fit.{key}" in table or "fit" in table for table in self.tune.values()):
            return "tuned"
        return getattr(self.settings.fit, key) if key in self.fit_keys else None

    @cached_property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "ok"]

    @cached_property
    def data(self) -> dict[str, str] | None:
        """The fingerprints, where all seeds share them."""
        known = (run.data for run in self.runs if run.data)
        return None if self.data_differ_by_seed else next(known, None)

    @cached_property
    def id(self) -> str:
        """The same for the same label, settings and data, whatever the seeds and results."""
        settings = self.settings.model_dump(mode="json", exclude={"fit", "evaluate"})
        fit = {key: self.fit_value(key) for key in self.fit_keys}
        evaluate = self.settings.evaluate.model_dump(exclude={"batch_size"})
        used = [self.protocol, self.plugins.model_dump(), self.sparsity, self.tune, self.partial]
        return digest([self.label, used, settings, fit, evaluate, self.data])[:12]

    @property
    def file_stem(self) -> str:
        return f"{slug(self.label)}-{self.id}"
