"""Writing a shared system prompt to the cache before a provider's batch that is to read it.

The requests of one batch may all run at once, and would each pay to write it. So one goes ahead, in
a batch of its own, and writes it for an hour, which outlasts the wait of most batches.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field

from ..models.batching.gatherer import Lull
from .caching import HOUR

_LEAST_REQUESTS = 4
"""With fewer, the saving is not worth the wait for another batch."""


@dataclass
class _Round:
    """The requests that came together while their prefix was cold."""

    lull: Lull
    requests: int = 1
    may_go: asyncio.Event = field(default_factory=asyncio.Event)


class BatchWarming:
    """Decides which of a `map`'s requests go ahead of the others."""

    def __init__(self) -> None:
        self._rounds: dict[Hashable, _Round] = {}
        self._used_at: dict[Hashable, float] = {}

    @contextlib.asynccontextmanager
    async def turn_of(self, prefix: Hashable) -> AsyncIterator[bool]:
        """A block in which to send a request and get its reply. It is told whether it goes ahead.

        The others wait for the end of that one's block, and for an hour at most.
        """
        if prefix in self._rounds:
            await self._follow(self._rounds[prefix])
            yield False
        elif time.time() - self._used_at.get(prefix, 0) < HOUR:
            yield False
        else:
            all_came = asyncio.Event()
            round = self._rounds[prefix] = _Round(Lull(all_came.set))
            try:
                await all_came.wait()
                goes_ahead = round.requests >= _LEAST_REQUESTS
                if goes_ahead:
                    yield True
            finally:
                del self._rounds[prefix]
                round.may_go.set()
            if not goes_ahead:
                yield False
        self._used_at[prefix] = time.time()

    async def _follow(self, round: _Round) -> None:
        round.requests += 1
        round.lull.touch()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOUR):
                await round.may_go.wait()
