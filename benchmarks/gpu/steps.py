"""Times each model's training step, and estimates the `cifar` suite. usage: steps.py DEVICE"""

import gc
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from spinbench.errors import summarize
from spinbench.runner.device import choose_device, computing_on, environment
from spinbench.runner.forecast import outstanding_work, spell_hours
from spinbench.runner.hardware import MOST_OPERATIONS_FOR_THE_CPU
from spinbench.runner.models import operations_per_row
from spinbench.runner.session import Request, Session
from spinbench_plugins.models.mlp import Mlp

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "speed"))
from contenders import Case, Work, peer, product

CIFAR, IMAGENET, CAMVID = (3, 32, 32), (3, 224, 224), (3, 352, 480)
# Those of the `cifar` suite first, so that a slow card gets as far as the estimate.
CIFAR_CASES = [Case("step", model, 1280, CIFAR) for model in ("resnet20", "densenet30", "vit")]
OTHER_CASES = [
    Case("step", "mlp", 6400, (1, 28, 28)),
    Case("step", "cnn-vit", 1280, CIFAR),
    Case("step", "resnet18", 384, IMAGENET),
    Case("step", "mobilenet-v2", 384, IMAGENET),
    Case("step", "unet", 24, CAMVID, batch_size=8),
]
SWITCHED_CASES = [case for case in CIFAR_CASES if case.model != "densenet30"]
SMALL_CASES = [Case("step", "mlp", 6400, (1, 28, 28), (units,)) for units in (4, 32, 256)]
FUSED_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MOST_ROUNDS, _SECONDS_FOR_ROUNDS = 7, 1.5


def tiny(case: Case) -> Case:
    side = 64 if case.model == "unet" else 32
    return replace(case, rows=2, batch_size=2, shape=(case.shape[0], side, side))


def milliseconds(prepare: Callable[[], Work], case: Case, device: torch.device) -> float:
    """For one batch: the median of the rounds that follow one to warm up."""
    if device.type == "cuda":
        # The contender before may still hold the card's memory, in reference cycles.
        gc.collect()
    work, seconds = prepare(), []
    most_rounds = _MOST_ROUNDS if device.type == "cuda" else 1
    while len(seconds) <= most_rounds and sum(seconds[1:]) < _SECONDS_FOR_ROUNDS:
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds[1:]) / case.passes


def bayesian_step(case: Case, device: torch.device) -> float:
    return milliseconds(partial(product, case, device, "gaussian"), case, device)


def time_row(case: Case, device: torch.device) -> tuple[float, float] | None:
    """Prints a model's row. Returns the Bayesian and the deterministic step's milliseconds."""
    title = f"| {case.model} | {case.batch_size} of {' × '.join(map(str, case.shape))} |"
    if case.model == "unet" and find_spec("segmentation_models_pytorch") is None:
        print(f"{title} segmentation-models-pytorch is not installed | | | |")
        return None
    try:
        bayesian = bayesian_step(case, device)
        floor = milliseconds(partial(product, case, device, None), case, device)
    except torch.OutOfMemoryError:
        print(f"{title} too large for this card | | | |")
        return None
    print(f"{title} {bayesian:.2f} | {floor:.2f} | {peer_cells(case, device, bayesian)} |")
    return bayesian, floor


def peer_cells(case: Case, device: torch.device, own: float) -> str:
    if find_spec("bayesian_torch") is None:
        return "not installed |"
    try:
        taken = milliseconds(partial(peer, case, device), case, device)
    except Exception as error:
        return f"fails ({summarize(error)[:70]}) |"
    return f"{taken:.2f} | {taken / own:.2f}"


