"""The embedded queue: a table of jobs, and the tasks that work this host's share of them.

A job belongs to the host that accepted it for as long as that host lives. Anything else that one
host does to another's job goes through the table, where the owner finds it at its next tick.
"""

import asyncio
import contextvars
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ..core.failures import Failure, JournalError, SetupError
from ..core.limits import Limits
from ..core.text import clean
from ..journal.holders import Holder
from ..system.threads import wake
from . import jobs
from .jobs import UNFINISHED, Job, Jobs, Pause, Progress, Status, Who, Work, Worker
from .table import Table

TICK_SECONDS = 0.25
MAILBOX = 100
MAX_CRASHES = 5
KEPT_SECONDS = 30 * 24 * 3600

_log = logging.getLogger("norma")
_working: contextvars.ContextVar["Queue | None"] = contextvars.ContextVar("queue", default=None)


class MailboxFull(Failure):
    reason = "mailbox_full"


class _Ticket:
    task: asyncio.Task[None]

    def __init__(self, queue: "Queue", job: Job) -> None:
        self._queue, self.job = queue, job
        self._steered = asyncio.Event()

    async def save(self, progress: Progress) -> None:
        self._queue._change(self.job.id, lambda job: replace(job, progress=progress))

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
    """Open it with `async with`. Without a worker it only keeps jobs, for other hosts to work."""

    def __init__(
        self,
        path: Path,
        worker: Worker | None,
        changed: Callable[[Job], object] = lambda job: None,
        *,
        concurrency: int = 2,
        mailbox: int = MAILBOX,
    ) -> None:
        for name, value in (("concurrency", concurrency), ("mailbox", mailbox)):
            if type(value) is not int or value < 1:
                raise SetupError(f"{name}={value!r} is not a count: give 1 or more")
        self._path, self._worker, self._changed = path, worker, changed
        self._concurrency, self._mailbox = concurrency, mailbox
        self._running: dict[str, _Ticket] = {}
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}
        self._lent = self._version = 0
        self._open = False

    async def __aenter__(self) -> Self:
        self._table = Table(self._path)
        self._holder = Holder(self._path)
        self._name = self._holder.name if self._worker else ""
        # A job must not inherit the budget or the gateway of whatever happened to queue it.
        self._context = contextvars.copy_context()
        self._stirred, self._open = asyncio.Event(), True
        self._dispatcher = asyncio.create_task(self._dispatch())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Running jobs go back to the queue, for the next host to resume."""
        self._open = False
        tasks = [self._dispatcher, *(ticket.task for ticket in self._running.values())]
        try:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._table.prune(time.time() - KEPT_SECONDS)
        finally:
            self._wake(list(self._waiters))
            self._table.close()
            self._holder.close()

    async def submit(self, work: Work) -> Job:
        while True:
            try:
                return self._add(work)
            except MailboxFull:
                if work.when_full != "wait":
                    raise
            await asyncio.sleep(TICK_SECONDS)

    async def get(self, id: str) -> Job:
        return self._table.get(id)

    async def list(self, statuses: Collection[Status] = ()) -> Sequence[Job]:
        return self._table.having(statuses)

    async def wait(self, id: str) -> Job:
        """A job that waits for another lends its place, or all places could fill with waiters."""
        lends = _working.get() is self
        self._lent += lends
        self._stirred.set()
        try:
            while self._open:
                if (job := self._table.get(id)).status not in ("queued", "running"):
                    return job
                await self._news_of(id)
            raise SetupError(f"the host closed before job {id} ended: the next one resumes it")
        finally:
            self._lent -= lends

    async def steer(self, id: str, text: str) -> None:
        def steered(job: Job) -> Job:
            if job.status == "done":
                raise SetupError(f"job {id} is done: queue another in session {job.session!r}")
            return replace(job, steering=(*job.steering, clean(text)))

        if not text.strip():
            raise SetupError("the steering is empty: say what the job should do otherwise")
        self._change(id, steered)

    async def cancel(self, id: str) -> Job:
        def cancelled(job: Job) -> Job:
            if job.status not in UNFINISHED:
                return job
            job = replace(job, stopping=True)
            return job if job.status == "running" else jobs.ended(job, Failure(""), time.time())

        self._change(id, cancelled)
        return await self.wait(id)

    async def retry(self, id: str, limits: Limits | None = None) -> Job:
        with self._changing() as put:
            job = put(jobs.retried(self._table.get(id), limits))
            self._lift("failure")
        return job

    async def move(self, id: str, before: str | None = None) -> None:
        with self._changing():
            for job in map(self._table.get, filter(None, [id, before])):
                if job.status != "queued":
                    raise SetupError(f"job {job.id} is {job.status}: only queued jobs have a place")
            self._table.move(id, before or self._table.having(["queued"])[0].id)

    async def delete(self, id: str) -> None:
        await self.cancel(id)
        self._table.delete(id)

    async def pause(self, by: Who = "person", why: str = "") -> None:
        with self._changing():
            if by == "person" or self._table.pause() is None:
                self._table.set_pause(Pause(by, clean(why)))

    async def unpause(self, by: Who = "person") -> None:
        with self._changing():
            if (pause := self._table.pause()) and by not in ("person", pause.by):
                raise SetupError(f"a {pause.by} paused the queue, so only a person can unpause it")
            self._table.set_pause(None)

    async def paused(self) -> Pause | None:
        return self._table.pause()

    def _add(self, work: Work) -> Job:
        now, table = time.time(), self._table
        job = Job(os.urandom(6).hex(), work, now, due=now + work.delay if work.delay else 0)
        with self._changing() as put:
            if work.origin and table.offspring(work.origin) >= jobs.MAX_OFFSPRING:
                raise SetupError(
                    f"this work has led to {jobs.MAX_OFFSPRING} jobs: that is the most"
                )
            ahead = table.mailbox(work.session) if work.session else []
            table.add(job, self._name)
            if len(ahead) >= self._mailbox:
                full = f"{len(ahead)} jobs are queued for session {work.session!r}"
                if work.when_full in ("refuse", "wait"):
                    raise MailboxFull(f"{full}: wait until some have run")
                dropped = table.get(ahead[0]) if work.when_full == "drop_oldest" else job
                put(jobs.stopped(dropped, "failed", MailboxFull.reason, full, now))
            if work.depth == 0:
                self._lift("failure")
            return put(table.get(job.id))

    def _lift(self, by: Who) -> None:
        if (pause := self._table.pause()) and pause.by == by:
            self._table.set_pause(None)

    @contextmanager
    def _changing(self, owner: str | None = None) -> Iterator[Callable[[Job], Job]]:
        """A transaction, with the function that stores a job. News goes out once it commits."""
        changed: dict[str, Job] = {}

        def put(job: Job) -> Job:
            self._table.put(job, owner)
            changed[job.id] = job
            return job

        with self._table.changing():
            yield put
        for id, job in changed.items():
            if id in self._running:
                self._running[id].update(job)
            self._changed(job)
        self._wake(changed)
        self._stirred.set()

    def _change(self, id: str, how: Callable[[Job], Job]) -> None:
        with self._changing() as put:
            put(how(self._table.get(id)))

    async def _news_of(self, id: str) -> None:
        future = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(id, set()).add(future)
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
                    self._tick()
                self._start()
            except JournalError as error:
                _log.warning("%s", error)
                await asyncio.sleep(5)
            with suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await self._stirred.wait()

    def _tick(self) -> None:
        """Hear what other hosts did, and take over from those that are gone."""
        if (version := self._table.version()) != self._version:
            self._version = version
            for id, ticket in self._running.items():
                ticket.update(self._table.get(id))
            self._wake(list(self._waiters))
        for owner in self._table.owners() if self._worker else ():
            if owner != self._name and not self._holder.is_alive(owner):
                self._recover(owner, "queued", "running")
        if set(self._table.owned(self._name, "running")) - set(self._running):
            self._recover(self._name, "running")  # Its ending could not be stored.

    def _recover(self, owner: str, *statuses: Status) -> None:
        with self._changing(self._name) as put:
            for id in [id for each in statuses for id in self._table.owned(owner, each)]:
                if id not in self._running:
                    job = self._table.get(id)
                    put(_crashed(job) if job.status == "running" else job)

    def _start(self) -> None:
        table, room = self._table, self._concurrency + self._lent - len(self._running)
        if room <= 0 or self._worker is None or table.pause():
            return
        if not table.ready(self._name, time.time(), 1):  # Looking takes no lock.
            return
        with self._changing() as put:
            ready = table.ready(self._name, time.time(), room)
            started = [put(replace(job, status="running", starts=job.starts + 1)) for job in ready]
        for job in started:
            ticket = self._running[job.id] = _Ticket(self, job)
            work = self._work(self._worker, ticket)
            ticket.task = asyncio.create_task(work, name=job.id, context=self._context.copy())
            ticket.task.add_done_callback(self._finish)

    async def _work(self, worker: Worker, ticket: _Ticket) -> None:
        _working.set(self)
        await worker(ticket)

    def _finish(self, task: asyncio.Task[None]) -> None:
        id, now = task.get_name(), time.time()
        del self._running[id]
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        with self._changing() as put:
            job = put(jobs.ended(self._table.get(id), error, now))
            if job.status != "failed":
                return
            why = f"job {id} failed: {job.error}"
            if job.work.on_failure == "pause" and self._table.pause() is None:
                self._table.set_pause(Pause("failure", why))
            elif job.work.on_failure == "stop":
                for other in map(self._table.get, self._table.mailbox(job.session)):
                    put(jobs.stopped(other, "failed", "session_stopped", why, now))


def _crashed(job: Job) -> Job:
    job = replace(jobs.ended(job, asyncio.CancelledError(), time.time()), crashes=job.crashes + 1)
    if job.status == "queued" and job.crashes >= MAX_CRASHES:
        why = f"its host died {job.crashes} times while it ran: see whether it is the cause"
        return jobs.stopped(job, "failed", "crashed", why, time.time())
    return job
