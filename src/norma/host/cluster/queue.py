"""A worker's queue. PostgreSQL has the jobs and their leases; Temporal says where each one starts.

A job that has started needs nothing more of Temporal. Its task outlives the activity that began it.
"""

import asyncio
import contextvars
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from importlib.metadata import version
from importlib.util import find_spec

from msgspec.structs import replace

from ...core.failures import JournalError, SessionBusy
from ...journal.database import Transaction
from ...journal.postgres.journal import PostgresJournal, fence
from ..interface import MAILBOX, check_count
from ..jobs import Job, Worker
from ..money import check_budgets
from . import status
from .rows import SIGNALS, SharedRows, Signals
from .shared_queue import SharedQueue
from .temporal import Slots, Temporal, TemporalError
from .terms import QueueTerms
from .ticket import ClusterTicket

_SIGNALS_AT_ONCE = 20
_AFTER_OUTAGE_SECONDS = 2

_log = logging.getLogger("norma")


class _Outage:
    """Whether a server is away. That is logged once as it begins, and once as it ends."""

    def __init__(self, server: str, meanwhile: str) -> None:
        self._server = server
        self._meanwhile = meanwhile
        self.is_on = False

    def begin(self, error: Exception) -> None:
        if not self.is_on:
            _log.warning("%s is away, so %s: %s", self._server, self._meanwhile, error)
        self.is_on = True

    def end(self) -> None:
        if self.is_on:
            _log.warning("%s is back", self._server)
        self.is_on = False


