"""Compiling the whole training step: noise, loss, backward pass, optimiser and schedule."""

import logging
import os
import shutil
import struct
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from spinbench.bayes.layout import kind_of
from spinbench.errors import GraphCaptureError, InputError, summarize
from spinbench.store.files import is_locked
from spinbench.torch_private import compile_cache, compile_graph
from spinbench.training.purity import Watch, is_library, python_state
from spinbench.training.step import Step
from spinbench.training.tracing import trace

# Compiling saves about a millisecond of a Bayesian step, and a quarter of that of a plain one.
_BAYESIAN_STEPS_THAT_REPAY, _PLAIN_STEPS_THAT_REPAY = 5_000, 20_000
_CALLS_THAT_REPAY = 15_000
_MOST_WEIGHTS_THAT_GAIN = 2_000_000
_log = logging.getLogger("spinbench")
_compiled_graphs: dict[object, Callable[..., Tensor]] = {}
# Of a 64-bit ELF file: its signature, and the start, entry size and length of its last table.
_ELF_HEADER = struct.Struct("<5s35xQ10xHH")


def repays_compiling(module: nn.Module, device: torch.device, steps: int, plain: bool) -> bool:
    """Whether a stage compiles unasked. It rests on the stage alone, so that a rerun repeats it.

    Small networks of linear layers gain, and so do small convolutional ones with BatchNorm. On a
    CPU their passes over memory are fused, and on CUDA their kernels become one launch.
    """
    enough = _PLAIN_STEPS_THAT_REPAY if plain else _BAYESIAN_STEPS_THAT_REPAY
    if steps < enough:
        return False
    is_small = sum(each.numel() for each in module.parameters()) <= _MOST_WEIGHTS_THAT_GAIN
    kinds = {kind_of(layer) for layer in module.modules()} - {None, "linear"}
    normalizers = {type(layer) for layer in module.modules()} & {nn.BatchNorm2d, nn.LayerNorm}
    gains = not kinds or (kinds, normalizers) == ({"convolution"}, {nn.BatchNorm2d})
    return is_small and gains and _has_compiler(device)


def _has_compiler(device: torch.device) -> bool:
    is_served = device.type == "cpu" or (device.type == "cuda" and find_spec("triton") is not None)
    return is_served and shutil.which(os.environ.get("CXX", "g++")) is not None


def check_compiler(device: torch.device) -> None:
    discard_cut_libraries()
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:
        raise InputError(
            f"--compile: torch.compile does not work here ({summarize(error)}). "
            "It needs a C++ compiler, and Triton for a GPU. Install them, or drop the flag."
        ) from error


class CompiledStep:
    """A step that runs compiled on batches like an epoch's first, and otherwise as written.

    That first batch itself always runs as written, and is watched. Unless it is known to do nothing
    that compiled code would miss, or if compiling fails, all steps run as written.
    """

    def __init__(self, step: Step, rows: int, after_step: object = None) -> None:
        self._step, self._rows = step, rows
        self._call: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
        self._state_before: list[object] = []
        self._traced_state: list[object] = []
        self._given_up, self._watch = False, Watch()
        self._numbers, self._schedule = range(0), [torch.empty(0)]
        if after_step and not is_library(getattr(after_step, "__module__", None)):
            self._give_up("its method's after_step may change a Python value at any step")

    @property
    def is_in_use(self) -> bool:
        return self._call is not None

    def begin_epoch(self, numbers: range, device: torch.device) -> None:
        self._numbers, self._schedule = numbers, list(self._step.schedule(numbers).to(device))

    def __call__(self, inputs: Tensor, targets: Tensor, number: int) -> Tensor:
        position = number - self._numbers.start
        if position == 1 and not self._given_up:
            self._prepare(inputs, targets)
        if position == 0 and not self._given_up:
            self._state_before, self._watch = python_state(self._step.python_objects()), Watch()
            with self._watch.watching():
                return self._step(inputs, targets, number)
        if position == 0 or self._call is None or len(inputs) != self._rows:
            return self._step(inputs, targets, number)
        return self._call(inputs.contiguous(), targets.contiguous(), self._schedule[position])

    def _prepare(self, inputs: Tensor, targets: Tensor) -> None:
        state = python_state(self._step.python_objects())
        has_changed = state != self._state_before
        state += python_state(self._watch.globals_read())
        if doubt := self._watch.doubt():
            self._give_up(doubt)
        elif has_changed:
            self._give_up("it changes a Python value, such as a counter")
        elif len(inputs) == self._rows and (self._call is None or state != self._traced_state):
            try:
                self._call = _compile(self._step.traceable, inputs, targets, self._schedule[1])
            except GraphCaptureError:
                raise
            except Exception as error:
                self._give_up(summarize(error))
            self._traced_state = state

    def _give_up(self, reason: str) -> None:
        self._call, self._given_up = None, True
        _note(reason[:200])


