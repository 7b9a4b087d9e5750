from typing import Any, Self

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from spinbench import DataInfo, InputError, Model
from spinbench_plugins.models.requirements import image_shape


class Vit(Model):
    """The vision transformer of the transformers library, sized for small images."""

    version = "1"

    patch: PositiveInt = 4
    width: PositiveInt = 192
    layers: PositiveInt = 6
    heads: PositiveInt = 3
    mlp_ratio: PositiveInt = 2

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width}). Change one.")
        return self

    def build(self, data: DataInfo) -> nn.Module:
        return self.transformer(image_shape(data, "vit"), self.patch, data.outputs)

    def transformer(self, shape: tuple[int, int, int], patch: int, outputs: int) -> nn.Module:
        from transformers import ViTConfig, ViTForImageClassification

        channels, height, width = shape
        if height % patch or width % patch:
            raise InputError(
                f"patch = {self.patch} does not divide the image size. Change it, or inputs.resize."
            )
        sizes: dict[str, Any] = {
            "image_size": (height, width),
            "patch_size": patch,
            "num_channels": channels,
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "intermediate_size": self.mlp_ratio * self.width,
            "num_labels": outputs,
        }
        return _Logits(ViTForImageClassification(ViTConfig(**sizes)))


class _Logits(nn.Module):
    """Keeps the parameter names that transformers gives, so that its checkpoints load."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vit, self.classifier = model.vit, model.classifier

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.vit(images).last_hidden_state[:, 0])
        return logits