class ClusterQueue(SharedQueue):
    """The queue of one workspace, as one of its workers has it. Open it with `async with`.

    Args:
        address: Temporal's. If None, its own settings give that.
        terms: The worker's own, which are joined to the queue's.
        replace_terms: Whether they take the place of the queue's instead.
        id: What the worker is listed as.

    Raises:
        SetupError: Temporal, its namespace or one of the queue's budgets cannot be used.
    """

    def __init__(
        self,
        journal: PostgresJournal,
        address: str | None,
        workspace: str,
        worker: Worker,
        changed: Callable[[Job], object] = lambda job: None,
        *,
        concurrency: int = 2,
        mailbox: int = MAILBOX,
        terms: QueueTerms | None = None,
        replace_terms: bool = False,
        id: str = "",
    ) -> None:
        super().__init__(journal, workspace, changed, mailbox=mailbox)
        check_count("concurrency", concurrency, 1)
        self.terms = terms or QueueTerms()
        """Once it is open, the queue's as they were then."""
        self._replace_terms = replace_terms
        self._address = address
        self._worker = worker
        self._slots = Slots(concurrency)
        self._about = status.WorkerStatus(
            id=id or status.new_worker_id(),
            machine=socket.gethostname(),
            pid=os.getpid(),
            release=version("norma-agent"),
            started=time.time(),
            concurrency=concurrency,
        )
        self._at_work: dict[str, asyncio.Task[None]] = {}
        """By mailbox, from before a job is taken up until its ending is stored."""
        self._has_lost_endings = False
        self._database_outage = _Outage("PostgreSQL", "nothing is sent and no tool starts")
        self._temporal_outage = _Outage("Temporal", "running jobs go on and no other starts")

    async def _start(self, stack: AsyncExitStack) -> None:
        self.temporal = await Temporal.connect(self._address, self._name, self.journal.lease)
        own, replaces = self.terms, self._replace_terms
        self.terms = await self.change(lambda rows: rows.join(own, replace=replaces))
        await check_budgets(self.journal, self.terms.limits.accounts)
        await self.change(SharedRows.prune)
        await self.change(SharedRows.stir_all)
        await self.journal.transact(self._enrol)
        stack.push_async_callback(self._leave)
        if find_spec("opentelemetry"):
            from .metrics import reporting

            stack.enter_context(reporting(self.journal, self.workspace))
        for chore in (self._waker.run, self._tell_temporal, self._keep_house):
            self._keep_doing(chore(), stack)
        self._stop_polling = asyncio.Event()
        polling = self.temporal.poll(self._activity, self._slots, self._stop_polling)
        self._polling = asyncio.create_task(polling, context=contextvars.Context())
        stack.push_async_callback(self._stop_working)

    def server_checks(self) -> dict[str, Awaitable[object]]:
        """A worker needs Temporal too."""
        return super().server_checks() | {"temporal": self.temporal.check()}

    def stop_taking(self) -> None:
        """Stop asking Temporal for work."""
        super().stop_taking()
        self._stop_polling.set()
        self.changes.announce(self._about.id)

    async def _stop_working(self) -> None:
        """Running jobs go back to the queue, for another worker to resume."""
        self.stop_taking()
        tasks = list(self._at_work.values())
        for task in tasks:
            task.cancel()
        await asyncio.wait([*tasks, self._polling])

    async def _leave(self) -> None:
        def leave(rows: SharedRows) -> None:
            rows.recover_own(self._owner(), ())

        with suppress(JournalError):  # Its lease runs out instead.
            await self.change(leave)
            await self.journal.transact(lambda db: status.strike_off(db, self._about.id))

    def _owner(self) -> str:
        """Inside a transaction, since it may renew the lease."""
        return f"{self.journal.holder()} {self._about.id}"

    def _lending(self) -> AbstractContextManager[None]:
        return self._slots.lent() if fence.get() else nullcontext()

    def _note(self, job: Job) -> None:
        self._waker.note(job)
        super()._note(job)

    async def _activity(self, mailbox: str) -> float | None:
        """Run the mailbox's next job, and say how soon Temporal is to have it looked at again."""
        if mailbox not in self._at_work and self.is_taking:
            work = self._run_next(mailbox)
            self._at_work[mailbox] = asyncio.create_task(work, context=contextvars.Context())
        if task := self._at_work.get(mailbox):
            with self._slots.used_by(task):
                await asyncio.wait([task])
        if self._database_outage.is_on:  # It may answer reads and still refuse to start a job.
            return _AFTER_OUTAGE_SECONDS
        try:
            return await self.look(lambda rows: rows.seconds_to_next(mailbox))
        except JournalError as error:
            self._database_outage.begin(error)
            return _AFTER_OUTAGE_SECONDS

    async def _run_next(self, mailbox: str) -> None:
        def take_up(rows: SharedRows) -> ClusterTicket | None:
            job = rows.take_up(mailbox, self._owner())
            if job is None:
                return None
            return ClusterTicket(self, job, rows.terms() or self.terms)

        ticket = None
        try:
            if ticket := await self.change(take_up):
                await ticket.work(self._worker)
        except SessionBusy:
            pass  # It has passed to another worker.
        except JournalError as error:
            if ticket:
                _log.warning("%s stops until it can go on: %s", ticket.job.id, error)
            else:  # Temporal offers every queued job again and again meanwhile.
                self._database_outage.begin(error)
            self._has_lost_endings = True
            self.changes.announce(self._about.id)
        finally:
            del self._at_work[mailbox]

    async def _tell_temporal(self) -> None:
        """Pass on the signals that any process has left. One that fails is tried again later."""
        seconds = self.journal.lease / 3

        def take(db: Transaction) -> Signals:
            return SharedRows(db, self.workspace).take_unsignalled(seconds, _SIGNALS_AT_ONCE)

        with self.changes.watching(SIGNALS) as has_signals:
            while True:
                has_signals.clear()
                with suppress(JournalError):
                    while signals := await self.journal.transact(take):
                        if not await self._signal(signals):
                            break
                await _set_or_after(has_signals, seconds)

    async def _signal(self, signals: Signals) -> bool:
        told: list[int] = []

        async def tell(id: int, mailbox: str) -> None:
            with suppress(TemporalError):
                await self.temporal.stir(mailbox)
                told.append(id)

        await asyncio.gather(*(tell(*each) for each in signals))
        if told:
            await self.journal.transact(lambda db: SharedRows(db, self.workspace).signalled(told))
        return bool(told)

    async def _keep_house(self) -> None:
        """Look at both servers, keep this worker listed, and give up what an outage left to it."""
        with self.changes.watching(self._about.id) as is_needed:
            while True:
                await _set_or_after(is_needed, self.journal.lease / 3)
                is_needed.clear()
                try:
                    await self.temporal.check()
                    self._temporal_outage.end()
                except TemporalError as error:
                    self._temporal_outage.begin(error)
                try:
                    await self.journal.transact(self._enrol)
                    await self._recover_own()
                    self._database_outage.end()
                except JournalError as error:
                    self._database_outage.begin(error)

    async def _recover_own(self) -> None:
        if not self._has_lost_endings:
            return
        self._has_lost_endings = False
        try:
            await self.change(lambda rows: rows.recover_own(self._owner(), self._at_work))
        except JournalError:
            self._has_lost_endings = True
            raise

    def _enrol(self, db: Transaction) -> None:
        state = "working"
        if not self.is_taking:
            state = "draining"
        elif self._temporal_outage.is_on:
            state = "without Temporal"
        status.enrol(db, self.workspace, self.journal.holder(), replace(self._about, state=state))


async def _set_or_after(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
