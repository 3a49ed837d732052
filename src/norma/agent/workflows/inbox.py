"""The events that have been sent to a workflow, as all of its waits see them."""

import asyncio
import contextlib
from collections.abc import Iterator

from ...journal.facts import Sent
from ...journal.writer import Writer


class EventInbox:
    """Waits that look at the same time share one read, so that they hear of events together."""

    def __init__(self, writer: Writer) -> None:
        self.taken: set[int] = set()
        """The notes that waits have taken, or are about to."""
        self._writer = writer
        self._next: asyncio.Task[dict[str, list[tuple[int, Sent]]]] | None = None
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
        if self._next is None:
            self._next = asyncio.create_task(self._read())
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        found = (await asyncio.shield(self._next)).get(name, ())
        return [(id, note) for id, note in found if id not in self.taken]

    async def _read(self) -> dict[str, list[tuple[int, Sent]]]:
        await self._all_begun.wait()
        self._next = None
        notes = await self._writer.journal.inbox(self._writer.session)
        events = [(id, note) for id, note in notes if isinstance(note, Sent)]
        by_name: dict[str, list[tuple[int, Sent]]] = {}
        for id, note in sorted(events, key=lambda each: each[1].at):
            by_name.setdefault(note.name, []).append((id, note))
        return by_name

    async def put_back(self, note: Sent) -> None:
        """Post an event again, whose wait was cancelled just as it took it."""
        await self._writer.journal.post(self._writer.session, note)
