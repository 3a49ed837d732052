"""A say in each task that an event loop starts. Python has only the loop's one factory for that."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

Correction = Callable[[asyncio.AbstractEventLoop], Callable[[], object] | None]

corrections: list[Correction] = []
"""Each is asked before a task is made. What it gives, if anything, is run in the task's context."""
MakeTask = Callable[[Coroutine[Any, Any, Any]], asyncio.Future[Any]]
task_starter: ContextVar[Callable[[Any, MakeTask], asyncio.Future[Any]] | None] = ContextVar(
    "norma_task_starter", default=None
)
"""Where it is set, it is given each new task's coroutine, and what makes a task of one."""


def follow_tasks() -> None:
    """Put `corrections` and `task_starter` in force on the running loop, if there is one."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return
    factory = loop.get_task_factory()
    if not isinstance(factory, _TaskFactory):
        loop.set_task_factory(_TaskFactory(factory))


class _TaskFactory:
    """Makes tasks as the loop did before."""

    def __init__(self, former: Any) -> None:
        self._former = former

    def __call__(
        self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any] | Any, **options: Any
    ) -> asyncio.Future[Any]:
        for correction in corrections:
            if correct := correction(loop):
                options["context"] = (options.get("context") or contextvars.copy_context()).copy()
                options["context"].run(correct)

        def make(work: Coroutine[Any, Any, Any]) -> asyncio.Future[Any]:
            if self._former is None:
                return asyncio.Task(work, loop=loop, **options)
            task: asyncio.Future[Any] = self._former(loop, work, **options)
            return task

        start = task_starter.get()
        return make(work) if start is None else start(work, make)
