"""Finding image files in class folders, and decoding them when their rows are asked for."""

import hashlib
import io
import os
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from spinbench import VOID, InputError, LazyArray

OTHER_JPEG_SUFFIXES = {".jfif", ".jpe"}
SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SUFFIXES |= OTHER_JPEG_SUFFIXES
# Only these formats are tried, since Pillow would hand a PostScript file to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_LARGEST_OWN_SIZE = 128
_DARKEST_16_BITS = 2**12
_TURN_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Embedded:
    """An image file's bytes from inside another file, and what to call it in an error."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


ImageFile = Path | Embedded


@dataclass(frozen=True)
class Labelled:
    """Undecoded images and their labels. `names` are the classes, where the files give them."""

    images: Sequence[ImageFile]
    labels: NDArray[Any]
    names: tuple[str, ...] = ()


@contextmanager
def opened(file: ImageFile) -> Iterator[Image.Image]:
    source = file if isinstance(file, Path) else io.BytesIO(file.content)
    try:
        with Image.open(source, formats=_FORMATS) as image:
            if image.mode == "F":
                raise InputError(f"{file}: holds floats of unknown range. Save it in 8 or 16 bits.")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{file}: is too large to decode safely. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        raise InputError(f"{file}: is not a readable image. Replace or remove it.") from error


def size_of(file: ImageFile) -> tuple[int, int]:
    with opened(file) as image:
        return image.height, image.width


def digest_of(file: ImageFile) -> bytes:
    """Equal for copies of one file."""
    try:
        return hashlib.sha256(
            file.read_bytes() if isinstance(file, Path) else file.content
        ).digest()
    except OSError as error:
        raise InputError(f"{file}: is not a readable image. Replace or remove it.") from error


def default_size(first: ImageFile) -> int:
    """The side to scale a user's images to: the first one's shorter side, up to a limit."""
    return min(*size_of(first), _LARGEST_OWN_SIZE)


def lazy_images(
    files: Sequence[ImageFile], shape: tuple[int, int, int], other_sizes: str = "refuse"
) -> LazyArray:
    """The images as a lazy uint8 array, each of `shape`.

    `other_sizes` says what happens to an image of another size: "refuse" it, "stretch" it, or
    "crop", which scales it and cuts out the middle.
    """
    channels, height, width = shape

    def read(file: ImageFile) -> NDArray[Any]:
        with opened(file) as original:
            # Photographs record which way is up. Published sets are read as everyone reads them.
            image = _upright(original) if other_sizes == "crop" else original
            image = _in_eight_bits(image, _bits_of(original, file)).convert(
                "L" if channels == 1 else "RGB"
            )
            if other_sizes == "crop":
                image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
            elif other_sizes == "stretch":
                image = image.resize((width, height), Image.Resampling.BILINEAR)
            _check_size(file, image, height, width)
            return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)

    return LazyArray(files, read, shape)


def lazy_masks(
    files: Sequence[Path], size: tuple[int, int], classes: dict[int, int], stretch: bool
) -> LazyArray:
    """Masks whose pixel values are mapped through `classes`. Any other value is an error."""
    table = np.full(256, -1, np.int16)
    table[list(classes)] = list(classes.values())

    def read(file: Path) -> NDArray[Any]:
        with opened(file) as mask:
            if mask.mode not in ("L", "P"):
                raise InputError(f"{file}: is a {mask.mode} image, not a mask of class numbers.")
            sized = mask.resize(size[::-1], Image.Resampling.NEAREST) if stretch else mask
            _check_size(file, sized, *size)
            values = np.asarray(sized)
        labels = table[values]
        if labels.min() < 0:
            raise InputError(
                f"{file}: has the value {values[labels < 0][0]}, which is neither a class nor void "
                f"({VOID}). Check that these are the right masks."
            )
        return np.asarray(labels, np.uint8)

    return LazyArray(files, read, size)


def _upright(image: Image.Image) -> Image.Image:
    # Pillow's exif_transpose also rewrites the EXIF data, and fails on any tag of the wrong type.
    image.load()
    turn = _TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _bits_of(image: Image.Image, file: ImageFile) -> int:
    """How many bits a grey image of more than 8 says that it has."""
    if image.format != "TIFF" or not image.mode.startswith("I"):
        return 16
    bits = int(image.getexif()[ExifTags.Base.BitsPerSample])
    if image.mode == "I":
        raise InputError(f"{file}: holds integers of unknown range. Save it in 8 or 16 bits.")
    # Cameras store 10 or 12 bits in 16, and each viewer brightens them in its own way.
    if bits == 16 and 0 < np.asarray(image).max() < _DARKEST_16_BITS:
        raise InputError(
            f"{file}: uses only 12 of its 16 bits, and would be read as black. Scale it to fill "
            "them, or save it in 8 bits."
        )
    return bits


def _in_eight_bits(image: Image.Image, bits: int) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip the values at 255 and leave a white image.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> bits - 8).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image


def _check_size(file: ImageFile, image: Image.Image, height: int, width: int) -> None:
    if image.size != (width, height):
        raise InputError(
            f"{file}: is {image.width} x {image.height} pixels, not {width} x {height}. "
            "Check that these are the right files."
        )


def image_files(folder: Path, as_version_1: bool = False) -> list[Path]:
    """The images at any depth, sorted. Version 1 of `image-folder` found fewer."""
    suffixes = SUFFIXES - OTHER_JPEG_SUFFIXES if as_version_1 else SUFFIXES
    found = (path for path in _files(folder, not as_version_1) if path.suffix.lower() in suffixes)
    return sorted(found, key=lambda path: path.parts)


def unread_files(folder: Path) -> list[str]:
    """A sentence that counts the files of other formats, if there are any."""
    others = sorted(path for path in _files(folder) if path.suffix.lower() not in SUFFIXES)
    counts = Counter(path.suffix.lower() or "without a suffix" for path in others)
    listed = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(6))
    return [
        f"{folder}: files that are not read: {listed}, such as {first.relative_to(folder)}. "
        "If they are images, save them as PNG or JPEG."
        for first in others[:1]
    ]


def _files(folder: Path, follows_links: bool = True) -> Iterator[Path]:
    """Without what file managers and notebooks leave behind. No folder is entered twice."""
    seen = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=follows_links):
        entered = []
        for name in sorted(folders, key=lambda name: (Path(parent, name).is_symlink(), name)):
            real = os.path.realpath(Path(parent, name))
            leads_back = folder.resolve().is_relative_to(real)
            is_repeat = follows_links and (real in seen or leads_back)
            if not (_is_litter(name) or is_repeat):
                entered.append(name)
                seen.add(real)
        folders[:] = entered
        yield from (Path(parent, name) for name in files if not _is_litter(name))


def class_names(folder: Path) -> list[str]:
    folders = folder.iterdir() if folder.is_dir() else ()
    return sorted(path.name for path in folders if path.is_dir() and not _is_litter(path.name))


def read_class_folders(folder: Path, names: Sequence[str], as_version_1: bool = False) -> Labelled:
    """The images of each class folder. A label is the position of its class in `names`."""
    files: list[Path] = []
    labels: list[int] = []
    for name in class_names(folder):
        found = image_files(folder / name, as_version_1)
        if found and name not in names:
            raise InputError(f"{folder / name}: is not a class of the training data. Rename it.")
        files += found
        labels += [names.index(name) for _ in found]
    if not files:
        raise InputError(f"{folder}: has no images in class folders. Lay them out as CLASS/1.png.")
    return Labelled(files, np.array(labels), tuple(names))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")
