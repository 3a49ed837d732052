"""The order in which a workflow hears its steps end, which a replay must repeat.

Endings are heard one at a time, and only once the branches have acted on the last. Each step
records how many had been heard when it was asked for, and a replay gives the next ending only once
every step that came before it has been asked for again. No step is taken for real until the whole
record has been replayed, so changed code is stopped before it does anything.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from operator import attrgetter

from ...journal.facts import Stepped
from ...system.threads import wake
from .branches import Branches

_SETTLING = 8
"""Rounds of the event loop in which no branch asks for a step, before an ending is heard."""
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
        self._new: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._is_recording = False
        self._rounds_left = 0
        self._began = time.time()
        self._answered: dict[object, float] = {}
        """When each step was answered that is now making up for the time since."""
        self._advance()

    @property
    def missing(self) -> Stepped | None:
        """The first recorded step that has not been asked for again."""
        while self._unasked and self._unasked[0].key in self._asked:
            self._asked.remove(self._unasked.popleft().key)
        return self._unasked[0] if self._unasked else None

    def asked(self, recorded: Stepped | None) -> None:
        """Note that the workflow has asked for a step, which may be a recorded one."""
        self._stir()
        if recorded is not None:
            self._asked.add(recorded.key)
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
    async def ending(self, at: float = math.inf) -> AsyncIterator[None]:
        """A block in which a new ending is recorded, just before the workflow hears it.

        Args:
            at: When it happened, if that was earlier. Of those that are due, the first goes first.
        """
        async with self._turn(at):
            yield
            self._hear()

    async def catch_up(self, step: object, at: float) -> None:
        """For a step that was answered at this time, while no process was there to act on it.

        What happened before that is heard first, and may cancel it. What happened between that and
        this run is heard once the step has `caught_up`.
        """
        self._answered[step] = at
        async with self._turn(at):
            pass

    def caught_up(self, step: object) -> None:
        """A step has ended, or waits again."""
        if self._answered.pop(step, None) is not None:
            self._advance()

    @asynccontextmanager
    async def _turn(self, at: float) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._new, (at, next(self._arrivals), turn))
        if at < math.inf:
            self._stir()
        self._advance()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._is_recording = False
                self._advance()

    def _advance(self) -> None:
        while not self._rounds_left and not self._replayed.is_set() and self._replay_next():
            pass
        while self._new and not (self._rounds_left or self._is_recording):
            if self._awaits_a_catching_up(self._new[0][0]):
                return
            turn = heapq.heappop(self._new)[-1]
            self._is_recording = not turn.cancelled()
            wake(turn)

    def _awaits_a_catching_up(self, at: float) -> bool:
        answers = self._answered.values()
        return bool(answers) and min(answers) < at < self._began and at not in answers

    def _replay_next(self) -> bool:
        missing = self.missing
        if not self._endings:
            if missing is None:
                self._replayed.set()
            return False
        turn = self._listeners.get(self._endings[0].key)
        if turn is None or (missing is not None and missing.after <= self.heard):
            return False
        del self._listeners[self._endings.popleft().key]
        wake(turn)
        self._hear()
        return True

    def _hear(self) -> None:
        self.heard += 1
        self._stir()

    def _stir(self) -> None:
        self._branches.changes += 1
        if len(self._branches.running) > 1:
            if not self._rounds_left:
                asyncio.get_running_loop().call_soon(self._settle)
            self._rounds_left = _SETTLING

    def _settle(self) -> None:
        self._rounds_left -= 1
        if self._rounds_left:
            asyncio.get_running_loop().call_soon(self._settle)
        else:
            self._advance()
