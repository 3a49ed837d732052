"""Following a run from any process.

The journal tells the run, in numbered events. In the process that started it, the pieces of a reply
are passed on as they come, and the journal then supplies only what is left of that reply.
"""

import asyncio
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..core.events import Done, Event, Partial, Progress, Retry, Subagent
from ..core.failures import SetupError
from ..core.messages import Text, Thinking
from ..journal.facts import Began
from ..journal.narration import Narrator
from ..journal.news import crashes_in, entries_in
from ..journal.store import Journal, Stored
from .background import Listener, LiveEvent, listening

_CRASHED = "the process that was running it has died: resume it, or give a new prompt"


@dataclass
class _Place:
    """How far a follower has got."""

    began: int = 0
    """The id of the entry with which the run began."""
    told: int = 0
    """How many of the journal's events of that run it has had."""
    thought: int = 0
    """Characters that it has had of the next reply's thinking."""
    said: int = 0
    checksum: int = 0
    """Of those characters of the text, since what is recorded may differ from what streamed."""

    @classmethod
    def parse(cls, id: str) -> Self:
        parts = str(id).split("-")
        if len(parts) != 5 or not all(each.isdecimal() and len(each) < 19 for each in parts):
            raise SetupError(f"after={id!r:.80} is not a follower's last_id: leave it out")
        return cls(*map(int, parts))


class _Told(NamedTuple):
    began: int
    number: int
    event: Event


class Following:
    """A run's events, up to its `Done`. A failure is not raised here: see that event's `reason`."""

    def __init__(
        self,
        journal: Journal,
        session: str,
        after: str | None,
        check_owner: Callable[[], Awaitable[object]],
    ) -> None:
        self._check_owner = check_owner
        self._journal = journal
        self._session = session
        self._place = _Place.parse(after) if after else _Place()
        self._narrator = Narrator(session)
        self._queue: deque[_Told] = deque()
        self._read_to = self._began = self._numbered = 0
        self._streamed = {Text: 0, Thinking: 0}
        """Characters of the reply in progress that have come, passed on or not."""
        self._events = self._follow()

    @property
    def last_id(self) -> str:
        """Where it stands after the latest event. It serves as a server-sent event's `id`."""
        return "{}-{}-{}-{}-{}".format(*vars(self._place).values())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        """Stop following. The run goes on."""
        await self._events.aclose()

    async def _follow(self) -> AsyncGenerator[Event, None]:
        with listening(self._journal, self._session) as listener:
            self._take(await self._first_entries())
            while True:
                while self._queue:
                    is_last = type(self._queue[0].event) is Done
                    if is_last and listener is not None and len(self._queue) == 1:
                        await asyncio.wait([listener.run.task])  # So that the session is free.
                    for event in self._from_journal(self._queue.popleft()):
                        yield event
                    if is_last:
                        return
                if self._narrator.state.run.reason is not None:
                    return
                if listener is not None and self._is_ready(listener):
                    if live := self._from_live(listener.events.popleft()):
                        yield live
                elif listener is not None and (listener.events or not listener.run.task.done()):
                    await self._catch_up(listener)
                elif not await self._poll():
                    break
        self._place.thought = self._place.said = self._place.checksum = 0
        for retry in self._narrator.void("the reply was interrupted"):
            yield retry
        yield self._narrator.done("crashed", _CRASHED)

    async def _first_entries(self) -> Sequence[Stored]:
        entries = await self._journal.tail(self._session, self._place.began)
        if not self._place.began and entries and not _begins(entries[0]):
            entries = await self._journal.lineage(self._session)
            starts = [index for index, each in enumerate(entries) if _begins(each)]
            entries = entries[starts[-1] :] if starts else ()
        await self._check_owner()
        if not entries:
            raise SetupError(f"session {self._session!r} has no run to follow: check its id")
        if not _begins(entries[0]) or self._place.began not in (0, entries[0].id):
            raise SetupError(f"after= is not of session {self._session!r} as it is: leave it out")
        self._place.began = entries[0].id
        return entries

    async def _read(self) -> bool:
        """Take in the entries that are new. False if there are none."""
        entries = await self._journal.tail(self._session, self._read_to)
        if not entries or entries[0].id != self._read_to:
            raise SetupError(f"session {self._session!r} was rewound or deleted: follow it anew")
        self._take(entries[1:])
        return len(entries) > 1

    def _take(self, entries: Sequence[Stored]) -> None:
        queue = self._queue
        for stored in entries:
            if _begins(stored):
                self._began, self._numbered = stored.id, 0
            elif type(stored.entry.fact) is Began and queue and type(queue[-1].event) is Done:
                queue.pop()  # The run has gone on since.
            for event in self._narrator.tell(stored.entry):
                self._numbered += 1
                if (self._began, self._numbered) > (self._place.began, self._place.told):
                    queue.append(_Told(self._began, self._numbered, event))
            self._read_to = stored.id

    async def _poll(self) -> bool:
        """Wait for new entries. False if none will come, as the run's process is dead."""
        journal, session = self._journal, self._session
        with (
            entries_in(journal).watching(session) as news,
            crashes_in(journal).watching(session) as crashed,
            crashes_in(journal).listening(session, lambda session: news.set()),
        ):
            while not await self._read():
                if crashed.is_set():
                    return await self._read()
                await news.wait()
                news.clear()
        return True

    def _is_ready(self, listener: Listener) -> bool:
        """Whether the next live event can be judged without reading the journal."""
        if not listener.events:
            return False
        asked_at, event = listener.events[0]
        is_piece = type(event) in (Text, Thinking, Partial, Progress, Subagent)
        return is_piece and asked_at <= (self._narrator.state.asked_at or 0)

    async def _catch_up(self, listener: Listener) -> None:
        if not listener.events:
            return await listener.wait()
        await self._read()
        if not self._is_ready(listener):
            listener.events.popleft()
        return None

    def _from_live(self, live: LiveEvent) -> Event | None:
        state, place, event = self._narrator.state, self._place, live.event
        if isinstance(event, Progress | Subagent):
            return event if any(call.id == event.call_id for call in state.turn.open) else None
        if self._narrator.asking is None or live.asked_at != state.asked_at:
            return None
        if not isinstance(event, Text | Thinking):
            return event if self._streamed[Text] >= place.said else None
        kind = type(event)
        had = place.said if kind is Text else place.thought
        new = event.text[had - self._streamed[kind] :]
        self._streamed[kind] += len(event.text)
        if kind is Text:
            place.said += len(new)
            place.checksum = zlib.crc32(new.encode(), place.checksum)
        else:
            place.thought += len(new)
        return kind(new) if new else None

    def _from_journal(self, told: _Told) -> Iterator[Event]:
        place, event = self._place, told.event
        if isinstance(event, Text):
            if zlib.crc32(event.text[: place.said].encode()) != place.checksum:
                place.said = place.checksum = 0
                yield Retry("the reply was recorded in another form", 0, "")
            event = Text(event.text[place.said :])
        elif isinstance(event, Thinking):
            event = Thinking(event.text[place.thought :])
        place.began, place.told = told.began, told.number
        if isinstance(event, Thinking | Retry):
            place.thought = self._streamed[Thinking] = 0
        if isinstance(event, Text | Retry):
            place.said = place.checksum = self._streamed[Text] = 0
        if not isinstance(event, Text | Thinking) or event.text:
            yield event


def _begins(stored: Stored) -> bool:
    fact = stored.entry.fact
    return type(fact) is Began and not fact.resumed
