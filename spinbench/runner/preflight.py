"""The checks that need the data, made before anything is trained."""

import copy
import logging
import math
import warnings
from collections.abc import Iterable

import torch
from torch import nn

from spinbench.bayes.layout import assign
from spinbench.bayes.learned_scale import LearnedScale, with_learned_scale
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.selection import check_layers
from spinbench.bayes.task_network import TaskNetwork, TrainingInputs
from spinbench.bayes.traits import jump_in_density
from spinbench.contracts.method import FitSetup, Method
from spinbench.contracts.model import Model
from spinbench.contracts.options import Place
from spinbench.contracts.prior import Prior
from spinbench.contracts.settings import Settings
from spinbench.contracts.task import DataInfo, Split
from spinbench.data.splits import tokenized
from spinbench.errors import InputError
from spinbench.metrics.likelihoods import likelihood_of
from spinbench.runner.models import weight_count
from spinbench.suite.experiment import Experiment
from spinbench.training.memory import total_memory

_BYTES = 4
# As read and as standardised. The weights, their gradient, its momentum and the best epoch's.
_COPIES_OF_A_BATCH, _COPIES_OF_THE_WEIGHTS = 2, 4
_log = logging.getLogger("spinbench")


def check_settings(settings: Settings, info: DataInfo, place: Place) -> None:
    """Refuse the settings that this kind of data has no use for."""
    likelihood, is_image = likelihood_of(info), info.is_image
    labels = likelihood.has_classes and not likelihood.per_pixel
    allowed = {
        **dict.fromkeys(("crop", "flip", "jitter", "erase", "mean", "std"), (is_image, "images")),
        **dict.fromkeys(("mixup", "cutmix"), (is_image and labels, "image classification")),
        "checkpoint": (likelihood.has_classes, "classification or segmentation"),
        "label_smoothing": (labels, "classification"),
        "resize": (is_image and not likelihood.per_pixel, "images without masks"),
    }
    if settings.shifts and not (is_image and labels):
        reason = f"this task is {info.kind}" if is_image else "this task's inputs are not images"
        place.fail(
            f"shifts corrupt the test images of a classification, and {reason}. "
            "Set shifts = [] for this benchmark."
        )
    if settings.augment.crop == "resized" and likelihood.per_pixel:
        place.fail('augment.crop = "resized" is for images without masks. Give it a number.')
    for table in ("inputs", "augment", "dense", "finetune", "fit"):
        for key, value in getattr(settings, table):
            fits, kind = allowed.get(key, (True, ""))
            if value and not fits:
                place.fail(f"{table}.{key} is for {kind}, which this task is not. Remove it.")
    for key in ("mean", "std"):
        values = getattr(settings.inputs, key)
        if (
            values
            and len(values) != info.input_shape[0]
            and (len(values), info.input_shape[0]) != (3, 1)
        ):
            place.fail(f"inputs.{key} needs a value for each channel: {info.input_shape[0]}.")


def check_memory(experiment: Experiment, info: DataInfo, rows: int, place: Place) -> None:
    """Refuse what this machine could not hold, before any of it is allocated."""
    available = total_memory()
    batch = min(rows, experiment.settings.dense.batch_size)
    needed = _COPIES_OF_A_BATCH * batch * math.prod(info.input_shape) * _BYTES
    shape = " x ".join(f"{side:,}" for side in info.input_shape)
    what, fix = f"a batch of {batch} inputs of {shape}", "the task's size, or dense.batch_size"
    if needed <= available:
        weights = weight_count(experiment.model.plugin, info)
        needed = _COPIES_OF_THE_WEIGHTS * weights * _BYTES
        what, fix = f"a model of {weights:,} weights", f"the size of '{experiment.model.title}'"
    if needed > available:
        place.fail(
            f"training with {what} needs at least {needed / 1e9:,.0f} GB of memory, and this "
            f"machine has {available / 1e9:,.0f}. Lower {fix}."
        )


