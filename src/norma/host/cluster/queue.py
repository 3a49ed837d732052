"""The cluster's queue. PostgreSQL has the jobs; Temporal says when and where each one runs."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace
from temporalio.service import RPCError

from ...core.failures import JournalError, SessionBusy, SetupError
from ...journal.cancels import to_the_end
from ...journal.database import Transaction
from ...journal.facts import Fact
from ...journal.postgres.journal import PostgresJournal, fence
from ..interface import MAILBOX, TICK_SECONDS, Jobs, check_count
from ..jobs import MAX_CRASHES, Job, JobProgress, Worker
from ..rows import MIGRATIONS
from . import temporal
from .rows import SharedRows, Signals

T = TypeVar("T")

_SIGNALS_AT_ONCE = 20

_log = logging.getLogger("norma")


class ClusterQueue(Jobs):
    """The queue that all hosts of one workspace share.

    Open it with `async with`. Without a worker, or with no `concurrency`, it works no job.
    """

    def __init__(
        self,
        journal: PostgresJournal,
        address: str | None,
        workspace: str,
        worker: Worker | None,
        changed: Callable[[Job], object] = lambda job: None,
        *,
        concurrency: int = 2,
        mailbox: int = MAILBOX,
    ) -> None:
        super().__init__(journal, mailbox)
        check_count("concurrency", concurrency, 0)
        self.journal = journal
        self.workspace = workspace
        self._address = address
        self._worker = worker if concurrency else None
        self._changed = changed
        self._slots = temporal.Slots(concurrency)
        self._unpaused = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._client = await temporal.connect(self._address)
        for folder in (MIGRATIONS, Path(__file__).with_name("migrations")):
            await self.journal.migrate(folder)
        self._name = await self.change(SharedRows.task_queue)
        await self.change(SharedRows.prune)
        async with AsyncExitStack() as stack:
            if self._worker:
                await self.change(SharedRows.stir_all)
                await stack.enter_async_context(
                    temporal.make_worker(
                        self._client, self._name, self._work, self._slots, self.journal.lease
                    )
                )
            chores = (self._signal_leftovers(), self._waker.run())
            tasks = [asyncio.create_task(each, context=contextvars.Context()) for each in chores]
            stack.push_async_callback(asyncio.wait, tasks)
            for task in tasks:
                stack.callback(task.cancel)
            self._stack = stack.pop_all()
            self._open = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Running jobs go back to the queue, for another worker to resume."""
        self._open = False
        await self._stack.aclose()

    async def look(self, read: Callable[[SharedRows], T]) -> T:
        """Read the workspace's rows in PostgreSQL."""
        return await self.journal.look(lambda db: read(SharedRows(db, self.workspace)))

    async def change(self, write: Callable[[SharedRows], T]) -> T:
        """Write under the queue's lock, then tell Temporal which mailboxes may have work."""

        def locked(db: Transaction) -> tuple[T, SharedRows, Signals]:
            rows = SharedRows(db, self.workspace)
            rows.lock()
            outcome = write(rows)
            return outcome, rows, rows.stir()

        outcome, rows, signals = await self.journal.transact(locked)
        for job in rows.changed.values():
            self._waker.note(job)
            self._changed(job)
        if rows.unpaused:
            self._unpaused.set()
        await self._signal(signals)
        return outcome

    def _lending(self) -> AbstractContextManager[None]:
        return self._slots.lent() if fence.get() else nullcontext()

    async def _news_of(self, job: Job) -> None:
        version = -1
        now = None
        while self._open and (now is None or now.status == job.status):
            await asyncio.sleep(TICK_SECONDS)
            now, version = await self.newer(job.id, version)

    async def newer(self, id: str, version: int) -> tuple[Job | None, int]:
        """The job if it has changed since `version`, else None; and its version now."""
        return await self.look(lambda rows: rows.newer(id, version))

    async def _signal(self, signals: Signals) -> None:
        """What fails is left for later, and holds up no other mailbox."""

        async def tell(id: int, mailbox: str) -> None:
            try:
                await temporal.stir(self._client, self._name, mailbox, self.journal.lease)
                told.append(id)
            except RPCError as error:
                errors.append(error)

        told: list[int] = []
        errors: list[RPCError] = []
        await asyncio.gather(*(tell(*each) for each in signals))
        if errors:
            _log.warning("Jobs are kept, and start once Temporal can be told: %s", errors[0])
        if told:
            with suppress(JournalError):
                await self._aside(lambda rows: rows.signalled(told))

    async def _signal_leftovers(self) -> None:
        """Those of a whole queue, and of a process that died or could not reach Temporal."""
        seconds = self.journal.lease / 3
        while True:
            self._unpaused.clear()
            with suppress(JournalError):
                while signals := await self._aside(
                    lambda rows: rows.take_unsignalled(seconds, _SIGNALS_AT_ONCE)
                ):
                    await self._signal(signals)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._unpaused.wait()

    async def _aside(self, write: Callable[[SharedRows], T]) -> T:
        """A transaction that changes no job, and so need not wait for its turn."""
        return await self.journal.transact(lambda db: write(SharedRows(db, self.workspace)))

    async def _work(self, mailbox: str) -> float | None:
        """Temporal's activity. If it raises, or falls silent, Temporal hands it out again."""
        assert self._worker
        if job := await self.change(lambda rows: rows.take_up(mailbox)):
            with suppress(SessionBusy):  # It has passed to another worker.
                await ClusterTicket(self, job).work(self._worker)
        return await self.look(lambda rows: rows.seconds_to_next(mailbox))


