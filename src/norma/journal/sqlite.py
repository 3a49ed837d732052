"""The journal in one SQLite file, which any number of processes may share."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..core.failures import JournalError
from ..system import sqlite
from ..system.threads import in_thread
from .checkpoints import Checkpoints
from .database import Transaction
from .store import Claim
from .tables import MIGRATIONS, SqlJournal

if TYPE_CHECKING:
    from .holders import Holder

T = TypeVar("T")

_PAGE_BYTES = 8192
"""Tool results of a few kilobytes leave half of each default page empty."""
_BUSY_SECONDS = 30

_journals: weakref.WeakValueDictionary[Path, SqliteJournal] = weakref.WeakValueDictionary()


class SqliteJournal(SqlJournal):
    """Statements run on the caller's thread: each takes less time than a hop to another would.

    Waiting is what must not block an event loop, so a locked database is polled, and a sync goes
    to a thread.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._lock = threading.RLock()
        self._pid = 0
        self._db: sqlite3.Connection
        self._checkpoints: Checkpoints
        self._holder: Holder | None = None

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> SqliteJournal:
        """Agents that name one file share one connection. Nothing is opened until it is used."""
        path = Path(place).expanduser().resolve()
        journal = _journals.get(path)
        if journal is None or (journal._pid and not path.exists()):
            journal = _journals[path] = cls(path)
        return journal

    async def erase(self, claims: Sequence[Claim]) -> None:
        await super().erase(claims)
        try:
            await in_thread(self._rewrite)
        except (sqlite3.Error, OSError) as error:
            raise JournalError(
                f"it is deleted, but {self.path} may keep traces until the next deletion: {error}"
            ) from error

    def _rewrite(self) -> None:
        """Even with `secure_delete`, copies of rows stay in the log and in the gaps of pages."""
        with closing(sqlite.connect(self.path)) as db:
            db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
            db.execute("VACUUM")
            deadline = time.monotonic() + _BUSY_SECONDS
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("another program is reading it")
                time.sleep(0.005)  # SQLite waits for readers, but not for another checkpoint.

    async def sync(self) -> None:
        try:
            await in_thread(self._sync_log)
        except OSError as error:
            raise self._unusable(error) from error

    def _sync_log(self) -> None:
        """What `synchronous=FULL` adds to a commit. SQLite keeps no lock on the log's file."""
        log = os.open(f"{self.path}-wal", os.O_RDWR)
        try:
            getattr(os, "fdatasync", os.fsync)(log)
        finally:
            os.close(log)

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        def whole(db: sqlite3.Connection) -> T:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        done = await self._do(whole)
        self._checkpoints.count_commit()
        return done

    async def look(self, work: Callable[[Transaction], T]) -> T:
        return await self._do(work)

    def holder(self) -> str:
        return self._own_holder().name

    def is_alive(self, db: Transaction, holder: str) -> bool:
        return holder == self.holder() or self._own_holder().is_alive(holder)

    async def _do(self, work: Callable[[sqlite3.Connection], T]) -> T:
        waited = 0.0
        while True:
            try:
                with self._lock:
                    if self._pid != os.getpid():
                        self._open()
                    return work(self._db)
            except (sqlite3.Error, OSError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY or waited > _BUSY_SECONDS:
                    raise self._unusable(error) from error
            pause = min(0.02, 0.001 + waited / 100)  # Backing off sooner would favour newcomers.
            waited += pause
            await asyncio.sleep(pause)

    def _open(self) -> None:
        """A forked child opens its own connection, and does not inherit its parent's claims."""
        db = sqlite.connect(self.path, page_size=_PAGE_BYTES)
        weakref.finalize(self, _close, db, self._lock, os.getpid())
        sqlite.migrate(db, MIGRATIONS)
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA wal_autocheckpoint = 8000")  # For when a few commits are very large.
        db.execute("PRAGMA busy_timeout = 0")
        self._checkpoints = Checkpoints(self.path)
        weakref.finalize(self, _close, self._checkpoints, self._lock, os.getpid())
        self._db, self._pid, self._holder = db, os.getpid(), None

    def _own_holder(self) -> Holder:
        if self._holder is None:
            from .holders import Holder

            self._holder = Holder(self.path)
            weakref.finalize(self, self._holder.close)
        return self._holder


def _close(db: sqlite3.Connection | Checkpoints, lock: threading.RLock, pid: int) -> None:
    if os.getpid() == pid:
        with lock:
            db.close()
