"""The constants of the board, and the corrections that outdate its entries."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

SETTLED_SEEDS = 5
"""A table with fewer seeds is called provisional."""

CONTEST, STANDARD = "contest", "standard"
"""The suite whose entries get a verdict, and the one that compares priors at fixed widths."""
CONTEST_SEEDS = 8
CONTEST_TASKS: dict[str, dict[str, object]] = {
    "California housing": {"name": "california-housing", "location": False},
    "kin8nm": {"name": "uci", "dataset": "kin8nm", "split": "seed", "irrelevant_copies": 3},
    "Power plant": {"name": "uci", "dataset": "power-plant", "split": "seed"},
    "Spambase": {"name": "spambase"},
    "MNIST": {"name": "mnist", "pool": 4},
}
CONTEST_CLASSIFICATIONS = ("Spambase", "MNIST")
CONTEST_METHODS = {"hmc": "exact inference", "mean-field": "mean field"}
CONTEST_REFERENCE = {"name": "gaussian", "std": 1.0}
CONTEST_BUDGET = "doublings"
"""The one option of `hmc` that an entrant may choose. It changes no fit that has converged."""
CONTEST_CONDITIONS = {
    "hmc": ("2ccbbfd3176e", "9e38d32a71d2"),
    "mean-field": ("fe485a9a6cf5", "cad8e51b7fe0"),
    "dense": ("4d0cceb81abb", "ca3061d3fa71"),
    "ensemble": ("3d7a3898fa6b", "0b5c8dd8c04f"),
}
"""By method, digests of what `suites/contest.toml` sets: for regression, and for classification,
which has no noise. A test keeps them in step with that file.
"""
EQUIVALENT_GAIN = 0.01

CLASSES = {
    **dict.fromkeys(("cifar10", "digits", "fashion-mnist", "mnist", "svhn"), 10),
    "cifar100": 100,
    "tiny-imagenet": 200,
}
"""For judging chance level in entries that were written before runs gave flags."""
if TYPE_CHECKING:
    from spinbench.board.entry import Entry


@dataclass(frozen=True)
class Reference:
    """The settings of an entry from which a table shows every other entry's difference."""

    methods: tuple[str, ...]
    prior: str | None = None
    prior_options: dict[str, float | str] = field(default_factory=dict)


REFERENCES = {
    "gaussian": Reference(("mean-field",), "gaussian", {"std": 1.0}),
    "standard": Reference(("mean-field", "sghmc"), "gaussian", {"std": "fan-in", "gain": 1.4142}),
    "dense": Reference(("dense",)),
}

TEMPERED_METHOD = "sghmc"
"""The method whose option `temperature` splits tables."""

PAPER_METHOD, PAPER_PRUNER = "mean-field", "magnitude"
PAPER_NARROWER = {
    ("resnet18", "gaussian"): {"std": 0.1},
    ("resnet18", "spike-and-slab"): {"slab_std": 0.1},
}
"""By model and prior, the options in which the paper's runs left its usual widths."""
SHIFT_MEANS = ("nll_shift", "accuracy_shift", "ece_shift")
"""The means over an entry's corrupted test sets. They compare only entries with the same shifts."""

CITATION = "Empirical Priors for Bayesian Neural Networks via Weight Pruning, OpenReview ZB1UGu55EM"
PAPER_ADDRESS = "https://openreview.net/forum?id=ZB1UGu55EM"


@dataclass(frozen=True)
class Correction:
    """A change that outdates the entries that it reaches, if earlier numerics made them."""

    numerics: int
    """The first version that has it."""
    change: str
    """For readers of the site: what is different now."""
    reaches: Callable[["Entry"], bool]


def _was_fine_tuned(entry: "Entry") -> bool:
    return entry.plugins.pruner is not None and entry.sparsity != 0


def _chose_its_epoch_from_few_draws(entry: "Entry") -> bool:
    has_few_draws = entry.fit_value("validation_samples") == 3
    return entry.protocol == "paper" and has_few_draws and entry.fit_value("keep") != "last"


def _is_resnet18(entry: "Entry") -> bool:
    return entry.plugins.model.name == "resnet18"


def _cropped_after_enlarging(entry: "Entry") -> bool:
    return entry.protocol == "paper" and entry.plugins.model.name in ("resnet18", "mobilenet-v2")


def _split_its_own_files(entry: "Entry") -> bool:
    return entry.plugins.task.name in ("table", "image-folder", "huggingface")


def _sampled_scales_with_a_bias(entry: "Entry") -> bool:
    prior = entry.plugins.prior and entry.plugins.prior.name
    return entry.plugins.method.name == "sghmc" and prior in ("ard", "horseshoe")


def _was_pretrained_or_partly_bayesian(entry: "Entry") -> bool:
    is_partial = bool(entry.settings.fit.layers)
    looks_at_layers = entry.plugins.pruner or entry.plugins.method.name == "subnetwork-laplace"
    return bool(entry.plugins.model.options.get("pretrained") or (is_partial and looks_at_layers))


CORRECTIONS = (
    Correction(2, "Pruned networks are now fine-tuned as SPIN's authors do it.", _was_fine_tuned),
    Correction(
        2,
        "The paper's recipe now chooses a fit's epoch from 30 draws, not 3.",
        _chose_its_epoch_from_few_draws,
    ),
    Correction(2, "ResNet-18 now starts every BatchNorm scale at 1.", _is_resnet18),
    Correction(2, "Enlarged images now get a random resized crop.", _cropped_after_enlarging),
    Correction(2, "Repeated rows now stay on one side of a split.", _split_its_own_files),
    Correction(
        3, "SGHMC no longer holds a prior's scales at large values.", _sampled_scales_with_a_bias
    ),
    Correction(
        3,
        "Pretrained networks keep their preprocessing, and only Bayesian layers are pruned.",
        _was_pretrained_or_partly_bayesian,
    ),
)
