"""The journal in one SQLite file, which any number of processes may share."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..core.failures import JournalError
from ..system.threads import in_thread
from .connection import BUSY_SECONDS, Connection
from .database import Transaction
from .store import Claim
from .tables import SqlJournal

if TYPE_CHECKING:
    from .holders import Holder

T = TypeVar("T")

_POLL = 0.0009
"""Seconds. An event loop rounds a pause up to whole milliseconds."""
_GIVE_WAY = 0.0049
"""SQLite has no queue for its lock, so a newcomer lets those who have waited longer try first."""

_by_path: weakref.WeakValueDictionary[Path, SqliteJournal] = weakref.WeakValueDictionary()
_all: weakref.WeakSet[SqliteJournal] = weakref.WeakSet()


class SqliteJournal(SqlJournal):
    """Statements run on the caller's thread: each takes less time than a hop to another would.

    Waiting is what must not block an event loop, so a locked database is polled, and a sync goes
    to a thread.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._close: Callable[[], object] | None = None
        self._holder: Holder | None = None
        _all.add(self)

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> SqliteJournal:
        """Agents that name one file share one connection. Nothing is opened until it is used."""
        path = Path(place).expanduser().resolve()
        journal = _by_path.get(path)
        if journal is None or (journal._connection and not path.exists()):
            journal = _by_path[path] = cls(path)
        return journal

    async def erase(self, claims: Sequence[Claim]) -> None:
        await super().erase(claims)
        try:
            await in_thread(lambda: self._opened().rewrite())
        except (sqlite3.Error, OSError) as error:
            raise JournalError(
                f"it is deleted, but {self.path} may keep traces until the next deletion: {error}"
            ) from error

    async def sync(self) -> None:
        try:
            await in_thread(self._sync_log)
        except (sqlite3.Error, OSError) as error:
            raise self._unusable(error) from error

    def _sync_log(self) -> None:
        """What `synchronous=FULL` adds to a commit. SQLite keeps no lock on the log's file."""
        with self._lock:
            self._opened()
            log = os.open(f"{self.path}-wal", os.O_RDWR)
        try:
            getattr(os, "fdatasync", os.fsync)(log)
        finally:
            os.close(log)

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        def whole(connection: Connection) -> T:
            with connection.db as db:
                db.execute("BEGIN IMMEDIATE")
                done = work(db)
            connection.count_commit()
            return done

        return await self._do(whole)

    async def look(self, work: Callable[[Transaction], T]) -> T:
        return await self._do(lambda connection: work(connection.db))

    def holder(self) -> str:
        return self._own_holder().name

    def is_alive(self, db: Transaction, holder: str) -> bool:
        return holder == self.holder() or self._own_holder().is_alive(holder)

    async def _do(self, work: Callable[[Connection], T]) -> T:
        waited = 0.0
        while True:
            try:
                with self._lock:
                    return work(self._connection or self._opened())
            except (sqlite3.Error, OSError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                    raise self._unusable(error) from error
            pause = min(0.02, max(_POLL, waited / 100)) if waited else _GIVE_WAY
            waited += pause
            await asyncio.sleep(pause)

    def _opened(self) -> Connection:
        with self._lock:
            if self._connection is None:
                self._connection = Connection(self.path)
                self._close = weakref.finalize(self, _close, self._connection, self._lock)
            return self._connection

    def _own_holder(self) -> Holder:
        if self._holder is None:
            from .holders import Holder

            self._holder = Holder(self.path)
            weakref.finalize(self, self._holder.close)
        return self._holder


def _close(connection: Connection, lock: threading.RLock) -> None:
    with lock:
        connection.close()


_forking: list[SqliteJournal] = []
_one_fork = threading.Lock()


def _before_fork() -> None:
    """A child would inherit SQLite's record of its locks, but not the locks, and so lose writes."""
    _one_fork.acquire()
    _forking.extend(_all)
    for journal in _forking:
        journal._lock.acquire()
    for journal in _forking:
        journal._connection = None
        if journal._close is not None:
            journal._close()


def _in_parent() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _one_fork.release()


def _in_child() -> None:
    """Nor does it inherit its parent's claims."""
    while _forking:
        journal = _forking.pop()
        journal._lock, journal._holder = threading.RLock(), None
    _one_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
