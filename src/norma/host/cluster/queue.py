"""The cluster's queue. PostgreSQL has the jobs; Temporal says when and where each one runs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, nullcontext, suppress
from pathlib import Path
from typing import Self, TypeVar

from msgspec.structs import replace
from temporalio.service import RPCError

from ...core.failures import Failure, JournalError, SessionBusy, SetupError
from ...core.limits import Limits
from ...core.text import clean
from ...journal.cancels import to_the_end
from ...journal.database import Transaction
from ...journal.facts import Fact
from ...journal.postgres.journal import PostgresJournal, fence
from .. import jobs
from ..jobs import UNFINISHED, Job, Jobs, Pause, Progress, Status, Who, Work, Worker
from ..queue import KEPT_SECONDS, MAILBOX, MAX_CRASHES, TICK_SECONDS, MailboxFull
from . import temporal
from .rows import Rows

T = TypeVar("T")

_log = logging.getLogger("norma")


class ClusterQueue(Jobs):
    """Open it with `async with`. Without a worker, or with no `concurrency`, it works no job."""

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
        if type(concurrency) is not int or concurrency < 0:
            raise SetupError(f"concurrency={concurrency!r} is not a count: give 0 or more")
        self.journal, self.workspace, self._address = journal, workspace, address
        self._worker = worker if concurrency else None
        self._changed, self._mailbox = changed, mailbox
        self._slots = temporal.Slots(concurrency)
        self._open = False

    async def __aenter__(self) -> Self:
        self._client = await temporal.connect(self._address)
        await self.journal.migrate(Path(__file__).with_name("migrations"))
        self._name = await self.change(Rows.task_queue)
        await self.change(lambda rows: rows.prune(time.time() - KEPT_SECONDS))
        async with AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(self._signal_leftovers()).cancel)
            if self._worker:
                await stack.enter_async_context(
                    temporal.make_worker(
                        self._client, self._name, self._work, self._slots, self.journal.lease
                    )
                )
            self._stack, self._open = stack.pop_all(), True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Running jobs go back to the queue, for another worker to resume."""
        self._open = False
        await self._stack.aclose()

    async def submit(self, work: Work) -> Job:
        while True:
            with suppress(*[MailboxFull] * (work.when_full == "wait")):
                return await self.change(lambda rows: rows.add(work, self._mailbox))
            await asyncio.sleep(TICK_SECONDS)

    async def get(self, id: str) -> Job:
        return await self.look(lambda rows: rows.get(id))

    async def list(self, statuses: Collection[Status] = ()) -> Sequence[Job]:
        return await self.look(lambda rows: rows.having(statuses))

    async def wait(self, id: str) -> Job:
        version, job = -1, None
        with self._slots.lent() if fence.get() else nullcontext():
            while self._open:
                job, version = await self.newer(id, version)
                if job and job.status not in ("queued", "running"):
                    return job
                await asyncio.sleep(TICK_SECONDS)
        raise SetupError(f"the host closed before job {id} ended: the cluster goes on with it")

    async def steer(self, id: str, text: str) -> None:
        def steer(rows: Rows) -> None:
            if (job := rows.get(id)).status == "done":
                raise SetupError(f"job {id} is done: queue another in session {job.session!r}")
            rows.put(replace(job, steering=(*job.steering, clean(text))))

        if not text.strip():
            raise SetupError("the steering is empty: say what the job should do otherwise")
        await self.change(steer)

    async def cancel(self, id: str) -> Job:
        def cancel(rows: Rows) -> None:
            job = replace(rows.get(id), stopping=True)
            if job.status == "running":
                rows.put(job)
            elif job.status in UNFINISHED:
                rows.stir(rows.put(jobs.ended(job, Failure(""), time.time())).session)

        await self.change(cancel)
        return await self.wait(id)

    async def retry(self, id: str, limits: Limits | None = None) -> Job:
        def retry(rows: Rows) -> Job:
            rows.stir((job := rows.put(jobs.retried(rows.get(id), limits))).session)
            rows.lift("failure")
            return job

        return await self.change(retry)

    async def move(self, id: str, before: str | None = None) -> None:
        await self.change(lambda rows: rows.move(id, before))

    async def delete(self, id: str) -> None:
        await self.cancel(id)
        await self.change(lambda rows: rows.delete(id))

    async def pause(self, by: Who = "person", why: str = "") -> None:
        def pause(rows: Rows) -> None:
            if by == "person" or not rows.pause():
                rows.set_pause(by, clean(why))

        await self.change(pause)

    async def unpause(self, by: Who = "person") -> None:
        def unpause(rows: Rows) -> None:
            if by != "person" and (pause := rows.pause()) and pause.by != by:
                raise SetupError(f"a {pause.by} paused the queue, so only a person can unpause it")
            rows.set_pause(None)

        await self.change(unpause)

    async def paused(self) -> Pause | None:
        return await self.look(Rows.pause)

    async def newer(self, id: str, version: int) -> tuple[Job | None, int]:
        return await self.look(lambda rows: rows.newer(id, version))

    async def look(self, read: Callable[[Rows], T]) -> T:
        return await self.journal.look(lambda db: read(Rows(db, self.workspace)))

    async def change(self, write: Callable[[Rows], T]) -> T:
        """One transaction. Temporal and the watchers hear of it once it has committed."""

        def locked(db: Transaction) -> tuple[T, Rows]:
            (rows := Rows(db, self.workspace)).lock()
            return write(rows), rows

        outcome, rows = await self.journal.transact(locked)
        for job in rows.changed.values():
            self._changed(job)
        await self._signal(rows.stirred)
        return outcome

    async def _signal(self, stirred: Sequence[tuple[int, str]]) -> None:
        try:
            for session in dict.fromkeys(session for _, session in sorted(stirred)):
                await temporal.stir(self._client, self._name, session, self.journal.lease)
            if ids := [id for id, _ in stirred]:
                await self.journal.transact(lambda db: Rows(db, self.workspace).signalled(ids))
        except (RPCError, JournalError) as error:
            _log.warning("Jobs are kept, and start once Temporal can be told: %s", error)

    async def _signal_leftovers(self) -> None:
        """Those of a process that died, or that could not reach Temporal."""
        seconds = self.journal.lease / 3
        while True:
            with suppress(JournalError):
                await self._signal(await self.look(lambda rows: rows.unsignalled(seconds)))
            await asyncio.sleep(seconds)

    async def _work(self, session: str) -> float | None:
        """Temporal's activity. If it raises, or falls silent, Temporal hands it out again."""
        assert self._worker
        if job := await self.change(lambda rows: rows.take_up(session)):
            with suppress(SessionBusy):  # It has passed to another worker.
                await ClusterTicket(self, job).work(self._worker)
        head = await self.look(lambda rows: rows.next_up(session))
        return head[1] if head else None


class ClusterTicket:
    """One start of a job. It fences all that the job writes to the journal."""

    def __init__(self, queue: ClusterQueue, job: Job) -> None:
        self._queue, self.journal, self.job = queue, queue.journal, job
        self._steered = asyncio.Event()
        self.keeper: Callable[[str, Fact], Awaitable[None]] | None = None

    async def save(self, progress: Progress) -> None:
        job = self.job = replace(self.job, progress=progress)
        await self._queue.change(lambda rows: rows.put(replace(rows.still(job), progress=progress)))

    async def steered(self) -> None:
        await self._steered.wait()
        self._steered.clear()

    def check(self, db: Transaction) -> None:
        Rows(db, self._queue.workspace).check(self.job)

    async def before(self, session: str, fact: Fact) -> None:
        if self.keeper:
            await self.keeper(session, fact)

    async def work(self, worker: Worker) -> None:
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
        await self._queue.change(lambda rows: rows.finish(self.job, error))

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
            if job and (job.stopping or job.starts != self.job.starts):
                break
            if job and job.steering != self.job.steering:
                self.job = replace(self.job, steering=job.steering)
                self._steered.set()
        task.cancel()
