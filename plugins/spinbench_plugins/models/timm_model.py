"""timm's models: any by name, and two under the paper's recipe."""

import difflib
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import nn

from spinbench import DataInfo, InputError, Model
from spinbench_plugins.models.convolutional import image_shape

# A run builds its model very often, and trying an input may cost more than a head's whole fit.
_tried: set[tuple[str, DataInfo]] = set()


class Timm(Model):
    """Any timm model by name, from scratch or from its pretrained weights."""

    version = "2"

    architecture: str
    pretrained: bool = False

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        if not self.pretrained:
            return {}
        config = _pretrained_config(self.architecture)
        inputs = {key: list(config[key]) for key in ("mean", "std")}
        return {
            "inputs": {"resize": config["input_size"][-1], **inputs},
            # A rate meant for training from scratch would wipe out what was pretrained.
            "dense": {"lr": 0.01},
            "fit": {"batch_norm": "running"},
        }

    def build(self, data: DataInfo) -> nn.Module:
        model = create(self.architecture, data)
        if (self.architecture, data) in _tried:
            return model
        try:
            with torch.no_grad():
                model.eval()(torch.zeros(1, *data.input_shape))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"'{self.architecture}' cannot take inputs of shape {data.input_shape}. "
                "Set inputs.resize to a size that it was made for, such as 224."
            ) from error
        _tried.add((self.architecture, data))
        return model.train()

    def initialize(self, model: nn.Module, data: DataInfo) -> None:
        if not self.pretrained:
            return
        try:
            model.load_state_dict(create(self.architecture, data, pretrained=True).state_dict())
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:120]
            raise InputError(
                f"cannot get pretrained weights for '{self.architecture}' ({reason}). Check the "
                "name and the connection, or name a file in dense.checkpoint."
            ) from error


def enlarging_recipe(protocol: str) -> Mapping[str, Any]:
    """Images at 224 pixels, which the published runs crop as is usual on ImageNet."""
    augment = {"crop": "resized"} if protocol == "paper" else {}
    return {"inputs": {"resize": 224}, "augment": augment}


def create(architecture: str, data: DataInfo, **options: Any) -> nn.Module:
    """`options` go to `timm.create_model`."""
    import timm

    channels, height, width = image_shape(data, architecture)
    options |= {"in_chans": channels, "num_classes": data.outputs}
    if _pretrained_config(architecture).get("fixed_input_size"):
        options["img_size"] = height if height == width else (height, width)
    model: nn.Module = timm.create_model(architecture, **options)
    return model


@cache
def _pretrained_config(architecture: str) -> Mapping[str, Any]:
    """What timm knows of how the weights were trained, such as `input_size`, `mean` and `std`."""
    import timm

    source, name = timm.models.parse_model_name(architecture)
    if source == "hf-hub":
        try:
            config = timm.models.load_model_config_from_hf(name)[0]
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:120]
            raise InputError(
                f"cannot get '{architecture}' ({reason}). Check the name and the connection."
            ) from error
        return {**timm.models.PretrainedCfg().to_dict(), **config}
    if not timm.is_model(architecture):
        nearest = difflib.get_close_matches(architecture, timm.list_models(), n=1)
        hint = f"Did you mean '{nearest[0]}'?" if nearest else "See timm.list_models()."
        raise InputError(f"timm has no architecture '{architecture}'. {hint}")
    try:
        return dict(
            (timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()).to_dict()
        )
    except RuntimeError as error:
        raise InputError(f"{error} See timm.list_pretrained().") from error


class Resnet18(Model):
    """timm's ResNet-18, on images enlarged to 224 pixels."""

    version = "2"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # The published runs of this model start ρ at -9.
        fit = {"init_std": round(math.log1p(math.exp(-9)), 10)} if protocol == "paper" else {}
        return {**enlarging_recipe(protocol), "fit": fit}

    def build(self, data: DataInfo) -> nn.Module:
        # timm would start the last BatchNorm scale of each block at 0.
        return create("resnet18", data, zero_init_last=False)


class MobilenetV2(Model):
    """timm's MobileNet-v2, on images enlarged to 224 pixels."""

    version = "1"

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        return enlarging_recipe(protocol)

    def build(self, data: DataInfo) -> nn.Module:
        return create("mobilenetv2_100", data)
