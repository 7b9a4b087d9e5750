from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from spinbench import DataSource, Split, Task
from spinbench_plugins.tasks.splitting import rows_of

_TEST_SHARE = 0.25


class Digits(Task):
    """scikit-learn's 1,797 digits of 8 x 8 pixels (Alpaydin and Kaynak); needs no download.

    The digits that `classes` leaves out are the default OOD set.
    """

    version = "1"

    classes: list[Annotated[int, Field(ge=0, le=9)]] = list(range(8))

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[int]) -> list[int]:
        if not classes:
            raise ValueError("is empty. List some digits, such as [0, 1, 2].")
        return sorted(set(classes))

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        held_out = [digit for digit in range(10) if digit not in self.classes]
        return {"ood": [{"name": "digits", "classes": held_out}] if held_out else []}

    def load(self, split: str, source: DataSource) -> Split:
        from sklearn.datasets import load_digits

        digits = load_digits()
        rows = rows_of(split, len(digits.target), _TEST_SHARE)
        rows = rows[np.isin(digits.target[rows], self.classes)]
        images = np.round(digits.images[rows, None] * 255 / 16).astype(np.uint8)
        return Split(images, np.searchsorted(self.classes, digits.target[rows]), len(self.classes))
