import itertools
import re
from types import SimpleNamespace

from spinbench.runner import progress
from spinbench.runner.progress import TimeLeft, Work
from support.suites import write_suite


def test_work_is_judged_by_its_like_and_a_slow_model_not_by_a_quick_one():
    quick, alike, slow = Work("a", "small"), Work("b", "small"), Work("c", "large")
    sampled, time_left = Work("a", "small", "sampler"), TimeLeft()
    time_left.stage_started(now=0)
    assert time_left.in_words({quick: 10, slow: 61}) == ""
    time_left.epoch_ended(quick, passes=1, now=2)
    words = time_left.in_words({quick: 9, alike: 10, slow: 61})
    assert words == "about 0:00:38 left, then more on 1 benchmark"
    time_left.epoch_ended(slow, passes=1, now=102)
    time_left.epoch_ended(sampled, passes=1, now=112)
    assert time_left.in_words({quick: 0, slow: 60, sampled: 3}) == "about 1:40:30 left"


def test_an_epoch_of_many_passes_is_not_judged_by_an_epoch_of_one(cli, monkeypatch):
    # On this clock the dense network's two epochs, of one pass each, take six seconds.
    readings = itertools.chain([0, 0], itertools.repeat(6))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(readings)))
    suite = write_suite(fit='{ epochs = 3, passes = 10, start = "dense" }')
    lines = cli("run", suite, "--limit", "32", "--jobs", "1").err
    assert re.search(r"dense network .* about 0:01:30 left", lines), lines