def time_switches(cases: list[Case], device: torch.device) -> None:
    """What each of a stage's switches costs: a Bayesian step with that one switch thrown."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    thrown = {
        "As a stage runs": nullcontext,
        "Convolutions without TF32": partial(set_for_a_while, cudnn, "allow_tf32", False),
        "Matrix products with TF32": partial(set_for_a_while, matmul, "allow_tf32", True),
        "Fused attention": partial(sdpa_kernel, FUSED_ATTENTION),
        "Kernels that need not repeat": unrepeatable_kernels,
    }
    print(f"\n| Switch | {' | '.join(case.model for case in cases)} |")
    print(f"|---|{'--:|' * len(cases)}")
    for title, switched in thrown.items():
        with switched():
            times = [bayesian_step(case, device) for case in cases]
        print(f"| {title} | {' | '.join(f'{taken:.2f}' for taken in times)} |")


@contextmanager
def set_for_a_while(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def unrepeatable_kernels() -> Iterator[None]:
    cudnn, before = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
    with set_for_a_while(cudnn, "deterministic", False), set_for_a_while(cudnn, "benchmark", True):
        torch.use_deterministic_algorithms(False)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(before, warn_only=True)


def time_small_steps(cases: list[Case], device: torch.device) -> None:
    """Where `--device auto` draws its line. Compiling would make the CPU faster still."""
    print(f"\n| Hidden units | One CPU thread, not compiled | {device} | `auto` takes |")
    print("|---|--:|--:|---|")
    for case in cases:
        operations = case.batch_size * operations_per_row(Mlp(hidden=[*case.hidden]), case.info)
        chosen = "cpu" if operations <= MOST_OPERATIONS_FOR_THE_CPU else "the GPU"
        on_cpu, on_device = (bayesian_step(case, each) for each in (torch.device("cpu"), device))
        print(f"| {case.hidden[0]} | {on_cpu:.2f} | {on_device:.2f} | {chosen} |")


CIFAR_VALIDATION_ROWS = 5000
# Validation, test and OOD rows.
CIFAR_SCORED_ROWS = 25_000


def cifar_hours(row_seconds: dict[str, tuple[float, float, float]]) -> float:
    """From each model's seconds for a row: in a Bayesian step, a deterministic one, and a draw."""
    seconds = 0.0
    for work in outstanding_work(Session(Request("cifar"))):
        experiment, kind = work.stage.experiment, work.stage.kind
        bayesian, floor, forward = row_seconds[experiment.model.name]
        step, validation_draws = floor, 1
        if kind == "fit":
            step, validation_draws = bayesian, experiment.settings.fit.validation_samples
        validation = validation_draws * CIFAR_VALIDATION_ROWS * forward
        seconds += work.epochs * (work.rows * step + validation)
        if kind == "evaluate":
            seconds += CIFAR_SCORED_ROWS * experiment.settings.evaluate.samples * forward
    return seconds / 3600


def main() -> None:
    # So that the estimate is still printed when the time is up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    device = choose_device(sys.argv[1])
    sized = tiny if device.type == "cpu" else lambda case: case
    with computing_on(device):
        print(", ".join(f"{key} {value}" for key, value in environment(device).items()))
        print("\nMilliseconds for a step in float32, with a Gaussian prior, on noise.\n")
        print("| Model | Batch | spinbench | Floor | bayesian-torch | Speed-up |")
        print("|---|---|--:|--:|--:|--:|")
        row_seconds = {}
        for case in map(sized, CIFAR_CASES):
            if steps := time_row(case, device):
                scoring = replace(case, work="predict", draws=2)
                draw = milliseconds(partial(product, scoring, device, "gaussian"), scoring, device)
                row_seconds[case.model] = tuple(t / 1000 / case.batch_size for t in (*steps, draw))
        estimate = "`cifar` does not fit on this card."
        if len(row_seconds) == len(CIFAR_CASES):
            estimate = (
                f"At these speeds `cifar` takes about {spell_hours(cifar_hours(row_seconds))} if "
                "every pruning step runs all of its epochs. That leaves out augmentation and "
                "compiling, and costs every prior as the Gaussian."
            )
        if device.type == "cpu":
            estimate += " In a rehearsal, at two rows a batch, these figures mean nothing."
        try:
            for case in map(sized, OTHER_CASES):
                time_row(case, device)
            time_switches(list(map(sized, SWITCHED_CASES)), device)
            time_small_steps(list(map(sized, SMALL_CASES)), device)
        finally:
            print(f"\n{estimate}")


if __name__ == "__main__":
    main()
