"""The journal as SQL tables: all that is the same in SQLite and in PostgreSQL."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.failures import JournalError
from . import statements as sql
from .database import Database, Transaction
from .facts import Entry, Fact, InboxNote
from .owners import ANYONE, Tenancy
from .state import LAYOUT, State
from .store import (
    TITLING,
    About,
    Claim,
    ExpiredAsk,
    Journal,
    Stored,
    Tip,
    busy,
    retitle,
    status,
    unknown,
)
from .sweeping import PAUSE, ROWS_AT_ONCE, sweep

T = TypeVar("T")

MIGRATIONS = Path(__file__).with_name("migrations")
_SCAN_ROWS = 500
_IDS_AT_ONCE = 2000

_encode = msgspec.json.Encoder().encode
_facts: msgspec.json.Decoder[Fact] = msgspec.json.Decoder(Fact)
_notes: msgspec.json.Decoder[InboxNote] = msgspec.json.Decoder(InboxNote)
_expired = msgspec.json.Decoder(ExpiredAsk)


class SqlJournal(Journal, Database):
    """A journal in SQL tables. A subclass supplies transactions, and says who is alive."""

    stored = True
    for_update = ""

    def __init__(self, name: str) -> None:
        self.name = name
        """For messages, so it has no password."""
        self._claimed: dict[tuple[int, str], object] = {}
        """By process and session, since a forked child does not inherit its parent's claims."""

    def _hold_branches(self, db: Transaction) -> None:
        """Keep other grafts and erasures out, where transactions run side by side."""

    def _check_writer(self, db: Transaction) -> None:
        """Raise if this task may neither claim nor append, whatever its epoch."""

    def new_id(self) -> str:
        """A random id. Nothing is stored until it is claimed."""
        return os.urandom(16).hex()

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        """Walk back from the leaf in one query. Raises `JournalError` if an entry is damaged."""
        return self._entries(await self._path(session, "" if whole else "compacted"))

    async def state(self, session: str) -> State:
        """Start from the session's snapshot, if it has a usable one, and apply what follows."""
        snapshots = await self._rows(sql.SNAPSHOT, session, LAYOUT)
        last, stored = snapshots[0] if snapshots else (0, b"")
        rows = await self._path(session, "compacted", last)
        if not rows or rows[0][0] != last:
            return State(self._entries(rows))
        try:
            state = msgspec.json.decode(stored, type=State)
        except (ValueError, TypeError):
            return State(await self.read(session))
        for entry in self._entries(rows[1:]):
            state.apply(entry)
        return state

    async def keep(self, claim: Claim, state: State) -> None:
        """Store a snapshot at the leaf. A failure to do so is ignored."""
        values = (LAYOUT, _encode(state.snapshot()), *claim, state.at)
        with contextlib.suppress(JournalError):  # The entries are whole without it.
            await self.transact(lambda db: db.execute(sql.KEEP_SNAPSHOT, values))

    async def lineage(self, session: str) -> Sequence[Stored]:
        """Walk back to the root. Entries of a deleted session have "" as their session."""
        rows = await self._path(session, "")
        names = {}
        for key in {row[2] for row in rows}:
            names[key] = next((id for (id,) in await self._rows(sql.NAME, key) if id), "")
        return [
            Stored(id, names[key], self._entry(id, at, fact)) for id, _, key, at, _, fact in rows
        ]

    async def tail(self, session: str, start: int = 0) -> Sequence[Stored]:
        """Walk back from the leaf in one query."""
        rows = await self._path(session, "" if start else "began", start)
        return [Stored(id, "", self._entry(id, at, fact)) for id, _, _, at, _, fact in rows]

    async def _path(self, session: str, kind: str, id: int = 0) -> list[Any]:
        """Back from the leaf to an entry of that kind or id, or to the root; oldest first."""
        rows = await self._rows(sql.PATH_TO_LEAF, session, kind, id)
        if not rows and (await self._rows(sql.LEAF_IS_MISSING, session)):
            raise self._damaged(f"the last entry of session {session!r} is missing")
        if rows:
            oldest_id, parent, _, _, oldest_kind, _ = rows[-1]
            if parent is not None and oldest_kind != kind and oldest_id != id:
                raise self._damaged(f"entry {parent} of session {session!r} is missing")
        return rows[::-1]

    async def scan(
        self, kinds: Collection[str], since: float = 0, session: str | None = None
    ) -> AsyncIterator[Stored]:
        """Read the entries in batches, and let other tasks run between those."""
        query = (sql.SCAN if session is None else sql.SCAN_SESSION).format(sql.marks(kinds))
        only = () if session is None else (session,)
        id = 0
        while rows := await self._rows(query, *only, id, since, *kinds, _SCAN_ROWS):
            for id, writer, at, fact in rows:
                yield Stored(id, writer, self._entry(id, at, fact))
            await asyncio.sleep(0)

    async def expired(
        self, since: float = 0, owner: str | None = None
    ) -> AsyncIterator[ExpiredAsk]:
        """Read the `expired_asks` table in batches."""
        query = sql.EXPIRED.format("" if owner is None else "AND owner = ?")
        only = () if owner is None else (owner,)
        id = 0
        while rows := await self._rows(query, id, since, *only, _SCAN_ROWS):
            for id, record in rows:
                yield self._decode(_expired, id, record)
            await asyncio.sleep(0)

    async def about(self, session: str) -> About | None:
        """Read the session's row, and none of its entries."""
        return next(iter(await self._abouts(sql.ABOUT, session)), None)

    async def tenancy(self, session: str) -> Tenancy | None:
        """Read them from the session's row."""
        return await self.look(lambda db: _tenancy_of(db, session))

    async def owned(self, owner: str) -> list[str]:
        """Read them from the index of owners."""
        return [id for (id,) in await self._rows(sql.OWNED, owner)]

    async def sessions(
        self,
        *,
        root: str | None = None,
        parent: str | None = None,
        limit: int | None = None,
        tenancy: Tenancy = ANYONE,
        before: float | None = None,
    ) -> list[About]:
        """Read the sessions' rows, and none of their entries."""
        tests = [
            ("parent = ?", parent),
            ("root = ?", root),
            ("owner = ?", tenancy.owner),
            ("updated < ?", before),
        ]
        for name, value in tenancy.labels.items():
            tests.append((sql.HAS_LABEL, _encode({name: value}).decode()[1:-1]))
        where = [test for test, value in tests if value is not None]
        values = [value for _, value in tests if value is not None]
        if parent is None:
            where.append("parent IS NULL")
        most = sys.maxsize if limit is None else min(limit, sys.maxsize)
        return await self._abouts(sql.SESSIONS.format(" AND ".join(where)), *values, most)

    async def _abouts(self, query: str, *values: object) -> list[About]:
        def listed(db: Transaction) -> list[About]:
            return [described(db, row) for row in db.execute(query, values).fetchall()]

        def described(db: Transaction, row: Sequence[Any]) -> About:
            id, title, root, parent, reason, holder, created, updated, owner, labels = row
            standing = reason or unended(db, id, holder)
            labels = _labels(labels)
            return About(id, title or "", root, parent, standing, created, updated, owner, labels)

        def unended(db: Transaction, session: str, holder: str | None) -> str:
            ours = (os.getpid(), session) in self._claimed
            return status(ours or self._is_anothers(db, holder), None)

        return await self.look(listed)

    def _is_anothers(self, db: Transaction, holder: str | None) -> bool:
        return holder is not None and holder != self.holder() and self.is_alive(db, holder)

    async def claim(
        self,
        session: str,
        *,
        root: str | None = None,
        parent: str | None = None,
        tenancy: Tenancy = ANYONE,
    ) -> Claim:
        """Raise the session's epoch, unless a living process holds it. That voids older claims."""
        taken: list[Claim] = []

        def take(db: Transaction) -> Claim:
            self._check_writer(db)
            # A name that was deleted and is used again must not repeat a stale writer's epoch.
            unused = [(None, time.time_ns() // 1000, None, None, None)]
            rows = db.execute(sql.HOLDER, (session,)).fetchall() or unused
            other, epoch, leaf, owner, labels = rows[0]
            found = Tenancy(owner, _labels(labels)) if leaf or owner else None
            given = (parent and _tenancy_of(db, parent)) or tenancy
            given.check(session, found)
            owner, labels = given.over(found)
            written = _encode(dict(labels)).decode() if labels else None
            now = time.time()
            values = (session, epoch + 1, self.holder(), now, now, root, parent, owner, written)
            if self._is_anothers(db, other) or not db.execute(sql.CLAIM, values).rowcount:
                raise busy(session)
            taken.append(Claim(session, epoch + 1))
            return taken[-1]

        if self._claimed.setdefault((os.getpid(), session), take) is not take:
            tenancy.check(session, await self.tenancy(session))
            raise busy(session)
        try:
            return await self.transact(take)
        except BaseException:
            if not taken:
                del self._claimed[os.getpid(), session]
            else:  # It may have been written all the same.
                with contextlib.suppress(JournalError):
                    await self.release(taken[-1], finished=False)
            raise

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """Clear the session's holder, if it is still this claim's."""
        try:
            await self.transact(lambda db: db.execute(sql.RELEASE, (*claim, self.holder())))
        finally:
            self._claimed.pop((os.getpid(), claim.session), None)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        """Insert the entry, move the leaf and delete the note, in one transaction."""

        def add(db: Transaction) -> None:
            self._check_writer(db)
            self._append(db, claim, [entry])
            if note is not None:
                db.execute(sql.DISCARD, (note,))

        await self.transact(add)

    async def extend(self, claim: Claim, entries: Sequence[Entry]) -> None:
        """Insert all of the entries in one transaction."""

        def add(db: Transaction) -> None:
            self._check_writer(db)
            self._append(db, claim, entries)

        await self.transact(add)

    def _append(self, db: Transaction, claim: Claim, entries: Sequence[Entry]) -> None:
        query = sql.APPEND.format(self.for_update)
        leaf = None
        for at, fact in entries:
            values = (leaf, at, fact.__struct_config__.tag, _encode(fact), *claim)
            added = db.execute(query, values).fetchall()
            if not added:
                raise busy(claim.session)
            leaf = added[0][0]
        if entries:
            db.execute(sql.MOVE_LEAF, (leaf, entries[-1].at, claim.session))
        titling = [fact for _, fact in entries if type(fact) in TITLING]
        if titling:
            [(title, reason)] = db.execute(sql.TITLE, (claim.session,)).fetchall()
            for fact in titling:
                title, reason = retitle(fact, title, reason)
            db.execute(sql.RETITLE, (title, reason, claim.session))

    async def graft(self, claim: Claim, kept: Sequence[Stored], added: Sequence[Entry]) -> None:
        """Move the leaf to the last of `kept`, and append below it, in one transaction."""
        leaf = kept[-1].id if kept else None
        shared = next((each.id for each in reversed(kept) if each.session != claim.session), None)
        title = None
        for each in kept:
            title = title or retitle(each.entry.fact, None, None)[0]

        def grow(db: Transaction) -> None:
            self._hold_branches(db)
            if kept and not db.execute(sql.STILL_THERE, (leaf, kept[-1].entry.at)).fetchall():
                raise unknown(kept[-1].session)
            if not db.execute(sql.GRAFT, (leaf, shared, title, *claim)).rowcount:
                raise busy(claim.session)
            self._start_afresh(db, claim, added)

        await self.transact(grow)

    async def plant(self, new: Sequence[tuple[Claim, Sequence[Entry]]]) -> None:
        """Fill all of the sessions in one transaction."""

        def grow(db: Transaction) -> None:
            for claim, entries in new:
                self._start_afresh(db, claim, entries)

        await self.transact(grow)

    def _start_afresh(self, db: Transaction, claim: Claim, entries: Sequence[Entry]) -> None:
        self._append(db, claim, entries)
        db.execute(sql.TOUCH, (time.time(), claim.session))
        db.execute(sql.EMPTY_INBOX, (claim.session,))

    async def erase(self, claims: Sequence[Claim], kept: Sequence[ExpiredAsk] = ()) -> None:
        """Blank the sessions' rows at once, and then delete the entries that no fork needs."""
        records = [(each.settled.ask, each.at, each.owner, _encode(each)) for each in kept]

        def bury(db: Transaction) -> None:
            self._hold_branches(db)
            for claim in claims:
                db.execute(sql.EMPTY_INBOX, (claim.session,))
                db.execute(sql.DROP_SNAPSHOT, (claim.session,))
                if not db.execute(sql.BURY, claim).rowcount:
                    raise busy(claim.session)
            for record in records:
                db.execute(sql.KEEP_EXPIRED, record)

        def drop_rows(db: Transaction) -> None:
            self._hold_branches(db)
            db.execute(sql.ERASE_SESSIONS, ())
            db.execute(sql.DISOWN_BURIED, ())

        await self.transact(bury)
        while not await sweep(self, await self._rows(sql.UNNEEDED), self._hold_branches):
            await asyncio.sleep(PAUSE)
        await self.transact(drop_rows)

    async def erase_expired(self, owner: str) -> None:
        """Delete the owner's rows of `expired_asks`, a few at a time."""
        values = (owner, ROWS_AT_ONCE)
        while await self.transact(lambda db: db.execute(sql.ERASE_EXPIRED, values).rowcount):
            await asyncio.sleep(PAUSE)

    async def scrub(self) -> None:
        """Do nothing: a database server reclaims the space of deleted rows by itself."""

    async def post(self, session: str, note: InboxNote) -> None:
        """Insert the note into the `inbox` table."""
        values = (_encode(note), session)
        query = sql.POST.format(self.for_update)
        if not await self.transact(lambda db: db.execute(query, values).rowcount):
            raise unknown(session)

    async def posted(self, after: int) -> dict[str, int]:
        """Read the end of the `inbox` table, and none of the notes themselves."""
        return dict(await self._rows(sql.POSTED, after))

    async def tips(self, sessions: Collection[str]) -> dict[str, Tip]:
        """Read the sessions' rows, many in each query."""
        rows = await self._rows_of(sql.TIPS, sessions)
        return {id: Tip(leaf, reason) for id, leaf, reason in rows}

    async def crashed(self, sessions: Collection[str]) -> list[str]:
        """Ask about each writer once, however many of the sessions it has."""
        rows = await self._rows_of(sql.UNENDED, sessions)
        holders = {holder for _, holder in rows}
        alive = await self.look(lambda db: {h for h in holders if self._is_anothers(db, h)})
        unheld = [id for id, holder in rows if holder not in alive]
        suspects = [id for id in unheld if (os.getpid(), id) not in self._claimed]
        return await super().crashed(suspects)  # It may have ended meanwhile.

    async def _rows_of(self, query: str, sessions: Collection[str]) -> list[Any]:
        ids = list(sessions)
        rows = []
        for start in range(0, len(ids), _IDS_AT_ONCE):
            part = ids[start : start + _IDS_AT_ONCE]
            rows += await self._rows(query.format(sql.marks(part)), *part)
        return rows

    async def inbox(self, session: str) -> list[tuple[int, InboxNote]]:
        """Read and decode the session's rows of the `inbox` table."""
        rows = await self._rows(sql.INBOX, session)
        return [(id, self._decode(_notes, id, note)) for id, note in rows]

    async def discard(self, session: str, note: int) -> None:
        """Delete the note's row, by its id alone."""
        await self.transact(lambda db: db.execute(sql.DISCARD, (note,)))

    async def _rows(self, query: str, *values: object) -> list[Any]:
        rows: list[Any] = await self.look(lambda db: db.execute(query, values).fetchall())
        return rows

    def _entries(self, path: list[Any]) -> list[Entry]:
        return [self._entry(id, at, fact) for id, _, _, at, _, fact in path]

    def _entry(self, id: int, at: object, fact: bytes) -> Entry:
        if not isinstance(at, float):
            raise self._damaged(f"entry {id} cannot be read (it has no time)")
        return Entry(at, self._decode(_facts, id, fact))

    def _decode(self, decoder: msgspec.json.Decoder[T], id: int, data: Any) -> T:
        try:
            return decoder.decode(data)
        except (ValueError, TypeError) as error:
            why = f"entry {id} cannot be read ({error}), unless a later release of Norma wrote it"
            raise self._damaged(why) from None

    def _damaged(self, how: str) -> JournalError:
        return JournalError(
            f"the journal {self.name} is damaged: {how}; other sessions may be whole"
        )


def _labels(stored: str | None) -> dict[str, str]:
    return msgspec.json.decode(stored, type=dict[str, str]) if stored else {}


def _tenancy_of(db: Transaction, session: str) -> Tenancy | None:
    rows = db.execute(sql.TENANCY, (session,)).fetchall()
    return next((Tenancy(owner, _labels(labels)) for owner, labels in rows), None)


def unusable(name: str, why: str) -> JournalError:
    """The failure for a journal that cannot be read or written."""
    return JournalError(f"cannot use the journal {name}: {why}; mend that, or name another")
