"""Choosing which part of a model becomes Bayesian."""

import copy

import pytest
import torch
from torch import nn

import spinbench
from spinbench import InputError, bayesianize
from support.suites import write_plugin, write_suite


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)).requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(64, 2, bias=False), nn.Linear(2, 64, bias=False))

    def forward(self, x):
        return self.base(x) + self.adapter(x)


class Reader(nn.Module):
    def __init__(self, recurrent=nn.LSTM):
        super().__init__()
        self.words = nn.Embedding(30, 6)
        self.memory = recurrent(6, 5, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(10, 2)

    def forward(self, ids):
        return self.head(self.memory(self.words(ids))[0][:, -1])


def train_a_little(bnn, loss):
    optimizer = torch.optim.Adam(bnn.train().parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        (loss() + bnn.kl() / 1000).backward()
        optimizer.step()


@pytest.mark.parametrize("layers", [["adapter"], "adapter", ["adapter.*"], ["a*"]])
def test_an_adapter_alone_is_bayesian_and_the_frozen_rest_stays_fixed(layers):
    model, x = Adapted(), torch.randn(8, 64)
    bnn = bayesianize(model, layers=layers)
    assert len(bnn.mean) == 256
    before = bnn.mean.detach().clone()
    train_a_little(bnn, lambda: bnn(x).square().mean())
    bnn.sample(x, 2, normalize_on=x)
    assert not torch.equal(bnn.mean, before)
    fitted = bnn.mean_network().base.state_dict()
    torch.testing.assert_close(fitted, model.base.state_dict(), atol=0, rtol=0)


def test_the_default_still_converts_frozen_layers():
    assert len(bayesianize(Adapted()).mean) == 4416


@pytest.mark.parametrize("recurrent", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_model_converts_whole(recurrent):
    model, ids = Reader(recurrent), torch.randint(30, (4, 7))
    bnn = bayesianize(model, layers=["*"])
    assert len(bnn.mean) == sum(parameter.numel() for parameter in model.parameters())
    assert bnn.deterministic_names() == ()
    torch.testing.assert_close(bnn.mean_network()(ids), model(ids))

    bnn(ids).sum().backward()
    assert all(bnn.mean.grad[tensor.slice].any() for tensor in bnn.tensors() if tensor.is_bias)
    only_memory = copy.deepcopy(bayesianize(model, layers=["memory"])).double()
    first, second = only_memory.sample(ids.numpy(), 2)
    assert not torch.equal(first, second)


def test_what_the_default_leaves_out_is_named():
    with pytest.warns(UserWarning, match=r"22 weights are Bayesian.* in words, memory\. "):
        bayesianize(Reader())


def test_gpt2_converts_whole():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 40, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    ids = torch.randint(40, (2, 5))
    with pytest.warns(UserWarning, match="transformer.wpe, transformer.h.0.attn.c_attn"):
        bayesianize(model)
    bnn = bayesianize(model, spinbench.prior("gaussian", std="fan-in"), layers=["*"])
    assert all(".ln_" in name for name in bnn.deterministic_names())
    torch.testing.assert_close(bnn.mean_network()(ids).logits, model(ids).logits)
    assert bnn.sample(ids, 3).logits.shape == (3, 2, 5, 40)
    fan_ins = {tensor.name: tensor.fan_in for tensor in bnn.tensors()}
    assert fan_ins["transformer.h.0.mlp.c_fc.weight"] == 8
    assert fan_ins["transformer.h.0.mlp.c_proj.weight"] == 32


def test_distilbert_trains_a_bayesian_classifier_and_samples_with_a_mask():
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    config = DistilBertConfig(vocab_size=40, dim=8, n_layers=1, n_heads=2, hidden_dim=16)
    model, ids = DistilBertForSequenceClassification(config), torch.randint(1, 40, (4, 6))
    mask = (torch.arange(6) < 3).expand(4, -1).long()
    bnn = bayesianize(model, layers=["classifier"])
    assert len(bnn.mean) == 18
    train_a_little(bnn, lambda: bnn(ids, attention_mask=mask, labels=torch.arange(4) % 2).loss)

    def logits(*arguments, **named):
        torch.manual_seed(1)
        return bnn.sample(*arguments, **named).logits

    torch.testing.assert_close(logits(ids, 5, attention_mask=mask), logits(ids[:, :3], 5))
    torch.testing.assert_close(logits(ids, 5, mask), logits(ids[:, :3], 5))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["adaptor.0"], "matches no module. The nearest layers are: adapter.0, adapter.1"),
        (["adapter", "base.1"], "'base.1' matches nothing that can be Bayesian"),
        ([], "is empty"),
        ([nn.Linear], "takes names"),
    ],
)
def test_a_useless_pattern_is_refused(layers, message):
    with pytest.raises(InputError, match=message):
        bayesianize(Adapted(), layers=layers)


PRETRAINED = """
    class Pretrained(spinbench.Model):
        def build(self, data):
            model = torch.nn.Sequential()
            model.add_module("body", torch.nn.Sequential(
                torch.nn.Flatten(), torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32)
            ))
            model.add_module("fc", torch.nn.Linear(32, data.outputs))
            return model
        def initialize(self, model, data):
            model.body[1].weight.data.copy_(torch.eye(64)[::2])
"""
HEAD = '{ epochs = 3, layers = ["fc"], freeze = true }'


def test_a_suite_fits_a_head_on_a_frozen_backbone(cli):
    methods = ["mean-field", "map", "full-covariance", "sghmc"]
    suite = write_suite(
        plugins=write_plugin(PRETRAINED),
        model='"pretrained"',
        methods=str(methods),
        baselines='["dense", { name = "ensemble", members = 1 }]',
        dense=HEAD,
        fit=HEAD,
    )
    assert min(row["accuracy"] for row in cli.run(suite)) > 0.7
    for method in [*methods, "dense", "ensemble"]:
        state = spinbench.load("out", method=method, plugins=["mine.py"]).state_dict()
        backbone = {name.rpartition("body.")[2]: value for name, value in state.items()}
        assert torch.equal(backbone["1.weight"], torch.eye(64)[::2])
        assert torch.equal(backbone["2.running_var"], torch.ones(32))
    assert len(spinbench.load("out", method="mean-field", plugins=["mine.py"]).mean) == 264


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fit": '{ layers = ["44"] }'}, "fit.layers: '44' matches no module. The nearest"),
        ({"fit": "{ freeze = true }"}, "Add fit.layers"),
        ({"dense": '{ layers = ["4"] }'}, "Add dense.freeze = true"),
        ({"fit": '{ layers = ["4"], freeze = true, start = "random" }'}, "untrained layers"),
    ],
)
def test_a_suite_is_refused_layers_that_cannot_be_meant(cli, keys, message):
    assert message in cli.refusal("run", write_suite(**keys))
