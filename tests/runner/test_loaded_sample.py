import copy
import pickle

import numpy as np
import pytest
import torch

import spinbench

BASELINES = [
    "dense",
    {"name": "sparse", "sparsity": 0.3, "label": "sparse"},
    {"name": "ensemble", "members": 3, "label": "ensemble"},
    "mc-dropout",
    {"name": "subnetwork-laplace", "size": 5, "label": "laplace"},
    "shifted",
]
SAMPLERS = [{"name": "hmc", "max_tree_depth": 1}, {"name": "sghmc", "chains": 2}]
DISTINCT_DRAWS = {"dense": 1, "sparse": 1, "ensemble": 3, "shifted": 6}
METHODS = [*DISTINCT_DRAWS, "mc-dropout", "subnetwork-laplace", "hmc", "sghmc", "mean-field"]
X = np.random.RandomState(0).randint(256, size=(4, 1, 8, 8), dtype=np.uint8)


class Shifted(spinbench.Method):
    """A stranger's method, whose module knows nothing of its draws."""

    takes_prior = False

    def build(self, setup):
        return setup.network("fresh")

    def draws(self, module, count):
        for number in range(count):
            yield lambda inputs, number=number: module(inputs) + number


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    suite = {
        "task": "digits",
        "model": {"name": "mlp", "hidden": [12]},
        "seeds": [0],
        "priors": ["gaussian"],
        "methods": ["mean-field", *SAMPLERS],
        "baselines": BASELINES,
        "prune": {"steps": [0.3]},
        "evaluate": {"samples": 2},
    }
    out = tmp_path_factory.mktemp("every-method")
    rows = spinbench.run(suite, out, epochs=2, limit=40, progress=False, plugins=[Shifted])
    assert set(rows.status) == {"ok"}
    return out


def seeded(sample, *arguments, **keywords):
    torch.manual_seed(0)
    return sample(*arguments, **keywords)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_samples_alike(folder, method):
    module = spinbench.load(folder, method=method, plugins=[Shifted])
    outputs = seeded(module.sample, X, 6)
    assert (outputs.shape, outputs.requires_grad) == ((6, 4, 8), False)
    distinct = len(outputs.unique(dim=0))
    assert distinct == DISTINCT_DRAWS[method] if method in DISTINCT_DRAWS else distinct > 1
    assert len(module.sample(X)) == 30
    assert torch.equal(seeded(module.sample, torch.tensor(X), 6), outputs)
    is_measured = method in ("shifted", "sghmc", "mean-field")
    assert torch.equal(seeded(module.sample, X, 6, normalize_on=X), outputs) != is_measured
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert type(twin) is type(module)
        assert torch.equal(seeded(twin.sample, X, 6), outputs)
    with pytest.raises(spinbench.InputError, match="at least 1"):
        module.sample(X, 0)


def test_an_ensembles_draws_are_its_members_and_a_copys_are_its_own(folder):
    module = spinbench.load(folder, method="ensemble")
    assert torch.equal(module.sample(X, 3), module(torch.tensor(X)))
    twin = copy.deepcopy(module)
    for parameter in twin.parameters():
        parameter.data.zero_()
    assert not twin.sample(X, 3).any()
    assert module.sample(X, 3).all()


def test_a_module_pickles_even_where_its_method_cannot(folder, monkeypatch):
    monkeypatch.setattr("spinbench.runner.loading.is_code_of", lambda *_: True)
    local = type("Shifted", (Shifted,), {"__module__": "nowhere"})
    module = spinbench.load(folder, method="shifted", plugins=[local])
    twin = pickle.loads(pickle.dumps(module))
    assert torch.equal(twin(torch.tensor(X)), module(torch.tensor(X)))
    with pytest.raises(spinbench.InputError, match="load again"):
        twin.sample(X)


def test_normalize_on_measures_batch_norm_there(folder):
    module = spinbench.load(folder, method="shifted", plugins=[Shifted])
    before, measured = module.sample(X, 1), module.sample(X, 1, normalize_on=X)
    assert torch.equal(module.sample(X, 1), before)
    torch.optim.swa_utils.update_bn([torch.tensor(X)], module)
    torch.testing.assert_close(measured[0], module(torch.tensor(X)))


@pytest.mark.parametrize(
    ("function", "first", "keywords"),
    [
        *[
            ("run", "quick", {key: value})
            for key, value in [
                *[("out", 3), ("data", 3), ("machine", 3), ("only", "seed=0"), ("overrides", [1])],
                *[("epochs", "2"), ("limit", 2.5), ("jobs", True), ("device", None)],
                *[("executor", []), ("compile", "no"), ("plugins", 3), ("plugins", [3])],
            ]
        ],
        ("run", None, {}),
        ("load", None, {}),
        ("load", 3, {}),
        ("load", "absent", {}),
        ("check", Shifted, {}),
        ("check", "gaussian", {"kind": "priors"}),
        ("check", "gaussian", {"options": ["std"]}),
        ("check", "shifted", {"plugins": [Shifted]}),
    ],
)
def test_wrong_arguments_are_input_errors(function, first, keywords, tmp_path):
    with pytest.raises(spinbench.InputError):
        getattr(spinbench, function)(first, **keywords)
    assert not list(tmp_path.iterdir())
