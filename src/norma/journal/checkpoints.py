"""Moving an SQLite journal's log into its file, in a thread.

SQLite would do this inside some commit, and hold up the event loop for two syncs.
"""

import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

from ..system import sqlite
from ..system.threads import start_daemon

_EVERY = 500
"""Commits."""
_WAIT_MS = 20


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self._db = sqlite.connect(path)
        self._db.execute(f"PRAGMA busy_timeout = {_WAIT_MS}")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._lock = threading.Lock()
        self._commits = 0

    def count_commit(self) -> None:
        self._commits += 1
        if self._commits % _EVERY == 0 and not self._lock.locked():
            start_daemon("norma-checkpoint", self._checkpoint)

    def _checkpoint(self) -> None:
        """The log starts over only once all of it is moved, which steady writing never allows.

        So most is moved beside the writers, and they wait only for what they added meanwhile.
        """
        with self._lock, suppress(sqlite3.Error):  # The next write meets any fault, and reports it.
            for mode in ("PASSIVE", "RESTART"):
                busy, written, moved = self._db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
                if busy or moved < written - _EVERY:  # Another checkpoint, or a long read.
                    return

    def close(self) -> None:
        with self._lock:
            self._db.close()
