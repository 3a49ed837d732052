"""One start of a job on a cluster's worker."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ...core.failures import JournalError, SetupError
from ...journal.cancels import to_the_end
from ...journal.database import Transaction
from ...journal.facts import Fact
from ...journal.postgres.journal import fence
from ..checkout import PushDeclined
from ..handing_on import cancel_once
from ..jobs import MAX_CRASHES, Job, JobProgress, Worker
from .rows import SharedRows
from .shared_queue import POLL_SECONDS, SharedQueue
from .terms import QueueTerms


class ClusterTicket:
    """One start of a job, under the queue's `terms`. It fences all that the job writes."""

    def __init__(self, queue: SharedQueue, job: Job, terms: QueueTerms) -> None:
        self._queue = queue
        self.journal = queue.journal
        self.job = job
        self.terms = terms
        self._steered = asyncio.Event()
        self.before_fact: Callable[[str, Fact], Awaitable[None]] | None = None

    async def save(self, progress: JobProgress) -> None:
        """Store the progress. Raises `SessionBusy` if another worker has the job by now."""
        job = self.job = replace(self.job, progress=progress)
        await self._queue.change(lambda rows: rows.put(replace(rows.still(job), progress=progress)))

    async def steered(self) -> None:
        """Wait until the job's row has new steering."""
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
            JournalError: There was an outage, so the job is still marked as running.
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
            cancel_once(task)
            await to_the_end(self._conclude(task))

    async def _conclude(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        may_restart = self.job.crashes + 1 < MAX_CRASHES and not isinstance(error, PushDeclined)
        if isinstance(error, JournalError) and may_restart:
            raise error  # An outage is no failure of the job's, which is started again.
        await self._queue.change(lambda rows: rows.finish(rows.still(self.job), error))

    async def _listen(self, task: asyncio.Task[None]) -> None:
        """For steering and cancels, and for the news that another worker has the job."""
        with self._queue.changes.watching(self.job.id) as changed:
            while True:
                await changed.wait()
                changed.clear()
                try:
                    job = await self._queue.get(self.job.id)
                except JournalError:
                    await asyncio.sleep(POLL_SECONDS)
                    changed.set()
                    continue
                except SetupError:  # It was deleted.
                    break
                is_ours = job.status == "running" and job.starts == self.job.starts
                if job.stopping or not is_ours:
                    break
                if job.steering != self.job.steering:
                    self.job = replace(self.job, steering=job.steering)
                    self._steered.set()
        cancel_once(task)
