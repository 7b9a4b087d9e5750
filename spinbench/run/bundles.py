"""Dividing a plan between cluster jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spinbench.run.plan import Stage, with_ancestors

_SHARED_KINDS = ("dense", "prune", "search")


@dataclass(frozen=True)
class Bundle:
    """The stages of one Slurm job."""

    stages: list[Stage]
    root: str | None
    """The name of the unfinished dense stage that they start with or wait for, if there is one."""
    is_chain: bool
    """True for a dense network and its pruning steps, and False for fits and their scoring."""


def divide(
    goals: Sequence[Stage], is_stored: Callable[[Stage], bool], fits_per_job: int
) -> list[Bundle]:
    """A job for each seed's dense and pruning chain, and then jobs of several fits each."""
    chains: dict[str, dict[Stage, None]] = {}
    groups: dict[str | None, list[Stage]] = {}
    for goal in goals:
        # Not every pruning step, since a search decides for itself how far to go.
        own = with_ancestors([goal], lambda s: s.kind in _SHARED_KINDS or is_stored(s))
        needs = [need for stage in own for need in stage.parents.values()] if own else [goal]
        shared = [need for need in needs if need.kind in _SHARED_KINDS and not is_stored(need)]
        root = with_ancestors(shared)[0].name if shared else None
        if root:
            chains.setdefault(root, {}).update(dict.fromkeys(shared))
        if own:
            groups.setdefault(root, []).append(goal)
    return [
        *(Bundle(list(stages), root, True) for root, stages in chains.items()),
        *(
            Bundle(fits[start : start + fits_per_job], root, False)
            for root, fits in groups.items()
            for start in range(0, len(fits), fits_per_job)
        ),
    ]
