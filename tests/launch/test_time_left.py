from spinbench.launch.time_left import TimeLeft


def test_a_slow_benchmark_is_not_judged_by_the_speed_of_a_quick_one():
    time_left = TimeLeft()
    time_left.stage_started("quick", now=0)
    assert time_left.in_words({"quick": 10, "slow": 61}, now=1) == ""
    time_left.epoch_ended("quick")
    words = time_left.in_words({"quick": 9, "slow": 61}, now=2)
    assert words == "about 0:00:18 left, then 1 more benchmark"

    time_left.stage_started("slow", now=20)
    time_left.epoch_ended("slow")
    assert time_left.in_words({"quick": 0, "slow": 60}, now=120) == "about 1:40:00 left"
