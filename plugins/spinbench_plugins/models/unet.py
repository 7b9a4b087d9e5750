import difflib

from torch import nn

from spinbench import DataInfo, InputError, Model
from spinbench_plugins.models.convolutional import image_shape


class Unet(Model):
    """The U-Net of segmentation-models-pytorch, with an encoder trained from scratch."""

    version = "1"

    encoder: str = "mobilenet_v2"

    def build(self, data: DataInfo) -> nn.Module:
        import segmentation_models_pytorch as smp

        channels, _, _ = image_shape(data, "unet", masks=True, smallest=33)
        known = smp.encoders.get_encoder_names()
        if self.encoder not in known and not self.encoder.startswith("tu-"):
            (nearest,) = difflib.get_close_matches(self.encoder, known, n=1, cutoff=0)
            raise InputError(f"there is no encoder '{self.encoder}'. Did you mean '{nearest}'?")
        model: nn.Module = smp.Unet(
            self.encoder, encoder_weights=None, in_channels=channels, classes=data.outputs
        )
        return model
