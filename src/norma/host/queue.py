"""The embedded queue: the tasks that work this host's share of a table of jobs.

A job belongs to the host that accepted it for as long as that host lives. Anything else that one
host does to another's job goes through the table, where the owner finds it at its next tick.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace

from ..core.failures import JournalError
from ..journal.holders import Holder
from ..journal.store import Journal
from ..system.threads import wake
from .handing_on import cancel_once
from .interface import MAILBOX, TICK_SECONDS, Jobs, check_count
from .jobs import Job, JobProgress, Worker
from .rows import Rows
from .table import OwnedRows, Table

T = TypeVar("T")

_log = logging.getLogger("norma")
_working: contextvars.ContextVar["Queue | None"] = contextvars.ContextVar("queue", default=None)


class _Ticket:
    task: asyncio.Task[None]

    def __init__(self, queue: "Queue", job: Job) -> None:
        self._queue = queue
        self.job = job
        self._steered = asyncio.Event()

    async def save(self, progress: JobProgress) -> None:
        id = self.job.id
        await self._queue.change(lambda rows: rows.put(replace(rows.get(id), progress=progress)))

    async def steered(self) -> None:
        await self._steered.wait()
        self._steered.clear()

    def update(self, job: Job) -> None:
        if job.stopping and not self.job.stopping:
            self.task.cancel()
        if job.steering != self.job.steering:
            self._steered.set()
        self.job = job


class Queue(Jobs):
    """A project's jobs in an SQLite file, of which this host works its share.

    Open it with `async with`. Without a worker it only keeps jobs, for other hosts to work.
    """

    def __init__(
        self,
        path: Path,
        worker: Worker | None,
        changed: Callable[[Job], object] = lambda job: None,
        *,
        journal: Journal | None = None,
        concurrency: int = 2,
        mailbox: int = MAILBOX,
    ) -> None:
        super().__init__(journal, mailbox)
        check_count("concurrency", concurrency, 1)
        self._path = path
        self._worker = worker
        self._changed = changed
        self._concurrency = concurrency
        self._running: dict[str, _Ticket] = {}
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}
        self._endings: set[asyncio.Task[None]] = set()
        self._lent = 0
        self._version: object = None

    async def __aenter__(self) -> Self:
        self._table = Table(self._path)
        await self._table.look(Rows.paused)  # A file that cannot be used fails here.
        self._holder = Holder(self._path)
        self._name = self._holder.name if self._worker else ""
        self._table.owner = self._name
        # A job must not inherit the budget or the gateway of whatever happened to queue it.
        self._context = contextvars.copy_context()
        self._stirred = asyncio.Event()
        self._open = True
        self._tasks = [asyncio.create_task(each()) for each in (self._dispatch, self._waker.run)]
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Running jobs go back to the queue, for the next host to resume."""
        self._open = False
        tasks = [*self._tasks, *(ticket.task for ticket in self._running.values())]
        try:
            for task in tasks:
                cancel_once(task)
            await asyncio.wait(tasks)
            await asyncio.gather(*self._endings)
            await self._table.change(Rows.prune)
        finally:
            self._wake(list(self._waiters))
            self._table.close()
            self._holder.close()

    async def look(self, read: Callable[[Rows], T]) -> T:
        """Read the rows in the project's SQLite file."""
        return await self._table.look(read)

    async def change(self, write: Callable[[Rows], T]) -> T:
        """Write to the file, then tell running jobs, watchers, waiters and the dispatcher."""
        return await self._change(write)

    async def _change(self, write: Callable[[OwnedRows], T]) -> T:
        outcome, changed = await self._table.change(write)
        for id, job in changed.items():
            if id in self._running:
                self._running[id].update(job)
            self._waker.note(job)
            self._changed(job)
        self._wake([id for id, job in changed.items() if job.status != "running"])
        self._stirred.set()
        return outcome

    @contextmanager
    def _lending(self) -> Iterator[None]:
        lends = _working.get() is self
        if lends:
            self._lent += 1
            self._stirred.set()
        try:
            yield
        finally:
            if lends:
                self._lent -= 1

    async def _news_of(self, job: Job) -> None:
        future = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(job.id, set()).add(future)
        await future

    def _wake(self, ids: Collection[str]) -> None:
        for id in ids:
            for future in self._waiters.pop(id, ()):
                wake(future)

    async def _dispatch(self) -> None:
        next_tick = 0.0
        while True:
            self._stirred.clear()
            try:
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK_SECONDS
                    await self._tick()
                await self._start()
            except JournalError as error:
                _log.warning("%s", error)
                await asyncio.sleep(5)
            with suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await self._stirred.wait()

    async def _tick(self) -> None:
        """Take over from hosts that are gone."""
        for owner in await self._table.look(self._catch_up):
            await self._change(partial(self._take_over, owner))

    def _catch_up(self, rows: OwnedRows) -> list[str]:
        """Hear what other hosts did, and give the owners of jobs that nobody works."""
        version = rows.version()
        if version != self._version:
            self._version = version
            for id, ticket in self._running.items():
                ticket.update(rows.get(id))
            self._wake(list(self._waiters))
        gone = [each for each in rows.owners() - {self._name} if not self._holder.is_alive(each)]
        if set(rows.running(self._name)) - set(self._running):  # Its ending could not be stored.
            gone.append(self._name)
        return gone

    def _take_over(self, owner: str, rows: OwnedRows) -> None:
        """A host without a worker does so too, for no one, or a cancel would wait for ever."""
        for id in rows.running(owner):
            if id not in self._running:
                rows.recover(rows.get(id))
        rows.adopt(owner)

    async def _start(self) -> None:
        room = self._concurrency + self._lent - len(self._running)
        if room <= 0 or self._worker is None or not self.is_taking:
            return
        if not await self._table.look(lambda rows: rows.ready(1)):  # Looking takes no lock.
            return
        started = await self._change(lambda rows: [rows.start(each) for each in rows.ready(room)])
        for job in started:
            ticket = self._running[job.id] = _Ticket(self, job)
            work = self._work(self._worker, ticket)
            ticket.task = asyncio.create_task(work, name=job.id, context=self._context.copy())
            ticket.task.add_done_callback(self._on_done)

    async def _work(self, worker: Worker, ticket: _Ticket) -> None:
        _working.set(self)
        await worker(ticket)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        ending = asyncio.create_task(self._finish(task), context=self._context.copy())
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)

    async def _finish(self, task: asyncio.Task[None]) -> None:
        """The job counts as running until its ending is stored, or it would be taken over."""
        id = task.get_name()
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        try:
            await self._change(lambda rows: rows.finish(rows.get(id), error))
        except JournalError as unstored:
            _log.warning("%s", unstored)
        finally:
            del self._running[id]
