"""A local plugin file with the made-up data, and the models, that checks run on."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from torch import Tensor, nn

from spinbench.contracts.model import Model
from spinbench.contracts.task import DataInfo, DataSource, Split, Task

Form = Literal["images", "numbers", "regression", "masks", "text"]
_ROWS, _CLASSES, _BUCKETS = 24, 3, 64


class ConformanceSample(Task):
    """Noise, in one of the forms that a task can have."""

    version = "1"

    form: Form = "numbers"

    def load(self, split: str, source: DataSource) -> Split:
        random = np.random.RandomState(split == "test")
        if self.form in ("images", "masks"):
            side = 64 if self.form == "masks" else 32
            images = random.randint(256, size=(_ROWS, 3, side, side)).astype(np.uint8)
            shape = (_ROWS, side, side) if self.form == "masks" else (_ROWS,)
            return Split(images, random.randint(_CLASSES, size=shape), _CLASSES)
        features = random.normal(size=(_ROWS, 5))
        if self.form == "text":
            texts = np.array([f"a value of {row[0]:.1f}" for row in features], object)
            return Split(texts, features[:, :_CLASSES].argmax(1), _CLASSES)
        if self.form == "regression":
            return Split(features, features.sum(1))
        return Split(features, features[:, :_CLASSES].argmax(1), _CLASSES)


class ConformanceTokens(Model):
    """A tiny network for token ids or text, which needs no download. It also plays pretrained."""

    version = "1"

    @property
    def is_pretrained(self) -> bool:
        return True

    def tokenize(self, texts: Sequence[str]) -> tuple[Sequence[Sequence[int]], int]:
        return [list(text.encode()) for text in texts], 0

    def build(self, data: DataInfo) -> nn.Module:
        return _Buckets(nn.Linear(_BUCKETS, data.outputs))


class ConformancePixels(Model):
    """A linear map from each pixel to its classes."""

    version = "1"

    def build(self, data: DataInfo) -> nn.Module:
        return nn.Conv2d(data.input_shape[0], data.outputs, 1)


class _Buckets(nn.Sequential):
    """A layer on the share of a row's ids that fall in each bucket, whatever the vocabulary."""

    def forward(self, ids: Tensor) -> Tensor:
        shares = nn.functional.one_hot(ids.flatten(1) % _BUCKETS, _BUCKETS).float().mean(1)
        outputs: Tensor = self[0](shares)
        return outputs
