"""A table of the board in words: its title, its conditions, and what it shows."""

from spinbench.board import rules
from spinbench.board.entry import Entry
from spinbench.board.standings import Table
from spinbench.errors import counted
from spinbench.reporting.names import (
    METHODS,
    MODELS,
    PRIORS,
    data_in_words,
    options_in,
)


def data_title(entry: Entry, with_share: bool = True) -> str:
    share = entry.settings.train_share if with_share else 1
    return data_in_words(entry.plugins.task.name, entry.benchmark, share)


def title(table: Table) -> str:
    """A table's heading, such as "MNIST with LeNet: the true ELBO"."""
    entry = table.example
    model = entry.plugins.model.name
    heading = f"{data_title(entry)} with {MODELS.get(model, model)}"
    if layers := entry.settings.dense.layers:
        heading += f", training {' and '.join(layers)}"
    methods = {s.entry.plugins.method.name for s in table.standings if s.entry.plugins.prior}
    if entry.suite in (rules.CONTEST, rules.STANDARD) and methods:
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
    return [f"{key} = {value}" for key, value in options_in(table.example.benchmark, 1)]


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


def verdict(table: Table) -> str:
    """A sentence or three for the head of a table. Every claim follows from the table's tests."""
    with_prior = [standing.entry for standing in table.standings if standing.entry.plugins.prior]
    if with_prior and all(entry.outdated_by for entry in with_prior):
        return "Every entry with a prior is outdated, so none is ranked until it is run again."
    if not table.ranked:
        return "No entry is ranked here. Each row says why."
    priors = [standing for standing in table.ranked if standing.entry.plugins.prior]
    if len(priors) < 2:
        return "Fewer than two priors are ranked here, so this table compares none."
    best, *rivals = priors
    beaten = sum(table.beats(best, rival) for rival in rivals)
    text = (
        f"Of the entries with a prior, {best.label} has the lowest mean NLL. With all pairs "
        f"tested, it is significantly better than {beaten or 'none'} of the other {len(rivals)}."
    )
    if (difference := best.against.get("dense")) is None:
        return text
    if difference.significant:
        word = "better" if difference.mean < 0 else "worse"
        return f"{text} It is significantly {word} than the plain network."
    return f"{text} It does not differ significantly from the plain network."


def prior_in_words(entry: Entry) -> str:
    """The prior with its options, since a suite may give any label to any of them."""
    if (prior := entry.plugins.prior) is None:
        return ""
    tuned = entry.tune.get("prior", {})
    options = {**prior.options, **dict.fromkeys(tuned, "tuned")}
    words = [f"{key} {value}" for key, value in options.items() if value is not None]
    if entry.fit_value("learn_scale"):
        words.append("scale learned")
    return ", ".join([PRIORS.get(prior.name, prior.name), *words])
