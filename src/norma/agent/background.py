"""Runs that go on with no reader, and what their own process can see of a reply in progress."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..core.events import Emit, Event, Partial, Progress, Subagent
from ..core.failures import Failure
from ..core.messages import Text, Thinking
from ..journal.store import Journal
from ..system.threads import wake
from .run.active import ActiveRun
from .run.stream import BACKLOG

_log = logging.getLogger("norma")


class LiveEvent(NamedTuple):
    """An event as it happened, with the time of the conversation's latest ask."""

    asked_at: float
    event: Event


class Listener:
    """The events of a started run that one follower has yet to take."""

    def __init__(self, run: "StartedRun") -> None:
        self.run = run
        self.events = deque(run.reply)
        self.arrived: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        """Until there is an event, or the run has ended."""
        if not self.events and not self.run.task.done():
            self.arrived = asyncio.get_running_loop().create_future()
            await self.arrived


_started: dict[tuple[Journal, str], "StartedRun"] = {}
"""It also keeps their tasks alive, which the event loop does not."""


class StartedRun:
    """A run in a task of its own."""

    def __init__(self, prepare: Callable[[Emit], ActiveRun]) -> None:
        self.reply: list[LiveEvent] = []
        """What has come of the reply in progress."""
        self._listeners: set[Listener] = set()
        self._active = prepare(self._emit)
        self._key = self._active.harness.journal, self._active.session
        self._begun = asyncio.get_running_loop().create_future()
        self._active.on_begin = self._on_begin
        self.task = asyncio.create_task(self._active.work(self._active.harness.drive))
        self.task.add_done_callback(self._on_end)

    async def begun(self) -> None:
        """Wait until its beginning is recorded. Raises whatever prevented that."""
        await asyncio.shield(self._begun)
        if not self._active.has_begun:
            self.task.result()

    def _on_begin(self) -> None:
        _started[self._key] = self
        wake(self._begun)

    def _on_end(self, task: asyncio.Task[object]) -> None:
        if _started.get(self._key) is self:
            del _started[self._key]
        wake(self._begun)
        for listener in self._listeners:
            wake(listener.arrived)
        error = None if task.cancelled() else task.exception()
        if self._active.has_begun and not isinstance(error, Failure | None):
            _log.error("the run of session %r failed", self._active.session, exc_info=error)

    def _emit(self, event: Event) -> None:
        if not self._active.has_begun:
            return
        live = LiveEvent(self._active.gateway.state.asked_at or 0, event)
        if type(event) in (Text, Thinking, Partial):
            if self.reply and self.reply[-1].asked_at != live.asked_at:
                self.reply = []
            self.reply.append(live)
        for listener in self._listeners:
            if type(event) not in (Progress, Subagent) or len(listener.events) < BACKLOG:
                listener.events.append(live)
                wake(listener.arrived)


@contextlib.contextmanager
def listening(journal: Journal, session: str) -> Iterator[Listener | None]:
    """Listen to the session's run during a block, if it was started in this event loop."""
    run = _started.get((journal, session))
    if run is None or run.task.get_loop() is not asyncio.get_running_loop():
        yield None
        return
    listener = Listener(run)
    run._listeners.add(listener)
    try:
        yield listener
    finally:
        run._listeners.discard(listener)
