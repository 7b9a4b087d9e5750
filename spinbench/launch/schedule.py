"""Which stage a free worker takes next."""

from collections.abc import Iterator, Sequence

from spinbench.execution.networks import ends_search
from spinbench.execution.plan import Stage
from spinbench.execution.session import Session


class Schedule:
    """A stage is ready once all that it needs has ended. If one failed, it fails at once."""

    def __init__(self, session: Session, goals: Sequence[Stage]) -> None:
        self._session, self._goals = session, dict.fromkeys(goals)
        self._ended: dict[Stage, bool] = {}
        self._taken: set[Stage] = set()

    def take(self) -> Stage | None:
        blocked: set[Stage] = set()
        for goal in self._goals:
            if ready := self._ready_below(goal, blocked):
                self._taken.add(ready)
                return ready
        return None

    def give_back(self, stage: Stage) -> None:
        self._taken.remove(stage)

    def end(self, stage: Stage) -> None:
        self._ended[stage] = True
        self._goals.pop(stage, None)

    def _ready_below(self, stage: Stage, blocked: set[Stage]) -> Stage | None:
        if stage in self._taken or stage in blocked:
            return None
        waiting = [need for need in self._needs(stage) if not self._has_ended(need)]
        for need in waiting:
            if ready := self._ready_below(need, blocked):
                return ready
        blocked.add(stage)
        return None if waiting else stage

    def _needs(self, stage: Stage) -> Iterator[Stage]:
        yield from stage.parents.values()
        for candidate in stage.candidates:
            yield candidate
            if stage.kind == "search":
                record = self._session.folder.stage(candidate.name).record()
                if record is None or ends_search(stage, record["result"]):
                    return

    def _has_ended(self, stage: Stage) -> bool:
        if stage not in self._ended:
            self._ended[stage] = self._session.is_stored(stage)
        return self._ended[stage]
