"""`predict`: a finished row's predictions for its test set or for new inputs."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinbench.contracts.options import Place
from spinbench.contracts.settings import Averaging
from spinbench.contracts.task import Split, Task
from spinbench.data.batches import DeviceSplit
from spinbench.data.catalog import locate
from spinbench.data.checking import checked
from spinbench.data.splits import tokenized
from spinbench.errors import InputError, refusing_exit
from spinbench.metrics.classification import log_predictive, uncertainty_scores
from spinbench.metrics.draws import Block, RowTable
from spinbench.metrics.regression import mixture
from spinbench.runner.device import computing_on
from spinbench.runner.features import FeatureStore
from spinbench.runner.loading import SavedRow
from spinbench.runner.preflight import check_texts
from spinbench.training.prediction import Predictor

_log = logging.getLogger("spinbench")
Columns = dict[str, list[Any]]

_BISECTIONS = 60
_STDS_THAT_BRACKET_A_QUANTILE = 3


def predictions(saved: SavedRow, path: Path | None, data_root: Path | None) -> Columns:
    """For the file or folder at `path`, or else for the test set, by the draws that were scored."""
    if saved.info.kind == "segmentation":
        raise InputError(
            f"{saved.listed.task}: has a class for each pixel, which fits no table. Use "
            "`spinbench analyze segmentation`, or spinbench.load in Python."
        )
    with computing_on(saved.device), refusing_exit():
        if path is None:
            split = saved.context.split("test")
            identity: Columns = {"row": list(range(len(split.inputs)))}
            identity |= _beside(identity, {k: v.tolist() for k, v in split.identity.items()})
        else:
            split, identity = read_new_inputs(saved, path, data_root)
            if saved.info.is_text:
                check_texts(saved.context.model, [split], Place(str(path)))
                split = tokenized(split, saved.context.model)[0]
        (draws,) = _scoring_predictor(saved).over([DeviceSplit(split, saved.device)])
        if saved.info.kind == "regression":
            columns = regression_columns(draws.blocks(), path is None)
        else:
            average = saved.listed.settings.evaluate.average
            columns = classification_columns(
                draws.blocks(), path is None, saved.class_names, average
            )
    row = saved.row
    flagged = f" It is flagged {', '.join(row.flags)}." if row.flags else ""
    _log.warning("Predicted with '%s', seed %d.%s", row.label, row.seed, flagged)
    return _beside(columns, identity) | columns


def _beside(ours: Columns, theirs: Columns) -> Columns:
    """A user's columns, each renamed if one of ours has its name."""

    def free(name: str) -> str:
        renamed = name
        while renamed in ours or (renamed != name and renamed in theirs):
            renamed = f"input_{renamed}"
        return renamed

    return {free(name): values for name, values in theirs.items()}


def _scoring_predictor(saved: SavedRow) -> Predictor:
    store = FeatureStore(saved.listed.settings.model.to_json(), folder=None)
    fitted = replace(saved.fitted(), context=replace(saved.context, feature_store=store))
    try:
        return fitted.predictor()
    except InputError as error:
        raise InputError(
            "Each draw measures its BatchNorm statistics on training rows, so predict needs the "
            f"run's training data, unchanged. {error}"
        ) from error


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
        return saved.context.split("train")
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


def regression_columns(blocks: Iterable[Block], labelled: bool) -> Columns:
    """`low` and `high` bound the central 95 % of the draws' mixture, as `coverage95` takes it."""
    table = RowTable()
    for outputs, targets in blocks:
        predictive = mixture(outputs)
        table.add({"mean": predictive.mean, "std": predictive.stddev})
        table.add({"low": _quantile(outputs, 0.025), "high": _quantile(outputs, 0.975)})
        if labelled:
            table.add({"target": targets, "nll": -predictive.log_prob(targets.double())})
    return {name: values.tolist() for name, values in table.columns().items()}


def classification_columns(
    blocks: Iterable[Block], labelled: bool, classes: Sequence[str], average: Averaging
) -> Columns:
    """The probabilities are those behind the row's accuracy and NLL."""
    table = RowTable()
    for logits, targets in blocks:
        log_probs = log_predictive(logits, average)
        probabilities = log_probs.exp()
        table.add({"prediction": log_probs.argmax(1)})
        table.add({f"p_{name}": probabilities[:, i] for i, name in enumerate(classes)})
        table.add({"entropy": torch.special.entr(probabilities).sum(1)})
        table.add({"mutual_information": uncertainty_scores(logits)["mi"]})
        if labelled:
            table.add({"target": targets, "nll": -log_probs.gather(1, targets[:, None])[:, 0]})
    columns = {name: values.tolist() for name, values in table.columns().items()}
    values = _class_values(classes)
    for name in columns.keys() & {"prediction", "target"}:
        columns[name] = [values[int(number)] for number in columns[name]]
    return columns


def _quantile(outputs: Tensor, share: float) -> Tensor:
    """By bisection, as a mixture's quantiles have no closed form."""
    means, stds = outputs.double().unbind(-1)
    reach, predictive = _STDS_THAT_BRACKET_A_QUANTILE * stds, mixture(outputs)
    low, high = (means - reach).amin(0), (means + reach).amax(0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_below = predictive.cdf(middle) < share
        low, high = middle.where(is_below, low), high.where(is_below, middle)
    return (low + high) / 2


def _class_values(classes: Sequence[str]) -> Sequence[str | float]:
    """Numbers, if every name spells one exactly: -1 does, and 007 does not."""
    for kind in (int, float):
        try:
            numbers = [kind(name) for name in classes]
        except ValueError:
            continue
        if [f"{number:.15g}" for number in numbers] == list(classes):
            return numbers
    return classes
