"""Keeping to a provider's rate limit, which all of a process's asks to one model do together.

Asks go at once until the provider objects. Then three things can make one wait:

- After 429s, asks are spaced at a little over the rate that the provider has been accepting.
  That spacing fades unless more 429s renew it. After a burst it fades quickly, since what got
  through was the size of the provider's bucket, and not its rate.
- Several 429s in a row stop all asks for as long as the provider says.
- When its headers show a limit running low, an ask waits until there is enough for it.
"""

import asyncio
import bisect
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ..system.threads import LockForEachLoop
from .rate_headers import Allowance, running_low

MAX_WAIT = 60
"""A provider that asks for more seconds than this is not waited for."""

_HEADROOM = 1.1
"""Sending a little more than is accepted uses all of a limit."""
_LEAST_SPAN = 1.0
"""The fewest seconds over which the accepted rate is measured."""
_STRAY_SHARE = 0.1
"""Some providers refuse a few requests at any rate, and slowing down would not help."""
_IN_A_ROW = 3
_FADED = 4
"""The number of doubling times after which asks are no longer spaced."""
_SEARCH_SPEED = 4
"""How many times faster the rate doubles while the provider's own is still to be found."""
_STARTS_KEPT = 4096
_LOOK_EVERY = 0.25
"""Seconds after which the first in line looks again, as a reply may have made room."""


async def wait_in_line(line: LockForEachLoop, seconds_left: Callable[[], float]) -> None:
    """Wait for those who came earlier, and then until no seconds are left."""
    async with line.here():
        while (seconds := seconds_left()) > 0:
            await asyncio.sleep(min(seconds, _LOOK_EVERY))


class Departure(NamedTuple):
    """When an ask was let go, and the totals of all that were let go up to and with it."""

    at: float
    requests: int
    tokens: int


class Pace:
    """When the next ask may go to one model, at one address and under one key.

    Threads share it without a lock: at worst, a race lets an ask go early.
    """

    def __init__(self) -> None:
        self.accepted = 0
        """How many requests the provider has taken."""
        self._in_flight = self._waiting = 0
        self._line = LockForEachLoop()
        self._latest = Departure(-math.inf, 0, 0)
        self._starts = deque[float](maxlen=_STARTS_KEPT)
        """Those of the latest asks that were not refused."""
        self._refusals = deque[float](maxlen=_STARTS_KEPT)
        self._refused_in_a_row = 0
        self._paused_until = self._slowed_at = self._slowed_until = -math.inf
        self._rate = self._doubling_time = 1.0
        self._searching_since: float | None = None
        """Set from the refusals of a burst until one of an ask that was spaced."""
        self._span_start = self._next_span_start = -math.inf
        self._allowances: list[Allowance] = []
        self._read_for = self._latest
        """The ask whose headers gave the allowances."""

    async def depart(self, tokens: int, deadline: float) -> Departure:
        """Wait until an ask of about this many tokens may go. `land` must follow."""
        is_too_late = self._earliest(tokens) >= deadline
        if not is_too_late and (self._waiting or self._seconds_left(tokens, deadline) > 0):
            if not self._waiting:
                self._line = LockForEachLoop()  # The last one would keep closed loops alive.
            self._waiting += 1
            try:
                await wait_in_line(self._line, lambda: self._seconds_left(tokens, deadline))
            finally:
                self._waiting -= 1
        latest = self._latest
        departure = Departure(time.monotonic(), latest.requests + 1, latest.tokens + tokens)
        self._latest = departure
        self._starts.append(departure.at)
        self._in_flight += 1
        return departure

    def land(self) -> None:
        """An ask that departed is over, however it ended."""
        self._in_flight -= 1

    def answered(self, departure: Departure, status: int, headers: Mapping[str, str]) -> None:
        """Take in the start of a response."""
        if status < 300:
            self.accepted += 1
            self._refused_in_a_row = 0
        if departure.requests > self._read_for.requests:
            self._read_for, self._allowances = departure, list(running_low(headers))

    def refused(self, departure: Departure, retry_after: float | None) -> None:
        """Slow down, because an ask met the limit. One that is alone has its own backoff."""
        with contextlib.suppress(ValueError):
            self._starts.remove(departure.at)
        now = time.monotonic()
        is_alone = self._in_flight + self._waiting == 1 and now >= self._slowed_until
        is_over_http = self._read_for.requests > 0  # Not so for a scripted or custom model.
        if is_alone or not is_over_http or (retry_after or 0) > MAX_WAIT:
            return
        self._refused_in_a_row += 1
        self._refusals.append(now)
        if self._are_stray(now):
            return
        if now >= self._slowed_until:
            self._searching_since = now
        elif self._searching_since is not None and departure.at > self._searching_since:
            self._searching_since = None
            self._span_start, self._next_span_start = now - _LEAST_SPAN, now
        self._rate = _HEADROOM * max(self._accepted_rate(now), 1 / max(retry_after or 0, 1))
        # A few refusals at the end of each second's window are no reason to miss the next one.
        if retry_after and self._refused_in_a_row >= max(_IN_A_ROW, self._rate / 2):
            self._paused_until = max(self._paused_until, now + retry_after)
        # Time for about eight asks, so that a slow limit is not tried again at every one.
        self._doubling_time = min(max(2, 8 / self._rate), 30)
        self._slowed_at = max(now, self._paused_until)
        self._slowed_until = self._slowed_at + _FADED * self._doubling_time

    def _are_stray(self, now: float) -> bool:
        """Whether the last second's refusals are too few to show a limit."""
        refused = _count_since(self._refusals, now - _LEAST_SPAN)
        accepted = _count_since(self._starts, now - _LEAST_SPAN)
        return refused <= _STRAY_SHARE * (refused + accepted)

    def _accepted_rate(self, now: float) -> float:
        """Asks a second since an earlier refusal. With no room at either, it is the limit."""
        if now >= self._slowed_until:
            self._span_start, self._next_span_start = now - _LEAST_SPAN, now
        elif now - self._next_span_start >= _LEAST_SPAN:
            self._span_start, self._next_span_start = self._next_span_start, now
        since = self._span_start
        if len(self._starts) >= _STARTS_KEPT // 2:  # The earliest may have been dropped.
            since = max(since, self._starts[0])
        return _count_since(self._starts, since) / max(now - since, _LEAST_SPAN)

    def _seconds_left(self, tokens: int, deadline: float) -> float:
        """A wait that is too long is not begun. The provider takes the ask, or says why not."""
        earliest = self._earliest(tokens)
        seconds = earliest - time.monotonic()
        return 0 if earliest >= deadline or seconds > MAX_WAIT else seconds

    def _earliest(self, tokens: int) -> float:
        earliest, latest, read_for = self._paused_until, self._latest, self._read_for
        now = time.monotonic()
        if now < self._slowed_until:
            age = max(0, now - self._slowed_at) / self._doubling_time
            doublings = age * age if self._searching_since is None else _SEARCH_SPEED * age
            earliest = max(earliest, latest.at + 1 / (self._rate * 2**doublings))
        for allowance in self._allowances:
            if allowance.counts_tokens:
                wait = allowance.wait(latest.tokens - read_for.tokens, tokens)
            else:
                wait = allowance.wait(latest.requests - read_for.requests, 1)
            earliest = max(earliest, read_for.at + wait)
        return earliest


def _count_since(times: deque[float], since: float) -> int:
    return len(times) - bisect.bisect_left(times, since)


@lru_cache(maxsize=1024)
def shared_pace(provider: Hashable) -> Pace:
    """This process's one `Pace` for whatever tells a provider's limit from the others."""
    return Pace()
