"""The names of tables and entries in words. A plugin that is not listed here keeps its own name."""

import re
from collections.abc import Sequence

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.standings import Standing, Table

TASKS = {
    "california-housing": "California housing",
    "camvid": "CamVid",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cityscapes": "Cityscapes",
    "digits": "Digits",
    "fashion-mnist": "Fashion-MNIST",
    "mnist": "MNIST",
    "prior-sample": "Functions drawn from the prior",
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
    "unet": "U-Net",
    "vit": "a vision transformer",
}
PRIORS = {
    "ard": "ARD",
    "correlated": "Correlated Gaussian",
    "gaussian": "Gaussian",
    "horseshoe": "Horseshoe",
    "laplace": "Laplace",
    "moped": "MOPED",
    "scale-mixture": "Scale mixture",
    "spike-and-slab": "Spike-and-slab",
    "spin": "SPIN",
    "student-t": "Student-t",
}
BASELINES = {"dense": "Dense network", "sparse": "Sparse network", "ensemble": "Deep ensemble"}
METHODS = {"mean-field": "mean-field inference", "sghmc": "SGHMC sampling", "hmc": "HMC sampling"}


def counted(count: int | str, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def data_title(entry: Entry, with_share: bool = True) -> str:
    """Such as "UCI yacht". The options are those that the suite changed."""
    share = entry.settings.train_share if with_share else 1
    return _data_title(entry.plugins.task.name, entry.benchmark, share)


def short_titles(benchmarks: Sequence[str]) -> list[str]:
    """The data sets of these benchmarks, or their whole names if that does not tell them apart."""
    titles = [_data_title(name.partition(" ")[0], name, _train_share(name)) for name in benchmarks]
    is_enough = len(set(titles)) == len(titles) and not any(":" in title for title in titles)
    return titles if is_enough else list(benchmarks)


def _data_title(task: str, benchmark: str, train_share: float) -> str:
    title = TASKS.get(task, task)
    for key, value in _options(benchmark, 0):
        is_part_of_the_name = key in ("dataset", "prior")
        title += f" {value}" if is_part_of_the_name else f", {key.replace('_', ' ')} {value}"
    return title if train_share == 1 else f"{title} ({100 * train_share:g} % of the training rows)"


def _train_share(benchmark: str) -> float:
    return float(dict(_options(benchmark, 3)).get("train_share", 1))


def title(table: Table) -> str:
    """A table's heading, such as "MNIST with LeNet: the true ELBO"."""
    entry = table.example
    model = entry.plugins.model.name
    heading = f"{data_title(entry)} with {MODELS.get(model, model)}"
    methods = {s.entry.plugins.method.name for s in table.standings if s.entry.plugins.prior}
    if entry.suite == rules.CONTEST and methods:
        return f"{heading}: {_method_names(methods)}"
    return f"{heading}: {objective(table)}"


def objective(table: Table) -> str:
    """What a table is about, which is mostly what its fits optimise, such as "the true ELBO"."""
    terms = table.terms
    epochs = terms.epochs or table.example.settings.dense.epochs
    fits = [s.entry.plugins for s in table.standings if s.entry.plugins.prior]
    if not fits:
        return f"baselines of up to {counted(epochs, 'epoch')}"
    methods = {fit.method.name for fit in fits}
    if len(methods) > len({fit.prior and fit.prior.name for fit in fits}):
        return "methods of inference"
    if rules.TEMPERED_METHOD in methods:
        names = _method_names(methods)
        return names if terms.temperature == 1 else f"{names} at temperature {terms.temperature}"
    if table.example.protocol == "paper":
        if table.example.shortened:
            return f"the paper's recipe, cut to {counted(epochs, 'epoch')}"
        return "the paper's recipe"
    if terms.kl is None:
        return METHODS.get(table.example.plugins.method.name, "no KL term")
    if terms.kl != "sum":
        return "the KL averaged within tensors"
    return "the true ELBO" if terms.kl_weight == 1 else f"the ELBO at KL weight {terms.kl_weight}"


def _method_names(methods: set[str]) -> str:
    return " and ".join(METHODS.get(name, name) for name in sorted(methods))


def conditions(table: Table) -> list[str]:
    """The settings that all of a table's entries share, and that its title does not give."""
    terms, dense = table.terms, table.example.settings.dense
    words = [_length(dense.epochs, dense.passes, "dense epoch")]
    if dense.checkpoint:
        words = [f"dense network from {dense.checkpoint}"]
    if terms.epochs:
        words.append(_length(terms.epochs, terms.passes, "fit epoch"))
    if terms.kl_weight is not None:
        term = "the whole KL" if terms.kl == "sum" else "the per-tensor mean KL"
        words.append(f"KL weight {terms.kl_weight} on {term}")
    if terms.temperature not in (None, 1):
        words.append(f"temperature {terms.temperature}")
    if terms.draws:
        words.append(counted(terms.draws, "draw"))
    return words


def _length(epochs: int | str, passes: int | str | None, noun: str) -> str:
    text = counted(epochs, noun)
    return text if passes in (None, 1) else f"{text} of {passes} passes"


def model_options(table: Table) -> list[str]:
    return [f"{key} = {value}" for key, value in _options(table.example.benchmark, 1)]


def cautions(table: Table) -> list[str]:
    applying = {
        "provisional": table.provisional,
        "partial data": table.example.partial,
        "shortened": table.shortened,
    }
    return [word for word, applies in applying.items() if applies]


def definition(table: Table) -> str:
    """The benchmark and conditions that define a table, and its id, which is its anchor."""
    words = [table.example.benchmark, *conditions(table)]
    words += [word for word in cautions(table) if word != "provisional"]
    return f"{', '.join(words)} ({table.id})"


def entry_title(standing: Standing, name: str | None = None) -> str:
    prior, name = standing.entry.plugins.prior, name or standing.name
    return label_in_words(name, prior.name) if prior else name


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


def _options(benchmark: str, part: int) -> list[tuple[str, str]]:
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
