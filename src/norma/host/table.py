"""A project's jobs in one SQLite file, which all of its hosts share."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ..core.failures import JournalError
from ..system import sqlite
from .jobs import Job
from .rows import MIGRATIONS, Rows

T = TypeVar("T")


class OwnedRows(Rows):
    """Each job belongs to one host."""

    def ready(self, most: int) -> list[Job]:
        return self._ready("owner", self._owner, most)

    def running(self, owner: str) -> list[str]:
        query = "SELECT id FROM jobs WHERE queue = ? AND status = 'running' AND owner = ?"
        return self._column(query, owner)

    def owners(self) -> set[str]:
        """Those with work to do. It steps from one to the next, however many jobs each has."""
        query = "SELECT min(owner) FROM jobs WHERE queue = ? AND status = ? AND owner >= ?"
        found = set()
        for status in ("queued", "running"):
            least = ""
            while (owner := self._column(query, status, least)[0]) is not None:
                found.add(owner)
                least = f"{owner} "
        return found

    def adopt(self, owner: str) -> None:
        query = "UPDATE jobs SET owner = ? WHERE queue = ? AND status = 'queued' AND owner = ?"
        self._db.execute(query, (self._owner, self._queue, owner))

    def version(self) -> int:
        """It changes whenever another host has written."""
        return int(self._db.execute("PRAGMA data_version", ()).fetchall()[0][0])


class Table:
    def __init__(self, path: Path) -> None:
        self._path, self.owner = path, ""
        with self._explained():
            self._db = sqlite.connect(path)
            try:
                sqlite.migrate(self._db, MIGRATIONS)
                self._db.execute("PRAGMA synchronous = NORMAL")
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def look(self, read: Callable[[OwnedRows], T]) -> T:
        with self._explained():
            return read(OwnedRows(self._db, owner=self.owner))

    def change(self, write: Callable[[OwnedRows], T]) -> tuple[T, dict[str, Job]]:
        """One transaction. It also gives the jobs that changed."""
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            return write(rows := OwnedRows(self._db, owner=self.owner)), rows.changed

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise JournalError(f"cannot use the job queue {self._path}: {error}") from error
