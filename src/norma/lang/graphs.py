"""The cycles of a graph, found without recursion."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def components(
    roots: Iterable[T], needs_of: Callable[[T], Iterable[T]], done: Container[T]
) -> Iterator[list[T]]:
    """Groups of nodes that need one another, each after those that it needs (Tarjan's way).

    The caller adds each group to `done` before it takes the next.
    """
    low: dict[T, int] = {}
    stack: list[T] = []
    for root in roots:
        path = [] if root in done else [(root, iter(needs_of(root)), len(stack))]
        while path:
            node, needs, position = path[-1]
            if node not in low:
                low[node] = position
                stack.append(node)
            for need in needs:
                if need in done:
                    continue
                if need not in low:
                    path.append((need, iter(needs_of(need)), len(stack)))
                    break
                low[node] = min(low[node], low[need])
            else:
                path.pop()
                if low[node] == position:
                    yield stack[position:]
                    del stack[position:]
                else:
                    low[path[-1][0]] = min(low[path[-1][0]], low[node])
