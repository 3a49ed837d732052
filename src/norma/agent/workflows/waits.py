"""Steps that wait: for a time, or for an event."""

import asyncio
import logging
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from ...core.failures import SetupError, Waiting
from ...core.shapes import Misfit, shape_of
from ...journal.facts import Sent, Stepped, WaitTerms
from ...journal.news import posts_in
from ...journal.sending import check_event_name
from .inbox import EventInbox
from .steps import Step, StepOutcome, Steps
from .values import StoredValue

NAP = 1
"""Seconds that are waited in place, since stopping and replaying would cost more."""
LONGEST = 100 * 365 * 86_400

_log = logging.getLogger("norma")


class _Timed(Step):
    def __init__(self, seconds: float | None, inbox: EventInbox) -> None:
        if seconds is not None and seconds > LONGEST:
            raise SetupError("a workflow waits for 100 years at most")
        self._seconds = seconds
        self._inbox = inbox

    async def _until(self, steps: Steps, schema: Any = None) -> float | None:
        """When its time is up, counted from when it first began."""
        if begun := steps.record.begun.get(self.fact.key):
            return msgspec.json.decode(begun.value, type=WaitTerms).until
        until = None if self._seconds is None else time.time() + self._seconds
        with self._inbox.beginning():
            await steps.begin(self, WaitTerms(until, schema))
        return until

    def _waiting(
        self, steps: Steps, what: str, until: float | None
    ) -> AbstractContextManager[None]:
        if until is None:
            return steps.branches.blocking(Waiting(what))
        if until - time.time() <= NAP:
            return nullcontext()
        when = f"{datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M:%S} UTC"
        return steps.branches.blocking(Waiting(f"{what} until {when}", until))


class Sleep(_Timed):
    """Lets time pass. Its length is no part of what it is, so a changed one keeps the old end."""

    kind = "sleep"
    name = ""

    async def perform(self, steps: Steps) -> StepOutcome:
        """Wait for what is left of it."""
        until = await self._until(steps) or 0
        while (left := until - time.time()) > 0:
            with self._waiting(steps, "sleeps", until):
                await asyncio.sleep(left)
        await self._inbox.read("")  # An event that came sooner is heard first.
        self.happened_at = until
        return StepOutcome(None)

    async def recall(self, steps: Steps, ended: Stepped) -> None:
        """It has no value."""

    def __str__(self) -> str:
        return "a sleep"


class EventWait(_Timed):
    """Takes the first event of a name that was sent in time.

    Args:
        name: The event's.
        seconds: How long to wait, or None for ever.
        output: The type of its value, or None for plain data.
        inbox: The workflow's.
    """

    kind = "wait"

    def __init__(self, name: str, seconds: float | None, output: Any, inbox: EventInbox) -> None:
        check_event_name(name)
        super().__init__(seconds, inbox)
        self.name = name
        self._shape = None if output is None else shape_of(output)
        self._passed_over: set[int] = set()
        self._note: tuple[int, Sent] | None = None

    async def perform(self, steps: Steps) -> StepOutcome:
        """Wait for the event. Raises `TimeoutError` if its time passes first."""
        writer = steps.gateway.writer
        until = await self._until(steps, self._shape and self._shape.schema)
        with posts_in(writer.journal).watching(writer.session) as posted:
            while True:
                posted.clear()
                left = None if until is None else until - time.time()
                for id, note in await self._inbox.read(self.name):
                    if outcome := self._take(id, note, until):
                        return outcome
                if left is not None and left <= 0:
                    self.happened_at = until or 0
                    raise TimeoutError(f"the event {self.name!r} did not come in time")
                waiting = self._waiting(steps, f"waits for the event {self.name!r}", until)
                with waiting, suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await posted.wait()

    def _take(self, id: int, note: Sent, until: float | None) -> StepOutcome | None:
        is_late = until is not None and note.at > until
        if is_late or id in self._passed_over:
            return None
        try:
            value = self._read(note.value)
        except Misfit as misfit:
            self._passed_over.add(id)
            _log.warning(
                "An event %r is left in the inbox, as it does not fit: %s", self.name, misfit
            )
            return None
        self._inbox.taken.add(id)
        self._note = id, note
        self.happened_at = note.at
        return StepOutcome(value, StoredValue(note.value), id)

    def _read(self, json: str) -> Any:
        data = msgspec.json.decode(json)
        return data if self._shape is None else self._shape.read(data)

    async def recall(self, steps: Steps, ended: Stepped) -> Any:
        """The event's value."""
        try:
            return self._read(ended.value)
        except Misfit as misfit:
            why = f"the event {self.name!r}, as recorded, no longer fits its type ({misfit})"
            raise SetupError(f"{why}: give new fields a default") from None

    async def abandon(self, steps: Steps) -> None:
        """Leave its event for another wait."""
        if self._note is not None:
            id, note = self._note
            self._inbox.taken.discard(id)
            if self.was_recorded:
                await self._inbox.put_back(note)
            posts_in(steps.gateway.writer.journal).announce(steps.gateway.writer.session)
