"""What the image models ask of their data."""

from spinbench import DataInfo, InputError


def image_shape(
    data: DataInfo, model: str, *, masks: bool = False, smallest: int = 1
) -> tuple[int, int, int]:
    """Channels, height and width, or an error if the model cannot take these data."""
    if len(data.input_shape) != 3:
        raise InputError(f"the model '{model}' takes images, and this task has none. Try 'mlp'.")
    if masks != (data.kind == "segmentation"):
        other = "an image classifier" if masks else "'unet'"
        raise InputError(f"the model '{model}' cannot do {data.kind}. Choose {other}.")
    channels, height, width = data.input_shape
    if min(height, width) < smallest:
        raise InputError(
            f"the model '{model}' needs images of at least {smallest} pixels, not {width} x "
            f"{height}. Enlarge them with inputs.resize, or with the task's size."
        )
    return channels, height, width
