"""The tasks of one workflow, and whether any of them can still get on by itself."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from ...core.failures import Failure

_BETWEEN_TASKS = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups", "asyncio.tasks")


class Branches:
    """The workflow's own task, and those that its code has started."""

    def __init__(self) -> None:
        self.parents: dict[asyncio.Future[Any], asyncio.Future[Any] | None] = {}
        """Each that has not ended, with the one that started it."""
        self.in_steps: set[asyncio.Task[Any]] = set()
        self.blocked: dict[asyncio.Task[Any], Failure | None] = {}
        """With why each waits for the world, or None if it waits for the replay."""
        self.changes = 0
        """Rises whenever one of them does something."""
        self.has_blocked = asyncio.Event()

    def add(self, task: asyncio.Future[Any]) -> None:
        """Count a task that the running one has just started."""
        self.parents[task] = asyncio.current_task()
        self.changes += 1
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Future[Any]) -> None:
        del self.parents[task]
        self.changes += 1

    @contextlib.contextmanager
    def blocking(self, why: Failure | None) -> Iterator[None]:
        """A block in which the running task cannot go on by itself."""
        task = asyncio.current_task()
        assert task is not None
        self.blocked[task] = why
        self.has_blocked.set()
        try:
            yield
        finally:
            del self.blocked[task]
            self.changes += 1

    @property
    def are_stuck(self) -> bool:
        """Whether each is blocked, or waits for the others."""
        if not self.blocked or not self.in_steps <= self.blocked.keys():
            return False
        with_children = set(self.parents.values())
        free = (task for task in self.parents if task not in self.blocked)
        return all(_waits_for_others(task, task in with_children) for task in free)


def _waits_for_others(task: asyncio.Future[Any], has_children: bool) -> bool:
    """Going by where it stands: not if it sleeps, or does I/O of its own, between two steps."""
    work: Any = task.get_coro() if isinstance(task, asyncio.Task) else None
    while hasattr(getattr(work, "cr_await", None), "cr_frame"):
        work = work.cr_await
    frame = getattr(work, "cr_frame", None)
    if frame is None or frame.f_code is asyncio.sleep.__code__:
        return False
    module = frame.f_globals.get("__name__", "")
    return module in _BETWEEN_TASKS or (has_children and not module.startswith("asyncio."))
