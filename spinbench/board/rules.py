"""The constants of the board."""

from dataclasses import dataclass, field

RANKED_BY = "nll"
SIGNIFICANCE = 0.05

SETTLED_SEEDS = 5
"""A table with fewer seeds is called provisional."""

CONTEST = "standard"
"""The suite whose entries answer the question on the site's first screen."""
CONTEST_BENCHMARKS, CONTEST_SEEDS = 5, 10
CONTEST_TRAIN_SHARES = {"uci": 1.0, "mnist": 0.04, "fashion-mnist": 0.04}
"""Its tasks, and how much of their training data it uses."""
CONTEST_BASELINES = {"dense": "the plain network", "ensemble": "the ensemble"}

DISQUALIFYING_FLAGS = ("chance-level", "negative-kl", "outdated")
"""An entry with one of these has no rank. Its figures cannot be set against the others'."""

CLASSES = {
    **dict.fromkeys(("cifar10", "digits", "fashion-mnist", "mnist", "svhn"), 10),
    "cifar100": 100,
    "tiny-imagenet": 200,
}
"""For judging chance level in entries that were written before runs gave flags."""


@dataclass(frozen=True)
class Reference:
    """The settings of an entry from which a table shows every other entry's difference."""

    methods: tuple[str, ...]
    prior: str | None = None
    prior_options: dict[str, float | str] = field(default_factory=dict)


REFERENCES = {
    "gaussian": Reference(("mean-field",), "gaussian", {"std": 1.0}),
    "contest": Reference(("mean-field", "sghmc"), "gaussian", {"std": "fan-in", "gain": 1.4142}),
    "dense": Reference(("dense",)),
}

USUAL_REFERENCE = "gaussian"
"""The label that `compare` takes differences from, unless it is given another."""

TEMPERED_METHOD = "sghmc"
"""The method whose option `temperature` splits tables."""

PAPER_METHOD, PAPER_PRUNER = "mean-field", "magnitude"
PAPER_NARROWER = {
    ("resnet18", "gaussian"): {"std": 0.1},
    ("resnet18", "spike-and-slab"): {"slab_std": 0.1},
}
"""By model and prior, the options in which the paper's runs left its usual widths."""

COLUMNS = {
    "accuracy": "Accuracy",
    "rmse": "RMSE",
    "miou": "mIoU",
    "pixel_accuracy": "Pixel accuracy",
    "ece": "ECE",
    "crps": "CRPS",
    "auroc_entropy": "OOD AUROC",
    "nll_shift": "Shifted NLL",
    "accuracy_shift": "Shifted accuracy",
    "ece_shift": "Shifted ECE",
}
"""The metrics that are shown beside the NLL, with their headings."""

SHIFT_MEANS = ("nll_shift", "accuracy_shift", "ece_shift")
"""The means over an entry's corrupted test sets. They compare only entries with the same shifts."""

SHARES = {
    *("accuracy_shift", "ece_shift"),
    *("accuracy", "pixel_accuracy", "miou", "fwiou", "ece", "ece_scaled", "aurc", "coverage95"),
    *("auroc_msp", "auroc_entropy", "auroc_mi", "fpr95", "sparsity", "active_share"),
}
"""The metrics that lie between 0 and 1."""
NOT_NEGATIVE = {"rmse", "crps", "brier", "temperature", "nll_scaled", "nll_shift"}

CITATION = "Empirical Priors for Bayesian Neural Networks via Weight Pruning, OpenReview ZB1UGu55EM"
