"""What a session knows of each file, so that it overwrites no change that it has not seen."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..core.changes import storable
from ..core.failures import ToolError

_Stamp = tuple[int, int, int]
"""A file's inode, size and time of change."""


class FileDigests:
    """The digest of each file as last read or written. The journal keeps it across processes."""

    def __init__(self) -> None:
        self._digests: dict[str, str | None] = {}
        self._news: dict[str, str | None] = {}
        self._own_changes: dict[str, _Stamp | None] = {}
        self._lock = threading.Lock()

    def get(self, path: Path) -> str | None:
        """The file's digest as last seen, or None if the session has none for it."""
        return self._digests.get(storable(str(path)))

    def set(self, path: Path, digest: str | None) -> None:
        """None forgets the path. The same digest is news too, as a compaction keeps the latest."""
        key = storable(str(path))
        with self._lock:
            if digest or self._digests.get(key):
                self._digests[key] = self._news[key] = digest

    def note(self, path: Path, content: bytes) -> None:
        """Remember that the session has seen the file with this content."""
        self.set(path, hashlib.sha256(content).hexdigest())

    def check(self, path: Path, content: bytes, given: str) -> None:
        """Raise `ToolError` if the file was seen with other content. An unseen one passes.

        Args:
            path: The file's real path.
            content: What it holds now.
            given: The path as the model wrote it, for the error.
        """
        if self._differs(path, content):
            raise stale(given)

    def _differs(self, path: Path, content: bytes) -> bool:
        return self.get(path) not in (None, hashlib.sha256(content).hexdigest())

    @contextmanager
    def own_changes(self) -> Iterator[None]:
        """A block in which the session may change known files unseen, as by running a formatter."""
        with self._lock:
            known = list(self._digests)
        before = {key: _stamp(key) for key in known}
        try:
            yield
        finally:
            after = {key: _stamp(key) for key in known}
            self._own_changes.update(after.items() - before.items())

    def is_own_change(self, path: Path, content: bytes) -> bool:
        """Whether this content is unseen, and was last changed inside `own_changes`."""
        key = storable(str(path))
        left = self._own_changes.get(key)
        return left is not None and left == _stamp(key) and self._differs(path, content)

    def news(self) -> dict[str, str | None]:
        """What has been set since this was last asked, for the journal."""
        with self._lock:
            news, self._news = self._news, {}
        return news

    def start_from(self, recorded: Mapping[str, str | None]) -> None:
        """Replace all that is known with what the journal has, as a run begins."""
        with self._lock:
            self._digests, self._news = dict(recorded), {}


def _stamp(path: str) -> _Stamp | None:
    try:
        found = Path(path).lstat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def stale(given: str) -> ToolError:
    """The error for a file that has changed since the model read it."""
    return ToolError(f"{given} has changed since you read it: Read it again, then retry")
