"""Moving SQLite's write-ahead log into its database, in threads and never inside a commit.

Before 3.51.3, SQLite can lose a transaction if a commit starts the log over just as a checkpoint
begins (sqlite.org/wal.html, "The WAL-Reset Bug"). Any mode of checkpoint is open to that, since one
that cannot get the write lock goes on without it. So here every checkpoint runs while a second
connection holds a transaction, which rules it out in any version:

- If that transaction reads from the log, no commit may start the log over.
- If it does not, as all was moved already, the checkpoint may move nothing and so records nothing.

The checkpoint that SQLite makes at the last close is safe, as it has the database to itself.

The checkpoints of another program that writes to the file can still meet the bug.
"""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from . import sqlite
from .threads import start_daemon
from .unused_space import PagedFile, paged_file

_MOST_COMMITS = 500
_MOST_GROWTH = 64 << 20
"""Bytes. This is for a few very large commits, and for many processes that each make few."""
_MEASURE_EVERY = 16
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_WAIT_SECONDS = 0.02
_TIDIED_AT_ONCE = 500
"""Pages, for which writers wait a few milliseconds."""


class WriteAheadLog:
    """The upkeep of the log of the database at `path`, for a `writer` that makes no checkpoint."""

    def __init__(self, path: Path, writer: sqlite3.Connection) -> None:
        writer.execute(f"PRAGMA journal_size_limit = {_MOST_GROWTH}")
        self._path = path
        self._file = Path(f"{path}-wal")
        self._lock = threading.Lock()
        self._commits = self._size = 0
        with ExitStack() as stack:
            self._mover = stack.enter_context(closing(sqlite.connect(path, timeout=0)))
            self._guard = stack.enter_context(closing(sqlite.connect(path, timeout=0)))
            self._mover.execute("PRAGMA wal_autocheckpoint = 0")
            self._guard.execute("PRAGMA wal_autocheckpoint = 0")
            self._guard.execute(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000:.0f}")
            self._opened = path.stat()
            self._connections = stack.pop_all()

    def note_commit(self) -> None:
        """Start a checkpoint in the background if one is due."""
        self._commits += 1
        if self._commits < _MOST_COMMITS and self._commits % _MEASURE_EVERY != 1:
            return
        size = self._current_size()
        self._size = min(self._size, size)
        due = self._commits >= _MOST_COMMITS or size > self._size + _MOST_GROWTH
        if due and not self._lock.locked():
            self._commits, self._size = 0, size
            start_daemon("norma-checkpoint", self._in_background)

    def scrub(self, seconds: float) -> None:
        """Leave no copy of a row that `secure_delete` removed, in the database or in the log.

        It blocks, while others go on writing. It raises `sqlite3.Error` if they keep it waiting for
        some `seconds`.
        """
        with self._lock:
            self._mover.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
            [(page_size,)] = self._mover.execute("PRAGMA page_size").fetchall()
            [(auto_vacuum,)] = self._mover.execute("PRAGMA auto_vacuum").fetchall()
            with paged_file(self._path, self._opened, page_size) as file:
                if auto_vacuum or file.is_too_large:
                    self._mover.execute("VACUUM")
                else:
                    self._tidy(file, seconds)
            _keep_trying(self._empty, seconds)

    def _tidy(self, file: PagedFile, seconds: float) -> None:
        _keep_trying(partial(self._with_all_moved, lambda: None), seconds)
        pages = file.untidy_pages()
        for start in range(0, len(pages), _TIDIED_AT_ONCE):
            if start:
                time.sleep(_WAIT_SECONDS)  # For the writers that waited.
            tidy = partial(file.tidy, pages[start : start + _TIDIED_AT_ONCE])
            _keep_trying(partial(self._with_all_moved, tidy), seconds)
        file.sync()

    def _with_all_moved(self, work: Callable[[], None]) -> bool:
        """Do `work` while the database has all of the log, and nobody can write to either.

        The commit afterwards makes every other connection drop the pages that it had cached.
        False if that moment was not to be had.
        """
        self._move("BEGIN")
        try:
            self._guard.execute("BEGIN IMMEDIATE")
            [(busy, frames, moved)] = self._mover.execute(_CHECKPOINT).fetchall()
            if busy or moved != frames:
                return False
            work()
            _touch(self._guard)
            self._guard.commit()
        except sqlite3.OperationalError as error:
            if not sqlite.is_busy(error):
                raise
            return False
        finally:
            self._guard.rollback()
        return True

    def close(self) -> None:
        """Wait for any checkpoint, and close the connections."""
        with self._lock:
            self._connections.close()

    def _in_background(self) -> None:
        with self._lock, suppress(sqlite3.Error):  # The next write meets any fault, and reports it.
            self._move_all()

    def _move_all(self) -> None:
        """The log starts over only once all of it is moved, which steady writing never allows.

        So most is moved beside the writers, and they wait only for what they added meanwhile.
        """
        if self._move("BEGIN"):
            self._move("BEGIN IMMEDIATE")

    def _move(self, begin: str) -> bool:
        """One checkpoint. False if another was under way, or the write lock was not to be had."""
        try:
            self._guard.execute(begin)
            self._guard.execute("PRAGMA schema_version").fetchall()  # Only a read starts it.
            [(busy, _, _)] = self._mover.execute(_CHECKPOINT).fetchall()
        except sqlite3.OperationalError as error:
            if not sqlite.is_busy(error):
                raise
            return False
        finally:
            self._guard.rollback()
        return not busy

    def _empty(self) -> bool:
        """Start the log over with a commit that changes nothing, and cuts the file after itself."""
        db = self._mover
        [(page_size,)] = db.execute("PRAGMA page_size").fetchall()
        db.execute("PRAGMA journal_size_limit = 0")
        self._move_all()
        _touch(db)
        return bool(self._current_size() < 4 * page_size)

    def _current_size(self) -> int:
        with suppress(FileNotFoundError):  # The next use of the database reports that.
            return self._file.stat().st_size
        return 0


def _touch(db: sqlite3.Connection) -> None:
    """A write that changes nothing."""
    [(mark,)] = db.execute("PRAGMA application_id").fetchall()
    db.execute(f"PRAGMA application_id = {mark}")


def _keep_trying(attempt: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not attempt():
        if time.monotonic() > deadline:
            raise sqlite3.OperationalError("another program is reading it")
        time.sleep(0.005)
