"""The events and answers that have been sent to a workflow, as all of its steps see them."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ...journal.approvals import paused_calls
from ...journal.facts import Sent
from ...journal.writer import Writer


class _News(NamedTuple):
    events: dict[str, list[tuple[int, Sent]]]
    """By name, each after its id, the oldest first."""
    answers: dict[str, float]
    """When each paused call was answered, by its id."""


class EventInbox:
    """Steps that look at the same time share one read, so that they hear of things together."""

    def __init__(self, writer: Writer, *, resumes: bool) -> None:
        self._resumes = resumes
        self.taken: set[int] = set()
        """The notes that waits have taken, or are about to."""
        self._writer = writer
        self._next: asyncio.Task[_News] | None = None
        self._answers: dict[str, float] | None = None
        self._beginning = 0
        self._all_begun = asyncio.Event()
        self._all_begun.set()

    @contextlib.contextmanager
    def beginning(self) -> Iterator[None]:
        """A block in which a wait is recorded. The next read is held back for it."""
        self._beginning += 1
        self._all_begun.clear()
        try:
            yield
        finally:
            self._beginning -= 1
            if not self._beginning:
                self._all_begun.set()

    async def read(self, name: str) -> list[tuple[int, Sent]]:
        """The events of a name that no wait has taken, each after its id, the oldest first."""
        found = (await self._news()).events.get(name, ())
        return [(id, note) for id, note in found if id not in self.taken]

    async def answered_at(self, prefix: str) -> float | None:
        """When the calls whose ids start so were last answered, if that was before this run."""
        answers = (await self._news()).answers
        return max((at for id, at in answers.items() if id.startswith(prefix)), default=None)

    async def _news(self) -> _News:
        if self._next is None:
            self._next = asyncio.create_task(self._read())
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._next)

    async def _read(self) -> _News:
        await self._all_begun.wait()
        self._next = None
        journal, session = self._writer.journal, self._writer.session
        notes = await journal.inbox(session)
        events = [(id, note) for id, note in notes if isinstance(note, Sent)]
        by_name: dict[str, list[tuple[int, Sent]]] = {}
        for id, note in sorted(events, key=lambda each: each[1].at):
            by_name.setdefault(note.name, []).append((id, note))
        if self._answers is None:
            paused = await paused_calls(journal, session) if self._resumes else []
            times = {each.call.id: each.answer and each.answer.at for each in paused}
            self._answers = {id: at for id, at in times.items() if at}
        return _News(by_name, self._answers)

    async def put_back(self, note: Sent) -> None:
        """Post an event again, whose wait was cancelled just as it took it."""
        await self._writer.journal.post(self._writer.session, note)
