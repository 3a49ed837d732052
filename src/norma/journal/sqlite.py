"""The journal in one SQLite file, which any number of processes may share."""

from __future__ import annotations

import asyncio
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from ..core.failures import JournalError
from ..system import sqlite
from ..system.threads import in_thread
from .facts import Entry, Fact, Note
from .store import Claim, busy, unknown

if TYPE_CHECKING:
    from .holders import Holder

T = TypeVar("T")

_PAGE_BYTES = 8192
"""Tool results of a few kilobytes leave half of each default page empty."""
_BUSY_SECONDS = 30

_PATH_TO_LEAF = """
    WITH RECURSIVE path(id, parent, at, kind, fact) AS (
        SELECT id, parent, at, kind, fact FROM entries
        WHERE id = (SELECT leaf FROM sessions WHERE id = ?)
        UNION ALL
        SELECT e.id, e.parent, e.at, e.kind, e.fact FROM entries e JOIN path ON e.id = path.parent
        WHERE e.id < path.id AND path.kind != ?
    ) SELECT * FROM path
"""
_CLAIM = """
    INSERT INTO sessions (id, epoch, holder, created, updated) VALUES (?1, 1, ?2, ?3, ?3)
    ON CONFLICT (id) DO UPDATE SET epoch = epoch + 1, holder = ?2
"""
_APPEND = """
    INSERT INTO entries (session, parent, at, kind, fact)
    SELECT key, leaf, ?, ?, ? FROM sessions WHERE id = ? AND epoch = ?
"""
_POST = "INSERT INTO inbox (session, note) SELECT key, ? FROM sessions WHERE id = ?"
_INBOX = """
    SELECT id, note FROM inbox WHERE session = (SELECT key FROM sessions WHERE id = ?) ORDER BY id
"""
_DISCARD = "DELETE FROM inbox WHERE id = ?"

_encode = msgspec.json.Encoder().encode
_facts: msgspec.json.Decoder[Fact] = msgspec.json.Decoder(Fact)
_notes: msgspec.json.Decoder[Note] = msgspec.json.Decoder(Note)
_journals: weakref.WeakValueDictionary[Path, SqliteJournal] = weakref.WeakValueDictionary()


class SqliteJournal:
    """Statements run on the caller's thread: each takes less time than a hop to another would.

    Waiting is what must not block an event loop, so a locked database is polled, and a sync goes
    to a thread.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._pid = 0
        self._db: sqlite3.Connection
        self._holder: Holder | None = None
        self._claimed: set[str] = set()

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> SqliteJournal:
        """Agents that name one file share one connection. Nothing is opened until it is used."""
        path = Path(place).expanduser().resolve()
        journal = _journals.get(path)
        if journal is None or (journal._pid and not path.exists()):
            journal = _journals[path] = cls(path)
        return journal

    def new_id(self) -> str:
        return os.urandom(16).hex()

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        first = "" if whole else "compacted"
        rows = await self._do(lambda db: db.execute(_PATH_TO_LEAF, (session, first)).fetchall())
        if rows and rows[-1][1] is not None and rows[-1][3] != first:
            raise self._damaged(f"entry {rows[-1][1]} of session {session!r} is missing")
        return [Entry(at, self._decode(_facts, id, fact)) for id, _, at, _, fact in reversed(rows)]

    async def claim(self, session: str) -> Claim:
        def take(db: sqlite3.Connection) -> Claim:
            holder = self._own_holder()
            with db:
                db.execute("BEGIN IMMEDIATE")
                found = db.execute("SELECT holder, epoch FROM sessions WHERE id = ?", (session,))
                other, epoch = found.fetchone() or (None, 0)
                foreign = other not in (None, holder.name)
                if session in self._claimed or (foreign and holder.is_alive(str(other))):
                    raise busy(session)
                db.execute(_CLAIM, (session, holder.name, time.time()))
            self._claimed.add(session)
            return Claim(session, epoch + 1)

        return await self._do(take)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        kind, fact = entry.fact.__struct_config__.tag, _encode(entry.fact)

        def add(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                added = db.execute(_APPEND, (entry.at, kind, fact, *claim))
                if not added.rowcount:
                    raise busy(claim.session)
                db.execute(
                    "UPDATE sessions SET leaf = ?, updated = ? WHERE id = ?",
                    (added.lastrowid, entry.at, claim.session),
                )
                if note is not None:
                    db.execute(_DISCARD, (note,))

        await self._do(add)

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

    async def release(self, claim: Claim, *, finished: bool) -> None:
        free = "UPDATE sessions SET holder = NULL WHERE id = ? AND epoch = ?"
        try:
            await self._do(lambda db: db.execute(free, claim))
        finally:
            self._claimed.discard(claim.session)

    async def post(self, session: str, note: Note) -> None:
        if not await self._do(lambda db: db.execute(_POST, (_encode(note), session)).rowcount):
            raise unknown(session)

    async def inbox(self, session: str) -> list[tuple[int, Note]]:
        rows = await self._do(lambda db: db.execute(_INBOX, (session,)).fetchall())
        return [(id, self._decode(_notes, id, note)) for id, note in rows]

    async def discard(self, session: str, note: int) -> None:
        await self._do(lambda db: db.execute(_DISCARD, (note,)))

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
            pause = random.uniform(0.0005, min(0.02, 0.001 + waited / 4))
            waited += pause
            await asyncio.sleep(pause)

    def _open(self) -> None:
        """A forked child opens its own connection, and does not inherit its parent's claims."""
        db = sqlite.connect(self.path, page_size=_PAGE_BYTES)
        weakref.finalize(self, _close, db, os.getpid())
        sqlite.migrate(db, Path(__file__).with_name("migrations"))
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA busy_timeout = 0")
        self._db, self._pid, self._holder, self._claimed = db, os.getpid(), None, set()

    def _own_holder(self) -> Holder:
        if self._holder is None:
            from .holders import Holder

            self._holder = Holder(self.path)
            weakref.finalize(self, self._holder.close)
        return self._holder

    def _decode(self, decoder: msgspec.json.Decoder[T], id: int, data: Any) -> T:
        try:
            return decoder.decode(data)
        except (ValueError, TypeError) as error:
            raise self._damaged(f"entry {id} cannot be read ({error})") from None

    def _damaged(self, how: str) -> JournalError:
        return JournalError(
            f"the journal {self.path} is damaged: {how}; other sessions may be whole"
        )

    def _unusable(self, error: Exception) -> JournalError:
        return JournalError(
            f"cannot use the journal {self.path}: {error}; mend that, or name another"
        )


def _close(db: sqlite3.Connection, pid: int) -> None:
    if os.getpid() == pid:
        db.close()
