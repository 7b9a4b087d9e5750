"""Standard normal noise, made in bulk while a network trains on a CPU."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.slopes import runs_eagerly

_BULK = 2**21
_SMALLEST_IN_BULK = 2**14

_reserve: ContextVar[list[Tensor] | None] = ContextVar("reserve", default=None)


def standard_normal(like: Tensor, *shape: int) -> Tensor:
    """Noise with the dtype and device of `like`, which torch's global generator determines."""
    count = math.prod(shape)
    suits = like.is_cpu and like.dtype == torch.float32 and count >= _SMALLEST_IN_BULK
    if not (suits and runs_eagerly()) or (reserve := _reserve.get()) is None:
        return torch.randn(shape, dtype=like.dtype, device=like.device)
    if len(reserve[0]) < count:
        reserve[0] = _bulk(max(count, _BULK))
    # `data` gives the part a version counter of its own, so its user may write to it.
    noise, reserve[0] = reserve[0][:count].data, reserve[0][count:]
    return noise.view(shape)


@contextmanager
def drawing_ahead() -> Iterator[None]:
    """Noise is made for several steps at once. Each number is still used only once.

    Seeding inside this block does not repeat the noise, so it is for a single epoch.
    """
    token = _reserve.set([torch.empty(0, device="cpu")])
    try:
        yield
    finally:
        _reserve.reset(token)


def _bulk(count: int) -> Tensor:
    """torch makes normal numbers on one thread. Here only the bits are, by a quicker generator."""
    seed = int(torch.randint(2**62, (), device="cpu"))
    bits = torch.from_numpy(np.random.SFC64(seed).random_raw((count + 1) // 2).view(np.int32))
    # Random bits under the exponent of 2 make a uniform number from 2 to 4.
    uniform = bits.bitwise_and_(0x007FFFFF).bitwise_or_(0x40000000).view(torch.float32)
    return uniform.sub_(3).add_(2**-23).erfinv_().mul_(math.sqrt(2))
