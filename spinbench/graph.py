"""The one walk over a graph of stages."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def needs_first(
    goals: Iterable[Node],
    needs: Callable[[Node], Iterable[Node]],
    skip: Callable[[Node], bool] = lambda _: False,
) -> Iterator[Node]:
    """The goals and all that they need, each once and after its needs.

    A skipped node is left out, and so is what only it needs.
    """
    seen: set[Node] = set()

    def visit(nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            if node not in seen:
                seen.add(node)
                if not skip(node):
                    yield from visit(needs(node))
                    yield node

    return visit(goals)
