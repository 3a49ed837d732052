"""A limit on the asks in flight and on their rate, which models may share."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..core.failures import ModelError, SetupError
from ..system.threads import LockForEachLoop, wake_from_anywhere
from .draft import Draft
from .pacing import wait_in_line


@dataclass
class _Booking:
    at: float
    tokens: int


class _TokenWindow:
    """The tokens of the asks that began in the last minute: estimated, and then as reported."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._bookings = deque[_Booking]()
        self._booked = self._latest_output = 0
        self._line = LockForEachLoop()
        self._lock = threading.Lock()

    async def book(self, prompt: int) -> _Booking:
        """Wait for room for a prompt, and for a reply as long as the latest."""
        booking = _Booking(0, 0)
        await wait_in_line(self._line, lambda: self._try(booking, prompt + self._latest_output))
        return booking

    def _try(self, booking: _Booking, tokens: int) -> float:
        """Make the booking and give 0, or else give the seconds until the oldest one lapses."""
        with self._lock:
            now = time.monotonic()
            while self._bookings and self._bookings[0].at + 60 <= now:
                self._booked -= self._bookings.popleft().tokens
            if self._booked and self._booked + tokens > self._most:
                return self._bookings[0].at + 60 - now
            booking.at, booking.tokens = now, tokens
            self._bookings.append(booking)
            self._booked += tokens
            return 0

    def correct(self, booking: _Booking, draft: Draft) -> None:
        """Count what an ask used in place of its estimate. One that was turned away used none."""
        tokens = booking.tokens if draft.sent else 0
        if draft.usage is not None:
            tokens, self._latest_output = draft.usage.total, draft.usage.output
        with self._lock:
            if self._bookings and booking.at >= self._bookings[0].at:
                self._booked += tokens - booking.tokens
                booking.tokens = tokens


class Pool:
    """Limits of your own on the asks of the models that are given it, across tasks and threads.

    It is first come, first served, and an ask waits here holding no money.

    No pool is needed to keep to the provider's own limit. A process's asks to one address, key and
    model do that together:

    - When over a tenth of a second's requests get a 429, the asks go evenly, at 1.1 times the rate
      that the provider has been accepting. That fades unless more 429s renew it. If a provider
      refuses so many whatever their rate, the asks slow towards one a second.
    - After 429s in a row (three, and half a second's worth) that name a time to wait, all stop for
      that long.
    - When `anthropic-ratelimit-*` or `x-ratelimit-*` headers show half of a limit used, each ask
      waits until there is room for it and for its prompt's estimated tokens.
    - A shared wait of over 60 seconds, or past the deadline, is not begun. The ask is sent, and the
      provider takes or refuses it.

    Args:
        size: The most asks in flight.
        per_second: The most asks that begin in any second.
        per_minute: The most that begin in any minute.
        tokens_per_minute: The most tokens, in and out, of the asks that begin in any minute.
            Cached input counts too. Until its usage is reported, an ask counts as its prompt's
            estimate plus the latest reply's length. One that is over the limit by itself goes
            when the minute is empty.
        timeout: Seconds after which an ask that still waits fails with a `ModelError`.
        name: What that error calls the pool.

    Raises:
        SetupError: A limit is not above zero.
    """

    def __init__(
        self,
        size: int | None = None,
        *,
        per_second: float | None = None,
        per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        timeout: float | None = None,
        name: str = "the pool",
    ) -> None:
        for label, value in (
            ("size", size),
            ("per_second", per_second),
            ("per_minute", per_minute),
            ("tokens_per_minute", tokens_per_minute),
        ):
            if value is not None and not (value >= 1 if label == "size" else value > 0):
                raise SetupError(f"a pool's {label} cannot be {value!r}: give 1 or more")
        self.size, self.timeout, self.name = size, timeout, name
        self.in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._windows = [
            (max(1, int(rate)), seconds * max(1, int(rate)) / rate, deque[float]())
            for rate, seconds in ((per_second, 1), (per_minute, 60))
            if rate is not None
        ]
        self._tokens = None if tokens_per_minute is None else _TokenWindow(tokens_per_minute)
        self._lock = threading.Lock()

    @property
    def queued(self) -> int:
        """The number of asks that are waiting for their turn."""
        return len(self._waiting)

    @asynccontextmanager
    async def slot(self, tokens: int, draft: Draft) -> AsyncIterator[None]:
        """`async with pool`, for an ask with a prompt of about `tokens` and a reply in `draft`."""
        booking = await self._enter(tokens, draft)
        try:
            yield
        finally:
            self._leave(booking, draft)

    async def __aenter__(self) -> None:
        await self._enter(0, None)

    async def __aexit__(self, *exc_info: object) -> None:
        self._give_back()

    async def _enter(self, tokens: int, draft: Draft | None) -> _Booking | None:
        booking = None
        try:
            async with asyncio.timeout(self.timeout):
                await self._take()
                try:
                    if self._tokens and draft:
                        booking = await self._tokens.book(tokens)
                    await self._pace()
                except BaseException:
                    self._leave(booking, draft)
                    raise
        except TimeoutError:
            raise ModelError(
                f"{self.name} had no room for {self.timeout:g} s: raise its limits or timeout",
                "queue",
            ) from None
        return booking

    def _leave(self, booking: _Booking | None, draft: Draft | None) -> None:
        if self._tokens and booking and draft:
            self._tokens.correct(booking, draft)
        self._give_back()

    async def _take(self) -> None:
        with self._lock:
            if self.size is None or self.in_flight < self.size:
                self.in_flight += 1
                return
            turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiting.append(turn)
        try:
            await turn
        except BaseException:
            with self._lock:
                if turn in self._waiting:
                    self._waiting.remove(turn)
                    raise
            self._give_back()  # The slot was handed over just as the wait ended.
            raise

    def _give_back(self) -> None:
        with self._lock:
            if self._waiting:
                wake_from_anywhere(self._waiting.popleft())
            else:
                self.in_flight -= 1

    async def _pace(self) -> None:
        """Book the earliest start at which no window holds more than its count."""
        with self._lock:
            start = now = time.monotonic()
            for count, seconds, starts in self._windows:
                while starts and starts[0] + seconds < now:
                    starts.popleft()
                if len(starts) >= count:
                    start = max(start, starts[-count] + seconds)
            for _, _, starts in self._windows:
                starts.append(start)
        try:
            if start > now:
                await asyncio.sleep(start - now)
        except asyncio.CancelledError:
            with self._lock:
                for _, _, starts in self._windows:
                    if start in starts:
                        starts.remove(start)
            raise
