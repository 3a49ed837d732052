"""A clock that skips the time in which an event loop would only wait."""

import asyncio
import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any
from unittest.mock import patch

from ..agent.workflows import staying
from ..core.durations import parse_duration
from ..system import threads


class VirtualClock:
    """Makes sleeps and timeouts pass at once while it is `running`. Real work takes real time."""

    def __init__(self) -> None:
        self.skipped = 0.0
        """Seconds by which it is ahead of the real one."""
        self.stops_for_events = False
        """Whether a workflow that awaits an event raises `Waiting`, so that a test can send it."""
        self._lock = threading.Lock()
        self._jobs: set[asyncio.Future[Any]] = set()

    def advance(self, span: str | float | timedelta) -> None:
        """Let time pass at once, as a slow sync tool would take it."""
        self._skip(parse_duration(span))

    def _skip_to(self, until: float, *, awaits_event: bool) -> bool:
        if awaits_event and self.stops_for_events:
            return False
        self._skip(max(0, until - time.time()))
        return True

    def _skip(self, seconds: float) -> None:
        with self._lock:
            self.skipped += seconds

    @contextmanager
    def running(self) -> Iterator["VirtualClock"]:
        """Patch `time.time`, `time.monotonic` and event loops' waits, in the whole process."""
        abandoned = _busy_workers()  # By earlier tests, at their deadlines.
        monotonic, wall = time.monotonic, time.time
        select, submit = selectors.DefaultSelector.select, asyncio.BaseEventLoop.run_in_executor

        def waiting(selector: selectors.DefaultSelector, timeout: float | None = None) -> Any:
            """A loop watches one socket of its own. More, or a thread at work, take real time."""
            idle = asyncio._get_running_loop() and len(selector.get_map()) == 1
            if not (timeout and idle) or self._jobs or _busy_workers() > abandoned:
                return select(selector, timeout)
            if not (events := select(selector, 0)):
                self._skip(timeout)
            return events

        def submitting(*args: Any) -> asyncio.Future[Any]:
            self._jobs.add(job := submit(*args))
            job.add_done_callback(self._jobs.discard)
            return job

        with ExitStack() as patches:
            for owner, name, new in (
                (time, "monotonic", lambda: monotonic() + self.skipped),
                (time, "time", lambda: wall() + self.skipped),
                (selectors.DefaultSelector, "select", waiting),
                (staying, "skip_to", self._skip_to),
                (asyncio.BaseEventLoop, "run_in_executor", submitting),
            ):
                patches.enter_context(patch.object(owner, name, new))
            yield self


def _busy_workers() -> int:
    """Of those that run sync tools."""
    return sum(each.name == "norma-worker" for each in threading.enumerate()) - len(threads._idle)
