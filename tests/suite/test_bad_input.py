from pathlib import Path

import pytest

from support.suites import write_suite


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prior": '["spin"]'}, "prior: unknown key. Did you mean 'priors'?"),
        ({"fit": "{ epoch = 1 }"}, "fit.epoch: unknown key. Did you mean 'epochs'?"),
        ({"epochs": "3"}, "epochs: is not a key here. Move it under [dense]"),
        ({"fit": "{ seeds = [1] }"}, "fit.seeds: belongs at the top"),
        ({"fit": "3"}, "fit: must be a table"),
        ({"fit": '{ epochs = "3" }'}, 'fit.epochs: must be an integer, not "3".'),
        ({"fit": "{ epochs = true }"}, "fit.epochs: must be an integer, not true."),
        ({"fit": "{ lr = nan }"}, "fit.lr: must be a finite number"),
        ({"fit": "{ lr = 2026-01-01 }"}, "fit.lr: must be a number"),
        ({"fit": '{ optimizer = "Adam" }'}, "must be 'sgd', 'adam' or 'adamw'"),
        ({"evaluate": "{ temperature = 0 }"}, "must be greater than 0 or 'fit', not 0."),
        ({"protocol": '"papers"'}, "Did you mean 'paper'?"),
        ({"seeds": "[]"}, "seeds: is empty"),
        ({"seeds": "3"}, "seeds: must be a list, not 3."),
        ({"seeds": "[0, 0]"}, "seeds: repeats a seed"),
        ({"seeds": "[0, 1.5]"}, "seeds[1]: must be an integer"),
        ({"priors": '"spin"'}, "priors: must be a list"),
        ({"priors": "[]"}, "there is nothing to run"),
        ({"priors": "[3]"}, "priors[0]: must be a name"),
        ({"priors": "[{ sigma = 1 }]"}, "priors[0]: needs the name"),
        (
            {"priors": '["gausian"]'},
            "priors[0]: there is no prior 'gausian'. Did you mean 'gaussian'",
        ),
        ({"priors": '["dense"]'}, "List it under baselines"),
        ({"priors": '["spin", "spin"]'}, "priors[1]: 'spin@max' is listed twice"),
        ({"priors": '[{ name = "spin", sigma = 0 }]'}, "priors[0].sigma: must be greater than 0"),
        ({"priors": '[{ name = "spin", sparsity = 1.5 }]'}, "priors[0].sparsity: must be a share"),
        ({"priors": '[{ name = "spin", sparsty = 0.5 }]'}, "Did you mean 'sparsity'?"),
        ({"priors": '[{ name = "spin", sparsity = [0.5] }]'}, "write grid = { sparsity = [0.5] }"),
        ({"priors": '[{ name = "spin", grid = { sparsity = [1] } }]'}, "sparsity: must be a share"),
        ({"priors": '[{ name = "spin", grid = { sigma = [] } }]'}, "grid.sigma: must be a list"),
        ({"priors": '[{ name = "spin", fit = { lr = -1 } }]'}, "priors[0].fit.lr: must be greater"),
        ({"priors": '[{ name = "moped", sparsity = 0.5 }]'}, "'moped' prunes nothing"),
        ({"baselines": '["mean-field"]'}, "needs a prior"),
        ({"methods": '["dense"]'}, "takes no prior"),
        ({"methods": "[]"}, "methods: is empty"),
        ({"pruner": '"magnitud"'}, "Did you mean 'magnitude'?"),
        ({"prune": "{ steps = [0.5, 0.2] }"}, "prune.steps: must list sparsities in rising order"),
        ({"prune": "{ steps = [1.5] }"}, "prune.steps[0]: must be less than 1"),
        ({"task": None}, "no task is given"),
        ({"task": '"minst"'}, "Did you mean 'mnist'?"),
        ({"ood": '["digits"]'}, "already in this benchmark"),
        ({"model": '{ name = "mlp", hidden = [0] }'}, "model.hidden[0]: must be greater than 0"),
        ({"tail": "[benchmarks]"}, "Start each one with [[benchmarks]]"),
        ({"tail": "[[benchmarks]]\nmodle = 'mlp'"}, "benchmarks[0].modle: unknown key"),
        ({"name": "2026-12-25"}, "name: must be a string"),
        ({"fit": "{ batch_size = 1 }"}, "fit.batch_size is 1"),
        ({"grid": '{ "fit.lr" = 0.1 }'}, "grid.fit.lr: must be a list"),
        ({"grid": '{ "fit.lr" = [0.1, 0.1] }'}, "grid.fit.lr: repeats a value"),
        ({"grid": '{ "fit.lr" = [-1] }'}, "grid.fit.lr: must be greater than 0"),
        ({"grid": "{ sedes = [[1]] }"}, "grid.sedes: unknown key. Did you mean 'seeds'?"),
        ({"evaluate": "{ samples = 1e9 }"}, "evaluate.samples: is over the limit of 100,000"),
        ({"inputs": "{ resize = 100_000 }"}, "inputs.resize: is over the limit of 4,096"),
        ({"model": '{ name = "vit", layers = 100_000 }'}, "model.layers: must be less than"),
        ({"model": '{ name = "cnn-vit", width = 3_000_000 }'}, "model.width: must be less than"),
        ({"fit": "{ passes = 1_000_000_000 }"}, "fit.passes: is over the limit of 10,000"),
        ({"priors": '[{ name = "spin", grid = { fit.epochs = [2e6] } }]'}, "over the limit"),
        ({"name": "quick"}, "not valid TOML"),
        ({"name": "\u201cquick\u201d"}, "curly quotes"),
    ],
    ids=str,
)
def test_a_wrong_suite_names_the_file_the_key_and_the_fix(cli, keys, message):
    error = cli.refusal("run", write_suite(**keys))
    assert error.startswith("error: suite.toml: ")
    assert message in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "prior=gausian"], "--only: prior: the suite has no prior 'gausian'. Did you"),
        (["--only", "seeds=0"], "Did you mean 'seed'?"),
        (["--only", "seed"], "not KEY=VALUE"),
        (["--set", "fit.lrr=1"], "--set: fit.lrr: unknown key. Did you mean 'lr'?"),
        (["--set", "priors=[spin]"], "Quote names"),
        (["--set", "seeds.x=1"], "--set: seeds: must be a list"),
        (["--epochs", "2000000"], "--epochs: dense.epochs: is over the limit"),
        (["--device", "gpu"], "--device: 'gpu' is not available"),
        (["--data", "nowhere"], "--data: nowhere is not a folder"),
        (["--out", "suite.toml"], "cannot be used as a folder"),
    ],
    ids=str,
)
def test_a_wrong_flag(cli, flags, message):
    assert message in cli.refusal("run", write_suite(), *flags)