def check_texts(model: Model, splits: Iterable[Split], place: Place) -> None:
    """Refuse a model that cannot read them, and say how many are too long for one that can."""
    try:
        counts = [(tokenized(split, model)[1], len(split.inputs)) for split in splits]
    except InputError as error:
        place.fail(str(error))
    cut, texts = map(sum, zip(*counts, strict=True))
    if cut:
        message = "%s: %d of %d texts are longer than the model's limit, and are cut."
        _log.warning(message, place.source, cut, texts)


def check_model(
    experiment: Experiment, info: DataInfo, place: Place, trains_dense: bool
) -> nn.Module | None:
    """Build the model, and fetch or read the weights that its dense network starts from."""
    true_weights = experiment.task.plugin.generating_weights()
    try:
        model = experiment.model.plugin.build(info)
        if true_weights is not None:
            assign(model, torch.tensor(true_weights))
        elif trains_dense and not experiment.checkpoint:
            experiment.model.plugin.initialize(model, info)
    except InputError as error:
        place.fail(str(error))
    except (Exception, SystemExit):
        # Not bad input: its stages will fail the same way, with a log, and others still run.
        _log.debug("The model '%s' could not be built.", experiment.model.name, exc_info=True)
        return None
    if experiment.checkpoint and likelihood_of(info).has_classes:
        experiment.checkpoint.load_into(model)
    return model


def check_method(
    experiment: Experiment, model: nn.Module, info: DataInfo, rows: int, place: Place
) -> None:
    """Let an entry's method refuse the network or the prior."""
    settings, prior = experiment.settings, experiment.prior
    if any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        for table in ("dense", "finetune", "fit"):
            if getattr(settings, table).batch_size == 1:
                place.fail(f"{table}.batch_size is 1, and the model's BatchNorm needs 2. Raise it.")

    def network(_: str) -> nn.Module:
        return TaskNetwork(copy.deepcopy(model), info, settings.precision)

    try:
        check_layers(model, settings)
        if (
            prior
            and prior.plugin.needs == "pretrained"
            and not experiment.model.plugin.is_pretrained
        ):
            raise InputError(
                "the prior is centred on pretrained weights, and the model has none. Choose a "
                'pretrained model, or the prior "moped", which is centred on the dense network.'
            )
        chosen = with_learned_scale(prior.plugin if prior else None, settings.fit.learn_scale)
        setup, inputs = FitSetup(settings.fit, chosen, network, info, rows), TrainingInputs()
        with inputs.offered():
            experiment.method.plugin.check_setup(setup)
            if chosen:
                _check_prior(chosen, experiment.method.plugin, setup)
        needed = _COPIES_OF_A_BATCH * rows * math.prod(info.input_shape) * _BYTES
        if inputs.were_read and needed > total_memory():
            raise InputError(
                f"the prior reads all the training inputs, which needs {needed / 1e9:,.0f} GB. "
                "Lower train_share."
            )
    except InputError as error:
        place.fail(f"'{experiment.label}': {error}")
    except (Exception, SystemExit):
        _log.debug("'%s' could not be checked.", experiment.label, exc_info=True)


def _check_prior(prior: Prior, method: Method, setup: FitSetup) -> None:
    """What holds under any method."""
    has_output_term = prior.defines("output_log_prob")
    if has_output_term and not method.fits_output_terms:
        raise InputError(
            "the prior has a term on the outputs, which this method would leave out. "
            "Choose another method."
        )
    if has_output_term and (setup.settings.kl != "sum" or likelihood_of(setup.data).per_pixel):
        raise InputError('a term on the outputs needs fit.kl = "sum", and one target for each row.')
    written = prior.written if isinstance(prior, LearnedScale) else prior
    if (place := jump_in_density(written)) is not None:
        raise InputError(
            f"the prior's log density jumps at a weight of about ±{place:.2g}, and no method's "
            "gradient would notice. Make it fall smoothly there."
        )
    if prior.needs:
        return
    with warnings.catch_warnings(action="ignore"):
        bnn = BayesianNetwork(setup.network("fresh"), prior, layers=setup.settings.layers)
    if has_output_term:
        bnn.mean_output_log_prob(bnn.eval()(torch.zeros(3, *setup.data.input_shape)))
