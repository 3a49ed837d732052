"""Stopping a host's running jobs, each as soon as none of its mutating calls is under way."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from ..gateway.draining import Drain, current_drain

_CLEAN_UP_SECONDS = 2


class RunningJobs:
    """The tasks that work a host's jobs."""

    def __init__(self) -> None:
        self._drains: dict[asyncio.Task[object], Drain] = {}
        self._is_draining = False

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Work a job in a block. One that was given out as the drain began is cancelled at once."""
        task = asyncio.current_task()
        assert task is not None
        if self._is_draining:
            raise asyncio.CancelledError
        self._drains[task] = Drain()
        token = current_drain.set(self._drains[task])
        try:
            yield
        finally:
            current_drain.reset(token)
            del self._drains[task]

    async def hand_on(self) -> None:
        """Cancel each job once its changes have ended, and wait until all have stopped."""
        self._is_draining = True
        for drain in self._drains.values():
            drain.has_begun = True
        await asyncio.gather(*(_stop(task, drain) for task, drain in self._drains.items()))

    async def cut_off(self) -> None:
        """Cancel the jobs that are left. One whose tool takes no notice is made to leave it."""
        tasks = list(self._drains)
        for task in tasks:
            cancel_once(task)
        if tasks:
            await asyncio.wait(tasks, timeout=_CLEAN_UP_SECONDS)
        for task, drain in self._drains.items():
            if not drain.is_idle:
                task.cancel()


async def _stop(task: asyncio.Task[object], drain: Drain) -> None:
    await drain.until_idle()
    cancel_once(task)
    await asyncio.wait([task])


def cancel_once(task: asyncio.Task[object]) -> None:
    """A second cancel would cut short what the first has it clean up."""
    if not task.cancelling():
        task.cancel()
