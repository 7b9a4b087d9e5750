"""Turning an allocator's error into the name of the setting to lower."""

from collections.abc import Iterator
from contextlib import contextmanager

from spinbench.errors import BatchTooLargeError

# CUDA and MPS, then the CPU. Only CUDA's has a type of its own.
_SIGNS = ("out of memory", "can't allocate memory", "not enough memory")


@contextmanager
def explaining_out_of_memory(table: str, batch_size: int) -> Iterator[None]:
    """Raise BatchTooLargeError, naming the batch size of `table`, where memory runs out."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        advice = f"Lower {table}.batch_size, now {batch_size}"
        if batch_size == 1:
            advice = f"{table}.batch_size is already 1: use smaller images or a smaller model"
        raise BatchTooLargeError(
            f'out of memory. {advice}, or set precision = "bfloat16".'
        ) from error
