"""The journal in one SQLite file, which any number of processes may share."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..core.failures import JournalError
from ..system.deadlines import LockedPastDeadline
from ..system.sqlite_file import SqliteFile
from ..system.threads import start_daemon
from .database import Transaction
from .statements import RELEASE
from .store import Claim
from .tables import MIGRATIONS, SqlJournal, unusable

if TYPE_CHECKING:
    from .holders import Holder

T = TypeVar("T")

_PAGE_BYTES = 2048
"""Tool results of a few kilobytes leave up to half of a larger page empty. A commit also writes
each page that it touches whole, so small pages make turns cheaper, and long reads a little dearer.
"""
_PRAGMAS = ("synchronous = NORMAL", "secure_delete = ON")

_by_path: weakref.WeakValueDictionary[Path, SqliteJournal] = weakref.WeakValueDictionary()


class SqliteJournal(SqlJournal):
    """The journal in the file at `path`. Get one with `at`."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        failure = partial(unusable, self.name)
        self._file = SqliteFile(path, MIGRATIONS, failure, pragmas=_PRAGMAS, page_size=_PAGE_BYTES)
        self._holders: dict[int, Holder] = {}
        """By process, since a forked child does not inherit its parent's claims."""

    @classmethod
    def at(cls, place: str | os.PathLike[str]) -> SqliteJournal:
        """Agents that name one file share one connection. Nothing is opened until it is used.

        If the file has been deleted or replaced since, those that had it stay stopped, and this
        gives a journal of whatever is there now.
        """
        path = Path(place).expanduser().resolve()
        journal = _by_path.get(path)
        if journal is None or str(path) in journal._file.files.lost():
            journal = _by_path[path] = cls(path)
        return journal

    async def scrub(self) -> None:
        """Zero what is left of erased rows in the file's unused space, and empty its log."""
        try:
            await self._file.scrub()
        except (sqlite3.Error, OSError) as error:
            raise JournalError(
                f"it is deleted, but {self.path} may keep traces until the next deletion: {error}"
            ) from error

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """Release the claim. If the wait for the file is cut short, a thread does so later."""
        try:
            await super().release(claim, finished=finished)
        except (LockedPastDeadline, asyncio.CancelledError):
            start_daemon("norma-release", self._release_once_free, claim)
            raise

    def _release_once_free(self, claim: Claim) -> None:
        """Otherwise no other process could have the session for as long as this one lives."""
        with suppress(JournalError):
            self._file.rows(RELEASE, *claim, self.holder())

    async def sync(self) -> None:
        """Flush to the disk, which commits alone do not wait for."""
        await self._file.sync()

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` under the file's write lock."""
        return await self._file.change(work)

    async def look(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` without taking the file's write lock."""
        return await self._file.look(work)

    def holder(self) -> str:
        """The name of the file that this process keeps locked beside the journal."""
        return self._own_holder().name

    def is_alive(self, db: Transaction, holder: str) -> bool:
        """Whether it is this process, or one whose file is still locked."""
        return holder == self.holder() or self._own_holder().is_alive(holder)

    def _own_holder(self) -> Holder:
        process = os.getpid()
        if process not in self._holders:
            from .holders import Holder

            self._holders[process] = Holder(self.path)
            weakref.finalize(self, self._holders[process].close)
        return self._holders[process]
