import codecs
from pathlib import Path

import pytest

from spinbench.errors import InputError
from spinbench.suite.document import bundled_suites
from spinbench.suite.flags import parse_selection
from spinbench.suite.suite import load_suite
from support.suites import write_plugin, write_suite


def only_experiment(**arguments):
    (experiment,) = load_suite("suite.toml", **arguments).experiments
    return experiment


def test_the_protocols():
    write_suite(task='"mnist"', fit=None, dense=None, evaluate=None)
    elbo = only_experiment().settings
    paper = only_experiment(assignments={"protocol": "paper"}).settings
    assert (elbo.fit.optimizer, elbo.fit.lr, elbo.fit.scale_lr) == ("adam", 0.001, 0.01)
    assert (elbo.fit.kl, elbo.fit.start, elbo.fit.keep) == ("sum", "dense", "last")
    assert (paper.fit.optimizer, paper.fit.lr, paper.fit.final_lr) == ("sgd", 0.1, 0.001)
    assert (paper.fit.kl, paper.fit.start, paper.fit.keep) == ("tensor-mean", "random", "best")
    assert (paper.fit.weight_decay, paper.fit.epochs, paper.evaluate.samples) == (0, 90, 30)
    assert (elbo.evaluate.average, paper.evaluate.average) == ("probabilities", "logits")
    assert (elbo.augment.crop, paper.augment.crop, paper.augment.flip) == (0, 4, True)


def test_later_layers_win_and_tables_merge():
    plugins = write_plugin("""
        from spinbench_plugins.methods.mean_field import MeanField
        from spinbench_plugins.tasks.digits import Digits
        KEYS = ["epochs", "batch_size", "validation_samples", "lr", "scale_lr", "kl_weight"]
        class MyTask(Digits):
            def recipe(self, protocol):
                return {"fit": dict.fromkeys(KEYS, 1)}
        class MyMethod(MeanField):
            def recipe(self, protocol):
                return {"fit": dict.fromkeys(KEYS[1:], 2)}
    """)
    write_suite(
        plugins=plugins,
        task='"my-task"',
        methods='["my-method"]',
        fit="{ validation_samples = 3, lr = 3, scale_lr = 3, kl_weight = 3 }",
        tail="""
            [[benchmarks]]
            fit = { lr = 4, scale_lr = 4, kl_weight = 4 }
            priors = [{ name = "laplace", fit = { scale_lr = 5, kl_weight = 5 } }]
        """,
    )
    fit = only_experiment(assignments={"fit.kl_weight": 6}).settings.fit
    found = [
        fit.epochs,
        fit.batch_size,
        fit.validation_samples,
        fit.lr,
        fit.scale_lr,
        fit.kl_weight,
    ]
    assert found == [1, 2, 3, 4, 5, 6]


def test_fine_tuning_follows_dense_from_a_lower_rate():
    write_suite(dense='{ epochs = 7, lr = 0.5, keep = "last" }')
    finetune = only_experiment().settings.finetune
    assert (finetune.epochs, finetune.lr, finetune.keep) == (7, 0.001, "best")
    settings = only_experiment(epochs=3).settings
    assert (settings.dense.epochs, settings.finetune.epochs, settings.fit.epochs) == (3, 3, 3)


def test_model_options_come_from_the_task_the_suite_and_the_flags():
    write_suite(task='"california-housing"', model='"mlp"')
    assert only_experiment().model.plugin.hidden == [256, 256]
    write_suite(model='{ name = "mlp", activation = "tanh" }')
    model = only_experiment(assignments={"model.hidden": [5]}).model.plugin
    assert (model.hidden, model.activation) == ([5], "tanh")


@pytest.mark.parametrize(
    ("entry", "labels"),
    [
        ('"spin"', ["spin@max"]),
        ('{ name = "laplace", scale = 0.5 }', ["laplace scale=0.5"]),
        ('{ name = "laplace", scale = 1 }', ["laplace"]),
        ('{ name = "spin", label = "ours", sparsity = 0.5 }', ["ours"]),
        ('{ name = "spin", label = "x", grid = { sparsity = [0, "max"] } }', ["x@0.0", "x@max"]),
        (
            '{ name = "spin", grid = { sparsity = [0.3], sigma = [0.001, 0.1] } }',
            ["spin@0.3 sigma=0.001", "spin@0.3 sigma=0.1"],
        ),
        ('{ name = "moped", grid = { "fit.kl_weight" = [0.1] } }', ["moped kl_weight=0.1"]),
        ('{ name = "moped", grid = { fit.kl_weight = [0.1] } }', ["moped kl_weight=0.1"]),
        ('{ name = "spin", pruner = "magnitude" }', ["spin@max pruner=magnitude"]),
        (
            '{ name = "moped", method = { name = "mean-field", fit = { lr = 0.5 } } }',
            ["mean-field lr=0.5: moped"],
        ),
    ],
)
def test_grids_and_labels(entry, labels):
    suite = load_suite(write_suite(priors=f"[{entry}]"))
    assert [experiment.label for experiment in suite.experiments] == labels


