"""A cluster's queue as any process sees it that has the database. It needs no Temporal."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from pathlib import Path
from typing import Any, Self, TypeVar

from ...journal.database import Transaction
from ...journal.postgres.journal import PostgresJournal
from ...system.polling import SharedPoll, by_comparing
from ..interface import MAILBOX, Jobs
from ..jobs import Job
from ..rows import MIGRATIONS
from .rows import SIGNALS, SharedRows

T = TypeVar("T")

POLL_SECONDS = 0.5
_CLOSING = "closing"


async def make_tables(journal: PostgresJournal) -> None:
    """Make or update a cluster's tables, beside the journal's."""
    for folder in (MIGRATIONS, Path(__file__).with_name("migrations")):
        await journal.migrate(folder)


class SharedQueue(Jobs):
    """The jobs of one workspace, to add to, follow and steer. Open it with `async with`.

    The queue's workers hear of its changes through the database.
    """

    def __init__(
        self,
        journal: PostgresJournal,
        workspace: str,
        changed: Callable[[Job], object] = lambda job: None,
        *,
        mailbox: int = MAILBOX,
    ) -> None:
        super().__init__(journal, mailbox)
        self.journal = journal
        self.workspace = workspace
        self.changes = SharedPoll(by_comparing(self._versions), POLL_SECONDS)
        """The poll for changes to jobs, by their ids."""
        self._changed = changed

    async def __aenter__(self) -> Self:
        await make_tables(self.journal)
        self._name = await self.change(SharedRows.task_queue)
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        self._open = True
        return self

    async def _start(self, stack: AsyncExitStack) -> None:
        """Start what lasts while it is open."""

    def _keep_doing(self, chore: Coroutine[Any, Any, None], stack: AsyncExitStack) -> None:
        task = asyncio.create_task(chore, context=contextvars.Context())
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)

    async def __aexit__(self, *exc_info: object) -> None:
        self._open = False
        self.changes.announce(_CLOSING)
        await self._stack.aclose()

    def server_checks(self) -> dict[str, Awaitable[object]]:
        """A request to each server that it needs, by the server's name. The caller awaits them."""
        return {"postgres": self.paused()}

    async def look(self, read: Callable[[SharedRows], T]) -> T:
        """Read the workspace's rows in PostgreSQL."""
        return await self.journal.look(lambda db: read(SharedRows(db, self.workspace)))

    async def change(self, write: Callable[[SharedRows], T]) -> T:
        """Write under the queue's lock, and note which mailboxes may now have work."""

        def locked(db: Transaction) -> tuple[T, dict[str, Job], bool]:
            rows = SharedRows(db, self.workspace)
            rows.lock()
            outcome = write(rows)
            return outcome, rows.changed, rows.stir()

        outcome, changed, has_signals = await self.journal.transact(locked)
        for job in changed.values():
            self._note(job)
        if has_signals:
            self.changes.announce(SIGNALS)
        return outcome

    def _note(self, job: Job) -> None:
        self._changed(job)
        if job.status != "running" or job.stopping or job.unheard:
            self.changes.announce(job.id)

    async def _versions(self, ids: Collection[str]) -> dict[str, object]:
        return await self.look(lambda rows: rows.versions(ids))

    def _lending(self) -> AbstractContextManager[None]:
        return nullcontext()

    async def _news_of(self, job: Job) -> None:
        with (
            self.changes.watching(job.id) as changed,
            self.changes.listening(_CLOSING, lambda key: changed.set()),
        ):
            while self._open and (await self.get(job.id)).status == job.status:
                await changed.wait()
                changed.clear()
