"""Plugins, labels and benchmarks in words. A plugin that is not listed keeps its own name."""

import re
from collections.abc import Sequence

TASKS = {
    "california-housing": "California housing",
    "camvid": "CamVid",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cityscapes": "Cityscapes",
    "clinc150": "CLINC150",
    "digits": "Digits",
    "fashion-mnist": "Fashion-MNIST",
    "mnist": "MNIST",
    "prior-sample": "Functions drawn from the prior",
    "spambase": "Spambase",
    "svhn": "SVHN",
    "tiny-imagenet": "Tiny ImageNet",
    "uci": "UCI",
}
MODELS = {
    "cnn-vit": "a convolutional vision transformer",
    "densenet30": "DenseNet-30",
    "lenet": "LeNet",
    "mlp": "a multilayer perceptron",
    "mobilenet-v2": "MobileNet-v2",
    "resnet18": "ResNet-18",
    "resnet20": "ResNet-20",
    "timm": "a network from timm",
    "transformer": "a pretrained text encoder",
    "unet": "U-Net",
    "vit": "a vision transformer",
}
PRIORS = {
    "ard": "ARD",
    "correlated": "Correlated Gaussian",
    "dirclip": "DirClip",
    "emp-cov": "Input covariance",
    "gaussian": "Gaussian",
    "horseshoe": "Horseshoe",
    "laplace": "Laplace",
    "moped": "MOPED",
    "pretrained": "Centred on pretrained weights",
    "regularized-horseshoe": "Regularised horseshoe",
    "relevant-cov": "Input covariance with a scale for each input",
    "scale-mixture": "Scale mixture",
    "spike-and-slab": "Spike-and-slab",
    "spin": "SPIN",
    "student-t": "Student-t",
}
BASELINES = {"dense": "Dense network", "sparse": "Sparse network", "ensemble": "Deep ensemble"}
METHODS = {"mean-field": "mean-field inference", "sghmc": "SGHMC sampling", "hmc": "HMC sampling"}
USUAL_REFERENCE = "gaussian"
"""The label that `compare` takes differences from, unless it is given another."""


def short_titles(benchmarks: Sequence[str]) -> list[str]:
    """The data sets of these benchmarks, or their whole names if that does not tell them apart."""
    shares = {name: float(dict(options_in(name, 3)).get("train_share", 1)) for name in benchmarks}
    titles = [data_in_words(name.partition(" ")[0], name, shares[name]) for name in benchmarks]
    is_enough = len(set(titles)) == len(titles) and not any(":" in title for title in titles)
    return titles if is_enough else list(benchmarks)


def data_in_words(task: str, benchmark: str, share: float) -> str:
    """Such as "UCI yacht". The options are those that the suite changed."""
    options = dict(options_in(benchmark, 0))
    options.pop("disjoint_seeds", None)
    name = [TASKS.get(task, task), *(options.pop(k) for k in ("dataset", "prior") if k in options)]
    others = (
        f"no {key}" if value == "false" else f"{key.replace('_', ' ')} {value}"
        for key, value in options.items()
    )
    title = ", ".join([" ".join(name), *others])
    return title if share == 1 else f"{title} ({100 * share:g} % of the training rows)"


def label_in_words(label: str, prior: str | None) -> str:
    """An automatic label in words: "spin@0.3" becomes "SPIN, 30 % pruned". Others stay."""
    parts = re.fullmatch(r"([\w-]+)(?:@(0\.\d+|max))?((?: \S+=\S+)*)", label)
    if parts is None or parts[1] not in ([prior] if prior else BASELINES):
        return label
    words = (PRIORS if prior else BASELINES).get(parts[1], parts[1])
    if parts[2] == "max":
        words += ", pruned as far as it can be"
    elif parts[2]:
        words += f", {100 * float(parts[2]):g} % pruned" if float(parts[2]) else ", unpruned"
    # The table states the KL weight.
    options = [option for option in parts[3].split() if not option.startswith("kl_weight=")]
    return f"{words} ({', '.join(options)})" if options else words


def options_in(benchmark: str, part: int) -> list[tuple[str, str]]:
    """The options in one part of a benchmark's name, "task / model / protocol / variant"."""
    parts = benchmark.split(" / ")
    # A value may hold spaces, so it runs up to the next key.
    option = r"(\S+?)=(\{[^{}]*\}|.+?(?= [\w.]+=|$))"
    found = re.findall(option, parts[part]) if part < len(parts) else []
    return [(key, _plugin_in_words(value)) for key, value in found]


def _plugin_in_words(value: str) -> str:
    """A plugin's table as "Gaussian (std 5.0)". Any other value stays as it is."""
    pairs = dict(re.findall(r'"(\w+)": "?([^",}]*)', value))
    name = pairs.pop("name", None)
    if name is None:
        return value
    options = ", ".join(map(" ".join, pairs.items()))
    return f"{PRIORS.get(name, name)} ({options})" if options else PRIORS.get(name, name)
