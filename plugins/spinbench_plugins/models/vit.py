"""Vision transformers."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from spinbench import DataInfo, InputError, Model
from spinbench_plugins.models.convolutional import ResidualBlock, image_shape

# A layer's parts, as transformers 4 and `save_pretrained` name them, and as transformers 5 does.
# Both build the linear layers in this order, which is that of a posterior's flat vector.
_LAYER_PARTS = (
    ("attention.attention.query", "attention.q_proj"),
    ("attention.attention.key", "attention.k_proj"),
    ("attention.attention.value", "attention.v_proj"),
    ("attention.output.dense", "attention.o_proj"),
    ("intermediate.dense", "mlp.fc1"),
    ("output.dense", "mlp.fc2"),
    ("layernorm_before", "layernorm_before"),
    ("layernorm_after", "layernorm_after"),
)


class Vit(Model):
    """The vision transformer of the transformers library, sized for small images."""

    version = "1"

    patch: Annotated[int, Field(gt=0, le=4096)] = 4
    width: Annotated[int, Field(gt=0, le=8192)] = 192
    layers: Annotated[int, Field(gt=0, le=100)] = 6
    heads: Annotated[int, Field(gt=0, le=256)] = 3
    mlp_ratio: Annotated[int, Field(gt=0, le=16)] = 2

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
    """The library's classifier, returning only logits. It loads weights of either naming."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vit, self.classifier = model.vit, model.classifier
        self.register_load_state_dict_pre_hook(_rename_to_installed)  # type: ignore[no-untyped-call]

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.vit(images).last_hidden_state[:, 0])
        return logits


def _rename_to_installed(model: _Logits, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Rename the tensors in `state` to what the installed version of transformers calls them."""
    installed = {name for name, _ in model.named_modules()}
    renamed = {}
    for number in range(model.vit.config.num_hidden_layers):
        for old, new in _LAYER_PARTS:
            names = f"vit.encoder.layer.{number}.{old}", f"vit.layers.{number}.{new}"
            other, own = names if names[1] in installed else reversed(names)
            for tensor in ("weight", "bias"):
                renamed[f"{prefix}{other}.{tensor}"] = f"{prefix}{own}.{tensor}"
    for other in renamed.keys() & state.keys():
        state[renamed[other]] = state.pop(other)


class CnnVit(Vit):
    """The ViT behind a residual stem, with as many tokens as it would have without one.

    The stem is a 3 x 3 convolution to 32 channels, a block that widens to 64 at half the
    resolution, and one more block. The paper gives no sizes, so these are our choice.
    """

    version = "1"

    @field_validator("patch")
    @classmethod
    def _even(cls, patch: int) -> int:
        if patch % 2:
            raise ValueError("must be even, as the stem halves the resolution.")
        return patch

    def build(self, data: DataInfo) -> nn.Module:
        channels, height, width = image_shape(data, "cnn-vit")
        features = (64, (height + 1) // 2, (width + 1) // 2)
        return nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=1, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            ResidualBlock(32, 64),
            ResidualBlock(64, 64),
            self.transformer(features, self.patch // 2, data.outputs),
        )
