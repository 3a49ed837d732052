"""The journal in PostgreSQL, which any number of machines may share."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import math
import os
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import psycopg
from psycopg import errors

from ...core.failures import JournalError
from ...core.text import one_line
from ...system.deadlines import current_deadline
from ...system.threads import job_for
from ..cancels import Unstoppable
from ..database import Transaction
from ..facts import Entry, Fact
from ..store import Claim
from ..tables import MIGRATIONS, SqlJournal, unusable
from . import lease, schema
from .address import Address
from .pool import ConnectionPool, Statements

T = TypeVar("T")

_CONNECTIONS = 4
_GRACE_SECONDS = 0.5
"""Past a deadline. A transaction is a few round trips."""
_PASSING = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
)
"""After one of these, nothing was written and another try may succeed."""

_journals: dict[str, PostgresJournal] = {}


class Fence(Protocol):
    """What a task works under, when its right to work can be given to another process."""

    journal: PostgresJournal

    def check(self, db: Transaction) -> None:
        """Part of each claim and append. It raises `SessionBusy` once that right is gone."""

    async def before(self, session: str, fact: Fact) -> None:
        """Make safe whatever the fact will say has happened."""


fence: contextvars.ContextVar[Fence | None] = contextvars.ContextVar("norma_fence", default=None)


class PostgresJournal(SqlJournal):
    """The journal in one schema of a database, used from a few threads. Get one with `at`."""

    remote = True
    for_update = " FOR UPDATE"

    def __init__(self, address: Address) -> None:
        super().__init__(address.name)
        self._address = address
        self.lease = address.lease
        self.commit_lag = address.lease
        self._ready = False
        self._failing_since: float | None = None
        self._start()

    @classmethod
    def at(cls, url: str) -> PostgresJournal:
        """The journal at a URL.

        Agents that name one URL share one pool. Nothing is opened until it is used.
        """
        return _journals.get(url) or _journals.setdefault(url, cls(Address.parse(url)))

    def _start(self) -> None:
        self._threads = ThreadPoolExecutor(_CONNECTIONS, "norma-postgres")
        self._pool = ConnectionPool(self._address)
        self._lease = lease.Lease(self._address)
        self._preparing = threading.Lock()

    def close(self) -> None:
        """End the lease and the connections, as happens at exit. Using it again makes new ones."""
        self._threads.shutdown()
        self._lease.close()
        self._pool.close()
        self._start()

    async def migrate(self, folder: Path) -> None:
        """Make or update further tables beside the journal's."""
        await self._do(partial(schema.migrate, schema=self._address.schema, folder=folder), True)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        """Append, once the task's fence, if it has one, has made the fact safe to record."""
        around = fence.get()
        if around and around.journal is self:
            await around.before(claim.session, entry.fact)
        await super().append(claim, entry, note)

    def _check_writer(self, db: Transaction) -> None:
        around = fence.get()
        if around and around.journal is self:
            around.check(db)

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a thread, and try again through an outage shorter than the lease."""
        return await self._do(work, writes=True)

    async def transact_briefly(self, work: Callable[[Transaction], T], *, must_last: bool) -> T:
        """Commit first, and only then wait for the disk, if the work `must_last`."""

        def briefly(db: Statements) -> T:
            db.unlock_early(must_last)
            return work(db)

        return await self._do(briefly, writes=True)

    async def look(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a thread, with each query as a transaction of its own."""
        return await self._do(work, writes=False)

    async def sync(self) -> None:
        """Do nothing, since every commit has already waited for the server's disk."""

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """Release the claim or, if that fails, leave it for the lease's next renewal to release."""
        try:
            await super().release(claim, finished=finished)
        except (JournalError, asyncio.CancelledError):
            self._lease.unreleased.append(claim)
            raise

    def holder(self) -> str:
        """The name of this process's lease, which is started or renewed if need be."""
        self._lease.keep()
        return self._lease.name

    def is_alive(self, db: Transaction, holder: str) -> bool:
        """Whether it is this process, or one whose lease has not run out."""
        return holder == self._lease.name or lease.is_alive(db, holder)

    def _hold_branches(self, db: Transaction) -> None:
        db.execute("SELECT FROM versions WHERE part = 'journal' FOR UPDATE", ())

    async def _do(self, work: Callable[[Statements], T], writes: bool) -> T:
        """Only a deadline ends the wait for a write, which is then undone if it still can be."""
        done: asyncio.Future[T] = Unstoppable() if writes else asyncio.Future()

        def unless_given_up(db: Statements) -> T:
            outcome = work(db)
            if done.done():
                raise psycopg.Error("nobody waits for it any more")
            return outcome

        job = job_for(done, partial(self._patiently, unless_given_up, writes))

        def unless_done() -> None:
            if not done.done():
                report = job()
                report()

        self._threads.submit(unless_done)
        deadline = current_deadline()
        if deadline.at == math.inf:
            return await done

        def give_up() -> None:
            if not done.done():
                done.set_exception(deadline.give_up(self.name))

        seconds = deadline.last_moment(_GRACE_SECONDS) - time.monotonic()
        timer = done.get_loop().call_later(seconds, give_up)
        try:
            return await done
        finally:
            timer.cancel()

    def _refused(self, error: psycopg.Error) -> JournalError:
        why = error.diag.message_primary or str(error).partition("\n")[0]
        return unusable(self.name, one_line(why))

    def _patiently(self, work: Callable[[Statements], T], writes: bool) -> T:
        """An outage is waited out for as long as a lease lasts. After that, each try fails fast."""
        began = time.monotonic()
        tries = 0
        while True:
            try:
                self._prepare()
                outcome = self._pool.run(work, writes=writes)
            except psycopg.Error as error:
                since = min(began, self._failing_since or began)
                self._failing_since = since
                late = tries > 0 and time.monotonic() - since > self.lease
                if late or not (self._ready and isinstance(error, _PASSING)):
                    self._failing_since = since if late else None
                    raise self._refused(error) from None
                time.sleep(random.uniform(0, min(0.25, 0.02 * tries)))
                tries += 1
            else:
                self._failing_since = None
                return outcome

    def _prepare(self) -> None:
        with self._preparing:
            if not self._ready:
                self._pool.run(lambda db: schema.migrate(db, self._address.schema, MIGRATIONS))
                self._ready = True


@atexit.register
def _close_all() -> None:
    for journal in _journals.values():
        journal.close()


_inherited: list[object] = []
"""A forked child must neither use nor close its parent's connections."""


def _start_all() -> None:
    for journal in _journals.values():
        _inherited.append((journal._pool, journal._lease))
        journal._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_all)
