"""Leaving out the settings that were added after entry format 1, while they are at their defaults.

An entry's id and its command go through this, so a rerun under a later release is the same entry.
"""

from typing import Any

from pydantic import BaseModel

_TRAINING = {
    *("epochs", "batch_size", "optimizer", "lr", "final_lr", "warmup", "momentum", "weight_decay"),
    *("keep", "label_smoothing", "mixup", "cutmix", "mix_probability", "erase", "passes"),
}
# These sets are a record of format 1. Never add to them.
_TABLES_OF_FORMAT_1 = {
    "dense": {*_TRAINING, "checkpoint"},
    "finetune": _TRAINING,
    "fit": {
        *_TRAINING,
        *("scale_lr", "kl", "kl_weight", "kl_warmup", "start", "init_std", "batch_norm"),
        *("validation_samples", "validation_average"),
    },
    "prune": {"steps", "tolerance", "early_stop"},
    "inputs": {"resize", "mean", "std"},
    "augment": {"crop", "flip", "jitter"},
    "evaluate": {"samples", "average", "temperature", "batch_size"},
}


def unused_additions(settings: BaseModel) -> dict[str, Any]:
    """The added keys that hold their defaults, in the form of `model_dump`'s `exclude`."""
    unused: dict[str, Any] = dict.fromkeys(
        _at_default(settings) - {"precision", *_TABLES_OF_FORMAT_1}, True
    )
    for name, original_keys in _TABLES_OF_FORMAT_1.items():
        unused[name] = _at_default(getattr(settings, name)) - original_keys
    return unused


def _at_default(table: BaseModel) -> set[str]:
    fields = type(table).model_fields
    return {
        key for key, value in table if value == fields[key].get_default(call_default_factory=True)
    }
