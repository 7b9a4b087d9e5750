"""The outcome of a check, and what is asked of a model, a task and a method beyond a tiny run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.bayes.layout import find_sites
from spinbench.cli.sample import ConformanceSample, Form
from spinbench.contracts.identity import is_built_in
from spinbench.contracts.model import Model
from spinbench.contracts.task import DataSource, Split, Task
from spinbench.data import splits
from spinbench.errors import InputError, summarize
from spinbench.runner.context import FittedRow
from spinbench.runner.device import choose_device
from spinbench.runner.executor import Assignment, Executor
from spinbench.runner.fitting import fit
from spinbench.runner.job import Job
from spinbench.runner.session import Session
from spinbench.torch_private import unvalidated_distributions

Computation = Callable[[nn.Module, Tensor], Sequence[Tensor]]
Checks = dict[str, Callable[[], object]]
_ENDLESS = 1000
_TEST_ROWS, _FEW_DISTINCT_ROWS = 10_000, 100


class WrongError(Exception):
    """The plugin breaks its contract. The message says how, and what to do."""


class NotApplicableError(Exception):
    """The check does not apply. The message says why."""


@dataclass(frozen=True)
class Finding:
    """One line of what `check` prints."""

    verdict: Literal["ok", "skipped", "FAILED"]
    title: str
    reason: str = ""

    def __str__(self) -> str:
        line = f"{self.verdict:8} {self.title}"
        return f"{line}: {self.reason}" if self.reason else line


def attempt(title: str, check: Callable[[], object]) -> Finding:
    torch.manual_seed(0)
    try:
        with torch.enable_grad():
            check()
    except NotApplicableError as reason:
        return Finding("skipped", title, str(reason))
    except WrongError as reason:
        return Finding("FAILED", title, str(reason))
    except Exception as error:
        return Finding("FAILED", title, f"it raised {summarize(error)}")
    return Finding("ok", title)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise WrongError(reason)


def keeps_dtype(module: nn.Module, inputs: Tensor, compute: Computation) -> None:
    for dtype in (torch.float32, torch.float64):
        given = inputs.to(dtype) if inputs.is_floating_point() else inputs
        for result in compute(module.to(dtype), given):
            require(
                result.dtype == dtype,
                f"weights of {dtype} gave a result of {result.dtype}. Convert nothing, and make "
                "new tensors with `like` or `new_*`",
            )


def keeps_device(module: nn.Module, inputs: Tensor, compute: Computation) -> None:
    """Without a GPU, the meta device stands in. It has no values, so some code cannot run there."""
    device = "cuda" if choose_device("auto").type == "cuda" else "meta"
    try:
        with unvalidated_distributions():
            results = compute(module.to(device), inputs.to(device))
    except (NotImplementedError, RuntimeError, TypeError) as error:
        if device == "meta" and not ("device" in str(error) and "cpu" in str(error).lower()):
            raise NotApplicableError("it reads values, and there is no GPU to try it on") from error
        raise WrongError(
            f"it mixes in a CPU tensor ({summarize(error)}). Keep tensors in its state, or make "
            "them with `like` or `new_*`"
        ) from error
    require(all(r.device.type == device for r in results), "a result was moved to the CPU")


def _sample(form: Form) -> Split:
    no_files: Any = None
    return splits.checked(ConformanceSample(form=form).load("train", no_files), form)


def accepted_form(model: Model) -> Form:
    """The first form of data that a model does not refuse."""
    for form in get_args(Form):
        try:
            model.build(splits.info_of(_sample(form)))
        except InputError as error:
            refusal = error
            continue
        except Exception:
            # The checks meet it again, and report it.
            pass
        chosen: Form = form
        return chosen
    raise refusal


def model_checks(model: Model, form: Form) -> Checks:
    info = splits.info_of(_sample(form))
    inputs = torch.randn(2, *info.input_shape)
    if info.is_text:
        inputs = torch.from_numpy(splits.token_ids(model, ["two words", "one"])[0])

    def outputs(network: nn.Module, x: Tensor) -> list[Tensor]:
        return [network(x)]

    def is_sound() -> None:
        network = model.build(info)
        find_sites(network)
        result = network(inputs)
        pixels = info.input_shape[1:] if info.kind == "segmentation" else ()
        wanted = (2, info.outputs, *pixels)
        require(result.shape == wanted, f"it returned {tuple(result.shape)}, not {wanted}")
        result.square().sum().backward()
        values = [result, *(p.grad for p in network.parameters() if p.grad is not None)]
        require(all(value.isfinite().all() for value in values), "a value is not finite")

    def is_restored() -> None:
        saved, loaded = model.build(info).eval(), model.build(info).eval()
        require(saved is not loaded, "build must make a new network each time")
        loaded.load_state_dict(saved.state_dict())
        require(
            torch.equal(saved(inputs), loaded(inputs)),
            "a loaded network predicts differently. Register its tensors as buffers or parameters",
        )

    return {
        "output shape, finite outputs and gradients": is_sound,
        "dtype": lambda: keeps_dtype(model.build(info), inputs, outputs),
        "device": lambda: keeps_device(model.build(info), inputs, outputs),
        "save and load": is_restored,
    }


def task_checks(task: Task, source: DataSource) -> Checks:
    def read(part: Any) -> Split:
        return splits.checked(task.load(part, source), part)

    def is_steady() -> None:
        for part in ("train", "test"):
            first, second = (splits.limited(read(part), 64) for _ in range(2))
            require(
                splits.fingerprint(first, part) == splits.fingerprint(second, part),
                f"two reads of the {part} split differ. Sort its files, and fix its seed",
            )

    def is_disjoint() -> None:
        train, test = read("train"), splits.limited(read("test"), _TEST_ROWS)
        known = set(_row_hashes(train))
        if len(known) <= min(_FEW_DISTINCT_ROWS, len(train.inputs) / 2):
            raise NotApplicableError(f"it has {len(known)} distinct rows, so repeats are natural")
        shared = sum(row in known for row in _row_hashes(test))
        leak = f"{shared} of {len(test.inputs)} test rows are training rows"
        if shared and is_built_in(type(task)):
            raise NotApplicableError(f"{leak}, as its files are split")
        require(not shared, f"{leak}. Keep equal rows on one side, as spinbench.held_out does")

    return {"the same data each time": is_steady, "test rows are not training rows": is_disjoint}


def _row_hashes(split: Split) -> Iterator[int]:
    return (hash(splits.content_of(row)) for chunk in splits.chunks(split.inputs) for row in chunk)


def method_checks(session: Session) -> Checks:
    """On a fit of the session's one row, which is not stored."""

    @cache
    def fitted() -> FittedRow:
        session.prepare()
        stage = session.evaluations[0].parents["fit"]
        assignment = Assignment(session.settled_request(), "check", "cpu", False, threads=1)
        executor = Executor(session, assignment, lambda _: None)
        for parent in stage.parents.values():
            executor.finish(parent)
        return fit(Job(stage, session, torch.device("cpu"), executor.finish))

    @torch.no_grad()
    def predictions(row: FittedRow, parts: int = 1) -> Tensor:
        inputs = torch.from_numpy(np.asarray(_sample("numbers").inputs)).chunk(parts)
        torch.manual_seed(1)
        draws = islice(row.method.draws(row.module.eval(), 3), _ENDLESS)
        drawn = [torch.cat([draw(part) for part in inputs]) for draw in draws]
        require(0 < len(drawn) < _ENDLESS, "asked for 3 draws, it gave none, or never stopped")
        return torch.stack(drawn)

    def draws_are_fixed() -> None:
        require(
            torch.allclose(predictions(fitted()), predictions(fitted(), parts=2), atol=1e-4),
            "the batch size changes a prediction. Sample in `draws`, not in what it yields",
        )

    def is_restored() -> None:
        row, prior = fitted(), session.suite.selected[0].prior
        expected, state = predictions(row), row.module.state_dict()
        chosen = prior.plugin if prior else None
        loaded = FittedRow.from_state(state, row.method, chosen, row.settings, row.context)
        require(
            torch.allclose(expected, predictions(loaded)),
            "a loaded module predicts differently. Keep all that a fit changes in its state_dict",
        )

    return {"each draw is a fixed function": draws_are_fixed, "save and load": is_restored}