def test_a_label_shows_the_value_in_force(cli):
    write_suite(priors='[{ name = "gaussian", fit = { epochs = 200 } }]')
    assert only_experiment(epochs=3).label == "gaussian epochs=3"
    write_suite(priors='[{ name = "gaussian", grid = { "fit.lr" = [0.1, 0.2] } }]')
    assert "overrides its grid" in cli.refusal("run", "suite.toml", "--set", "fit.lr=0.5")


def test_selection():
    write_suite(seeds="[0, 1, 2]", priors='["gaussian", "spin"]', baselines='["dense"]')
    selected = load_suite("suite.toml", only={"seed": [0, 2], "prior": "spin"}).selected
    assert [(e.label, e.seed) for e in selected] == [("spin@max", 0), ("spin@max", 2)]


def test_labels_are_selected_by_a_list_unless_the_comma_is_their_own():
    suite = write_suite(
        priors='["gaussian", "laplace", { name = "moped", label = "laplace, too" }]'
    )

    def chosen(*flags):
        return [e.label for e in load_suite(suite, only=parse_selection(flags)).selected]

    assert chosen("label=gaussian, laplace") == ["gaussian", "laplace"]
    assert chosen("label=laplace, too") == ["laplace, too"]
    assert chosen("label=laplace, too", "label=gaussian") == ["gaussian", "laplace, too"]
    with pytest.raises(InputError, match="no label 'laplac'"):
        chosen("label=gaussian,laplac")


def test_benchmarks_that_differ_only_in_settings_stay_apart():
    suite = load_suite(write_suite(tail="[[benchmarks]]\n[[benchmarks]]\nfit.lr = 0.5"))
    assert len({experiment.benchmark for experiment in suite.experiments}) == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("cp1252"),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "cp1252"],
)
def test_a_suite_reads_the_same_however_it_was_saved(save):
    path = Path(write_suite(name='"größe"'))
    expected = only_experiment()
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    assert only_experiment() == expected


@pytest.mark.parametrize("name", sorted(bundled_suites().keys() - {"blank"}))
def test_every_bundled_suite_plans_without_data(cli, name):
    assert "to run" in cli("plan", f"suites/{name}.toml").out
    assert not list(Path().iterdir())


def test_a_suite_name_cannot_leave_the_runs_folder():
    assert load_suite(write_suite(name='"../../a b"')).default_out == Path("runs/a-b")


@pytest.mark.parametrize("name", ["controls", "tempering", "subnetworks"])
def test_the_comparison_suites_run_at_reduced_size(cli, real_data, name):
    smaller = ["--epochs", "1", "--limit", "8", "--only", "seed=0", "--set", "evaluate.samples=2"]
    if name == "subnetworks":
        smaller += ["--set", 'model={ name = "mlp", hidden = [4] }']
    rows = cli.run(name, "--data", real_data, *smaller)
    assert len({row["label"] for row in rows}) == len(rows) >= 10


def test_the_temperature_study_shares_its_rows_at_temperature_1_with_the_contest():
    def rows(suite):
        return {
            (row.label, row.seed): (row.settings.fit, row.settings.dense, row.method, row.prior)
            for row in load_suite(suite).experiments
            if (row.task.name, row.settings.train_share) == ("mnist", 0.04)
        }

    study, contest = rows("temperature"), rows("standard")
    shared = study.keys() & contest.keys()
    assert len(shared) == 20
    assert all(study[key] == contest[key] for key in shared)


def test_an_experiment_remembers_its_settings_without_the_flags():
    write_suite(priors=None, baselines='["mc-dropout"]', dense="{ epochs = 7 }", fit=None)
    trial = only_experiment(epochs=1)
    assert (trial.settings.fit.epochs, trial.as_written.fit.epochs) == (1, 7)
    assert only_experiment(assignments={"dense.epochs": 2}).as_written.fit.epochs == 7
    write_suite(task=None)
    filled_in = only_experiment(epochs=1, assignments={"task": "digits", "fit.epochs": 5})
    assert (filled_in.as_written.dense.epochs, filled_in.as_written.fit.epochs) == (2, 5)
