"""The format of an entry: one row of a suite, with all its seeds."""

import math
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from spinbench.board import rules
from spinbench.board.privacy import local_paths
from spinbench.board.rules import CORRECTIONS
from spinbench.contracts.options import Options
from spinbench.contracts.settings import Settings
from spinbench.hashing import digest
from spinbench.reporting.columns import metric_named
from spinbench.reporting.flags import FLAGS, flags_of
from spinbench.reporting.rows import Row
from spinbench.store.files import slug
from spinbench.store.records import Chance

FORMAT = 1
ALWAYS_STATED = ("passes", "kl_warmup")
"""Keys that stages leave out at their defaults, and that ids and commands of format 1 have."""
COMMAND_START = ["spinbench", "run", "blank"]

Text = Annotated[str, Field(min_length=1, max_length=2000)]
Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Number = Annotated[float, Field(gt=-1e100, lt=1e100)]


class PluginUsed(Options):
    """A plugin as an entry records it: its name, the options in force, and its version."""

    name: Text
    options: dict[str, Any]
    version: Text


class Plugins(Options):
    """All the plugins of an entry. A baseline has no prior, and most entries have no pruner."""

    task: PluginUsed
    ood: list[PluginUsed]
    model: PluginUsed
    method: PluginUsed
    prior: PluginUsed | None
    pruner: PluginUsed | None


class Run(Options):
    """The outcome of one seed. `status` is "ok", "missing", or the failure."""

    seed: NonNegativeInt
    status: Text
    metrics: dict[Text, Number] = {}
    still_improving: bool | None = None
    flags: list[Text] | None = Field(default=None, exclude_if=lambda flags: flags is None)
    """The warnings that the run gave. None in entries from before runs gave any."""
    tuned: Text | None = None
    seconds: Annotated[NonNegativeFloat, Field(lt=1e12)] | None = None
    data: dict[Text, Fingerprint] = {}
    environment: dict[Text, Text | int | bool] = {}

    @property
    def ood_set(self) -> str | None:
        """The fingerprint of the out-of-distribution set that its headline AUROC is for."""
        return self.data.get("ood-0")

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if self.status != "ok":
            if self.metrics:
                raise ValueError(f"seed {self.seed} has metrics, but is not ok. Remove them.")
            return self
        if "nll" not in self.metrics or self.seconds is None or not self.data:
            raise ValueError(f"seed {self.seed} lacks its nll, seconds or data. Add the run again.")
        for name, value in self.metrics.items():
            metric = metric_named(name)
            least = 0 if name == "nll" and "rmse" not in self.metrics else metric.least
            if not least - 1e-6 <= value <= metric.most + 1e-6:
                raise ValueError(
                    f"seed {self.seed} has {name} = {value}, out of range. Add the run again."
                )
        # A wrong prediction gives the true class at most a half, and so costs at least log 2.
        least = (1 - self.metrics.get("accuracy", 1)) * math.log(2)
        if "accuracy" in self.metrics and self.metrics["nll"] < least - 1e-6:
            raise ValueError(
                f"seed {self.seed} has nll = {self.metrics['nll']}, but its accuracy of "
                f"{self.metrics['accuracy']} allows no less than {least:.4g}. Add the run again."
            )
        return self


