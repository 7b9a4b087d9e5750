from pathlib import Path

import numpy as np

from spinbench import InputError
from spinbench_plugins.tasks.published import Decoded, PublishedImages


class Svhn(PublishedImages):
    """Street View House Numbers, cropped, without the `extra` split (Netzer et al.)."""

    version = "1"
    folders = ("SVHN", "test_32x32.mat")
    repository = "ufldl-stanford/svhn"
    config = "cropped_digits"
    rows = {"train": 73_257, "test": 26_032}
    default_ood = "cifar10"

    def original_name(self, split: str) -> str:
        return f"{split}_32x32.mat"

    def read_original(self, folder: Path, split: str) -> Decoded | None:
        from scipy.io import loadmat

        path = folder / self.original_name(split)
        if not path.is_file():
            return None
        try:
            arrays = loadmat(path, variable_names=["X", "y"])
            images, labels = arrays["X"].transpose(3, 2, 0, 1), arrays["y"].ravel()
        except Exception as error:
            raise InputError(f"{path}: is truncated or not SVHN. Download it again.") from error
        # These files write the digit 0 as 10.
        return images, np.where(labels == 10, 0, labels)
