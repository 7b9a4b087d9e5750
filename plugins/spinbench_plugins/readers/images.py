"""Decoding image files."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from spinbench import InputError


def decode_images(files: Iterable[tuple[str, bytes]], shape: tuple[int, int, int]) -> NDArray[Any]:
    """Named, encoded images of one size, as uint8 `(rows, channels, height, width)`."""
    channels, height, width = shape
    pixels = bytearray()
    for name, encoded in files:
        try:
            with Image.open(io.BytesIO(encoded)) as image:
                size = image.size
                pixels += image.convert("L" if channels == 1 else "RGB").tobytes()
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{name}: is not a readable image. Download it again.") from error
        if size != (width, height):
            raise InputError(
                f"{name}: is {size[0]} x {size[1]} pixels, not {width} x {height}. "
                "Check that these are the right files."
            )
    images = np.frombuffer(pixels, np.uint8).reshape(-1, height, width, channels)
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))
