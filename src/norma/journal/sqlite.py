"""The journal in one SQLite file, which any number of processes may share."""

from __future__ import annotations

import asyncio
import os
import random
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from ..core.failures import JournalError
from ..system import sqlite
from ..system.threads import in_thread
from . import statements as sql
from .database import Transaction
from .facts import Entry, Fact, Note
from .store import LABELLING, About, Claim, Journal, Stored, busy, relabel, status, unknown

if TYPE_CHECKING:
    from .holders import Holder

T = TypeVar("T")

_PAGE_BYTES = 8192
"""Tool results of a few kilobytes leave half of each default page empty."""
_BUSY_SECONDS = 30
_SCAN_ROWS = 500

_encode = msgspec.json.Encoder().encode
_facts: msgspec.json.Decoder[Fact] = msgspec.json.Decoder(Fact)
_notes: msgspec.json.Decoder[Note] = msgspec.json.Decoder(Note)
_journals: weakref.WeakValueDictionary[Path, SqliteJournal] = weakref.WeakValueDictionary()


class SqliteJournal(Journal):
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
        rows = await self._path(session, "" if whole else "compacted")
        return [self._entry(id, at, fact) for id, _, _, at, _, fact in rows]

    async def lineage(self, session: str) -> Sequence[Stored]:
        rows, names = await self._path(session, ""), {}
        for key in {row[2] for row in rows}:
            names[key] = next((id for (id,) in await self._rows(sql.NAME, key) if id), "")
        return [
            Stored(id, names[key], self._entry(id, at, fact)) for id, _, key, at, _, fact in rows
        ]

    async def _path(self, session: str, first: str) -> list[Any]:
        """Back from the leaf to an entry of the kind `first`, or to the root; oldest first."""
        rows = await self._rows(sql.PATH_TO_LEAF, session, first)
        if not rows and (await self._rows(sql.ABOUT, session)):
            raise self._damaged(f"the last entry of session {session!r} is missing")
        if rows and rows[-1][1] is not None and rows[-1][4] != first:
            raise self._damaged(f"entry {rows[-1][1]} of session {session!r} is missing")
        return rows[::-1]

    async def scan(self, kinds: Collection[str], since: float = 0) -> AsyncIterator[Stored]:
        query, id = sql.SCAN.format(", ".join("?" * len(kinds))), 0
        while rows := await self._rows(query, id, since, *kinds, _SCAN_ROWS):
            for id, session, at, fact in rows:
                yield Stored(id, session, self._entry(id, at, fact))
            await asyncio.sleep(0)

    async def about(self, session: str) -> About | None:
        return next(iter(await self._abouts(sql.ABOUT, session)), None)

    async def sessions(
        self, *, root: str | None = None, parent: str | None = None, limit: int | None = None
    ) -> list[About]:
        query = sql.SESSIONS.format("parent IS NULL" if parent is None else "parent = ?3")
        most = sys.maxsize if limit is None else min(limit, sys.maxsize)
        return await self._abouts(query, root, most, *([] if parent is None else [parent]))

    async def _abouts(self, query: str, *values: object) -> list[About]:
        def listed(db: sqlite3.Connection) -> list[About]:
            rows = db.execute(query, values).fetchall()
            return [
                About(id, title or "", root, parent, reason or unended(id, holder), *times)
                for id, title, root, parent, reason, holder, *times in rows
            ]

        def unended(session: str, holder: str | None) -> str:
            return status(self._is_held(session, holder), None)

        return await self._do(listed)

    def _is_held(self, session: str, holder: str | None) -> bool:
        if holder is None or holder == self._own_holder().name:
            return session in self._claimed
        return self._own_holder().is_alive(holder)

    async def claim(
        self, session: str, *, root: str | None = None, parent: str | None = None
    ) -> Claim:
        def take(db: sqlite3.Connection) -> Claim:
            holder = self._own_holder()
            with db:
                db.execute("BEGIN IMMEDIATE")
                other, epoch = db.execute(sql.HOLDER, (session,)).fetchone() or (None, 0)
                if self._is_held(session, other):
                    raise busy(session)
                db.execute(sql.CLAIM, (session, holder.name, time.time(), root, parent))
            self._claimed.add(session)
            return Claim(session, epoch + 1)

        return await self._do(take)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        def add(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                _append(db, claim, entry)
                if note is not None:
                    db.execute(sql.DISCARD, (note,))

        await self._do(add)

    async def graft(self, claim: Claim, kept: Sequence[Stored], added: Sequence[Entry]) -> None:
        leaf = kept[-1].id if kept else None
        shared = next((each.id for each in reversed(kept) if each.session != claim.session), None)
        title = None
        for each in kept:
            title = title or relabel(each.entry.fact, None, None)[0]

        def grow(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if kept and not db.execute(sql.STILL_THERE, (leaf, kept[-1].entry.at)).fetchone():
                    raise unknown(kept[-1].session)
                if not db.execute(sql.GRAFT, (leaf, shared, title, *claim)).rowcount:
                    raise busy(claim.session)
                for entry in added:
                    _append(db, claim, entry)
                db.execute(sql.TOUCH, (time.time(), claim.session))
                db.execute(sql.EMPTY_INBOX, (claim.session,))

        await self._do(grow)

    async def erase(self, claims: Sequence[Claim]) -> None:
        def remove(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for claim in claims:
                    db.execute(sql.EMPTY_INBOX, (claim.session,))
                    if not db.execute(sql.BURY, claim).rowcount:
                        raise busy(claim.session)
                db.execute(sql.ERASE_ENTRIES)
                db.execute(sql.ERASE_SESSIONS)

        await self._do(remove)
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
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program is reading it")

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
        try:
            await self._do(lambda db: db.execute(sql.RELEASE, claim))
        finally:
            self._claimed.discard(claim.session)

    async def post(self, session: str, note: Note) -> None:
        if not await self._do(lambda db: db.execute(sql.POST, (_encode(note), session)).rowcount):
            raise unknown(session)

    async def inbox(self, session: str) -> list[tuple[int, Note]]:
        rows = await self._rows(sql.INBOX, session)
        return [(id, self._decode(_notes, id, note)) for id, note in rows]

    async def discard(self, session: str, note: int) -> None:
        await self._do(lambda db: db.execute(sql.DISCARD, (note,)))

    for_update = ""

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        def whole(db: sqlite3.Connection) -> T:
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)

        return await self._do(whole)

    def holder(self) -> str:
        return self._own_holder().name

    def is_alive(self, db: Transaction, holder: str) -> bool:
        return holder == self.holder() or self._own_holder().is_alive(holder)

    async def _rows(self, query: str, *values: object) -> list[Any]:
        return await self._do(lambda db: db.execute(query, values).fetchall())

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
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA busy_timeout = 0")
        self._db, self._pid, self._holder, self._claimed = db, os.getpid(), None, set()

    def _own_holder(self) -> Holder:
        if self._holder is None:
            from .holders import Holder

            self._holder = Holder(self.path)
            weakref.finalize(self, self._holder.close)
        return self._holder

    def _entry(self, id: int, at: object, fact: bytes) -> Entry:
        if not isinstance(at, float):
            raise self._damaged(f"entry {id} cannot be read (it has no time)")
        return Entry(at, self._decode(_facts, id, fact))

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


def _append(db: sqlite3.Connection, claim: Claim, entry: Entry) -> None:
    at, fact = entry
    added = db.execute(sql.APPEND, (at, fact.__struct_config__.tag, _encode(fact), *claim))
    if not added.rowcount:
        raise busy(claim.session)
    db.execute(sql.MOVE_LEAF, (added.lastrowid, at, claim.session))
    if type(fact) in LABELLING:
        labels = db.execute(sql.LABELS, (claim.session,)).fetchone()
        db.execute(sql.RELABEL, (*relabel(fact, *labels), claim.session))


def _close(db: sqlite3.Connection, pid: int) -> None:
    if os.getpid() == pid:
        db.close()
