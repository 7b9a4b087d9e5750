"""Reading a user's new file or folder as a row's task reads its own."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spinbench.contracts.task import Split, Task
from spinbench.data.checking import checked
from spinbench.data.location import locate
from spinbench.errors import InputError
from spinbench.execution.loading import SavedRow
from spinbench.predicting.columns import Columns


def read_new_inputs(saved: SavedRow, path: Path, data_root: Path | None) -> tuple[Split, Columns]:
    """The inputs, with targets that mean nothing, and the columns that tell the rows apart."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Name a table, or a folder of images.")
    info, task = saved.info, saved.task
    reads_its_own = type(task.plugin).load_inputs is not Task.load_inputs
    if not (reads_its_own or info.is_image):
        raise _reads_no_files(saved)

    known = saved.trained_on
    reading = known.reading if known else {}
    shape = tuple(known.shape) if known else ()
    if info.is_image and not saved.listed.settings.inputs.resize:
        shape = info.input_shape
    # A task that stored no reading may work it out again from its training files.
    if not shape or not (reading or info.is_image):
        shape = tuple(_training_rows(saved).inputs.shape[1:])
    reader = task.plugin if reads_its_own else saved.task_named("image-folder", path=str(path))
    source = replace(locate(task, data_root, Path()), reading=reading or None)
    found = reader.load_inputs(path, source, shape)
    if found is None:
        raise _reads_no_files(saved)

    inputs, identity = found
    unlabelled = Split(inputs, np.zeros(len(inputs)), classes=1, as_is=bool(info.as_is))
    split = checked(unlabelled, str(path))
    if not (info.is_image or info.as_is):
        # The network centres them before it rounds them, if it did so in training.
        split = replace(split, inputs=np.array(inputs, np.float64))
    if tuple(split.inputs.shape[1:]) != shape:
        raise InputError(
            f"{path}: gives inputs of shape {split.inputs.shape[1:]}, and the network takes "
            f"{shape}. Check the file, and the task's load_inputs."
        )
    return split, {name: list(values) for name, values in identity.items()}


def _training_rows(saved: SavedRow) -> Split:
    try:
        return saved.context.data.split("train")
    except InputError as error:
        raise InputError(
            "New inputs are prepared as the training rows were, so predict needs the run's "
            f"training data, unchanged. {error}"
        ) from error


def _reads_no_files(saved: SavedRow) -> InputError:
    return InputError(
        f"The task '{saved.task.name}' reads no new files. Leave the file out to predict its test "
        "set, or give arrays to spinbench.load(...).sample in Python."
    )
