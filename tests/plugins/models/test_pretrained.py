"""Real pretrained networks, downloaded by name: timm's ResNet-18 and a small sentence encoder."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import spinbench
from spinbench.runner import features
from spinbench.runner.models import as_it_came
from spinbench_plugins.models.transformer import Transformer
from spinbench_plugins.tasks.clinc150 import Clinc150
from support.suites import write_suite

RESNET, ENCODER = "resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
TEXT = spinbench.DataInfo("classification", (1,), 3, "int64", is_text=True)
INTENTS = ("translate", "weather", "timer")


@pytest.fixture(scope="module")
def encoder():
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()


@torch.no_grad()
def embedded(encoder, texts):
    """As the encoder's own page describes it."""
    batch = encoder[0](list(texts), padding=True, return_tensors="pt")
    states, mask = encoder[1](**batch).last_hidden_state, batch["attention_mask"][..., None]
    return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1))


@pytest.fixture
def tickets(real_data):
    queries = json.loads((real_data / "clinc150/data_small.json").read_text())["train"]
    rows = [row for row in queries if row[1] in INTENTS][::3]
    with Path("tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("message", "team"), *rows])
    return rows


def text_suite(**keys):
    task = '{ name = "text", path = "tickets.csv", column = "message", target = "team" }'
    return write_suite(**{"task": task, "model": '"transformer"', **keys})


def test_a_pretrained_resnet_gets_its_own_inputs_and_keeps_its_statistics(cli, real_data):
    import timm

    part = '{ epochs = 1, layers = ["layer4.1", "fc"], freeze = true, lr = 1e-4 }'
    suite = write_suite(
        task='{ name = "cifar10", shots = 1, test_rows = 2 }',
        model=f'{{ name = "timm", architecture = "hf-hub:timm/{RESNET}", pretrained = true }}',
        priors='["pretrained"]',
        ood="[]",
        dense=part,
        fit=part,
    )
    (row,) = cli.run(suite, "--data", real_data)
    assert (row["status"], row["data_dependent"]) == ("ok", False)
    assert len(list(Path("out/features").glob("*.safetensors"))) == 3
    bnn, original = spinbench.load("out"), timm.create_model(RESNET, pretrained=True)
    white = bnn.network.for_model(torch.ones(1, 3, 32, 32))
    assert white.shape == (1, 3, 224, 224)
    assert white[0, :, 0, 0].tolist() == pytest.approx(
        [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225]
    )
    assert bnn.network.model.layer4[1].bn1.running_var.equal(original.layer4[1].bn1.running_var)
    centre = {t.name: bnn.state()["mean"][t.slice] for t in bnn.tensors()}
    assert centre["model.layer4.1.conv2.weight"].equal(original.layer4[1].conv2.weight.flatten())
    assert not centre["model.fc.weight"].any()


def test_the_pretrained_prior_is_refused_a_model_that_is_not(cli):
    assert "the model has none" in cli.refusal("run", write_suite(priors='["pretrained"]'))


def test_the_head_sees_the_encoders_own_embedding(encoder):
    texts, model = (
        ["Où est la gare?", "a much longer question, with more tokens in it"],
        Transformer(),
    )
    ids, cut = model.tokenize(texts)
    padded = torch.tensor([[*row, *[-1] * (40 - len(row))] for row in ids])
    pooled = as_it_came(model, TEXT).train().pooled(padded)
    torch.testing.assert_close(pooled / 384**0.5, embedded(encoder, texts), atol=1e-5, rtol=0)
    assert cut == 0
    ids, cut = model.tokenize(["word " * count for count in (254, 255, 3000)])
    assert ([len(row) for row in ids], cut) == ([256] * 3, 2)


def test_a_dense_head_is_as_good_as_logistic_regression(cli, real_data, encoder):
    task = '{ name = "clinc150", shots = 4, test_rows = 400 }'
    ood = '[{ name = "clinc150", out_of_scope = true, test_rows = 100 }]'
    suite = text_suite(task=task, ood=ood, priors="[]", baselines='["dense"]', dense=None)
    (row,) = cli.run(suite, "--data", real_data)
    source = spinbench.DataSource(real_data / "clinc150", Path())
    train, test = (
        Clinc150(shots=4, test_rows=400).load(part, source) for part in ("train", "test")
    )
    assert np.bincount(train.targets).tolist() == [4] * 150
    kept = np.sort(np.random.RandomState(0).permutation(600)[60:])
    peer = LogisticRegression(C=100).fit(embedded(encoder, train.inputs[kept]), train.targets[kept])
    accuracy = peer.score(embedded(encoder, test.inputs), test.targets)
    assert row["accuracy"] == pytest.approx(accuracy, abs=0.02)
    assert row["auroc_entropy"] > 0.85


def test_from_a_table_of_messages_to_predictions(cli, tickets, caplog):
    hmc = '{ name = "hmc", chains = 2, max_tree_depth = 4, doublings = 0 }'
    (row,) = cli.run(text_suite(methods=f"[{hmc}]", evaluate="{ samples = 20 }"))
    assert row["accuracy"] > 0.85
    long = "set a timer, please " * 100
    Path("new.csv").write_text(f'team,message\n,"{long}"\n,NA\n,is it raining\n,Total\n')
    outcome = cli("predict", "out", "new.csv")
    assert "1 of 4 texts are longer" in caplog.text
    found = list(csv.DictReader(io.StringIO(outcome.out)))
    assert [each["message"] for each in found[1:]] == ["NA", "is it raining", "Total"]
    assert [found[0]["prediction"], found[2]["prediction"]] == ["timer", "weather"]
    Path("lines.txt").write_text('message\nrain, or sun\n"one, two"\n')
    lines = csv.DictReader(io.StringIO(cli("predict", "out", "lines.txt").out))
    assert [each["message"] for each in lines] == ["rain, or sun", "one, two"]
    logits = spinbench.load("out").sample(["is it raining"], 20)
    assert logits.softmax(2).mean(0)[0, 2] == pytest.approx(float(found[2]["p_weather"]), abs=1e-4)


def test_the_last_block_trains_on_features_as_on_text(cli, tickets, monkeypatch):
    part = '{ epochs = 1, lr = 1e-4, layers = ["*.layer.5", "head"] }'
    suite = text_suite(priors='["pretrained"]', dense=part, fit=part)
    (row,) = cli.run(suite)
    assert len(list(Path("out/features").glob("*.safetensors"))) == 3
    monkeypatch.setattr(features.FeatureStore, "features", lambda *_: features.Features())
    assert cli.run(suite, out="plain")[0]["nll"] == pytest.approx(row["nll"], rel=1e-4)


def write_tiny_encoder(encoder, **config):
    from transformers import DistilBertConfig, DistilBertModel

    sizes = {"dim": 8, "n_heads": 1, "n_layers": 2, "hidden_dim": 8, "max_position_embeddings": 10}
    DistilBertModel(DistilBertConfig(**sizes)).save_pretrained("own")
    encoder[0].save_pretrained("own")
    file = Path("own/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    return '{ name = "transformer", repository = "own" }'


def test_a_folder_is_read_and_its_new_weights_are_noticed(cli, tickets, encoder, caplog):
    suite = text_suite(model=write_tiny_encoder(encoder))
    before = cli.run(suite)[0]["nll"]
    assert "texts are longer than the model's limit" in caplog.text
    write_tiny_encoder(encoder)
    assert cli.run(suite)[0]["nll"] != before


def test_a_repositorys_own_code_is_never_run(cli, tickets, encoder):
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    suite = text_suite(model=write_tiny_encoder(encoder, model_type="own", auto_map=own))
    Path("own/own.py").write_text("open('ran', 'w')")
    cli._capsys.readouterr()
    assert "never run" in cli.refusal("run", suite)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": '{ name = "transformer", repository = "./nowhere" }'}, "model.repository"),
        ({"model": '"mlp"'}, "cannot read text"),
        ({"task": '"digits"'}, '"transformer" reads text'),
        (
            {"task": '{ name = "text", path = "tickets.csv", column = "mesage", target = "team" }'},
            "Did you mean 'message'?",
        ),
        ({"ood": '["digits"]'}, "another form of input"),
    ],
)
def test_what_cannot_work_is_refused_before_training(cli, tickets, keys, message):
    assert message in cli.refusal("run", text_suite(**keys))


def test_equal_texts_stay_on_one_side_and_blank_ones_are_counted(tickets):
    from spinbench_plugins.table.text import Text

    with Path("tickets.csv").open("a", newline="") as file:
        csv.writer(file).writerows([("", "timer"), *((t.upper(), team) for t, team in tickets)])
    task, source = (
        Text(path="tickets.csv", column="message", target="team"),
        spinbench.DataSource(None, Path()),
    )
    train, test = (task.load(part, source) for part in ("train", "test"))
    assert not {t.lower() for t in train.inputs[:, 0]} & {t.lower() for t in test.inputs[:, 0]}
    assert len(train.inputs) + len(test.inputs) == 2 * len(tickets)
    assert "blank text or target: 1." in train.notes[0]


def test_clinc150_downloads_its_file_and_checks_it(real_data, monkeypatch):
    import pooch

    def download(url, output, _):
        shutil.copy(served, output)

    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: download)
    source, served = spinbench.DataSource(None, Path("cache")), real_data / "clinc150/domains.json"
    with pytest.raises(spinbench.InputError, match="cannot download"):
        Clinc150().load("test", source)
    served = real_data / "clinc150/data_small.json"
    assert len(Clinc150(out_of_scope=True).load("test", source).inputs) == 1000
