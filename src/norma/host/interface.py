"""What can be asked of a queue, wherever it keeps its jobs and whoever starts them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from ..core.failures import SetupError
from ..core.limits import Limits
from ..journal.memory import MemoryJournal
from ..journal.store import Journal
from . import jobs
from .jobs import Job, JobStatus, MailboxFull, Pause, Who, Work
from .rows import Rows
from .waking import Waker

T = TypeVar("T")

TICK_SECONDS = 0.25
MAILBOX = 100


class Jobs(ABC):
    """A durable queue, which runs one job at a time for each session. It is `Host.jobs`.

    A job that waits for an approval is queued again once all of its calls are answered, from
    whichever process. A new prompt in its session denies them, and it begins that step again.
    One that waits for money goes on once its budget is raised or its next period begins. That is
    seen within two seconds, or a second for every 300 jobs that wait.

    A power cut can lose the embedded queue's last changes.
    """

    def __init__(self, journal: Journal | None, mailbox: int) -> None:
        check_count("mailbox", mailbox, 1)
        self._mailbox = mailbox
        self._open = False
        self.is_taking = True
        """Whether this host starts jobs."""
        self._waker = Waker(self, journal or MemoryJournal())

    @abstractmethod
    async def look(self, read: Callable[[Rows], T]) -> T:
        """Give what `read` finds in the queue's rows. It must change nothing."""

    @abstractmethod
    async def change(self, write: Callable[[Rows], T]) -> T:
        """Run `write` as one transaction. Workers and watchers hear of it once it has committed."""

    @abstractmethod
    async def _news_of(self, job: Job) -> None:
        """Wait until the job may have another status, or the queue closes."""

    @abstractmethod
    def _lending(self) -> AbstractContextManager[None]:
        """A job that waits for another lends its place, or all places could fill with waiters."""

    def stop_taking(self) -> None:
        """Start no more jobs on this host. Those that run go on."""
        self.is_taking = False

    async def submit(self, work: Work) -> Job:
        """Queue the work as a new job.

        Raises:
            MailboxFull: There is no room, and `work.when_full` says neither to wait nor to drop
                one.
            SetupError: The run or job that it comes from has led to too many jobs.
        """
        while True:
            try:
                return await self.change(lambda rows: rows.add(work, self._mailbox))
            except MailboxFull:
                if work.when_full != "wait":
                    raise
            await asyncio.sleep(TICK_SECONDS)

    async def get(self, id: str) -> Job:
        """The job with this id. Raises `SetupError` if there is none."""
        return await self.look(lambda rows: rows.get(id))

    async def find(self, start: str) -> Job:
        """`get`, by the start of an id."""
        return await self.look(lambda rows: rows.find(start))

    async def list(
        self, statuses: Collection[JobStatus] = (), last: int | None = None
    ) -> Sequence[Job]:
        """In the queue's order: all, or the `last` few. The failed ones are the dead letters."""
        return await self.look(lambda rows: rows.having(statuses, last, last=True))

    async def count(self, statuses: Collection[JobStatus] = ()) -> int:
        """How many jobs have one of these statuses, or how many there are in all."""
        return await self.look(lambda rows: rows.count(statuses))

    async def wait(self, id: str) -> Job:
        """The job, once it has ended, or waits for an approval or for money."""
        with self._lending():
            while self._open:
                job = await self.get(id)
                if job.is_under_way:
                    await self._news_of(job)
                elif not await self.carry_on(job):
                    return job
        raise SetupError(f"the host closed before job {id} ended: the next one resumes it")

    async def steer(self, id: str, text: str) -> None:
        """Leave a message for the job's model to get before its next turn.

        What never arrived is in the job's `unheard`, and a retry passes it on.

        Raises:
            SetupError: The job is done, the text is empty, or its steering passes 1 MiB in all.
        """
        await self.change(lambda rows: rows.put(jobs.steered(rows.get(id), text)))

    async def cancel(self, id: str) -> Job:
        """Cancel a job, and give it once it has stopped."""
        await self.change(lambda rows: rows.put(jobs.cancelled(rows.get(id), time.time())))
        return await self.wait(id)

    async def retry(self, id: str, limits: Limits | None = None) -> Job:
        """Carry on a job that stopped short, from where it was. The model is told why it stopped.

        `limits`, as in `Budget(cost="$2").limits`, go over its own.
        """
        return await self.change(lambda rows: rows.retry(id, limits))

    async def move(self, id: str, before: str | None = None) -> None:
        """Put a queued job before another, or first."""
        await self.change(lambda rows: rows.move(id, before))

    async def delete(self, id: str) -> None:
        """Cancel and forget it. Its session stays."""
        await self.cancel(id)
        await self.change(lambda rows: rows.delete(id))

    async def pause(self, by: Who = "person", why: str = "") -> None:
        """Start no more jobs. Those that run go on, and the pause outlasts the host.

        A pause that a failure caused also ends when that job is retried or deleted.
        """
        await self.change(lambda rows: rows.pause(by, why))

    async def unpause(self, by: Who = "person") -> None:
        """Let jobs start again. A person lifts any pause, and an agent only an agent's."""
        await self.change(lambda rows: rows.unpause(by))

    async def paused(self) -> Pause | None:
        """Who paused the queue and why, or None if it is not paused."""
        return await self.look(Rows.paused)

    async def carry_on(self, job: Job) -> bool:
        """Queue a waiting job again now, if what it waits for has happened. True if it has."""
        return job.status == "waiting" and await self._waker.wake_if_over([job.wait])


def check_count(name: str, value: object, least: int) -> None:
    """Raise `SetupError` unless the option `name` is a whole number of at least `least`."""
    if type(value) is not int or value < least:
        raise SetupError(f"{name}={value!r} is not a count: give {least} or more")