class ClusterTicket:
    """One start of a job. It fences all that the job writes to the journal."""

    def __init__(self, queue: ClusterQueue, job: Job) -> None:
        self._queue = queue
        self.journal = queue.journal
        self.job = job
        self._steered = asyncio.Event()
        self.before_fact: Callable[[str, Fact], Awaitable[None]] | None = None

    async def save(self, progress: JobProgress) -> None:
        """Store the progress. Raises `SessionBusy` if another worker has the job by now."""
        job = self.job = replace(self.job, progress=progress)
        await self._queue.change(lambda rows: rows.put(replace(rows.still(job), progress=progress)))

    async def steered(self) -> None:
        """Wait until polling the job's row finds new steering."""
        await self._steered.wait()
        self._steered.clear()

    def check(self, db: Transaction) -> None:
        """Raise `SessionBusy` unless this start of the job is still the one that runs."""
        SharedRows(db, self._queue.workspace).check(self.job)

    async def before(self, session: str, fact: Fact) -> None:
        """Let the job's checkout, if it has one, push its files before a fact is recorded."""
        if self.before_fact:
            await self.before_fact(session, fact)

    async def work(self, worker: Worker) -> None:
        """Have the worker work the job behind this fence, and store how it ended.

        Raises:
            JournalError: There was an outage, after which Temporal is to try again.
            SessionBusy: The job has passed to another worker.
        """

        async def fenced() -> None:
            fence.set(self)
            await worker(self)

        task = asyncio.create_task(fenced())
        listener = asyncio.create_task(self._listen(task))
        try:
            await asyncio.wait([task])
        finally:
            listener.cancel()
            task.cancel()
            await to_the_end(self._conclude(task))

    async def _conclude(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if isinstance(error, JournalError) and self.job.crashes + 1 < MAX_CRASHES:
            raise error  # An outage is no failure of the job's: Temporal tries it again.
        await self._queue.change(lambda rows: rows.finish(rows.still(self.job), error))

    async def _listen(self, task: asyncio.Task[None]) -> None:
        """For steering and cancels, and for the news that another worker has the job."""
        version = -1
        while True:
            await asyncio.sleep(TICK_SECONDS)
            try:
                job, version = await self._queue.newer(self.job.id, version)
            except JournalError:
                continue
            except SetupError:  # It was deleted.
                break
            if job is None:
                continue
            is_ours = job.status == "running" and job.starts == self.job.starts
            if job.stopping or not is_ours:
                break
            if job.steering != self.job.steering:
                self.job = replace(self.job, steering=job.steering)
                self._steered.set()
        task.cancel()
