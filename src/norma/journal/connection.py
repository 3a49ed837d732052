"""An open SQLite journal: a connection for statements, and another for slow upkeep in threads."""

import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..system import sqlite
from ..system.threads import start_daemon
from .tables import MIGRATIONS

BUSY_SECONDS = 30
_PAGE_BYTES = 8192
"""Tool results of a few kilobytes leave half of each default page empty."""
_CHECKPOINT_EVERY = 500
_CHECKPOINT_WAIT_MS = 20


class Connection:
    def __init__(self, path: Path) -> None:
        self.db = db = sqlite.connect(path, page_size=_PAGE_BYTES)
        try:
            sqlite.migrate(db, MIGRATIONS)
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA secure_delete = ON")
            # For when a few commits are very large. A file tool's 64 MB must not reach it.
            db.execute("PRAGMA wal_autocheckpoint = 32000")
            db.execute("PRAGMA busy_timeout = 0")
            self._upkeep = sqlite.connect(path)
        except BaseException:
            db.close()
            raise
        self._lock = threading.Lock()
        self._commits = 0

    def count_commit(self) -> None:
        """SQLite would move its log inside some commit, and hold up the loop for two syncs."""
        self._commits += 1
        if self._commits % _CHECKPOINT_EVERY == 0 and not self._lock.locked():
            start_daemon("norma-checkpoint", self._checkpoint)

    def _checkpoint(self) -> None:
        """The log starts over only once all of it is moved, which steady writing never allows.

        So most is moved beside the writers, and they wait only for what they added meanwhile.
        """
        db = self._upkeep
        with self._lock, suppress(sqlite3.Error):  # The next write meets any fault, and reports it.
            db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            for mode in ("PASSIVE", "RESTART"):
                busy, written, moved = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
                if busy or moved < written - _CHECKPOINT_EVERY:  # Another one, or a long read.
                    return

    def rewrite(self) -> None:
        """Even with `secure_delete`, copies of rows stay in the log and in the gaps of pages."""
        db = self._upkeep
        with self._lock:
            db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
            db.execute("VACUUM")
            deadline = time.monotonic() + BUSY_SECONDS
            while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("another program is reading it")
                time.sleep(0.005)  # SQLite waits for readers, but not for another checkpoint.

    def close(self) -> None:
        with self._lock:
            self._upkeep.close()
            self.db.close()
