"""What a long suite says before it trains or downloads."""

import shlex

import pytest

from spinbench import DataInfo
from spinbench.runner.forecast import Hardware, long_run_notice, outstanding_work
from spinbench.runner.models import operations_per_row
from spinbench.runner.session import Request, Session
from spinbench_plugins.models.convolutional import Resnet20
from spinbench_plugins.models.mlp import Mlp
from support.suites import write_plugin, write_suite

REMOTE = """
    from spinbench.contracts.task import DataSize

    class Remote(spinbench.Task):
        def expected_size(self):
            return DataSize(spinbench.DataInfo("classification", (3, 32, 32), 10), 50_000, 10_000)

        def load(self, split, source):
            raise spinbench.InputError("this is where it would download")
"""


def test_operations_agree_with_a_closed_form_and_with_the_published_count():
    mlp = operations_per_row(Mlp(hidden=[100], batch_norm=False), DataInfo("regression", (50,), 1))
    assert mlp == pytest.approx(2 * (50 * 100 + 100), rel=0.03)
    # 40.6 million multiplications and as many additions.
    resnet = operations_per_row(Resnet20(), DataInfo("classification", (3, 32, 32), 10))
    assert resnet == pytest.approx(81.2e6, rel=0.01)


def test_a_long_suite_says_so_before_it_downloads_and_its_advice_can_be_followed(cli, caplog):
    suite = write_suite(
        plugins=write_plugin(REMOTE), task='"remote"', model='"resnet20"', seeds="[0, 1]"
    )
    arguments = ("--device", "cpu", "--epochs", "1000")
    assert "would download" in cli("run", suite, *arguments, status=2).err
    (notice,) = caplog.messages
    # Two seeds of a dense network and a fit, at 352 batches of 128 from 45,000 rows.
    assert "6 stages, 4,000 epochs and 1,408,000 training steps" in notice
    assert "days on 1 CPU core" in notice
    advice = [shlex.split(line) for line in notice.splitlines() if line.startswith("  --")]
    assert len(advice) == 2
    for flags in advice:
        assert "1 rows from 3 stages" in cli("plan", suite, *flags).out
    caplog.clear()
    cli("run", suite, "--device", "cpu", *advice[-1], status=2)
    assert caplog.messages == []

    session = Session(Request(suite, epochs=1000))
    assert "hours on 1 GPU" in long_run_notice(session, Hardware(is_gpu=True, units=1))
    assert long_run_notice(session, Hardware(is_gpu=True, units=64)) is None


def test_the_cifar_suite_is_forecast_without_data():
    assert "on 1 GPU" in long_run_notice(Session(Request("cifar")), Hardware(True, 1))


def test_a_sample_at_hand_is_counted_as_it_is(real_data):
    only = {"task": "cifar10", "model": "resnet20", "seed": 0}
    session = Session(Request("cifar", data=real_data, only=only, assignments={"ood": []}))
    dense = outstanding_work(session)[0]
    assert dense.rows == len(session.catalog.get(dense.stage.splits["train"]).inputs)
