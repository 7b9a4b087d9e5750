"""Small data sets in their publishers' layouts."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def labelled_images(rows, seed=0, shape=(28, 28), classes=10):
    """Noise with a bright band whose position gives the class away."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(rows) % classes).astype(np.uint8)
    images = random.integers(0, 60, (rows, *shape), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[2 * (label % 14) : 2 * (label % 14) + 2] = 255
    return images, labels


def write_idx(folder, split, images, labels, suffix=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    prefix = "train" if split == "train" else "t10k"
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        raw = struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        path = Path(folder, f"{prefix}-{name}-ubyte{suffix}")
        path.write_bytes(gzip.compress(raw) if suffix else raw)


def write_mnist(folder, suffix=""):
    write_idx(folder, "train", *labelled_images(200), suffix)
    write_idx(folder, "test", *labelled_images(50, seed=1), suffix)


def png(image):
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "PNG")
    return encoded.getvalue()


def write_parquet(path, images, labels, columns=("image", "label")):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    encoded = [{"bytes": png(image), "path": None} for image in images]
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    arrays = [pa.array(encoded, kind), pa.array(labels, pa.int64())]
    pq.write_table(pa.table(dict(zip(columns, arrays, strict=True))), path)


def save_image(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)


def write_class_folders(folder, images, labels, suffix=".png"):
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        save_image(f"{folder}/{label:03}/{row:04}{suffix}", image)


def write_svhn(folder, rows=80):
    from scipy.io import savemat

    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed, split in enumerate(("train", "test")):
        images, labels = labelled_images(rows, seed, (32, 32, 3))
        arrays = {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
        savemat(f"{folder}/{split}_32x32.mat", arrays)


def write_cityscapes(
    folder, counts=(4, 2), size=(64, 96), ids=(0, 7, 8, 23, 26, 33), kind="labelIds"
):
    """Each scene is vertical stripes of `ids`, each in a brightness of its own."""
    mask = np.tile(np.repeat(np.array(ids, np.uint8), size[1] // len(ids)), (size[0], 1))
    for part, count in zip(("train", "val"), counts, strict=True):
        for number in range(count):
            stem = f"{part}/city{number % 2}/city{number % 2}_{number:06}_000019"
            save_image(
                f"{folder}/leftImg8bit/{stem}_leftImg8bit.png",
                np.dstack([mask * 7 + number + 9 * (part == "val")] * 3),
            )
            save_image(f"{folder}/gtFine/{stem}_gtFine_{kind}.png", mask)
            save_image(f"{folder}/gtFine/{stem}_gtFine_color.png", np.dstack([mask] * 3))
