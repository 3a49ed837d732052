"""A SQLite file that threads and processes share: the journal, a job queue, a backlog or cycles.

Statements run on the caller's thread, since each takes less time than a hop to another would.
Waiting is what must not block an event loop, so SQLite never waits: a locked file is tried again.
"""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ..core.database_files import WRITERS, DatabaseFiles
from ..core.failures import Failure
from . import sqlite
from .deadlines import current_deadline
from .repositories import keep_out_of_git
from .threads import in_thread
from .write_ahead_log import WriteAheadLog

T = TypeVar("T")

BUSY_SECONDS = 30
_POLL = 0.0009
"""Seconds. An event loop rounds a pause up to whole milliseconds."""
_GIVE_WAY = 0.0049
"""SQLite has no queue for its lock, so a newcomer lets those who have waited longer try first."""
_THREAD_WAIT = 0.01
"""For another thread's statement. One that takes longer counts as a lock."""

_all: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
_all_lock = threading.Lock()


class _Busy(Exception):
    """Another thread or process has the database just now."""


class SqliteFile:
    """A database that is opened, and brought up to date, when it is first used.

    `look` and `change` are for event loops. `rows` and `transaction` block, and are for threads.
    Once one of its files is deleted or replaced, every use fails.

    Args:
        path: The file. It is made if need be, and git is told to ignore it.
        migrations: The folder of its tables' scripts, as for `sqlite.migrate`.
        failure: Makes the error that is raised, from what went wrong.
        pragmas: Settings for the connection, such as "synchronous = NORMAL".
        page_size: In bytes, for a new file.
    """

    def __init__(
        self,
        path: Path,
        migrations: Path,
        failure: Callable[[str], Failure],
        *,
        pragmas: Sequence[str] = (),
        page_size: int | None = None,
    ) -> None:
        self.path = Path(os.path.realpath(path))
        self.files = DatabaseFiles(self.path)
        self._migrations, self._failure = migrations, failure
        self._pragmas, self._page_size = pragmas, page_size
        self._lock = threading.RLock()
        self._opened: tuple[sqlite3.Connection, WriteAheadLog] | None = None
        self._disconnect: Callable[[], object] = lambda: None
        self._closed = False
        with _all_lock:
            _all.add(self)

    async def look(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """Run `read`, again if need be. Raises `LockedPastDeadline` once a run's time is up."""
        deadline = current_deadline()
        last_moment = deadline.last_moment()
        pauses = self._pauses()
        while True:
            try:
                return self._attempt(read)
            except _Busy:
                if time.monotonic() >= last_moment:
                    raise deadline.give_up(str(self.path)) from None
            await asyncio.sleep(next(pauses))

    async def change(self, write: Callable[[sqlite3.Connection], T]) -> T:
        """`look`, in a transaction. No other task runs between its commit and its return."""

        def whole(db: sqlite3.Connection) -> T:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return write(db)

        return await self.look(whole)

    def rows(self, query: str, *values: object) -> list[Any]:
        """Run one statement, and give its rows. It blocks."""
        pauses = self._pauses()
        while True:
            try:
                return self._attempt(lambda db: db.execute(query, values).fetchall())
            except _Busy:
                time.sleep(next(pauses))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the `rows` of a block take effect together, or not at all. It blocks."""
        with self._lock:
            self.rows("BEGIN IMMEDIATE")
            db, log = self._open()
            with self._explained(), db:
                yield
            log.note_commit()

    def open(self) -> None:
        """Make the file and its tables now, rather than at the first use. It blocks."""
        self.rows("SELECT 1")

    async def sync(self) -> None:
        """Wait until what was committed would survive a power cut."""
        with self._explained():
            await in_thread(self._sync_log)

    async def scrub(self) -> None:
        """Leave no trace of rows that were deleted under `secure_delete`. Writers do not wait.

        Raises `sqlite3.Error` or `OSError` as they come.
        """
        await self.look(lambda db: None)
        await in_thread(lambda: self._open()[1].scrub(BUSY_SECONDS))

    def close(self) -> None:
        """Close it for good."""
        with self._lock:
            self._closed = True
            self._suspend()

    def _pauses(self) -> Iterator[float]:
        waited = _GIVE_WAY
        yield waited
        while waited < BUSY_SECONDS:
            pause = min(0.02, max(_POLL, waited / 100))
            waited += pause
            yield pause
        raise self._failure("database is locked")

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if not self._lock.acquire(timeout=_THREAD_WAIT):
            raise _Busy
        try:
            db, log = self._open()
            changes = db.total_changes
            outcome = work(db)
            if db.total_changes != changes and not db.in_transaction:
                log.note_commit()
            return outcome
        except (sqlite3.Error, OSError) as error:
            if sqlite.is_busy(error):
                raise _Busy from None
            raise self._failure(str(error)) from error
        finally:
            self._lock.release()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(str(error)) from error

    def _open(self) -> tuple[sqlite3.Connection, WriteAheadLog]:
        with self._lock:
            if self._closed:
                raise sqlite3.ProgrammingError("it is closed")
            lost = self.files.lost()
            if lost:
                name = Path(lost[0]).name
                raise sqlite3.OperationalError(f"{name} was deleted or replaced while in use")
            if self._opened is None:
                self._opened = self._connect()
            return self._opened

    def _connect(self) -> tuple[sqlite3.Connection, WriteAheadLog]:
        with ExitStack() as stack:
            db = sqlite.connect(self.path, page_size=self._page_size, timeout=0)
            stack.enter_context(closing(db))
            db.execute("PRAGMA wal_autocheckpoint = 0")  # `WriteAheadLog` says why.
            sqlite.migrate(db, self._migrations)
            for pragma in self._pragmas:
                db.execute(f"PRAGMA {pragma}")
            db.execute("PRAGMA schema_version").fetchall()  # A read makes the log's files.
            log = stack.enter_context(closing(WriteAheadLog(self.path, db)))
            self.files.note_opened()
            stack.callback(self.files.note_closed)
            keep_out_of_git(map(Path, [*self.files.names, f"{self.path}{WRITERS}"]))
            self._disconnect = weakref.finalize(self, _disconnect, stack.pop_all(), self._lock)
        return db, log

    def _suspend(self) -> None:
        self._opened = None
        self._disconnect()

    def _sync_log(self) -> None:
        """What `synchronous=FULL` adds to a commit. SQLite keeps no lock on the log's file."""
        with self._lock:
            self._open()
            log = os.open(f"{self.path}-wal", os.O_RDWR)
        try:
            getattr(os, "fdatasync", os.fsync)(log)
        finally:
            os.close(log)


def _disconnect(connections: ExitStack, lock: threading.RLock) -> None:
    with lock:
        connections.close()


_forking: list[SqliteFile] = []


def _before_fork() -> None:
    """A child would inherit SQLite's record of its locks, but not the locks, and so lose writes."""
    _all_lock.acquire()
    _forking.extend(_all)
    for file in _forking:
        file._lock.acquire()
    for file in _forking:
        if not file.files.lost():  # Else it stays as it is, so that every use goes on failing.
            file._suspend()


def _in_parent() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _all_lock.release()


def _in_child() -> None:
    while _forking:
        _forking.pop()._lock = threading.RLock()
    _all_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
