"""The tasks of one workflow, and whether any of them can still get on by itself."""

import asyncio
import contextlib
from collections.abc import Coroutine, Generator, Iterator
from typing import Any

from ...core.failures import Failure
from ...system.tasks import MakeTask

_BETWEEN_TASKS = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups", "asyncio.tasks")


class Branch(Coroutine[Any, Any, Any]):
    """A task's coroutine, which notes what it waits for. asyncio has no public word for that."""

    def __init__(self, work: Coroutine[Any, Any, Any], number: int) -> None:
        self._work = work
        self.awaited: object = None
        self.parent = asyncio.current_task()
        self.number = number
        """Those that were started later have a higher one."""

    def send(self, value: Any) -> Any:
        """Run it up to its next wait."""
        self.awaited = self._work.send(value)
        return self.awaited

    def throw(self, *error: Any) -> Any:
        """Raise an error in it, and run it up to its next wait."""
        self.awaited = self._work.throw(*error)
        return self.awaited

    def close(self) -> None:
        """Let go of it."""
        self._work.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._work.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)  # Its name and frames, for debuggers.

    @property
    def waits_in_asyncio(self) -> bool:
        """Whether it stands in one of asyncio's ways of waiting for other tasks."""
        work: Any = self._work
        while hasattr(getattr(work, "cr_await", None), "cr_frame"):
            work = work.cr_await
        frame = getattr(work, "cr_frame", None)
        if frame is None or frame.f_code is asyncio.sleep.__code__:
            return False
        return frame.f_globals.get("__name__") in _BETWEEN_TASKS


class Branches:
    """The workflow's own task, and those that its code has started."""

    def __init__(self) -> None:
        self.running: dict[asyncio.Future[Any], Branch] = {}
        self.in_steps: dict[asyncio.Task[Any], str] = {}
        """With the kind of step that each is in."""
        self.blocked: dict[asyncio.Task[Any], Failure | None] = {}
        """With why each waits for the world, or None if it waits for the replay."""
        self.changes = 0
        """Rises whenever one of them does something."""
        self.has_blocked = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, Any], make: MakeTask) -> asyncio.Future[Any]:
        """Make a task that is one of them."""
        branch = Branch(work, self.changes)
        task = make(branch)
        self.running[task] = branch
        self.changes += 1
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Future[Any]) -> None:
        del self.running[task]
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

    def lineage(self) -> Iterator[asyncio.Task[Any]]:
        """The running task, and then those that started it."""
        task = asyncio.current_task()
        while task in self.running:
            assert task is not None
            yield task
            task = self.running[task].parent

    @property
    def has_unblocked_step(self) -> bool:
        """Whether any of them is in a step that gets on by itself."""
        return not self.in_steps.keys() <= self.blocked.keys()

    @property
    def are_stuck(self) -> bool:
        """Whether each is blocked, or waits for the others: none sleeps, or does I/O of its own."""
        if not self.blocked or self.has_unblocked_step:
            return False
        free = (branch for task, branch in self.running.items() if task not in self.blocked)
        return all(map(self._waits_for_others, free))

    def _waits_for_others(self, branch: Branch) -> bool:
        awaited = branch.awaited
        if isinstance(awaited, asyncio.Task):
            return awaited in self.running
        is_gather = isinstance(awaited, asyncio.Future) and type(awaited) is not asyncio.Future
        return is_gather or branch.waits_in_asyncio
