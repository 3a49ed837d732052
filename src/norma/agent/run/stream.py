"""`Run`: a run that is being watched."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from ...core.events import Done, Emit, Event, Progress
from ...core.failures import Cancelled, Failure, SetupError
from ...core.messages import Prompt, user_message
from ...core.result import Result
from ...system.threads import wake
from .active import ActiveRun, Driver, in_workflow
from .mailbox import Mailbox

T = TypeVar("T")

BACKLOG = 10_000
"""With more events unread than this, the next turn waits for the reader, and progress is lost."""


class Run(Generic[T]):
    """A run that is being watched.

    Open it with `async with`, and read its events with `async for`. Leaving stops the work.

    A mutating function that has started is allowed to finish, so that no change is left half made.
    A reader that falls 10,000 events behind holds up the next turn, and misses `Progress`.
    """

    def __init__(self, prepare: Callable[[Emit], ActiveRun], driver: Driver | None = None) -> None:
        self._active = prepare(self._emit)
        self._driver = driver or self._active.harness.drive
        self._active.mailbox.pace = self._pace
        self._events: deque[Event] = deque()
        self._arrived: asyncio.Future[None] | None = None
        self._drained: asyncio.Future[None] | None = None
        self._task: asyncio.Task[Result[T]] | None = None
        self._reported = False

    async def __aenter__(self) -> Run[T]:
        if self._task is not None:
            raise SetupError("a stream is opened once: call stream() again for another run")
        try:
            if not in_workflow():  # There the run is a step, and may be in the record.
                await self._active.claim()
        except Failure as failure:  # The reader is told by `Done`, as of any other ending.
            self._active.request.refusal = failure
        self._task = asyncio.create_task(self._work())
        self._task.add_done_callback(lambda _: wake(self._arrived))
        return self

    @property
    def session_id(self) -> str:
        """The id of its session."""
        return self._active.session

    async def _work(self) -> Result[T]:
        try:
            return await self._active.work(self._driver)
        except Exception as error:
            if not hasattr(self._active, "result"):
                self._emit(self._active.done_without_result(error))
            raise

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task = self._started()
        self._active.cancel()
        try:
            if not task.done():
                await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        finally:
            error = task.exception() if task.done() and not task.cancelled() else None
        if error and kind is None and not (self._reported or isinstance(error, Cancelled)):
            raise error

    def __aiter__(self) -> Run[T]:
        self._started()
        return self

    async def __anext__(self) -> Event:
        events = self._events
        task = self._started()
        while not events:
            if task.done():
                self._reported = True
                task.result()
                raise StopAsyncIteration
            wake(self._drained)
            self._arrived = task.get_loop().create_future()
            await self._arrived
        event = events.popleft()
        if type(event) is Done and not task.done():
            await asyncio.wait([task])  # So that the result is there, and the session is free.
        return event

    @property
    def result(self) -> Result[T]:
        """What was done and spent, once the run has ended. See its `reason` if you left early."""
        task = self._started()
        if not task.done():
            raise SetupError("the run has not ended: read all of its events first")
        error = task.exception()
        if isinstance(error, Failure) and "result" in vars(error):
            return error.result
        return task.result()

    def steer(self, prompt: Prompt, *, key: str = "") -> None:
        """Say something to the model before its next turn. A `key` is recorded beside it."""
        self._open_mailbox().steering.append((user_message(prompt), key))

    def follow_up(self, prompt: Prompt) -> None:
        """Say something once the model has finished, in the same run and budget."""
        self._open_mailbox().follow_ups.append(user_message(prompt))

    def cancel(self) -> None:
        """Stop the run. The stream ends with `Done`, and then raises `Cancelled`."""
        self._active.cancel()

    def _open_mailbox(self) -> Mailbox:
        if self._active.mailbox.closed or (self._task is not None and self._task.done()):
            raise SetupError("the run has ended, or takes no more messages: start another")
        return self._active.mailbox

    def _started(self) -> asyncio.Task[Result[T]]:
        if self._task is None:
            raise SetupError("open the stream first: `async with agent.stream(...) as run:`")
        return self._task

    def _emit(self, event: Event) -> None:
        if type(event) is Progress and len(self._events) > BACKLOG:
            return
        self._events.append(event)
        if self._arrived is not None:
            wake(self._arrived)
            self._arrived = None

    async def _pace(self) -> None:
        if len(self._events) > BACKLOG:
            self._drained = asyncio.get_running_loop().create_future()
            await self._drained
        elif self._events:
            await asyncio.sleep(0)  # A reader that reacts to the last turn gets to do so in time.
