"""Stopping work at a point from which another process can resume it with nothing in doubt.

Once a drain has begun, no mutating call starts, and the work gets no further than the end of those
that run. A cancel then leaves its other calls open, and a resume makes them.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar

_LOOK_SECONDS = 0.02


class Drain:
    """Counts the changes that some work has under way, so that it can be stopped between them."""

    def __init__(self) -> None:
        self.has_begun = False
        self._changes: set[object] = set()

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count a block as one change. Whatever it does inside goes on through a drain."""
        change = object()
        self._changes.add(change)
        token = current_drain.set(None)
        try:
            yield
        finally:
            current_drain.reset(token)
            self._changes.remove(change)

    @property
    def is_idle(self) -> bool:
        """Whether no change is under way."""
        return not self._changes

    async def until_idle(self) -> None:
        """Wait until no change is under way. One may be on another event loop."""
        while not self.is_idle:
            await asyncio.sleep(_LOOK_SECONDS)


current_drain: ContextVar[Drain | None] = ContextVar("norma_drain", default=None)
"""That of the job that this code is part of."""


def is_draining() -> bool:
    """Whether this work is being stopped for another process to resume."""
    drain = current_drain.get()
    return drain is not None and drain.has_begun


@contextlib.asynccontextmanager
async def changing() -> AsyncIterator[None]:
    """A block that changes the world and records that it has. A drain waits for its end.

    During a drain the caller is held before or after the block, until it is cancelled.
    """
    drain = current_drain.get()
    if drain is None:
        yield
        return
    if not drain.has_begun:
        with drain.counting():
            yield
    if drain.has_begun:
        await asyncio.Future()
