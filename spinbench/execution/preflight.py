"""The checks that need the data, made before anything is trained."""

import logging

from torch import nn

from spinbench.contracts.task import DataInfo
from spinbench.errors import InputError
from spinbench.options import Place
from spinbench.suite.experiment import Experiment
from spinbench.suite.settings import Settings

_log = logging.getLogger("spinbench")


def check_settings(settings: Settings, info: DataInfo, place: Place) -> None:
    """Refuse the settings that this kind of data has no use for."""
    is_image = len(info.input_shape) == 3
    labels = info.kind == "classification"
    allowed = {
        **dict.fromkeys(("crop", "flip", "jitter", "erase", "mean", "std"), (is_image, "images")),
        **dict.fromkeys(("mixup", "cutmix"), (is_image and labels, "image classification")),
        "checkpoint": (info.kind != "regression", "classification or segmentation"),
        "label_smoothing": (labels, "classification"),
        "resize": (is_image and info.kind != "segmentation", "images without masks"),
    }
    for table in ("inputs", "augment", "dense", "finetune", "fit"):
        for key, value in getattr(settings, table):
            fits, kind = allowed.get(key, (True, ""))
            if value and not fits:
                place.fail(f"{table}.{key} is for {kind}, which this task is not. Remove it.")
    for key in ("mean", "std"):
        values = getattr(settings.inputs, key)
        if values and len(values) != info.input_shape[0]:
            place.fail(f"inputs.{key} needs a value for each channel: {info.input_shape[0]}.")


def check_model(experiment: Experiment, info: DataInfo, place: Place, trains_dense: bool) -> None:
    """Build the model, and fetch or read the weights that its dense network starts from."""
    try:
        model = experiment.model.plugin.build(info)
        if trains_dense and not experiment.checkpoint:
            experiment.model.plugin.initialize(model, info)
    except InputError as error:
        place.fail(str(error))
    except Exception:
        # Not bad input: its stages will fail the same way, with a log, and others still run.
        _log.debug("The model '%s' could not be built.", experiment.model.name, exc_info=True)
        return
    if any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        for table in ("dense", "finetune", "fit"):
            if getattr(experiment.settings, table).batch_size == 1:
                place.fail(f"{table}.batch_size is 1, and the model's BatchNorm needs 2. Raise it.")
    if experiment.checkpoint and info.kind != "regression":
        experiment.checkpoint.load_into(model)