class Entry(Options):
    """A submitted result: one row of a suite, its settings, and the outcome of each seed."""

    format: Literal[1]
    numerics: PositiveInt = 1
    """The version of spinbench's numerics that made it."""
    date: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None = Field(
        default=None, exclude_if=lambda date: date is None
    )
    """When it was last added to a board. None in the entries of earlier releases."""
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
    """Whether it trains less than its protocol and recipes say. The flag is each run's own."""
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
        if unknown := {*self.fit_keys} - type(self.settings.fit).model_fields.keys():
            raise ValueError(f"fit_keys: [fit] has no '{min(unknown)}'. Upgrade spinbench.")
        if not self.command_options:
            raise ValueError(
                "command: is not one that `leaderboard add` writes. Add the run again."
            )
        return self

    @cached_property
    def command_options(self) -> list[tuple[str, str]]:
        """The command's `--set` and `--limit` options, each with its value.

        Readers paste the command into a shell, so this is empty if it does anything else.
        """
        try:
            words = shlex.split(self.command)
        except ValueError:
            words = []
        start, rest = words[: len(COMMAND_START)], words[len(COMMAND_START) :]
        options = list(zip(rest[::2], rest[1::2], strict=False))
        harmless = all(
            (option == "--limit" and value.isdecimal())
            or (option == "--set" and re.match(r"(?!plugins|benchmarks)[a-z_]+=", value))
            for option, value in options
        )
        whole = start == COMMAND_START and len(rest) % 2 == 0 and shlex.join(words) == self.command
        return options if whole and harmless else []

    def changed(self, **fields: Any) -> Self:
        """The same entry, but for these fields."""
        # A copy would keep the id, flags and finished runs that this one has cached.
        own = {key: getattr(self, key) for key in type(self).model_fields}
        return self.model_validate(own | fields)

    def rows(self, label: str, ood_set: str | None, shifts: Sequence[str]) -> list[Row]:
        """As result rows, without scores on other test sets than those that are named."""
        plugins = {
            kind: getattr(self.plugins, kind) for kind in ("task", "model", "method", "prior")
        }
        shared = ("suite", "benchmark", "protocol", "partial", "data_dependent", "candidates")
        rows = []
        for run in self.runs:
            metrics = {
                name: value
                for name, value in run.metrics.items()
                if run.ood_set == ood_set or not name.startswith(("auroc_", "fpr95"))
                if self.settings.shifts == [*shifts] or name not in rules.SHIFT_MEANS
            }
            row = Row(
                **{kind: plugin and plugin.name for kind, plugin in plugins.items()},
                **{name: getattr(self, name) for name in (*shared, "test_ratio")},
                **run.model_dump(include={"seed", "still_improving", "seconds", "tuned"}),
                label=label,
                sparsity=metrics.pop("sparsity", None if self.sparsity == "max" else self.sparsity),
                status="pending" if run.status == "missing" else run.status,
                flags=self.flags_of_seed(run),
                metrics=metrics,
            )
            rows.append(row)
        return rows

    def fit_value(self, key: str) -> Any:
        """A `[fit]` setting: "tuned" if it was tuned, and None if the method does not read it."""
        if any(f"fit.{key}" in table or "fit" in table for table in self.tune.values()):
            return "tuned"
        return getattr(self.settings.fit, key) if key in self.fit_keys else None

    def flags_of_seed(self, run: Run) -> tuple[str, ...]:
        """The flags that the seed was submitted with, and those that its own figures call for."""
        if run.flags is not None or run.status != "ok":
            raised = {*(run.flags or ()), *flags_of(run.metrics)}
        else:
            task = self.plugins.task
            listed = task.options.get("classes")
            classes = len(listed) if isinstance(listed, list) else rules.CLASSES.get(task.name)
            chance = Chance.of_classes(classes) if classes else None
            raised = {*flags_of(run.metrics, shortened=self.shortened, chance=chance)}
        if self.outdated_by:
            raised.add("outdated")
        return tuple(flag for flag in FLAGS if flag in raised)

    @cached_property
    def outdated_by(self) -> list[str]:
        """The corrections since it ran that change such an entry's results, each as a sentence."""
        later = (one for one in CORRECTIONS if one.numerics > self.numerics)
        return [one.change for one in later if one.reaches(self)]

    @cached_property
    def flags(self) -> list[str]:
        """The flags that any of its seeds has."""
        raised = {flag for run in self.runs for flag in self.flags_of_seed(run)}
        return [flag for flag in FLAGS if flag in raised]

    @cached_property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.status == "ok"]

    @property
    def sparsities_found(self) -> list[float]:
        """Where each seed's search for the maximum sparsity ended. Empty if it names a sparsity."""
        searched = self.finished if self.sparsity == "max" else []
        return [run.metrics["sparsity"] for run in searched if "sparsity" in run.metrics]

    @cached_property
    def data(self) -> dict[str, str] | None:
        """The fingerprints, where all seeds share them."""
        known = (run.data for run in self.runs if run.data)
        return None if self.data_differ_by_seed else next(known, None)

    @cached_property
    def id(self) -> str:
        """The same for the same label, settings and data, whatever the seeds and results.

        Shifts only add results, so an entry that gains them stays the same entry.
        """
        settings = self.settings.model_dump(mode="json", exclude={"shifts"})
        stated = {*settings.pop("fit"), *ALWAYS_STATED}
        fit = {key: self.fit_value(key) for key in self.fit_keys if key in stated}
        evaluate = settings.pop("evaluate")
        del evaluate["batch_size"]
        used = [self.protocol, self.plugins.model_dump(), self.sparsity, self.tune, self.partial]
        return digest([self.label, used, settings, fit, evaluate, self.data])[:12]

    @property
    def file_stem(self) -> str:
        return f"{slug(self.label)}-{self.id}"
