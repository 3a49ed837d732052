"""Telling whether the process that claimed a session is still alive.

Each process that writes to a journal locks one file beside it, and its claims carry that file's
name. The operating system frees the lock when the process dies, however it dies.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.database_files import WRITERS

_LOOKING = ".looking"
"""Locked by whoever tries a holder's lock. Two who tried at once would each seem its holder."""
_LONGEST_LOOK = 1.0
"""Seconds. After that the holder counts as alive, which is the safe mistake."""


class Holder:
    """This process's locked file beside a journal. Its `name` is what the claims carry."""

    def __init__(self, journal: Path) -> None:
        self.name = os.urandom(8).hex()
        self._folder = journal.with_name(journal.name + WRITERS)
        self._pid = os.getpid()
        self._lock = self._lock_of(self.name)
        while not self._lock.is_locked:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # Another process tidied the folder away.
                self._lock.acquire()

    def is_alive(self, name: str) -> bool:
        """Whether the holder of that name still has its lock. A dead one's file is removed."""
        if not name.isalnum():
            return False
        try:
            with self._briefly(_LOOKING, _LONGEST_LOOK), self._briefly(name, 0):
                return False
        except Timeout:
            return True

    def close(self) -> None:
        """Unlock and remove the file. In a forked child this does nothing."""
        if os.getpid() == self._pid:
            self._lock.release()
            self._remove(self.name)
            with contextlib.suppress(OSError):
                self._folder.rmdir()

    @contextlib.contextmanager
    def _briefly(self, name: str, wait: float) -> Iterator[None]:
        with self._lock_of(name).acquire(timeout=wait, poll_interval=0.001):
            try:
                yield
            finally:
                self._remove(name)

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self._folder / name, mode=0o600, thread_local=False)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._folder / name).unlink()
