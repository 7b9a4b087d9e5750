"""Timing contenders in turns. Each has a process, so none inherits another's allocator or peak."""

import multiprocessing
import resource
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import torch
from contenders import Work

from spinbench.runner.device import computing_on
from spinbench.training.memory import keeping_freed_memory

# Long enough for the threads of the contender before to stop spinning.
_PAUSE_SECONDS = 0.02


@dataclass(frozen=True)
class Entrant:
    """A contender: how to set its work up, and whether it gets spinbench's allocator settings."""

    prepare: Callable[[torch.device], Work]
    keeps_memory: bool = True


@dataclass
class Timing:
    """What was measured of one contender."""

    first: float = 0.0
    """The seconds of the first call, which include any compiling."""
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def race(entrants: Mapping[str, Entrant], device: torch.device, rounds: int) -> dict[str, Timing]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["contenders", "torch._dynamo"])
    lanes, processes, timings = {}, [], {name: Timing() for name in entrants}
    try:
        for name, entrant in entrants.items():
            lanes[name], far_end = context.Pipe()
            processes.append(context.Process(target=_serve, args=(entrant, device, far_end)))
            processes[-1].start()
            far_end.close()
            timings[name].first, _ = lanes[name].recv()
        for number in range(rounds):
            for name in list(lanes)[:: -1 if number % 2 else 1]:
                time.sleep(_PAUSE_SECONDS)
                lanes[name].send(True)
                seconds, timings[name].peak_bytes = lanes[name].recv()
                timings[name].seconds.append(seconds)
    finally:
        for lane in lanes.values():
            lane.close()
        for process in processes:
            process.join()
    return timings


def _serve(entrant: Entrant, device: torch.device, lane: Connection) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.manual_seed(0)
    # Every contender has the switches that a stage of `spinbench run` has.
    with computing_on(device), keeping_freed_memory() if entrant.keeps_memory else nullcontext():
        work = entrant.prepare(device)
        try:
            while True:
                began = time.perf_counter()
                work()
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                lane.send((time.perf_counter() - began, _peak_bytes(device)))
                lane.recv()
        except EOFError:
            return


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