def calls_repay_compiling(device: torch.device, calls: int) -> bool:
    return device.type == "cpu" and calls >= _CALLS_THAT_REPAY and _has_compiler(device)


def compiled_function(
    function: Callable[..., Tensor], examples: Sequence[Tensor]
) -> Callable[..., Tensor]:
    """A function of tensors like these. It stays as written under the same doubts as a step."""
    before, watch = python_state([function]), Watch()
    with watch.watching():
        function(*examples)
    doubt = watch.doubt()
    if not doubt and python_state([function]) != before:
        doubt = "it changes a Python value, such as a counter"
    try:
        if not doubt:
            compiled = _compile(function, *examples)
            # A CUDA graph writes each result over the last.
            return lambda *given: compiled(*(each.contiguous() for each in given)).clone()
    except GraphCaptureError:
        raise
    except Exception as error:
        doubt = summarize(error)
    _note(doubt[:200])
    return function


@cache
def _note(reason: str) -> None:
    _log.warning("A training step cannot be compiled, and runs as written (%s).", reason)


def _compile(function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
    """Stages whose steps have the same graph and shapes share its code."""
    arguments = [example.contiguous().clone() for example in examples]
    traced = trace(function, arguments)
    arguments += traced.captured
    layouts = [(each.shape, each.stride(), each.dtype, each.device) for each in arguments]
    key = (traced.graph.code, tuple(layouts), torch.get_num_threads())
    if key not in _compiled_graphs:
        discard_cut_libraries()
        _compiled_graphs[key] = compile_graph(traced.graph, arguments)
    compiled, captured = _compiled_graphs[key], traced.captured
    if examples[0].is_cuda:
        return _as_cuda_graph(compiled, arguments[: len(examples)], captured)
    return lambda *given: compiled(*given, *captured)


def _as_cuda_graph(
    compiled: Callable[..., Tensor], slots: list[Tensor], captured: list[Tensor]
) -> Callable[..., Tensor]:
    """All of a step's kernels as one launch. Each batch is copied into `slots` first."""
    # Kernels tune themselves on a first call, which cannot be recorded. It must move nothing.
    with torch.random.fork_rng([slots[0].device]):
        compiled(*slots, *(tensor.clone() for tensor in captured))
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            losses = compiled(*slots, *captured)
    except Exception as error:
        # torch leaves its generator in capture mode, so even plain steps cannot go on.
        raise GraphCaptureError(summarize(error)) from error

    def replay(*given: Tensor) -> Tensor:
        for slot, tensor in zip(slots, given, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return losses

    # The graph holds only the addresses of these tensors.
    vars(replay)["captured"] = captured
    return replay


def require_compile_cache() -> Path:
    """Even uncompiled training needs the folder, as torch's optimisers import its compiler."""
    try:
        return compile_cache()
    except OSError as error:
        raise InputError(
            f"{error.filename}: torch cannot make its cache here ({error.strerror}). "
            "Set TORCHINDUCTOR_CACHE_DIR to a folder that you can write to."
        ) from error


def discard_cut_libraries() -> None:
    """A full disk or a kill can leave half a library, and loading that kills the process."""
    folder = require_compile_cache()
    for library in folder.glob("*/*.so"):
        lock = folder / "locks" / f"{library.name.partition('.')[0]}.lock"
        if _is_cut_short(library) and not is_locked(lock):
            library.unlink(missing_ok=True)


def _is_cut_short(library: Path) -> bool:
    try:
        with library.open("rb") as file:
            signature, start, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
            return signature == b"\x7fELF\x02" and library.stat().st_size < int(
                start + size * count
            )
    except struct.error:
        return True
    except OSError:
        return False
