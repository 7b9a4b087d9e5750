import itertools
import re
from types import SimpleNamespace

from spinbench.runner import progress
from spinbench.runner.progress import TimeLeft, Work
from spinbench.training import loop
from support.suites import write_suite


def test_work_is_judged_by_its_like_and_a_slow_model_not_by_a_quick_one():
    quick, alike, slow = Work("a", "small"), Work("b", "small"), Work("c", "large")
    sampled, time_left = Work("a", "small", "sampler"), TimeLeft()
    time_left.stage_started(now=0)
    assert time_left.in_words({quick: 10, slow: 61}) == ""
    time_left.epoch_ended(quick, passes=1, seconds=1, now=30)
    words = time_left.in_words({quick: 9, alike: 10, slow: 61})
    assert words == "about 0:00:48 left, then more on 1 benchmark"
    time_left.epoch_ended(slow, passes=1, seconds=100, now=130)
    time_left.epoch_ended(sampled, passes=1, seconds=20, now=140)
    assert time_left.in_words({quick: 0, slow: 60, sampled: 3}) == "about 1:40:30 left"


def test_an_epoch_of_many_passes_is_not_judged_by_an_epoch_of_one(cli, monkeypatch):
    # On this clock every epoch takes three seconds, and those of the dense network are one pass.
    for module, name in ((progress, "monotonic"), (loop, "perf_counter")):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(**{name: itertools.count(0, 3).__next__})
        )
    suite = write_suite(fit='{ epochs = 3, passes = 10, start = "dense" }')
    lines = cli("run", suite, "--limit", "32", "--jobs", "1").err
    minutes, seconds = re.search(r"dense network .* about 0:(\d+):(\d+) left", lines).groups()
    assert 90 <= 60 * int(minutes) + int(seconds) <= 180


def test_the_fits_to_come_are_expected_to_double_as_often_as_those_so_far(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    sampler, model = SimpleNamespace(name="hmc"), SimpleNamespace(title="mlp")
    experiment = SimpleNamespace(benchmark="a", model=model, method=sampler, fit_keys=())
    planned = {"kind": "fit", "epochs": 2, "passes": 1, "candidates": (), "experiment": experiment}
    show = progress.Progress([SimpleNamespace(key=key, **planned) for key in "abcd"])

    def event(type, **more):
        show(SimpleNamespace(type=type, key="a", kind="fit", title="a", epochs=2, **more))

    event("started")
    clock.now += 60
    for epoch, seconds in [(1, 1), (2, 1), (1, 1), (2, 1), (1, 2), (2, 2)]:
        clock.now += seconds
        event("epoch", epoch=epoch, values={"seconds": seconds})
    event("finished")
    assert capsys.readouterr().err.endswith("about 0:00:24 left\n")
