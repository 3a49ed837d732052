"""Fitting an ask's output limit to the money, and waiting for that money."""

import asyncio
import time
from typing import NamedTuple

from ..system.threads import wake_from_anywhere
from .ledger import Hold, Scope
from .prices import Worst

DEFAULT_OUTPUT = 8192
FLOOR = 1024


class Bound(NamedTuple):
    """An ask's worst case. The output limit lies between `least` and `most`, by the money left."""

    worst: Worst
    least: int
    most: int

    def output(self, unspent: int | None) -> int:
        """A hold aims at a quarter of what is left, so that siblings and retries find room.

        The prompt is paid from that quarter first, but takes at most half of it: a long
        conversation needs its output no less than a short one.
        """
        if unspent is None:
            return self.most
        quarter = unspent // 4
        room = max(quarter - self.worst.cost(0), quarter // 2)
        return int(min(self.most, max(self.least, self.worst.buys(room))))

    def cost(self, unspent: int | None) -> int:
        return self.worst.cost(self.output(unspent))


async def reserve(scope: Scope, bound: Bound) -> Hold:
    """A granted hold. The caller's deadline bounds the wait, by cancelling it."""
    hold = scope.hold(bound.cost, time.monotonic())
    if hold.granted:
        return hold
    decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    hold.when_decided(lambda: wake_from_anywhere(decided))
    try:
        await decided
    except BaseException:
        hold.release()
        raise
    if hold.refusal is not None:
        raise hold.refusal
    return hold
