"""A run's progress and time left, on stderr: live bars on a terminal, and else plain lines."""

import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from spinbench.contracts.plugin import StageEvent
from spinbench.errors import counted
from spinbench.runner.plan import Stage

_SECONDS_BETWEEN_LINES = 10.0
_EPOCH_VALUES = {"nll": "NLL", "kl": "KL", "validation_nll": "val NLL"}
_SCORE_VALUES = {"accuracy": "accuracy", "rmse": "RMSE", "nll": "NLL"}
_NETWORK_VALUES = {"sparsity": "sparsity", "validation_nll": "val NLL"}


class Work(NamedTuple):
    """A kind of work, of which every pass over the data takes about as long."""

    benchmark: str
    model: str
    own_epochs_of: str = ""
    """The method, if its epochs are not made of passes."""


class TimeLeft:
    """An estimate from the speeds so far.

    Work that has not begun goes by the same work with the same model on other benchmarks. Another
    model may take a hundred times as long, so those benchmarks are only counted.
    """

    def __init__(self) -> None:
        self._last: float | None = None
        self._seconds: defaultdict[Work, float] = defaultdict(float)
        self._passes = Counter[Work]()
        self._longest_pause: defaultdict[Work, float] = defaultdict(float)

    def stage_started(self, now: float) -> None:
        self._last = now if self._last is None else self._last

    def epoch_ended(self, work: Work, passes: int, seconds: float, now: float) -> None:
        """It is charged the time since any epoch ended."""
        since = now - (now if self._last is None else self._last)
        self._seconds[work] += since
        self._longest_pause[work] = max(self._longest_pause[work], since - seconds)
        self._passes[work] += passes
        self._last = now

    def in_words(self, passes_left: Mapping[Work, int]) -> str:
        """The words are empty until there is a speed to go by."""
        times = {work: self._time_for(work, left) for work, left in passes_left.items() if left}
        if not (known := [time for time in times.values() if time is not None]):
            return ""
        seconds = round(sum(known))
        words = f"about {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"
        if waiting := {work.benchmark for work, time in times.items() if time is None}:
            words += f", then more on {counted(len(waiting), 'benchmark')}"
        return words

    def _time_for(self, work: Work, passes: int) -> float | None:
        alike = [work] if work in self._passes else [w for w in self._passes if w[1:] == work[1:]]
        if not (done := sum(self._passes[each] for each in alike)):
            return None
        # The longest pause is taken for compiling, which each kind of work does once.
        pauses = sum(self._longest_pause[each] for each in alike)
        running = passes * (sum(self._seconds[each] for each in alike) - pauses) / done
        return running if work in self._passes else running + pauses / len(alike)


