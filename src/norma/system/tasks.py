"""A say in each task that an event loop starts. Python has only the loop's one factory for that."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

Correction = Callable[[asyncio.AbstractEventLoop], Callable[[], object] | None]

corrections: list[Correction] = []
"""Each is asked before a task is made. What it gives, if anything, is run in the task's context."""
on_new_task: ContextVar[Callable[[asyncio.Future[Any]], None] | None] = ContextVar(
    "norma_on_new_task", default=None
)
"""It is told of each task that is started where it is set."""


def follow_tasks() -> None:
    """Put `corrections` and `on_new_task` in force on the running loop, if there is one."""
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
        task: asyncio.Future[Any]
        if self._former is None:
            task = asyncio.Task(work, loop=loop, **options)
        else:
            task = self._former(loop, work, **options)
        if tell := on_new_task.get():
            tell(task)
        return task
