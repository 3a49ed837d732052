"""What a run adds to its journal so that it can be replayed up to where it stopped.

The gateway records each ask and call. Its steps, recorded as a workflow's are, add what the program
made of them, in the order that it heard: evaluation is deterministic given that order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from ...core.messages import Message, Text, text_of
from ...journal import facts, release_0_1
from ...journal.steps import RecordedSteps
from ...journal.writer import Writer
from ..syntax import ScriptEntry


class Opening(Struct, tag="program"):
    """The first note of a run: a digest of the program's sources, and the call that was made."""

    digest: str
    function: str
    arguments: list[Any]


class Landed(Struct, tag="landed", omit_defaults=True):
    """How one request ended: its reply, or the limit that stopped it.

    The charge is in micro-dollars, and the times are milliseconds on the program's clock.
    """

    key: str
    site: str
    entry: ScriptEntry | None = None
    limit: str = ""
    """OverBudget or PastDeadline, where there is no entry."""
    detail: str = ""
    cut_short: bool = False
    sent: bool = True
    """False if the world never heard of it, so that trying again repeats nothing."""
    tokens_in: int = 0
    charge: int = 0
    start: int = 0
    end: int = 0


class Observed(Struct, tag="observed"):
    """What `remaining` gave, so that a replay sees the same. None stands for no limit."""

    key: str
    cost: int | None
    time: int | None


class Reopened(Struct, tag="reopened"):
    """This request's failure ended the run, so a resume makes the request again."""

    key: str


LogNote = Opening | Landed | Observed | Reopened


class Log:
    """A run's notes: those read from its session's `entries`, and those still to be written."""

    def __init__(self, writer: Writer, entries: Sequence[facts.Entry]) -> None:
        self.opening: Opening | None = None
        self.landed: dict[str, tuple[int, Landed]] = {}
        """Each with its place in the order of landing."""
        self.observed: dict[str, Observed] = {}
        record = RecordedSteps(release_0_1.with_notes(entries, _step_of_text))
        self.spent = record.spent
        """By request, before this resume. A hold that was never settled counts in full."""
        self.asks = record.asks
        self._writer = writer
        self._unwritten: list[LogNote] = []
        for position, step in enumerate(record.latest.values()):
            self._read(step, position)

    def _read(self, step: facts.Stepped, position: int) -> None:
        try:
            found: LogNote = msgspec.json.decode(step.value, type=LogNote)
        except msgspec.DecodeError:
            return  # Somebody else's session: it has no opening.
        if isinstance(found, Opening):
            self.opening = found
        elif isinstance(found, Landed):
            self.landed[found.key] = position, found
        elif isinstance(found, Observed):
            self.observed[found.key] = found

    async def open(self, opening: Opening) -> None:
        """Record what a new run is, and give its session that call as a prompt."""
        call = " ".join([opening.function, *map(text_of, opening.arguments)])
        await self._writer.record(facts.Said(Message("user", (Text(f"({call})"),))))
        self.add(opening)

    def add(self, fact: LogNote) -> None:
        """Note something, to be written before the next request."""
        self._unwritten.append(fact)

    async def write(self) -> None:
        """Write what was noted. Call it before any request leaves, since that may rest on it."""
        while self._unwritten:
            await self._writer.record(_step(self._unwritten.pop(0)))


def _step(note: LogNote) -> facts.Stepped:
    if isinstance(note, Reopened):
        return facts.Stepped(note.key, "request", "", "reopened")
    value = text_of(note)
    if isinstance(note, Opening):
        return facts.Stepped("start", "start", note.function, "done", value=value)
    if isinstance(note, Observed):
        return facts.Stepped(note.key, "remaining", "", "done", value=value)
    return facts.Stepped(note.key, "request", note.site, "done", value=value)


def _step_of_text(text: str) -> facts.Stepped:
    return _step(msgspec.json.decode(text, type=LogNote))