class Progress:
    """Shows the events of a run's outstanding stages. Use it as a context manager."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = {stage.key: stage for stage in stages}
        self._epochs_left = {stage.key: stage.epochs for stage in stages}
        self._epochs_done, self._furthest_epoch = 0, Counter[str]()
        self._lock = threading.Lock()
        self._estimate, self._last_line = TimeLeft(), time.monotonic()
        self._running: dict[str, bars.TaskID] = {}
        self._last_epoch: dict[str, str] = {}
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            bars.BarColumn(bar_width=12),
            bars.TextColumn("{task.fields[note]}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._live = self._console.is_interactive and sys.stderr.isatty()
        self._run_bar = self._bars.add_task("all stages", note="")

    def __enter__(self) -> Self:
        if not self._stages:
            self._say("Everything is cached: nothing to train.")
        elif self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def __call__(self, event: StageEvent) -> None:
        # Each worker's events arrive on a thread of their own.
        with self._lock:
            self._show(event)

    def _show(self, event: StageEvent) -> None:
        if event.type == "started":
            self._estimate.stage_started(time.monotonic())
            if event.key not in self._running:
                bar = self._bars.add_task(event.title, total=event.epochs or None, note="")
                self._running[event.key] = bar
        elif event.type == "epoch":
            self._epoch(event)
        else:
            self._ended(event)
        total = self._epochs_done + sum(self._epochs_left.values())
        note = f"{self._position()}  {self._time_left()}"
        self._bars.update(self._run_bar, completed=self._epochs_done, total=total, note=note)

    def _epoch(self, event: StageEvent) -> None:
        self._epochs_done += 1
        # A sampler's doublings and an ensemble's members repeat epochs that were planned only once.
        is_planned = event.epoch > self._furthest_epoch[event.key]
        self._furthest_epoch[event.key] = max(event.epoch, self._furthest_epoch[event.key])
        self._estimate.epoch_ended(
            self._work(event.key),
            self._passes(event.key) if is_planned else 0,
            event.values["seconds"],
            time.monotonic(),
        )
        if event.key in self._epochs_left:
            self._epochs_left[event.key] = event.epochs - event.epoch
        values = {name: value for name, value in event.values.items() if value or name != "kl"}
        note = f"{event.epoch}/{event.epochs}  {_listed(values, _EPOCH_VALUES)}"
        self._last_epoch[event.key] = f"epoch {note}"
        self._bars.update(self._running[event.key], completed=event.epoch, note=note)
        if not self._live and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._say(f"{event.title}  epoch {note}  {self._time_left()}".rstrip())

    def _ended(self, event: StageEvent) -> None:
        if event.key in self._running:
            self._bars.remove_task(self._running.pop(event.key))
        self._stop_counting(event.key, failed=event.type == "failed")
        if event.type == "failed":
            self._say(f"[{self._position()}] {event.title}  {event.message}", style="red")
            return
        if event.kind == "evaluate":
            outcome = _listed(event.values, _SCORE_VALUES)
        elif event.kind == "fit":
            outcome = self._last_epoch.get(event.key, "")
        else:
            outcome = _listed(event.values, _NETWORK_VALUES)
        if outcome and not (self._live and event.kind == "fit"):
            left = "" if self._live else self._time_left()
            self._say(f"[{self._position()}] {event.title}  {outcome}  {left}".rstrip())

    def _stop_counting(self, key: str, failed: bool) -> None:
        """Stop counting a stage, and the stages that will not run now that it has ended."""
        self._epochs_left.pop(key, None)
        if failed:
            for waiting in list(self._epochs_left):
                stage = self._stages[waiting]
                if any(parent.key == key for parent in stage.parents.values()):
                    self._stop_counting(waiting, failed)
        # A search that has ended skips its remaining pruning steps, unless a stage needs them.
        if key in self._stages and self._stages[key].candidates:
            for step in reversed(self._stages[key].candidates):
                if not any(step in self._stages[k].parents.values() for k in self._epochs_left):
                    self._epochs_left.pop(step.key, None)

    def _position(self) -> str:
        return f"{len(self._stages) - len(self._epochs_left)}/{len(self._stages)}"

    def _time_left(self) -> str:
        passes = Counter[Work]()
        for key, left in self._epochs_left.items():
            passes[self._work(key)] += left * self._passes(key)
        return self._estimate.in_words(passes)

    def _passes(self, key: str) -> int:
        return self._stages[key].passes if key in self._stages else 1

    def _work(self, key: str) -> Work:
        if (stage := self._stages.get(key)) is None:
            return Work("", "")
        experiment = stage.experiment
        has_own_epochs = stage.kind == "fit" and "passes" not in experiment.fit_keys
        method = experiment.method.name if has_own_epochs else ""
        return Work(experiment.benchmark, experiment.model.title, method)

    def _say(self, line: str, style: str | None = None) -> None:
        self._last_line = time.monotonic()
        self._console.print(line, style=style if self._live else None, soft_wrap=True)


def _listed(values: Mapping[str, float], names: Mapping[str, str]) -> str:
    """The values that `names` has a word for, each after its word."""
    return "  ".join(f"{word} {values[key]:.4g}" for key, word in names.items() if key in values)