def test_a_missing_suite(cli):
    assert "Did you mean 'suites/quick.toml'?" in cli.refusal("run", "suites/quik.toml")
    assert "no such suite file" in cli.refusal("run", "elsewhere/quick.toml")


def test_a_suite_in_no_known_encoding(cli):
    Path("suite.toml").write_bytes('seeds = [0]\nname = "größe"'.encode("utf-32"))
    assert "Save it as UTF-8" in cli.refusal("run", "suite.toml")


def test_results_of_a_folder_without_a_run(cli):
    assert "holds no run" in cli.refusal("results", ".")


WIDE = ", ".join(f'"fit.{key}" = {list(range(1, 1001))}' for key in ("epochs", "lr", "batch_size"))


@pytest.mark.parametrize(
    "keys",
    [
        {"priors": f'[{{ name = "gaussian", grid = {{ {WIDE} }} }}]'},
        {"priors": f'[{{ name = "gaussian", tune = {{ {WIDE} }} }}]'},
        {"priors": f'[{{ name = "gaussian", method = {{ name = "map", grid = {{ {WIDE} }} }} }}]'},
        {"seeds": str(list(range(30_000)))},
        {"seeds": str(list(range(100))), "tail": "[[benchmarks]]\n" * 300},
    ],
)
def test_too_many_stages_are_refused_before_any_entry_is_expanded(cli, keys, monkeypatch):
    monkeypatch.setattr("spinbench.suite.benchmark.read_entries", None)
    assert "the limit is 100,000" in cli.refusal("plan", write_suite(**keys))


def test_a_suite_file_has_a_largest_size(cli):
    assert "over 1 MiB" in cli.refusal("plan", write_suite(tail="#" * 2**20))


def test_too_many_benchmarks_are_refused_before_the_grid_is_expanded(cli, monkeypatch):
    monkeypatch.setattr("spinbench.suite.suite.combinations", None)
    error = cli.refusal("plan", write_suite(grid=f"{{ {WIDE} }}"))
    assert "1,000,000,000 benchmarks, and the limit is 10,000" in error


DEEP = ".".join("a" * 2000)


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"priors": f'[{{ name = "spin", grid = {{ "{DEEP}" = [1] }} }}]'}, []),
        ({"priors": f'[{{ name = "spin", grid = {{ {DEEP} = [1] }} }}]'}, []),
        ({"seeds": "[" * 2000 + "]" * 2000}, []),
        ({}, ["--set", f"{DEEP}=1"]),
        ({}, ["--set", "seeds=" + "[" * 2000 + "]" * 2000]),
    ],
    ids=range(5),
)
def test_nesting_has_a_limit(cli, keys, flags):
    error = cli.refusal("plan", write_suite(**keys), *flags)
    assert "too deep" in error
    assert len(error) < 200
