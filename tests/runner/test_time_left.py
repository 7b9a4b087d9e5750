import itertools
import re
from types import SimpleNamespace

from spinbench.runner import progress
from spinbench.runner.progress import TimeLeft
from support.suites import write_suite


def test_a_slow_benchmark_is_not_judged_by_the_speed_of_a_quick_one():
    time_left = TimeLeft()
    time_left.stage_started("quick", now=0)
    assert time_left.in_words({"quick": 10, "slow": 61}, now=1) == ""
    time_left.epoch_ended("quick", passes=1)
    words = time_left.in_words({"quick": 9, "slow": 61}, now=2)
    assert words == "about 0:00:18 left, then 1 more benchmark"

    time_left.stage_started("slow", now=20)
    time_left.epoch_ended("slow", passes=1)
    assert time_left.in_words({"quick": 0, "slow": 60}, now=120) == "about 1:40:00 left"


def test_an_epoch_of_many_passes_is_not_judged_by_an_epoch_of_one(cli, monkeypatch):
    # On this clock the dense network's two epochs, of one pass each, take six seconds.
    readings = itertools.chain([0, 0], itertools.repeat(6))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(readings)))
    suite = write_suite(fit='{ epochs = 3, passes = 10, start = "dense" }')
    lines = cli("run", suite, "--limit", "32", "--jobs", "1").err
    assert re.search(r"dense network .* about 0:01:30 left", lines), lines
