"""The order in which a workflow hears its steps end, which a replay must repeat.

Each step records how many endings had been heard when it was asked for. A replay gives the next
ending only once every step that came before it has been asked for again. No step is taken for real
until the whole record has been replayed, so changed code is stopped before it does anything.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from operator import attrgetter

from ...journal.facts import Stepped
from ...system.threads import wake
from .branches import Branches

_SETTLING = 8
"""Rounds of the event loop after an ending, in which the branches act on it before the next."""
ENDINGS = ("done", "failed")


class Order:
    """Lets a workflow's steps end one at a time: first the recorded ones, and then the new."""

    def __init__(self, recorded: Iterable[Stepped], branches: Branches) -> None:
        steps = list(recorded)
        self.heard = 0
        self._branches = branches
        self._endings = deque(step for step in steps if step.status in ENDINGS)
        self._unasked = deque(sorted(steps, key=attrgetter("after")))
        self._asked: set[str] = set()
        self._listeners: dict[str, asyncio.Future[None]] = {}
        self._replayed = asyncio.Event()
        self._settled = asyncio.Event()
        self._settled.set()
        self._lock = asyncio.Lock()
        self._advance()

    @property
    def missing(self) -> Stepped | None:
        """The first recorded step that has not been asked for again."""
        while self._unasked and self._unasked[0].key in self._asked:
            self._asked.remove(self._unasked.popleft().key)
        return self._unasked[0] if self._unasked else None

    def asked_again(self, step: Stepped) -> None:
        """Note that the workflow has asked for a recorded step."""
        self._asked.add(step.key)
        self._advance()

    async def replay(self, step: Stepped) -> None:
        """Wait for the turn of a recorded ending."""
        turn = self.listen(step)
        if not turn.done():
            with self._branches.blocking(None):
                await turn

    def listen(self, step: Stepped) -> asyncio.Future[None]:
        """Let a recorded ending pass in its turn, which completes the future."""
        turn = self._listeners[step.key] = asyncio.get_running_loop().create_future()
        self._advance()
        return turn

    @property
    def is_live(self) -> bool:
        """Whether the whole record has been replayed."""
        return self._replayed.is_set()

    async def live(self) -> None:
        """Wait until it has."""
        await self._replayed.wait()

    @asynccontextmanager
    async def ending(self) -> AsyncIterator[None]:
        """A block in which a new ending is recorded, just before the workflow hears it."""
        async with self._lock:
            await self._settled.wait()
            try:
                yield
            finally:
                self._hear()

    def _advance(self) -> None:
        while self._settled.is_set() and not self._replayed.is_set():
            missing = self.missing
            if not self._endings:
                if missing is None:
                    self._replayed.set()
                return
            turn = self._listeners.get(self._endings[0].key)
            if turn is None or (missing is not None and missing.after <= self.heard):
                return
            del self._listeners[self._endings.popleft().key]
            wake(turn)
            self._hear()

    def _hear(self) -> None:
        self.heard += 1
        self._branches.changes += 1
        if len(self._branches.parents) > 1:
            self._settled.clear()
            self._settle(_SETTLING)

    def _settle(self, rounds: int) -> None:
        if rounds:
            asyncio.get_running_loop().call_soon(self._settle, rounds - 1)
        else:
            self._settled.set()
            self._advance()
