"""The time that a run has left, judged from its speed so far."""

from collections import Counter
from collections.abc import Mapping


class TimeLeft:
    """An estimate for the benchmarks under way.

    Work is counted in passes over the data, since an epoch may be one pass or thousands. A pass of
    another benchmark may take a hundred times as long, so those benchmarks are only counted.
    """

    def __init__(self) -> None:
        self._began: dict[str, float] = {}
        self._passes_done = Counter[str]()

    def stage_started(self, benchmark: str, now: float) -> None:
        self._began.setdefault(benchmark, now)

    def epoch_ended(self, benchmark: str, passes: int) -> None:
        self._passes_done[benchmark] += passes

    def in_words(self, passes_left: Mapping[str, int], now: float) -> str:
        """`passes_left` is by benchmark. The words are empty until there is a speed to go by."""
        unfinished = [benchmark for benchmark, passes in passes_left.items() if passes]
        under_way = [benchmark for benchmark in unfinished if self._passes_done[benchmark]]
        if not under_way:
            return ""
        spent = now - min(self._began[benchmark] for benchmark in under_way)
        done = sum(self._passes_done[benchmark] for benchmark in under_way)
        seconds = round(spent / done * sum(passes_left[benchmark] for benchmark in under_way))
        words = f"about {seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02} left"
        if waiting := len(unfinished) - len(under_way):
            words += f", then {waiting} more {'benchmark' if waiting == 1 else 'benchmarks'}"
        return words
