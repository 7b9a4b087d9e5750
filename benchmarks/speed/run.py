"""Times spinbench's own training and prediction beside bayesian-torch and a deterministic network.

Inputs are noise in the shapes of MNIST and CIFAR-10. Times are per batch: the median of the
rounds, with their quartiles. Ratios are medians of the ratios within each round.
"""

import argparse
import os
import statistics
from dataclasses import replace
from functools import partial

import torch
from contenders import Case, peer, product
from race import Entrant, race

from spinbench.runner.device import choose_device, computing_on, environment
from spinbench.training.memory import keeping_freed_memory

MNIST, CIFAR = (1, 28, 28), (3, 32, 32)
CASES = {
    "mlp-step": Case("step", "mlp", 5632, MNIST),
    "resnet-step": Case("step", "resnet20", 128, CIFAR),
    "mlp-epoch": Case("epoch", "mlp", 5632, MNIST),
    "mlp-predict": Case("predict", "mlp", 10_000, MNIST),
    "resnet-predict": Case("predict", "resnet20", 128, CIFAR),
}
PRIORS = ("gaussian", "ard", "student-t", "spike-and-slab", "horseshoe", "scale-mixture")
# Many short rounds, as a shared machine's speed drifts. Fewer where one round is long.
ROUNDS = {"mlp-epoch": 7, "mlp-predict": 7, "resnet-predict": 5, "resnet-ways": 5, "growth": 5}
_USUAL_ROUNDS = 21
# An accelerator needs more batches to fill a measurable time.
_ACCELERATOR_ROWS = 12_800


def against_the_peer(case: Case, compiled: bool) -> dict[str, Entrant]:
    entrants = {
        "spinbench": Entrant(partial(product, case, prior="gaussian")),
        "floor": Entrant(partial(product, case, prior=None)),
    }
    if compiled:
        for name, prior in (("spinbench", "gaussian"), ("floor", None)):
            prepare = partial(product, case, prior=prior, compiled=True)
            entrants[f"{name}, compiled"] = Entrant(prepare)
    if case.work == "epoch":
        counts = [count for count in (0, 1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)]
        loaders = {f"peer, {n} workers": partial(peer, case, workers=n) for n in counts}
        return entrants | {name: Entrant(make, False) for name, make in loaders.items()}
    entrants["peer"] = Entrant(partial(peer, case), keeps_memory=False)
    if case.model != "mlp":
        entrants["peer, with our layout and allocator"] = Entrant(
            partial(peer, case, channels_last=True)
        )
    return entrants


def ways_to_step(case: Case) -> dict[str, tuple[Case, Entrant]]:
    """One step in each memory layout and precision, compiled or not."""
    lowered = replace(case, precision="bfloat16")
    ways = {
        "float32, channels last": (case, False),
        "float32, channels first": (replace(case, own_layout=False), False),
        "float32, compiled": (case, True),
        "bfloat16": (lowered, False),
        "bfloat16, compiled": (lowered, True),
    }
    return {
        name: (way, Entrant(partial(product, way, prior="gaussian", compiled=compiled)))
        for name, (way, compiled) in ways.items()
    }


def compare(title: str, lanes: dict[str, tuple[Case, Entrant]], device, rounds: int) -> None:
    timings = race({name: entrant for name, (_, entrant) in lanes.items()}, device, rounds)
    print(f"\n{title}\n")
    print("| | ms a batch | quartiles | against the first | first call, s | peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    reference = None
    for name, timing in timings.items():
        case = lanes[name][0]
        times = [1000 * seconds / case.passes for seconds in timing.seconds]
        reference = reference or times
        low, median, high = statistics.quantiles(times, method="inclusive")
        ratio = statistics.median(a / b for a, b in zip(times, reference, strict=True))
        print(
            f"| {name} | {median:.3g} | {low:.3g} to {high:.3g} | {ratio:.2f} "
            f"| {timing.first:.1f} | {timing.peak_bytes / 1e6:.0f} |",
            flush=True,
        )


def profile(title: str, case: Case, device) -> None:
    """The operations that take most of spinbench's own time."""
    with computing_on(device), keeping_freed_memory():
        work = product(case, device, "gaussian")
        work()
        with torch.profiler.profile() as profiler:
            work()
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)
    total = sum(event.self_cpu_time_total for event in events)
    shares = (f"{e.key} {100 * e.self_cpu_time_total / total:.0f} %" for e in events[:10])
    print(f"{title}: {', '.join(shares)}")


def lanes_of(table: str, sized, compiled: bool) -> dict[str, tuple[Case, Entrant]]:
    if table in CASES:
        case = sized(CASES[table])
        return {name: (case, e) for name, e in against_the_peer(case, compiled).items()}
    if table == "resnet-ways":
        # Several batches a round, as an epoch's first is never compiled.
        return ways_to_step(sized(replace(CASES["resnet-step"], rows=2048)))
    if table == "priors":
        variants = {name: (sized(CASES["mlp-step"]), name) for name in PRIORS}
    else:
        case = sized(replace(CASES["mlp-epoch"], rows=11_264))
        variants = {
            "178,110 weights": (case, "gaussian"),
            "1,781,710 weights": (replace(case, hidden=(1000, 986)), "gaussian"),
            "ten times the rows": (replace(case, rows=10 * case.rows), "gaussian"),
        }
    endings = {False: "", True: ", compiled"} if compiled else {False: ""}
    return {
        name + ending: (case, Entrant(partial(product, case, prior=prior, compiled=compiles)))
        for name, (case, prior) in variants.items()
        for compiles, ending in endings.items()
    }


def main() -> None:
    tables = [*CASES, "resnet-ways", "priors", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, help="in place of each table's own; at least 2")
    parser.add_argument("--rows", type=int, help="rows in a round, in place of each table's own")
    parser.add_argument(
        "--compile",
        action="store_true",
        help="time compiled steps too, in the step and priors tables",
    )
    parser.add_argument("--profile", action="store_true", help="profile, in place of timing")
    options = parser.parse_args()
    device = choose_device(options.device)

    def sized(case: Case) -> Case:
        least = 0 if device == torch.device("cpu") else _ACCELERATOR_ROWS
        return replace(case, rows=options.rows or max(case.rows, least))

    with computing_on(device):
        print(", ".join(f"{key} {value}" for key, value in environment(device).items()))
    for table in options.only:
        if options.profile:
            if table in CASES:
                profile(table, sized(CASES[table]), device)
            continue
        rounds = max(2, options.rounds or ROUNDS.get(table, _USUAL_ROUNDS))
        compiled = options.compile and (table.endswith("-step") or table == "priors")
        compare(table, lanes_of(table, sized, compiled), device, rounds)


if __name__ == "__main__":
    main()
