"""Which stage a free worker takes next."""

from collections.abc import Iterator, Sequence

from spinbench.run.networks import ends_search
from spinbench.run.plan import Stage
from spinbench.run.session import Session
from spinbench.store.graph import needs_first
from spinbench.store.records import NetworkResult


class Schedule:
    """The stages that some goals need, handed out as they become ready.

    A stage is ready once all that it needs has ended, well or not. If one failed, it fails at once.
    """

    def __init__(self, session: Session, goals: Sequence[Stage]) -> None:
        self._session, self._goals = session, dict.fromkeys(goals)
        self._ended: dict[Stage, bool] = dict.fromkeys(goals, False)
        self._taken: set[Stage] = set()

    def take(self) -> Stage | None:
        """The first stage that is ready and that no worker has, if there is one."""
        for stage in needs_first(self._goals, self._needs, self._is_taken_or_ended):
            if all(map(self._has_ended, self._needs(stage))):
                self._taken.add(stage)
                return stage
        return None

    def give_back(self, stage: Stage) -> None:
        self._taken.remove(stage)

    def end(self, stage: Stage) -> None:
        self._ended[stage] = True
        self._goals.pop(stage, None)

    def _needs(self, stage: Stage) -> Iterator[Stage]:
        """A search needs its next pruning step only once the one before has recovered."""
        yield from stage.parents.values()
        for candidate in stage.candidates:
            yield candidate
            if stage.kind == "search":
                record = self._session.folder.stage(candidate.name).record()
                if record is None or ends_search(stage, record.result_as(NetworkResult)):
                    return

    def _is_taken_or_ended(self, stage: Stage) -> bool:
        return stage in self._taken or self._has_ended(stage)

    def _has_ended(self, stage: Stage) -> bool:
        if stage not in self._ended:
            self._ended[stage] = self._session.is_stored(stage)
        return self._ended[stage]
